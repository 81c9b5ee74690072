package wire_test

import (
	"bytes"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// describe leaves out hashes, which only need to match each other.
func describe(states []wire.State) string {
	var words []string
	for _, state := range states {
		if state.Kind == wire.StateSigned {
			words = append(words, "signed")
		} else {
			words = append(words, string(state.Kind)+":"+state.Key)
		}
	}
	return strings.Join(words, " ")
}

var namedState = map[string]struct {
	api           *wire.API
	members, want string
}{
	"previous response":   {wire.Responses, `"previous_response_id":"resp_\u0031"`, "response:resp_1"},
	"another spelling":    {wire.Responses, `"Previous_Response_\u0049d":"a"`, "response:a"},
	"every one of many":   {wire.Responses, `"conversation":"a","conversation":"b","conversation":"c","conversation":"d","conversation":"e"`, "conversation:a conversation:b conversation:c conversation:d conversation:e"},
	"null and empty":      {wire.Responses, `"previous_response_id":null,"conversation":"","prompt":null,"input":"file_id"`, ""},
	"conversation object": {wire.Responses, `"conversation":{"id":"c"}`, "conversation:c"},
	"stored prompt":       {wire.Responses, `"prompt":{"id":"p","variables":{"id":"no"}}`, "other:p"},
	"references":          {wire.Responses, `"input":[{"id":"a","type":"item_reference"},{"id":"b"},{"type":"reasoning","id":"c","summary":[],"encrypted_content":null}]`, "other:a other:b other:c"},
	"whole items":         {wire.Responses, `"input":[{"id":"a","role":"assistant","content":[]},{"id":"b","type":"function_call"},{"id":"c","type":"reasoning","content":[{"text":"t"}]}]`, ""},
	"encrypted reasoning": {wire.Responses, `"input":[{"id":"a","encrypted_content":"x","type":"reasoning"}]`, "signed"},
	"input file":          {wire.Responses, `"input":[{"role":"user","content":[{"type":"input_file","file_id":"f"}]}]`, "other:f"},
	"hosted tools":        {wire.Responses, `"tools":[{"vector_store_ids":["v"]},{"container":"c"},{"container":{"type":"auto","file_ids":["f"]}}]`, "other:v other:c other:f"},
	"schema properties":   {wire.Responses, `"tools":[{"parameters":{"file_id":"a","properties":{"container":"b"}}}],"metadata":{"conversation":"c"}`, ""},
	"thinking":            {wire.Messages, `"messages":[{"content":[{"type":"thinking","signature":"a"},{"type":"redacted_thinking","data":"b"}]}]`, "signed signed"},
	"unsigned thinking":   {wire.Messages, `"messages":[{"content":[{"type":"thinking","signature":""}]}]`, ""},
	"file in a result":    {wire.Messages, `"container":"c","messages":[{"content":[{"content":[{"source":{"file_id":"f"}}]}]}]`, "other:c other:f"},
	"tool arguments":      {wire.Messages, `"messages":[{"content":[{"type":"tool_use","input":{"file_id":"a","signature":"b","source":{"file_id":"c"}}}]}]`, ""},
	"inline image":        {wire.Messages, `"messages":[{"content":[{"source":{"type":"base64","data":"a"}}]}]`, ""},
	"chat reasoning":      {wire.Chat, `"messages":[{"reasoning_details":[{"signature":"a"},{"data":"b"},{"text":"c"}]}]`, "signed signed"},
	"thought signature":   {wire.Chat, `"messages":[{"tool_calls":[{"extra_content":{"google":{"thought_signature":"a"}}}]}]`, "signed"},
	"chat file":           {wire.Chat, `"messages":[{"content":[{"file":{"file_id":"f"}},{"input_audio":{"data":"a"}}]}]`, "other:f"},
	"another API's field": {wire.Chat, `"previous_response_id":"a"`, ""},
}

func TestNamedState(t *testing.T) {
	for name, tc := range namedState {
		got := mustRead(t, tc.api, `{"model":"m",`+tc.members+`}`).State
		if describe(got) != tc.want || (got == nil) != (tc.want == "") {
			t.Errorf("%s: got %v, want %q", name, got, tc.want)
		}
	}
}

func TestOnlyTheLatestReasoningIsReported(t *testing.T) {
	read := func(from int) []wire.State {
		var items []string
		for i := from; i < 100; i++ {
			items = append(items, fmt.Sprintf(`{"encrypted_content":"%d"}`, i))
		}
		return mustRead(t, wire.Responses, `{"model":"m","previous_response_id":"`+strings.Repeat("r", 5000)+`","input":[`+strings.Join(items, ",")+`]}`).State
	}
	got := read(0)
	if len(got) != 5 || got[0].Kind != wire.StateResponse || len(got[0].Key) > 128 || !slices.Equal(got, read(96)) {
		t.Errorf("got %v, want a short key for the response and the last four items", got)
	}
}

func issuedBy(t *testing.T, api *wire.API, input []byte) (issued []wire.State) {
	t.Helper()
	request := mustRead(t, api, `{"model":"m"}`)
	stream := wire.NewStream(request)
	events, _ := frameAll(t, bytes.NewReader(input), input)
	for _, e := range events {
		stream.Classify(e.onWire())
		issued = append(issued, stream.TakeIssued()...)
	}
	return request.Kept(issued)
}

func TestRecordedStateIsFoundAgainInTheNextRequest(t *testing.T) {
	for name, tc := range map[string]struct {
		api            *wire.API
		issued, sendAs string
	}{
		"sse/anthropic_thinking.sse":    {wire.Messages, `"signature":"([^"]+)"`, `"messages":[{"content":[{"signature":"%s"}]}]`},
		"sse/openrouter_reasoning.sse":  {wire.Chat, `"signature":"([^"]+)"`, `"messages":[{"reasoning_details":[{"signature":"%s"}]}]`},
		"sse/openai_responses_text.sse": {wire.Responses, `"id":"(resp_[^"]+)"`, `"previous_response_id":"%s"`},
	} {
		_, body := recorded(t, name)
		value := string(regexp.MustCompile(tc.issued).FindSubmatch(body)[1])
		escaped := strings.NewReplacer("/", `\/`, "=", `\u003d`, "_", `\u005F`).Replace(value)
		want := mustRead(t, tc.api, `{"model":"m",`+fmt.Sprintf(tc.sendAs, escaped)+`}`).State
		if got := issuedBy(t, tc.api, body); len(want) != 1 || !slices.Contains(got, want[0]) {
			t.Errorf("%s: issued %v, but the next request names %v", name, got, want)
		}
	}
}

func TestIssuedStateMatchesWhatComesBack(t *testing.T) {
	const reasoning = `{"type":"reasoning","id":"rs_1","encrypted_content":"a\/b"}`
	const response = `{"id":"resp_1","conversation":{"id":"c"},"output":[` + reasoning + `,{"type":"message","id":"msg_1","role":"assistant"}]}`
	const call = `{"tool_calls":[{"extra_content":{"google":{"thought_signature":"a+b"}}}]}`
	piece := func(text string) string {
		return `{"type":"content_block_delta","delta":{"type":"signature_delta","signature":"` + text + `"}}`
	}
	for name, tc := range map[string]struct {
		api          *wire.API
		events       []string
		answer, next string
	}{
		"responses": {
			wire.Responses,
			[]string{
				`{"type":"response.created","response":{"id":"resp_1","conversation":{"id":"c"}}}`,
				`{"type":"response.output_item.done","item":` + reasoning + `}`, `{"type":"response.completed","response":` + response + `}`,
			},
			response, `"previous_response_id":"resp_1","conversation":"c","input":[{"encrypted_content":"a/b"},{"id":"rs_1"},{"id":"msg_1"}]`,
		},
		"a response that is not stored": {
			wire.Responses, []string{`{"type":"response.created","response":{"id":"resp_1","store":false}}`}, `{"id":"resp_1","store":false,"output":[{"id":"msg_1","role":"assistant"}]}`, `"input":"a"`,
		},
		"a signature in pieces, and a redacted block": {
			wire.Messages,
			[]string{piece("ab"), piece("ab"), piece(`\u002b`), `{"type":"content_block_stop"}`, `{"type":"content_block_start","content_block":{"data":"x"}}`},
			`{"id":"msg_1","content":[{"signature":"abab+"},{"data":"x"},{"input":{"signature":"no"}}]}`,
			`"messages":[{"content":[{"signature":"abab+"},{"data":"x"}]}]`,
		},
		"a thought signature": {
			wire.Chat, []string{`{"id":"a","choices":[{"delta":` + call + `}]}`}, `{"id":"a","choices":[{"message":` + call + `}]}`, `"messages":[` + call + `]`,
		},
	} {
		next := mustRead(t, tc.api, `{"model":"m",`+tc.next+`}`)
		want := next.State
		if got := issuedBy(t, tc.api, []byte("data: "+strings.Join(tc.events, "\n\ndata: ")+"\n\n")); !slices.Equal(got, want) {
			t.Errorf("%s: the stream issued %v, want %v", name, got, want)
		}
		if got := next.Kept(tc.api.Issued([]byte(tc.answer))); !slices.Equal(got, want) {
			t.Errorf("%s: the answer issued %v, want %v", name, got, want)
		}
	}
}

func TestResponseCall(t *testing.T) {
	for call, want := range map[string]string{
		"GET /v1/responses/resp_1":                                     "GET /responses/resp_1? false",
		"GET /v1/responses/resp_1?stream=True&starting_after=3&key=no": "GET /responses/resp_1?starting_after=3&stream=true true",
		"GET /v1/responses/resp_1?include[]=a&include[]=b%26c":         "GET /responses/resp_1?include%5B%5D=a&include%5B%5D=b%26c false",
		"DELETE /v1/responses/resp_1?stream=true":                      "DELETE /responses/resp_1? false",
		"POST /v1/responses/resp_1/cancel":                             "POST /responses/resp_1/cancel? false",
		"GET /v1/responses/resp_1/input_items?limit=2&api-version=1":   "GET /responses/resp_1/input_items?limit=2 false",
		"GET /v1/responses/resp_1?stream=maybe":                        "400",
		"GET /v1/responses/..":                                         "400",
		"GET /v1/responses/a%3Fb":                                      "400",
		"GET /v1/responses/a%252Fb":                                    "400",
		"GET /v1/responses/a%0A":                                       "400",
		"POST /v1/responses/resp_1":                                    "405",
		"GET /v1/responses/resp_1/cancel":                              "405",
		"GET /v1/responses/../files":                                   "",
		"GET /v1/responses/":                                           "",
		"POST /v1/responses/compact":                                   "",
		"POST /v1/responses":                                           "",
	} {
		method, target, _ := strings.Cut(call, " ")
		address, err := url.Parse(target)
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		switch r, problem := wire.ResponseCall(method, address.Path, address.Query()); {
		case problem != nil:
			got = fmt.Sprint(problem.Status)
		case r != nil:
			got = fmt.Sprintf("%s %s?%s %v", r.API.Method, r.API.Path, r.API.Query, r.Stream)
			if describe(r.State) != "response:resp_1" || !r.API.Auxiliary || r.API.Name != "responses" || len(bytes.Join(r.WithModel("m"), nil)) > 0 {
				t.Errorf("%s: got %+v on %+v", call, r, r.API)
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", call, got, want)
		}
	}
}

func TestReadingAFailedResponseIsNoFailure(t *testing.T) {
	const failed = `{"id":"resp_1","object":"response","status":"failed","error":{"code":"server_error"}}`
	call, _ := wire.ResponseCall("GET", "/v1/responses/resp_1", url.Values{"stream": {"true"}})
	for answer, want := range map[string]wire.Kind{failed: wire.Output, `{"error":{"code":"server_error"}}`: wire.Failure} {
		if got, _ := call.API.InspectAnswer([]byte(answer)); got != want {
			t.Errorf("%s: got kind %d, want %d", answer, got, want)
		}
	}
	if got := wire.NewStream(call).Classify(wire.Event{Data: []byte(`{"type":"response.failed","response":` + failed + `}`)}); got != wire.End {
		t.Errorf("replayed: got kind %d, want the end", got)
	}
}

package wire_test

import (
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func delta(members string) string { return `{"choices":[{"index":0,"delta":{` + members + `}}]}` }

// eventCases are first events of kinds that the recordings lack.
var eventCases = map[string]struct {
	api  *wire.API
	data string
	want wire.Kind
}{
	"role with the first token": {wire.Chat, delta(`"role":"assistant","content":"a"`), wire.Output},
	"a space":                   {wire.Chat, delta(`"content":" "`), wire.Output},
	"content as parts":          {wire.Chat, delta(`"content":[{"type":"text","text":"a"}]`), wire.Output},
	"refusal":                   {wire.Chat, delta(`"refusal":"no"`), wire.Output},
	"function call":             {wire.Chat, delta(`"function_call":{"name":"f"}`), wire.Output},
	"encrypted reasoning":       {wire.Chat, delta(`"reasoning_details":[{"type":"reasoning.encrypted","data":"a"}]`), wire.Output},
	"empty fields":              {wire.Chat, delta(`"content":"","tool_calls":[ ],"function_call":{ },"refusal":null`), wire.Preamble},
	"text about an error":       {wire.Chat, delta(`"content":"error"`), wire.Output},
	"null error":                {wire.Chat, `{"error":null,"choices":[]}`, wire.Preamble},
	"error as a string":         {wire.Chat, `{"error":"broken"}`, wire.Failure},
	"flat error":                {wire.Chat, `{"object":"error","message":"broken"}`, wire.Failure},
	"error under x_groq":        {wire.Chat, `{"choices":[],"x_groq":{"error":"broken"}}`, wire.Failure},
	"finished by an error":      {wire.Chat, `{"choices":[{"delta":{"content":"a"},"finish_reason":"error"}]}`, wire.Aborted},
	"DONE and nothing else":     {wire.Chat, `[DONE]`, wire.Keepalive},
	"half an object":            {wire.Chat, `{"choices":[`, wire.Malformed},
	"not an object":             {wire.Chat, `"a"`, wire.Malformed},
	"empty text":                {wire.Completions, `{"choices":[{"text":""}]}`, wire.Preamble},
	"reasoning summary":         {wire.Responses, `{"type":"response.reasoning_summary_text.delta","delta":"a"}`, wire.Output},
	"hosted tool":               {wire.Responses, `{"type":"response.web_search_call.searching"}`, wire.Output},
	"incomplete":                {wire.Responses, `{"type":"response.incomplete","response":{"error":null}}`, wire.End},
	"failed":                    {wire.Responses, `{"type":"response.failed","response":{"error":{"code":"server_error"}}}`, wire.Failure},
	"flat Responses error":      {wire.Responses, `{"type":"error","code":"server_error","message":"broken"}`, wire.Failure},
	"redacted thinking":         {wire.Messages, `{"type":"content_block_start","content_block":{"type":"redacted_thinking","data":"a"}}`, wire.Output},
	"start of a tool call":      {wire.Messages, `{"type":"content_block_start","content_block":{"type":"tool_use","name":"f","input":{}}}`, wire.Preamble},
	"ping":                      {wire.Messages, `{"type":"ping"}`, wire.Keepalive},
	"unknown route":             {wire.Pass("/rerank"), `{"a":1}`, wire.Output},
}

func TestClassify(t *testing.T) {
	for name, tc := range eventCases {
		stream := wire.NewStream(mustRead(t, tc.api, `{"model":"m"}`))
		if got := stream.Classify(wire.Event{Data: []byte(tc.data)}); got != tc.want {
			t.Errorf("%s: got kind %d, want %d", name, got, tc.want)
		}
	}
}

func TestWholeAtClose(t *testing.T) {
	const stop = `{"choices":[{"index":0,"finish_reason":"stop"}]}`
	for name, tc := range map[string]struct {
		api    *wire.API
		n      string
		events []string
		want   bool
	}{
		"an answer with no token":    {wire.Chat, "1", []string{stop}, true},
		"DONE but no finish reason":  {wire.Chat, "1", []string{delta(`"content":"a"`), "[DONE]"}, true},
		"DONE after only a preamble": {wire.Chat, "1", []string{delta(`"role":"assistant"`), "[DONE]"}, false},
		"one of two choices, twice":  {wire.Chat, "2", []string{stop, stop}, false},
		"DONE on Responses":          {wire.Responses, "1", []string{`{"type":"response.output_text.delta","delta":"a"}`, "[DONE]"}, false},
		"DONE on Messages":           {wire.Messages, "1", []string{`{"type":"content_block_delta"}`, "[DONE]"}, false},
		"unknown route with data":    {wire.Pass("/rerank"), "1", []string{`{}`}, true},
		"unknown route without":      {wire.Pass("/rerank"), "1", []string{""}, false},
	} {
		stream := wire.NewStream(mustRead(t, tc.api, `{"model":"m","n":`+tc.n+`}`))
		for _, data := range tc.events {
			stream.Classify(wire.Event{Data: []byte(data)})
		}
		if got := stream.WholeAtClose(); got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestInspectAnswer(t *testing.T) {
	for body, want := range map[string]wire.Kind{
		`{"error":null,"choices":[{"message":{"content":"error"}}]}`: wire.Output,
		bom + `{"choices":[]}`:   wire.Output,
		`{"error":{"code":502}}`: wire.Failure,
		`{"choices":[{"finish_reason":"error","error":{"code":502}}]}`: wire.Failure,
		`<html>Sign in</html>`: wire.Malformed,
		``:                     wire.Malformed,
	} {
		if got, _ := wire.Chat.InspectAnswer([]byte(body)); got != want {
			t.Errorf("%q: got kind %d, want %d", body, got, want)
		}
	}
}

func TestOwnErrorEventsMakeSDKsRaise(t *testing.T) {
	problem := wire.NewProblem(503, "some_code", "two\n\nparagraphs")
	for _, api := range []*wire.API{wire.Chat, wire.Completions, wire.Responses, wire.Messages} {
		raw := api.ErrorEvent(problem)
		events, rest := frameAll(t, inPiecesOf(1, raw), raw)
		if len(events) != 1 || rest != "" || !api.Raises(events[0].onWire()) {
			t.Fatalf("%s: %q is not one event that raises", api.Name, raw)
		}
		for _, body := range [][]byte{[]byte(events[0].data), api.ErrorBody(problem)} {
			if got := provider.Generic.ReadError(503, nil, body, time.Time{}); got.Code != problem.Code || got.Message != problem.Message {
				t.Errorf("%s: %s reads back as %+v", api.Name, body, got)
			}
		}
	}
}

func TestErrorEventsThatSDKsMiss(t *testing.T) {
	for _, tc := range []struct {
		api   *wire.API
		event event
	}{
		{wire.Responses, event{name: "error", data: `{"type":"error","code":"server_error","message":"flat"}`}},
		{wire.Responses, event{name: "response.failed", data: `{"type":"response.failed","response":{"error":{"code":"server_error"}}}`}},
		{wire.Messages, event{data: `{"type":"error","error":{"message":"unnamed"}}`}},
	} {
		if tc.api.Raises(tc.event.onWire()) {
			t.Errorf("%s: %s is taken to raise", tc.api.Name, tc.event.data)
		}
	}
}

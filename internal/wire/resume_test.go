package wire_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	askHi      = `"messages":[{"role":"user","content":"hi"}`
	vllmStyle  = "continue_final_message"
	vllmFields = `"continue_final_message":true,"add_generation_prompt":false`
)

func streamedRequest(t *testing.T, fields string) *wire.Request {
	api := wire.Chat
	if strings.Contains(fields, `"prompt"`) {
		api = wire.Completions
	}
	return mustRead(t, api, ` {"model":"m","stream":true,`+fields+"}\n")
}

func textChunk(text string) string {
	quoted, _ := json.Marshal(text)
	return `{"choices":[{"index":0,"delta":{"content":` + string(quoted) + `}}]}`
}

func recordAll(transcript *wire.Transcript, chunks ...string) (given string) {
	for _, data := range chunks {
		given += string(transcript.Record(wire.Event{Raw: []byte("data: " + data + "\n\n"), Data: []byte(data)}))
	}
	return given
}

func firstPart(request *wire.Request, style string, chunks ...string) *wire.Transcript {
	transcript, _ := wire.NewTranscript(request).Fork(request, "m", style)
	recordAll(transcript, chunks...)
	return transcript
}

func TestWhichRequestsAreContinued(t *testing.T) {
	for fields, want := range map[string]bool{
		askHi + `]`: true,
		askHi + `],"tools":[],"logprobs":false,"n":1,"max_tokens":null,"response_format":{"type":"text"}`: true,
		`"prompt":["one"],"echo":false,"suffix":"","best_of":1,"logprobs":null`:                           true,

		askHi + `],"tools":[{}]`:                                                 false,
		askHi + `],"response_format":{"type":"json_object"}`:                     false,
		askHi + `],"n":2`:                                                        false,
		askHi + `],"logprobs":true`:                                              false,
		askHi + `],"max_tokens":"8"`:                                             false,
		askHi + `,{"role":"assistant","content":null}]`:                          false,
		askHi + `,{"role":"assistant","content":"a","tool_calls":[{"id":"1"}]}]`: false,
		`"messages":[]`:                                                          false,
		`"prompt":["one","two"]`:                                                 false,
		`"prompt":[1,2]`:                                                         false,
		`"prompt":"a","echo":true`:                                               false,
		`"prompt":"a","suffix":"b"`:                                              false,
		`"prompt":"a","logprobs":0`:                                              false,
		`"prompt":"a","best_of":2`:                                               false,
	} {
		if got := wire.NewTranscript(streamedRequest(t, fields)) != nil; got != want {
			t.Errorf("%s: continued is %t", fields, got)
		}
	}
	for api, stream := range map[*wire.API]bool{wire.Chat: false, wire.Messages: true, wire.Responses: true} {
		if wire.NewTranscript(mustRead(t, api, fmt.Sprintf(`{"model":"m","stream":%t,%s]}`, stream, askHi))) != nil {
			t.Errorf("%s with stream %t is continued", api.Name, stream)
		}
	}
}

func TestBodyOfAContinuation(t *testing.T) {
	const said = `,{"role":"assistant","content":"a \"b\""}]`
	for _, c := range []struct{ first, second, fields, want string }{
		{"", "prefill", askHi + `]`, askHi + said},
		{"", vllmStyle, askHi + `],"add_generation_prompt":true`, askHi + said + "," + vllmFields},
		{
			"", "prefill", askHi + `],"max_tokens":10,"Max_Completion_Tokens":20.0,"n_predict":-1,"min_tokens":2`,
			askHi + said + `,"max_tokens":7,"Max_Completion_Tokens":17,"n_predict":-1,"min_tokens":0`,
		},
		{"prefill", "prefill", askHi + `, {"content": "So: ","role":"assistant"} ]`, askHi + `, {"content": "So: a \"b\"","role":"assistant"} ]`},
		{
			vllmStyle, vllmStyle, askHi + `,{"role":"assistant","content":[{"text":"x"},{"text":"y"}]}],` + vllmFields,
			askHi + `,{"role":"assistant","content":[{"text":"x"},{"text":"ya \"b\""}]}],` + vllmFields,
		},
		// Without its flag, vLLM answered in a turn of its own.
		{vllmStyle, vllmStyle, askHi + `,{"role":"assistant","content":"x"}]`, askHi + `,{"role":"assistant","content":"x"}` + said + "," + vllmFields},
		{"", vllmStyle, `"prompt":"p ","max_tokens":4`, `"prompt":"p a \"b\"","max_tokens":1`},
		{"", "prefill", `"prompt":[ "p" ]`, `"prompt":[ "pa \"b\"" ]`},
	} {
		request := streamedRequest(t, c.fields)
		_, body := firstPart(request, c.first, textChunk("a"), textChunk(` "b"`), textChunk("\n")).Fork(request, "other", c.second)
		if got, want := string(bytes.Join(body, nil)), `{"model":"other","stream":true,`+c.want+"}"; got != want {
			t.Errorf("the body is\n%s, want\n%s", got, want)
		}
	}
}

func TestWhichAnswersAreContinued(t *testing.T) {
	for chunk, want := range map[string]bool{
		`{"choices":[{"index":0,"delta":{"role":"assistant","refusal":null,"tool_calls":[]},"logprobs":null}]}`: true,
		`{"choices":[],"usage":{"completion_tokens":4}}`:                                                        true,

		`{"choices":[],"usage":{"completion_tokens":5}}`:       false,
		`{"choices":[],"timings":{"predicted_n":5}}`:           false,
		`{"choices":[{"delta":{"refusal":"no"}}]}`:             false,
		`{"choices":[{"delta":{"tool_calls":[{"index":0}]}}]}`: false,
		`{"choices":[{"delta":{"not_invented_yet":"x"}}]}`:     false,
		`{"choices":[{"delta":{"content":[{"text":"x"}]}}]}`:   false,
		`{"choices":[{"index":1,"delta":{"content":"x"}}]}`:    false,
		`{"choices":[{"delta":{},"finish_reason":"stop"}]}`:    false,
		`[DONE]`:                              false,
		textChunk(" four in one delta"):       false,
		textChunk("<think>"):                  false,
		textChunk(strings.Repeat("x", 1<<20)): false,
	} {
		if got := firstPart(streamedRequest(t, askHi+`],"max_tokens":5`), "", textChunk("a"), chunk).Continuable(); got != want {
			t.Errorf("after %.90s, Continuable is %t", chunk, got)
		}
	}
}

func TestContinuationUnderALowerCap(t *testing.T) {
	transcript := firstPart(streamedRequest(t, askHi+`]`), "", textChunk("a"), textChunk("b"))
	for limit, want := range map[int]string{5: "3", 2: ""} {
		_, body := transcript.Fork(streamedRequest(t, fmt.Sprint(askHi, `],"max_tokens":`, limit)), "m", "prefill")
		if got := gjson.GetBytes(bytes.Join(body, nil), "max_tokens").Raw; got != want {
			t.Errorf("capped at %d, the continuation asks for %q, want %q", limit, got, want)
		}
	}
}

func TestChunksOfAContinuation(t *testing.T) {
	const long = "a sentence that nobody would repeat"
	request := streamedRequest(t, askHi+`]`)
	second, _ := firstPart(request, "", `{"id":"","choices":[]}`,
		`{"id":"1","created":1,"choices":[{"delta":{"content":"`+long+`"}}],"usage":{"prompt_tokens":10,"completion_tokens":8}}`,
	).Fork(request, "m", "prefill")
	got := recordAll(second,
		`{"id":"2","created":2,"choices":[{"delta":{"role":"assistant"}}]}`,
		`{"id":"2",`+"\n"+`"created":2,"model":"x","choices":[{"delta":{"role":"assistant","content":"`+long+`."}}]}`,
		`{"id":"2","created":2,"usage":{"prompt_tokens":21,"completion_tokens":1,"total_tokens":22,"prompt_tokens_details":{"cached_tokens":20}}}`)
	want := `data: {"id":"1", "created":1,"choices":[{"delta":{"content":"."}}]}` + "\n\n" +
		`data: {"id":"1","created":1,"usage":{"prompt_tokens":10,"completion_tokens":9,"total_tokens":19,"prompt_tokens_details":{"cached_tokens":10}}}` + "\n\n"
	if got != want {
		t.Errorf("the client gets\n%swant\n%s", got, want)
	}
}

// Each target here knows the whole answer, and writes on from whatever prefill it is sent.
func TestTextIsWholeWhereverItBreaks(t *testing.T) {
	request := streamedRequest(t, askHi+`]`)
	random, letters := rand.New(rand.NewPCG(1, 2)), []rune("ab \n\t\u3000\u2003é\"\\<😀")
	for range 500 {
		answer := ""
		for range 1 + random.IntN(30) {
			answer += string(letters[random.IntN(len(letters))])
		}
		transcript, stream := wire.NewTranscript(request), ""
		for breaks := 1 + random.IntN(4); breaks >= 0; breaks-- {
			var body [][]byte
			transcript, body = transcript.Fork(request, "m", "prefill")
			rest, ok := strings.CutPrefix(answer, gjson.GetBytes(body[0], "messages.1.content").Str)
			if !ok || !json.Valid(body[0]) {
				t.Fatalf("the target was sent %s", body[0])
			}
			for left := []rune(rest); len(left) > 0 && (breaks == 0 || random.IntN(4) > 0); {
				size := 1 + random.IntN(min(3, len(left)))
				stream, left = stream+recordAll(transcript, textChunk(string(left[:size]))), left[size:]
			}
		}
		text := ""
		for line := range strings.Lines(stream) {
			text += gjson.Get(line, "choices.0.delta.content").Str
		}
		if text != answer {
			t.Fatalf("the client has %q, want %q", text, answer)
		}
	}
}

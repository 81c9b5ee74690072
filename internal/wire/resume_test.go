package wire_test

import (
	"bytes"
	"encoding/json"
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
	transcript := wire.NewTranscript(request, style)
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
		if got := isContinued(streamedRequest(t, fields), wire.ResumePrefill, textChunk("a")); got != want {
			t.Errorf("%s: continued is %t", fields, got)
		}
	}
	const messageText, responseText = `{"type":"content_block_delta","delta":{"type":"text_delta","text":"a"}}`, `{"type":"response.output_text.delta","delta":"a"}`
	for _, c := range []struct {
		api           *wire.API
		fields, event string
		want          bool
	}{
		{wire.Messages, askHi + `,{"role":"assistant","content":"So"}]`, messageText, true},
		{wire.Messages, askHi + `],"fallbacks":[{"model":"x"}]`, messageText, false},
		{wire.Responses, `"input":"hi"`, responseText, true},
		{wire.Responses, `"input":"hi","background":true`, responseText, false},
		{wire.Responses, `"input":"hi","conversation":"c"`, responseText, false},
		{wire.Responses, `"input":[{"role":"assistant","content":"So"}]`, responseText, false},
		{wire.Responses, `"prompt":{"id":"p"}`, responseText, false},
		// Nobody knows whether the first target carried on from this message, or answered it.
		{wire.Chat, askHi + `,{"role":"assistant","content":"So"}]`, textChunk("a"), false},
	} {
		if got := isContinued(mustRead(t, c.api, `{"model":"m","stream":true,`+c.fields+`}`), wire.ResumeAuto, c.event); got != c.want {
			t.Errorf("%s with %s: continued is %t", c.api.Name, c.fields, got)
		}
	}
	if wire.NewTranscript(mustRead(t, wire.Chat, `{"model":"m",`+askHi+`]}`), wire.ResumePrefill) != nil {
		t.Error("an answer that is not streamed is recorded")
	}
}

func isContinued(request *wire.Request, style, event string) bool {
	if wire.NewTranscript(request, style) == nil {
		return false
	}
	next, _ := firstPart(request, style, event).Continue(request, style)
	return next != nil
}

func TestBodyOfAContinuation(t *testing.T) {
	const said = `,{"role":"assistant","content":"a \"b\""}]`
	for _, c := range []struct{ first, second, fields, want string }{
		{"", "prefill", askHi + `]`, askHi + said},
		{"", vllmStyle, askHi + `],"add_generation_prompt":true`, askHi + said + `,"add_generation_prompt":false,"continue_final_message":true`},
		{"", wire.ResumeAuto, askHi + `]`, askHi + said + "," + vllmFields},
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
		_, next := firstPart(request, c.first, textChunk("a"), textChunk(` "b"`), textChunk("\n")).Continue(request, c.second)
		if got, want := string(bytes.Join(next.WithModel("other"), nil)), ` {"model":"other","stream":true,`+c.want+"}\n"; got != want {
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
		capped, _ := streamedRequest(t, askHi+`]`).Capped(limit, "")
		got := ""
		if _, next := transcript.Continue(capped, "prefill"); next != nil {
			got = gjson.GetBytes(next.Body(), "max_tokens").Raw
		}
		if got != want {
			t.Errorf("capped at %d, the continuation asks for %q, want %q", limit, got, want)
		}
	}
}

func TestChunksOfAContinuation(t *testing.T) {
	const long = "a sentence that nobody would repeat"
	request := streamedRequest(t, askHi+`]`)
	second, _ := firstPart(request, "", `{"id":"","choices":[]}`,
		`{"id":"1","created":1,"choices":[{"delta":{"content":"`+long+`"}}],"usage":{"prompt_tokens":10,"completion_tokens":8}}`,
	).Continue(request, "prefill")
	got := recordAll(second,
		`{"id":"2","created":2,"choices":[{"delta":{"role":"assistant"}}]}`,
		`{"id":"2",`+"\n"+`"created":2,"model":"x","choices":[{"delta":{"role":"assistant","content":"`+long+`. "}}]}`,
		`{"id":"2","created":2,"usage":{"prompt_tokens":21,"completion_tokens":1,"total_tokens":22,"prompt_tokens_details":{"cached_tokens":20}}}`)
	want := `data: {"id":"1", "created":1,"choices":[{"delta":{"content":". "}}]}` + "\n\n" +
		`data: {"id":"1","created":1,"usage":{"prompt_tokens":10,"completion_tokens":9,"total_tokens":19,"prompt_tokens_details":{"cached_tokens":10}}}` + "\n\n"
	if got != want {
		t.Errorf("the client gets\n%swant\n%s", got, want)
	}
}

// Each target here knows the whole answer, and writes on from whatever prefill it is sent.
// In so small an alphabet a seam often looks like a repeat, and the client then has the opening alone.
func TestTextIsWholeWhereverItBreaks(t *testing.T) {
	const answers, stop = 500, `{"choices":[{"finish_reason":"stop"}]}`
	request := streamedRequest(t, askHi+`]`)
	random, letters := rand.New(rand.NewPCG(1, 2)), []rune("ab \n\t\u3000\u2003é\"\\<😀")
	whole := 0
	for range answers {
		answer := ""
		for range 1 + random.IntN(30) {
			answer += string(letters[random.IntN(len(letters))])
		}
		var kept *wire.Transcript
		stream := ""
		for breaks := 1 + random.IntN(4); breaks >= 0; breaks-- {
			transcript, sent := wire.NewTranscript(request, "prefill"), request
			if kept != nil {
				transcript, sent = kept.Continue(request, "prefill")
			}
			rest, ok := strings.CutPrefix(answer, gjson.GetBytes(sent.Body(), "messages.1.content").Str)
			if !ok || !json.Valid(sent.Body()) {
				t.Fatalf("the target was sent %s", sent.Body())
			}
			for left := []rune(rest); len(left) > 0 && (breaks == 0 || random.IntN(4) > 0); {
				size := 1 + random.IntN(min(3, len(left)))
				stream, left = stream+recordAll(transcript, textChunk(string(left[:size]))), left[size:]
			}
			if breaks == 0 {
				stream += recordAll(transcript, stop)
			} else if transcript.Continuable() && !transcript.Joining() && !transcript.Strayed() {
				kept = transcript
			}
		}
		text, finished := textOf(stream), strings.Contains(stream, stop)
		if !strings.HasPrefix(answer, text) || finished && text != answer {
			t.Fatalf("the client has %q, want %q", text, answer)
		}
		if finished {
			whole++
		}
	}
	if whole < answers*9/10 {
		t.Errorf("only %d of %d answers were finished", whole, answers)
	}
}

func textOf(stream string) (text string) {
	for line := range strings.Lines(stream) {
		text += gjson.Get(line, "choices.0.delta.content").Str
	}
	return text
}

func TestRepeatedDeltasAreRecordedLikeAnyOther(t *testing.T) {
	for api, fields := range map[*wire.API]string{wire.Chat: askHi + "]", wire.Completions: `"prompt":""`, wire.Messages: askHi + "]", wire.Responses: `"input":"hi"`} {
		request := mustRead(t, api, `{"model":"m","stream":true,"max_tokens":99,`+fields+`}`)
		input := bytes.ReplaceAll(deltaStream(api, 50), []byte(" fox"), []byte(`\n\u00e9 \"a\"`))
		events, _ := frameAll(t, bytes.NewReader(input), input)
		stream, quick, thorough, repeats := wire.NewStream(request), wire.NewTranscript(request, ""), wire.NewTranscript(request, ""), 0
		for _, e := range events {
			stream.Classify(e.onWire())
			thorough.Record(e.onWire())
			if quick.RecordRepeat(stream.RepeatedText(e.onWire())) {
				repeats++
			} else {
				quick.Record(e.onWire())
			}
		}
		_, got := quick.Continue(request, "prefill")
		_, want := thorough.Continue(request, "prefill")
		if repeats != len(events)-1 || !bytes.Equal(got.Body(), want.Body()) {
			t.Errorf("%s: after %d repeats the request is\n%s, want\n%s", api.Name, repeats, got.Body(), want.Body())
		}
	}
}

package translate

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func FuzzChatToMessages(f *testing.F)      { fuzzDirection(f, chatToMessages) }
func FuzzMessagesToChat(f *testing.F)      { fuzzDirection(f, messagesToChat) }
func FuzzResponsesToChat(f *testing.F)     { fuzzDirection(f, responsesToChat) }
func FuzzResponsesToMessages(f *testing.F) { fuzzDirection(f, responsesToMessages) }

// fuzzDirection takes a request, and an answer with one event on each line. Whatever
// they hold, what is given out is valid, and a stream that ends well is in its API's order.
func fuzzDirection(f *testing.F, d direction) {
	events := []string{
		chunk(`{"reasoning":"a","content":"b"}`), callChunk(0, "call_a", "f", `{"a"`), callChunk(1, "call_0", "g", ""), callChunk(0, "", "", ":1}"), lastChunk("stop"),
		`{"choices":[{"message":{"refusal":"c"},"finish_reason":"length"}],"usage":{"prompt_tokens":1}}`,
	}
	if d.to.API == wire.Messages {
		events = append([]string{`{"content":[{"type":"text","text":"a"},{"type":"tool_use","name":"f","input":{"a":"\""}}],"stop_reason":"max_tokens"}`}, signedToolTurn...)
	}
	f.Add(agentTurn(f, d.from), strings.Join(events, "\n"))
	f.Add(d.nextTurn(d.stream(f, events[1:]...), `"stop":["a"],`), "{}")
	f.Add(`{"model":"m","messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,QQ"}}]}],"response_format":{"type":"json_schema","json_schema":{"schema":{}}}}`, "[]")
	f.Add(`{"model":"m","tools":[{"type":"custom","name":"f"},`+searchToolDefinition+`],"input":[`+searchTurn+`,{"type":"custom_tool_call","call_id":"a","name":"f","input":"\"\n"},{"role":"user","content":"a"}]}`, "")
	f.Fuzz(func(t *testing.T, request, answer string) {
		if _, problem := wire.ReadRequest(d.from, []byte(request)); problem == nil {
			for _, server := range []Server{OpenServer, OpenAIServer, GoogleServer} {
				d := d
				d.to.Server = server
				_, _ = d.try(t, request)
			}
		}
		var events []string
		for line := range strings.Lines(answer) {
			if !wire.ValidJSON([]byte(line)) || !utf8.ValidString(line) {
				continue
			}
			events = append(events, line)
			if out, err := d.newAnswer(d.wholeRequest()).Whole([]byte(line)); err == nil && !json.Valid(out) {
				t.Fatalf("%s became %s", line, out)
			}
		}
		streamed := []string{d.streamRequest()}
		if d.from == wire.Responses {
			streamed = append(streamed, d.hello(`"stream":true,"tools":[{"type":"custom","name":"f"},`+searchToolDefinition+`]`))
		}
		for _, request := range streamed {
			if out, err := play(d.newAnswer(request), events...); err == nil {
				hearStream(t, d.from, out)
			}
		}
	})
}

package translate

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// seeded gives every run the same cases, unless -rapid.seed asks for others.
func seeded(t *testing.T, property func(*rapid.T)) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("1")
	}
	rapid.Check(t, property)
}

var (
	anyText = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", " ", "\n", `"`, `\`, `\"`, "}", "é", "😀", "\x00", "<", "\u2028", "data: "}), 0, 12),
		func(pieces []string) string { return "x" + strings.Join(pieces, "") })
	anyObject = rapid.Map(rapid.MapOfN(anyText, rapid.SliceOfN(anyText, 0, 2), 0, 3), func(members map[string][]string) string { return js(members) })
)

// anyChat draws a chat request in the one form that comes back from Messages as it went.
func anyChat(t *rapid.T) string {
	draw := func() string { return js(anyText.Draw(t, "text")) }
	var messages []string
	if rapid.Bool().Draw(t, "system") {
		messages = append(messages, `{"role":"system","content":`+draw()+`}`)
	}
	messages = append(messages, `{"role":"user","content":`+draw()+`}`)
	for turn := range rapid.IntRange(0, 4).Draw(t, "turns") {
		var calls, results []string
		for call := range rapid.IntRange(0, 3).Draw(t, "calls") {
			id := fmt.Sprintf(`"call_%d_%d"`, turn, call)
			calls = append(calls, `{"type":"function","id":`+id+`,"function":{"name":"f","arguments":`+js(anyObject.Draw(t, "arguments"))+`}}`)
			results = append(results, `{"role":"tool","tool_call_id":`+id+`,"content":`+draw()+`}`)
		}
		if calls == nil {
			messages = append(messages, `{"role":"assistant","content":`+draw()+`}`,
				`{"role":"user","content":[{"type":"text","text":`+draw()+`},{"type":"image_url","image_url":{"url":"data:image/png;base64,QUJD"}}]}`)
			continue
		}
		content := rapid.SampledFrom([]string{"null", draw()}).Draw(t, "content")
		messages = append(append(messages, `{"role":"assistant","content":`+content+`,"tool_calls":[`+strings.Join(calls, ",")+`]}`), results...)
	}
	body := `{"model":"qwen","max_tokens":77,"messages":[` + strings.Join(messages, ",") + `],"tools":[{"type":"function","function":{"name":"f","description":` +
		draw() + `,"parameters":{"type":"object","examples":` + anyObject.Draw(t, "schema") + `}}}]`
	for _, member := range []string{
		`"temperature":0.25`, `"top_k":5`, `"stop":[` + draw() + `]`, `"user":"u1"`, `"tool_choice":"required","parallel_tool_calls":false`, `"reasoning_effort":"medium"`,
		`"stream":true,"stream_options":{"include_usage":true}`,
		`"response_format":{"type":"json_schema","json_schema":{"name":"response","strict":true,"schema":{"type":"string"}}}`,
	} {
		if rapid.Bool().Draw(t, member) {
			body += "," + member
		}
	}
	return body + "}"
}

func TestARequestComesBackFromTheOtherAPI(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		chat := anyChat(t)
		messages := chatToMessages.request(t, rapid.SampledFrom([]string{chat, gjson.Get(chat, "@pretty").Raw}).Draw(t, "layout"))
		back := messagesToChat.request(t, messages)
		if rapid.Bool().Draw(t, "from Messages") {
			wantAt(t, chatToMessages.request(t, back), "@this", messages)
		} else {
			wantAt(t, back, "@this", chat)
		}
	})
}

// asResponses restates the conversation of a chat request.
func asResponses(chat string) string {
	var items []string
	for _, message := range gjson.Get(chat, "messages").Array() {
		switch content := message.Get("content"); {
		case message.Get("role").Str == "tool":
			items = append(items, `{"type":"function_call_output","call_id":`+message.Get("tool_call_id").Raw+`,"output":`+content.Raw+`}`)
		case content.IsArray():
			items = append(items, `{"role":"user","content":[{"type":"input_text","text":`+content.Get("0.text").Raw+`},{"type":"input_image","image_url":`+content.Get("1.image_url.url").Raw+`}]}`)
		case content.Type == gjson.String:
			items = append(items, message.Get("{role,content}").Raw)
		}
		for _, call := range message.Get("tool_calls").Array() {
			items = append(items, `{"type":"function_call","name":"f","call_id":`+call.Get("id").Raw+`,"arguments":`+call.Get("function.arguments").Raw+`}`)
		}
	}
	return `{"model":"m","input":[` + strings.Join(items, ",") + `]}`
}

func TestResponsesSaysTheSameAsChat(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		chat := anyChat(t)
		wantAt(t, responsesToChat.request(t, asResponses(chat)), "messages", gjson.Get(chat, "messages").Raw)
		wantAt(t, responsesToMessages.request(t, asResponses(chat)), "{system,messages}", gjson.Get(chatToMessages.request(t, chat), "{system,messages}").Raw)
	})
}

func anyAnswer(t *rapid.T) heard {
	maybe := rapid.OneOf(rapid.Just(""), anyText)
	h := heard{text: maybe.Draw(t, "text"), reasoning: maybe.Draw(t, "reasoning"), cached: rapid.IntRange(0, 9).Draw(t, "cached"), output: rapid.IntRange(1, 9).Draw(t, "output")}
	h.input = h.cached + rapid.IntRange(1, 9).Draw(t, "uncached")
	for i := range rapid.IntRange(0, 3).Draw(t, "calls") {
		h.calls = append(h.calls, heardCall{fmt.Sprintf("call_%dx", i), "f", anyObject.Draw(t, "arguments")})
	}
	return h
}

func split(t *rapid.T, whole string) (pieces []string) {
	for rest := []rune(whole); len(rest) > 0; {
		n := rapid.IntRange(1, len(rest)).Draw(t, "piece")
		pieces, rest = append(pieces, string(rest[:n])), rest[n:]
	}
	return pieces
}

// sayInChat gives an answer as events, with its calls interleaved at random, and whole.
func sayInChat(t *rapid.T, h heard) (events []string, whole string) {
	for _, piece := range split(t, h.reasoning) {
		events = append(events, chunk(`{"reasoning_content":`+js(piece)+`}`))
	}
	for _, piece := range split(t, h.text) {
		events = append(events, chunk(`{"content":`+js(piece)+`}`))
	}
	var calls []string
	var queues [][]string
	for i, call := range h.calls {
		events = append(events, callChunk(i, call.id, call.name, ""))
		calls = append(calls, fmt.Sprintf(`{"id":%q,"function":{"name":"f","arguments":%s}}`, call.id, js(call.arguments)))
		queues = append(queues, nil)
		for _, piece := range split(t, call.arguments) {
			queues[len(queues)-1] = append(queues[len(queues)-1], callChunk(i, "", "", piece))
		}
		for len(queues) > 0 && (i == len(h.calls)-1 || rapid.Bool().Draw(t, "more")) {
			q := rapid.IntRange(0, len(queues)-1).Draw(t, "queue")
			events, queues[q] = append(events, queues[q][0]), queues[q][1:]
			queues = slices.DeleteFunc(queues, func(queue []string) bool { return len(queue) == 0 })
		}
	}
	usage := fmt.Sprintf(`"usage":{"prompt_tokens":%d,"completion_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d}}`, h.input, h.output, h.cached)
	return append(events, lastChunk("stop"), `{"choices":[],`+usage+`}`), fmt.Sprintf(
		`{"choices":[{"message":{"content":%s,"reasoning_content":%s,"tool_calls":[%s]},"finish_reason":"stop"}],%s}`, js(h.text), js(h.reasoning), strings.Join(calls, ","), usage)
}

func dataOf(stream string) (events []string) {
	for line := range strings.Lines(stream) {
		if data, found := strings.CutPrefix(line, "data: "); found && json.Valid([]byte(data)) {
			events = append(events, data)
		}
	}
	return events
}

// An answer goes from Chat to Messages and on to Chat again, and from each to Responses.
func TestAnAnswerIsTheSameInEveryAPI(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		want := anyAnswer(t)
		check := func(d direction, got heard) {
			got.stop, got.history = "", ""
			if fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", want) {
				t.Fatalf("%v:\ngot  %#v\nwant %#v", d, got, want)
			}
		}
		chatEvents, chatWhole := sayInChat(t, want)
		messagesStream, _ := play(messagesToChat.newAnswer(messagesToChat.streamRequest()), chatEvents...)
		for _, d := range directions {
			events, whole := chatEvents, chatWhole
			if d.to.API == wire.Messages {
				events, whole = dataOf(messagesStream), messagesToChat.whole(t, chatWhole)
			}
			check(d, d.stream(t, events...))
			check(d, hearWhole(d.from, d.whole(t, whole)))
		}
	})
}

func TestTextDecodesAndCompactsAsTheStandardLibraryDoes(t *testing.T) {
	escapes := rapid.SliceOf(rapid.SampledFrom([]string{`\ud83d`, `\ude00`, `\u00e9`, `\n`, `\b`, `\/`, `\\`, `\"`, "u", "é", " "}))
	seeded(t, func(t *rapid.T) {
		inside := strings.Join(escapes.Draw(t, "escapes"), "")
		var want, compact string
		_ = json.Unmarshal([]byte(`"`+inside+`"`), &want)
		if got := string(text(inside).appendDecoded(nil)); got != want {
			t.Fatalf("%s is decoded as %q, want %q", inside, got, want)
		}
		_ = json.Unmarshal([]byte(`"`+string(appendCompact(nil, []byte("{\r\n\t\"k\": [ \""+inside+"\", 1 ] }")))+`"`), &compact)
		if want := `{"k":["` + inside + `",1]}`; compact != want {
			t.Fatalf("compacted to %s, want %s", compact, want)
		}
	})
}

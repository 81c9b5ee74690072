package translate

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// These are the fifteen ways in which translating gateways most often fail their users.

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

const weather = `{"type":"function","function":{"name":"weather","parameters":{"type":"object"}}}`

func TestPitfall01BlockOrder(t *testing.T) {
	h := messagesToChat.stream(t,
		`{"choices":[],"id":"","model":""}`,
		chunk(`{"role":"assistant","reasoning_content":"Hm","content":"","tool_calls":[]}`),
		chunk(`{"reasoning_content":"m.","content":"First"}`),
		chunk(`{"content":" words","tool_calls":[{"index":0,"id":"call_abc","function":{"name":"f","arguments":"{\"a\""}}]}`),
		`{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":":1}"}}]},"finish_reason":"tool_calls"}]}`)
	wantAt(t, h.history, "content.#.type", `["thinking","text","tool_use"]`)
	wantEqual(t, []string{h.reasoning, h.text, h.calls[0].arguments}, []string{"Hmm.", "First words", `{"a":1}`})

	h = chatToMessages.stream(t, messageEvents("end_turn", blockEvents(0, `{"type":"text","text":"Opening"}`, `{"type":"text_delta","text":" words"}`))...)
	wantEqual(t, h.text, "Opening words")
}

func TestPitfall02Usage(t *testing.T) {
	h := chatToMessages.stream(t, messageStart,
		`{"type":"message_delta","delta":{},"usage":{"output_tokens":3}}`,
		`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":10,"cache_read_input_tokens":100,"cache_creation_input_tokens":20,"output_tokens":5}}`)
	wantEqual(t, []int{h.input, h.cached, h.output}, []int{130, 100, 5})

	const usage = `"usage":{"prompt_tokens":130,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":100,"cache_write_tokens":20}}`
	h = messagesToChat.stream(t, `{"choices":[{"delta":{"content":"a"}}],"usage":{"prompt_tokens":130,"completion_tokens":1}}`, lastChunk("stop"), `{"choices":[],`+usage+`}`)
	wantEqual(t, []int{h.input, h.cached, h.output}, []int{130, 100, 5})
	wantAt(t, messagesToChat.whole(t, `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}],`+usage+`}`), "usage",
		`{"input_tokens":10,"cache_creation_input_tokens":20,"cache_read_input_tokens":100,"output_tokens":5}`)

	// The target is always asked for usage, and the caller gets it only if it asked.
	wantAt(t, messagesToChat.request(t, messagesToChat.streamRequest()), "stream_options", `{"include_usage":true}`)
	out, _ := play(chatToMessages.newAnswer(chatToMessages.hello(`"stream":true`)), messageEvents("end_turn")...)
	wantEqual(t, strings.Contains(out, "usage"), false)
}

// nextTurn is the request that follows an answer with one tool call.
func (d direction) nextTurn(h heard, members string) string {
	id := h.calls[0].id
	switch d.from {
	case wire.Chat:
		return fmt.Sprintf(`{"model":"m",%s"messages":[{"role":"user","content":"hi"},%s,{"role":"tool","tool_call_id":%q,"content":"ok"}]}`, members, h.history, id)
	case wire.Messages:
		return fmt.Sprintf(`{"model":"m",%s"messages":[{"role":"user","content":"hi"},%s,{"role":"user","content":[{"type":"tool_result","tool_use_id":%q,"content":"ok"}]}]}`, members, h.history, id)
	}
	return fmt.Sprintf(`{"model":"m",%s"input":[{"role":"user","content":"hi"},%s,{"type":"function_call_output","call_id":%q,"output":"ok"}]}`, members, h.history, id)
}

var signedToolTurn = messageEvents("tool_use",
	blockEvents(0, `{"type":"thinking","thinking":"","signature":""}`, `{"type":"thinking_delta","thinking":"Secret."}`, `{"type":"signature_delta","signature":"U0lH"}`),
	blockEvents(1, `{"type":"redacted_thinking","data":"REFUQQ=="}`),
	blockEvents(2, `{"type":"tool_use","id":"toolu_01A","name":"f","input":{}}`))

func TestPitfall03Reasoning(t *testing.T) {
	for d, effort := range map[*direction]string{{wire.Chat, toBudgeted}: `"reasoning_effort":"low",`, {wire.Responses, toBudgeted}: `"reasoning":{"effort":"low"},`} {
		t.Run("signed/"+d.String(), func(t *testing.T) {
			h := d.stream(t, signedToolTurn...)
			wantEqual(t, []string{h.text, h.reasoning}, []string{"", "Secret."})
			next := d.request(t, d.nextTurn(h, effort))
			wantAt(t, next, "messages.1.content", `[{"type":"thinking","thinking":"Secret.","signature":"U0lH"},{"type":"redacted_thinking","data":"REFUQQ=="},
				{"type":"tool_use","id":"toolu_01A","name":"f","input":{}}]`)
			wantAt(t, next, "thinking.type", `"enabled"`)

			// Another issuer cannot check the signature, so the loop goes on without thinking.
			d.to.Issuer = "elsewhere"
			next = d.request(t, d.nextTurn(h, effort))
			wantAt(t, next, "messages.1.content.#.type", `["tool_use"]`)
			wantAt(t, next, "thinking", "")
		})
	}
	t.Run("a client that drops the signature", func(t *testing.T) {
		d := direction{wire.Chat, toBudgeted}
		h := heard{calls: []heardCall{{id: "toolu_01A"}}, history: `{"role":"assistant","reasoning_content":"Secret.","tool_calls":[{"id":"toolu_01A","function":{"name":"f"}}]}`}
		next := d.request(t, d.nextTurn(h, `"reasoning_effort":"low",`))
		wantEqual(t, strings.Contains(next, "thinking") || strings.Contains(next, "Secret"), false)
	})
	for _, field := range []string{"reasoning", "reasoning_content"} {
		for _, from := range []*wire.API{wire.Messages, wire.Responses} {
			t.Run(field+"/"+from.Name, func(t *testing.T) {
				d := direction{from, toOpenAI}
				h := d.stream(t, chunk(`{"`+field+`":"Plan."}`), callChunk(0, "call_abc", "f", "{}"), lastChunk("tool_calls"))
				wantAt(t, d.request(t, d.nextTurn(h, "")), "messages.1."+field, `"Plan."`)
				d.to.Issuer = "elsewhere"
				wantEqual(t, strings.Contains(d.request(t, d.nextTurn(h, "")), "Plan."), false)
			})
		}
	}
	t.Run("Gemini", func(t *testing.T) {
		d, path := direction{wire.Messages, toGemini}, "messages.1.tool_calls.0.extra_content.google.thought_signature"
		h := d.stream(t, chunk(`{"tool_calls":[{"id":"call_621013","extra_content":{"google":{"thought_signature":"RW1B"}},"function":{"name":"f","arguments":"{}"}}]}`), lastChunk("stop"))
		wantAt(t, d.request(t, d.nextTurn(h, "")), path, `"RW1B"`)
		d.to.Issuer = "elsewhere"
		wantAt(t, d.request(t, d.nextTurn(h, "")), path, `"skip_thought_signature_validator"`)
	})
}

func TestPitfall04ToolIDs(t *testing.T) {
	turn := func(id string) string {
		return fmt.Sprintf(`,{"role":"assistant","tool_calls":[{"id":%q,"function":{"name":"f"}}]},{"role":"tool","tool_call_id":%[1]q,"content":"ok"}`, id)
	}
	history := `{"model":"m","messages":[{"role":"user","content":"hi"}` + turn("call_good") + turn("functions.f:0") + turn(strings.Repeat("x", 80)) + turn("call_0") + turn("call_0")
	ids := func(request, key string) (found []string) {
		for _, id := range gjson.Get(request, "messages.#.content.0."+key).Array() {
			found = append(found, id.Str)
		}
		return found
	}
	written := chatToMessages.request(t, history+`]}`)
	calls, seen := ids(written, "id"), map[string]bool{}
	for _, id := range calls {
		if len(id) > 40 || strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" || seen[id] {
			t.Errorf("the id %q is not valid, or is repeated", id)
		}
		seen[id] = true
	}
	wantEqual(t, calls[0], "call_good")
	wantEqual(t, ids(written, "tool_use_id"), calls)
	wantEqual(t, ids(chatToMessages.request(t, history+turn("call_0")+`]}`), "id")[:5], calls)

	// A target's counter would clash with itself in the caller's next request, which may not be translated.
	first := messagesToChat.stream(t, callChunk(0, "call_0", "f", "{}"), callChunk(1, "functions.f:1", "f", "{}"), lastChunk("tool_calls"))
	second := messagesToChat.newAnswer(messagesToChat.streamRequest())
	second.id = "another"
	out, _ := play(second, callChunk(0, "call_0", "f", "{}"), lastChunk("tool_calls"))
	if a, b, c := first.calls[0].id, first.calls[1].id, hearStream(t, wire.Messages, out).calls[0].id; a == b || a == c || strings.ContainsAny(b, ".:") {
		t.Errorf("ids %q, %q and, in the next answer, %q", a, b, c)
	}
}

func TestPitfall05ParallelTools(t *testing.T) {
	want := []heardCall{{"call_one", "f", `{"a":1}`}, {"call_two", "g", `{"b":2}`}}
	h := chatToMessages.stream(t, messageEvents("tool_use",
		blockEvents(0, `{"type":"text","text":"Both."}`),
		blockEvents(1, `{"type":"tool_use","id":"call_one","name":"f","input":{}}`, `{"type":"input_json_delta","partial_json":"{\"a\":1}"}`),
		blockEvents(2, `{"type":"tool_use","id":"call_two","name":"g","input":{"b": 2}}`))...)
	wantEqual(t, h.calls, want)
	for name, events := range map[string][]string{
		"interleaved": {callChunk(0, "call_one", "f", `{"a"`), callChunk(1, "call_two", "g", `{"b"`), callChunk(0, "", "", `:1}`), callChunk(1, "", "", `:2}`)},
		"all index 0": {callChunk(0, "call_one", "f", `{"a":1}`), callChunk(0, "call_two", "g", `{"b":2}`)},
		"no index":    {chunk(`{"tool_calls":[{"id":"call_one","function":{"name":"f","arguments":"{\"a\":1}"}},{"id":"call_two","function":{"name":"g","arguments":{"b":2}}}]}`)},
		"repeated id": {callChunk(0, "call_one", "f", `{"a"`), callChunk(0, "call_one", "f", `:1}`), callChunk(1, "call_two", "g", `{"b":2}`)},
	} {
		t.Run(name, func(t *testing.T) {
			wantEqual(t, messagesToChat.stream(t, append(events, lastChunk("tool_calls"))...).calls, want)
			wantEqual(t, responsesToChat.stream(t, append(events, lastChunk("tool_calls"))...).calls, want)
		})
	}

	const items = `{"model":"m","input":[{"role":"user","content":"hi"},{"role":"assistant","content":"Both."},
		{"type":"function_call","call_id":"a","name":"f","arguments":"{}"},{"type":"function_call","call_id":"b","name":"g","arguments":"{}"},
		{"type":"function_call_output","call_id":"a","output":"1"},{"role":"user","content":"Hurry."},{"type":"function_call_output","call_id":"b","output":"2"}]}`
	wantAt(t, responsesToMessages.request(t, items), "messages.#.content.#.type", `[["text"],["text","tool_use","tool_use"],["tool_result","tool_result","text"]]`)
	chat := responsesToChat.request(t, items)
	wantAt(t, chat, "messages.#.role", `["user","assistant","tool","tool","user"]`)
	wantAt(t, chat, "messages.1.tool_calls.#.id", `["a","b"]`)
}

func TestPitfall06Arguments(t *testing.T) {
	wantEqual(t, chatToMessages.stream(t, messageEvents("tool_use", blockEvents(0, `{"type":"tool_use","id":"toolu_A","name":"f","input":{}}`, `{"type":"input_json_delta","partial_json":""}`))...).calls[0].arguments, "{}")
	wantEqual(t, responsesToChat.stream(t, callChunk(0, "call_a", "f", ""), lastChunk("tool_calls")).calls[0].arguments, "{}")

	history := func(arguments string) string {
		return chatToMessages.request(t, `{"model":"m","messages":[{"role":"user","content":"hi"},
			{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"f","arguments":`+js(arguments)+`}}]},{"role":"tool","tool_call_id":"a","content":""}]}`)
	}
	for arguments, want := range map[string]string{"": `{}`, `{"path":"/srv`: `{"invalid_json":"{\"path\":\"/srv"}`, `{},"x":{}`: `{"invalid_json":"{},\"x\":{}"}`, `[1]`: `{"invalid_json":"[1]"}`} {
		wantAt(t, history(arguments), "messages.1.content.0.input", want)
	}

	// Arguments that break off pass only in an answer that says so.
	cut := callChunk(0, "call_a", "rm", `{"path":"/srv`)
	wantEqual(t, messagesToChat.stream(t, cut, lastChunk("length")).stop, "max_tokens")
	wantAt(t, responsesToChat.stream(t, cut, lastChunk("length")).history, "status", `"incomplete"`)
	out, err := play(messagesToChat.newAnswer(messagesToChat.streamRequest()), cut, lastChunk("tool_calls"))
	if !errors.Is(err, errBadArguments) || strings.Contains(out, "_stop") {
		t.Errorf("%v after %s", err, out)
	}
	const whole = `{"choices":[{"message":{"tool_calls":[{"id":"call_a","function":{"name":"rm","arguments":"{\"path\":\"/srv"}}]},"finish_reason":%q}]}`
	wantAt(t, messagesToChat.whole(t, fmt.Sprintf(whole, "length")), "content.0.input", `{}`)
	if _, err := messagesToChat.newAnswer(messagesToChat.wholeRequest()).Whole(fmt.Appendf(nil, whole, "tool_calls")); !errors.Is(err, errBadArguments) {
		t.Errorf("the whole answer gave %v", err)
	}
}

func TestPitfall07StopReasons(t *testing.T) {
	wantEqual(t, messagesToChat.stream(t, callChunk(0, "call_a", "f", "{}"), lastChunk("stop")).stop, "tool_use")
	for reason, want := range map[string][2]string{
		"stop": {"end_turn", "completed"}, "tool_calls": {"end_turn", "completed"},
		"length": {"max_tokens", "incomplete max_output_tokens"}, "content_filter": {"refusal", "incomplete content_filter"},
	} {
		events := []string{chunk(`{"content":"a"}`), lastChunk(reason)}
		wantEqual(t, [2]string{messagesToChat.stream(t, events...).stop, responsesToChat.stream(t, events...).stop}, want)
	}
	for reason, want := range map[string]string{"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "content_filter"} {
		wantEqual(t, chatToMessages.stream(t, messageEvents(reason)...).stop, want)
	}
	refused := []string{chunk(`{"refusal":"No."}`), lastChunk("stop")}
	wantEqual(t, messagesToChat.stream(t, refused...).stop, "refusal")
	wantAt(t, responsesToChat.stream(t, refused...).history, "content", `[{"type":"refusal","refusal":"No."}]`)

	named := messagesToChat.whole(t, `{"choices":[{"message":{"content":"a"},"finish_reason":"stop","stop_reason":"END"}]}`)
	wantAt(t, named, "[stop_reason,stop_sequence]", `["stop_sequence","END"]`)
	if _, err := play(chatToMessages.newAnswer(chatToMessages.streamRequest()), messageEvents("pause_turn")...); !errors.Is(err, errUnknownEnd) {
		t.Errorf("an ending with no equivalent gave %v", err)
	}
}

func TestPitfall08CacheControl(t *testing.T) {
	const mark, long = `"cache_control":{"type":"ephemeral"}`, `"cache_control":{"type":"ephemeral","ttl":"1h"}`
	written := chatToMessages.request(t, `{"model":"m","tools":[{"type":"function","function":{"name":"f"},`+long+`}],"messages":[
		{"role":"system","content":[{"type":"text","text":"Rules.",`+long+`}]},{"role":"user","content":"hi",`+mark+`},
		{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"f"}}]},
		{"role":"tool","tool_call_id":"a","content":[{"type":"text","text":"ok","prompt_cache_breakpoint":{"mode":"explicit"}}]}]}`)
	wantAt(t, written, "[tools.0.cache_control.ttl,system.0.cache_control.ttl,messages.0.content.0.cache_control.type,messages.2.content.0.cache_control.type]",
		`["1h","1h","ephemeral","ephemeral"]`)

	many := `{"model":"m","messages":[` + strings.Repeat(`{"role":"user","content":"hi",`+mark+`},`, 5) + `{"role":"user","content":"hi",` + mark + `}]}`
	written = chatToMessages.request(t, many)
	wantEqual(t, strings.Count(written, "cache_control"), 4)
	wantAt(t, written, "messages.0.content.5.cache_control.type", `"ephemeral"`)

	wantAt(t, responsesToMessages.request(t, responsesToMessages.hello(`"prompt_cache_key":"k"`)), "messages.0.content.0.cache_control.type", `"ephemeral"`)
	wantEqual(t, strings.Contains(chatToMessages.request(t, chatToMessages.hello("")), "cache_control"), false)
}

func TestPitfall09JSONSchema(t *testing.T) {
	const rich = `{"$schema":"x","type":"object","properties":{"z":{"type":"integer","minimum":1.0},"a":{"$ref":"#/$defs/a"}},"$defs":{"a":{"x-own":true}},"additionalProperties":false}`
	written := chatToMessages.request(t, chatToMessages.hello(`"tools":[{"type":"function","function":{"name":"f","parameters":`+rich+`}},{"type":"function","function":{"name":"g"}}]`))
	wantEqual(t, gjson.Get(written, "tools.0.input_schema").Raw, rich)
	wantAt(t, written, "tools.1.input_schema", `{"type":"object","properties":{}}`)

	format := func(schema string) string {
		return chatToMessages.hello(`"response_format":{"type":"json_schema","json_schema":{"name":"n","strict":true,"schema":` + schema + `}}`)
	}
	chatToMessages.wantRefused(t, format(rich), "response_format")
	chatToMessages.wantRefused(t, format(`{"type":"object"}`), "response_format")
	chatToMessages.wantRefused(t, chatToMessages.hello(`"response_format":{"type":"json_object"}`), "response_format")
	chatToMessages.wantRefused(t, chatToMessages.hello(`"tools":[{"type":"function","function":{"name":"f","strict":true,"parameters":`+rich+`}}]`), "tools.function.strict")

	// A property may be called minimum.
	const plain = `{"type":"object","properties":{"minimum":{"type":"integer"}},"additionalProperties":false}`
	wantAt(t, chatToMessages.request(t, format(plain)), "output_config.format", `{"type":"json_schema","schema":`+plain+`}`)
	optional := messagesToChat.hello(`"output_config":{"format":{"type":"json_schema","schema":` + plain + `}}`)
	wantAt(t, messagesToChat.request(t, optional), "response_format", `{"type":"json_schema","json_schema":{"name":"response","strict":true,"schema":`+plain+`}}`)
	direction{wire.Messages, toOpenAI}.wantRefused(t, optional, "output_config.format")
}

func TestPitfall10SpecialTools(t *testing.T) {
	for _, d := range []direction{responsesToChat, responsesToMessages} {
		d.wantRefused(t, d.hello(`"tools":[{"type":"web_search"}]`), "tools.web_search")
		d.wantRefused(t, d.hello(`"tools":[`+patchTool+`]`), "tools.format")
		d.wantRefused(t, d.hello(`"tools":[{"type":"tool_search"}]`), "tools.tool_search")
		d.wantRefused(t, d.hello(`"tools":[{"type":"function","name":"f","defer_loading":true}]`), "tools.defer_loading")
		d.wantRefused(t, `{"model":"m","input":[{"type":"web_search_call","action":{}}]}`, "input.web_search_call")
	}
	messagesToChat.wantRefused(t, messagesToChat.hello(`"tools":[{"type":"web_search_20250305","name":"web_search"}]`), "tools.web_search_20250305")
	messagesToChat.wantRefused(t, messagesToChat.hello(`"tools":[{"type":"tool_search_tool_bm25_20251119","name":"s"}]`), "tools.tool_search_tool_bm25_20251119")
	chatToMessages.wantRefused(t, chatToMessages.hello(`"tools":[{"type":"custom","custom":{"name":"f"}}]`), "tools.custom")
	chatToMessages.wantRefused(t, chatToMessages.hello(`"web_search_options":{}`), "web_search_options")
}

func TestPitfall11Limits(t *testing.T) {
	wantAt(t, chatToMessages.request(t, chatToMessages.hello("")), "max_tokens", "32000")
	d := direction{wire.Chat, toBudgeted}
	for limit, budget := range map[int]int{1025: 1024, 4000: 2000, 64000: 16384} {
		wantAt(t, d.request(t, d.hello(fmt.Sprintf(`"reasoning_effort":"high","max_completion_tokens":%d`, limit))), "[max_tokens,thinking.budget_tokens]", js([]int{limit, budget}))
	}
	d.wantRefused(t, d.hello(`"reasoning_effort":"high","max_tokens":1024`), "reasoning_effort")

	d = direction{wire.Messages, toOpenAI}
	wantAt(t, d.request(t, d.hello(`"max_tokens":64000`)), "{max_tokens,max_completion_tokens}", `{"max_completion_tokens":64000}`)
	d.to.MaxOutput = 8000
	wantAt(t, d.request(t, d.hello(`"max_tokens":64000`)), "max_completion_tokens", "8000")
	wantAt(t, d.request(t, d.hello(`"max_tokens":50`)), "max_completion_tokens", "50")
	d.wantRefused(t, d.hello(`"max_tokens":0`), "max_tokens")
}

func TestPitfall12Roles(t *testing.T) {
	const messages = `{"model":"m","messages":[{"role":"system","content":"One."},{"role":"system","content":"Two."},{"role":"user","content":"a"},
		{"role":"assistant","content":""},{"role":"user","content":"b"},{"role":"system","content":"Late."}]}`
	written := chatToMessages.request(t, messages)
	wantAt(t, written, "system.#.text", `["One.","Two."]`)
	wantAt(t, written, "messages", `[{"role":"user","content":[{"type":"text","text":"a"},{"type":"text","text":"b"},{"type":"text","text":"Late."}]}]`)
	wantAt(t, messagesToChat.request(t, messages), "messages.#.role", `["system","user"]`)
	wantAt(t, direction{wire.Messages, toOpenAI}.request(t, messages), "messages.#.role", `["system","user","system"]`)

	const prefill = `{"model":"m","messages":[{"role":"user","content":"a"},{"role":"assistant","content":"It is"}]}`
	chatToMessages.wantRefused(t, prefill, "messages")
	messagesToChat.wantRefused(t, prefill, "messages")
	d := messagesToChat
	d.to.ContinueFinal = true
	wantAt(t, d.request(t, prefill), "[continue_final_message,add_generation_prompt,messages.1.content]", `[true,false,"It is"]`)

	// Anthropic would refuse a block of white space when the caller sends it back.
	h := messagesToChat.stream(t, chunk(`{"content":"\n\n"}`), callChunk(0, "call_a", "f", "{}"), lastChunk("tool_calls"))
	wantAt(t, h.history, "content.#.type", `["tool_use"]`)
}

func TestPitfall13Images(t *testing.T) {
	image := func(url string) string {
		return `{"model":"m","messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"` + url + `","detail":"auto"}}]}]}`
	}
	wantAt(t, chatToMessages.request(t, image(`data:image\/jpg;charset=utf-8;base64,QU\/D`)), "messages.0.content.0.source", `{"type":"base64","media_type":"image/jpeg","data":"QU/D"}`)
	wantAt(t, chatToMessages.request(t, image("https://example.com/a.png")), "messages.0.content.0.source", `{"type":"url","url":"https://example.com/a.png"}`)
	chatToMessages.wantRefused(t, image("data:image/svg+xml,<svg/>"), "messages.content.image_url.url")
	chatToMessages.wantRefused(t, image("data:image/tiff;base64,QUJD"), "messages")

	wantAt(t, messagesToChat.request(t, `{"model":"m","messages":[{"role":"user","content":"hi"},{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":{}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":[{"type":"text","text":"Shot."},{"type":"image","source":{"type":"base64","media_type":"image/png","data":"QUJD"}}]}]}]}`),
		"[messages.2,messages.3]", `[{"role":"tool","tool_call_id":"a","content":"Shot."},{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,QUJD"}}]}]`)
}

func TestPitfall14Parameters(t *testing.T) {
	d := chatToMessages
	wantAt(t, d.request(t, d.hello(`"temperature":0.2,"top_p":1`)), "{temperature,top_p}", `{"temperature":0.2}`)
	wantAt(t, d.request(t, d.hello(`"temperature":1.0,"top_p":0.5`)), "{temperature,top_p}", `{"top_p":0.5}`)
	d.wantRefused(t, d.hello(`"temperature":0.2,"top_p":0.5`), "top_p")
	d.wantRefused(t, d.hello(`"temperature":1.5`), "temperature")
	d.wantRefused(t, d.hello(`"stop":"\n"`), "stop")

	for chat, messages := range map[string]string{
		`"auto"`: `{"type":"auto"}`, `"none"`: `{"type":"none"}`, `"required"`: `{"type":"any"}`,
		`{"type":"function","function":{"name":"weather"}}`: `{"type":"tool","name":"weather"}`,
	} {
		wantAt(t, d.request(t, d.hello(`"tools":[`+weather+`],"tool_choice":`+chat)), "tool_choice", messages)
		wantAt(t, messagesToChat.request(t, d.hello(`"tools":[{"name":"weather"}],"tool_choice":`+messages)), "tool_choice", chat)
	}
	wantAt(t, d.request(t, d.hello(`"tools":[`+weather+`],"parallel_tool_calls":false`)), "tool_choice", `{"type":"auto","disable_parallel_tool_use":true}`)
	wantAt(t, d.request(t, d.hello(`"tools":[],"tool_choice":"auto","parallel_tool_calls":false`)), "{tools,tool_choice}", `{}`)
}

// The relay's own part, a stale Content-Encoding included, is tested with the pipeline.
func TestPitfall15ErrorsAndPings(t *testing.T) {
	overloaded := wire.ProviderError{Cause: wire.Overloaded, Status: 529, Code: "overloaded_error", Message: "Overloaded"}
	wantEqual(t, Error(wire.Chat, overloaded).Status, 503)
	tooLong := Error(wire.Messages, wire.ProviderError{Cause: wire.ContextTooLong, Status: 413, Message: "Too many tokens"})
	wantEqual(t, tooLong, wire.ProviderError{Cause: wire.ContextTooLong, Status: 400, Code: "context_length_exceeded", Message: "prompt is too long: Too many tokens"})
	for code, want := range map[string]wire.Cause{"unsupported_parameter": wire.Unsupported, "content_filter": wire.Rejected} {
		wantEqual(t, Error(wire.Messages, wire.ProviderError{Cause: wire.Rejected, Status: 400, Code: code}).Cause, want)
	}

	for d, want := range map[*direction]string{&chatToMessages: ": ping\n\n", &responsesToMessages: ": ping\n\n", &messagesToChat: "event: ping\ndata: {\"type\":\"ping\"}\n\n"} {
		a := d.newAnswer(d.streamRequest())
		wantEqual(t, string(a.Ping(nil)), "")
		_, _ = a.Event(nil, []byte(messageStart))
		_, _ = a.Event(nil, []byte(chunk(`{"role":"assistant"}`)))
		wantEqual(t, string(a.Ping(nil)), want)
	}
}

package translate

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// heard is an answer as a strict client understands it. It shares no code with the translation.
type heard struct {
	text, reasoning string
	calls           []heardCall
	// stop is in the words of the client's API.
	stop                  string
	input, cached, output int
	// history is what the client adds to its next request: one message, or several items.
	history string
}

type heardCall struct{ id, name, arguments string }

func hearWhole(api *wire.API, body string) (h heard) {
	root := gjson.Parse(body)
	usage := root.Get("usage")
	number := func(path string) int { return int(usage.Get(path).Int()) }
	switch api {
	case wire.Chat:
		message := root.Get("choices.0.message")
		h = heard{text: message.Get("content").Str + message.Get("refusal").Str, reasoning: message.Get("reasoning_content").Str, history: message.Raw}
		for _, call := range message.Get("tool_calls").Array() {
			h.calls = append(h.calls, heardCall{call.Get("id").Str, call.Get("function.name").Str, call.Get("function.arguments").Str})
		}
		h.stop, h.input, h.cached, h.output = root.Get("choices.0.finish_reason").Str, number("prompt_tokens"), number("prompt_tokens_details.cached_tokens"), number("completion_tokens")
	case wire.Messages:
		for _, b := range root.Get("content").Array() {
			h.text, h.reasoning = h.text+b.Get("text").Str, h.reasoning+b.Get("thinking").Str
			if b.Get("type").Str == "tool_use" {
				h.calls = append(h.calls, heardCall{b.Get("id").Str, b.Get("name").Str, b.Get("input").Raw})
			}
		}
		h.stop, h.cached, h.output = root.Get("stop_reason").Str, number("cache_read_input_tokens"), number("output_tokens")
		h.input = number("input_tokens") + h.cached + number("cache_creation_input_tokens")
		h.history = `{"role":"assistant","content":` + root.Get("content").Raw + `}`
	default:
		var items []string
		for _, item := range root.Get("output").Array() {
			h.text += item.Get("content.0.text").Str + item.Get("content.0.refusal").Str
			h.reasoning += item.Get("summary.0.text").Str
			if item.Get("type").Str == "function_call" {
				h.calls = append(h.calls, heardCall{item.Get("call_id").Str, item.Get("name").Str, item.Get("arguments").Str})
			}
			items = append(items, item.Raw)
		}
		h.stop = strings.TrimSpace(root.Get("status").Str + " " + root.Get("incomplete_details.reason").Str)
		h.input, h.cached, h.output, h.history = number("input_tokens"), number("input_tokens_details.cached_tokens"), number("output_tokens"), strings.Join(items, ",")
	}
	return h
}

// hearStream fails on any event that is out of its API's order.
func hearStream(t failer, api *wire.API, stream string) heard {
	t.Helper()
	var events []gjson.Result
	framer := wire.NewFramer(strings.NewReader(stream))
	for event, err := framer.Next(); err == nil; event, err = framer.Next() {
		data := string(event.Data)
		if data == "" || data == "[DONE]" {
			continue
		}
		if !json.Valid(event.Data) || event.Name != gjson.Get(data, "type").Str {
			t.Fatalf("bad event: %s", event.Raw)
		}
		events = append(events, gjson.Parse(data))
	}
	gather := map[*wire.API]func([]gjson.Result) (string, error){wire.Chat: gatherChat, wire.Messages: gatherMessages, wire.Responses: gatherResponses}
	whole, err := gather[api](events)
	if err != nil || api == wire.Chat && !strings.HasSuffix(stream, "data: [DONE]\n\n") {
		t.Fatalf("%v in\n%s", err, stream)
	}
	return hearWhole(api, whole)
}

func setRaw(document, path, raw string) string {
	edited, _ := sjson.SetRaw(document, path, raw)
	return edited
}

// extendAt joins strings as they are written, so that a pair of surrogates may be split between them.
func extendAt(document, path string, piece gjson.Result) string {
	if !piece.Exists() {
		return document
	}
	before := gjson.Get(document, path)
	if before.Type != gjson.String {
		return setRaw(document, path, piece.Raw)
	}
	return setRaw(document, path, strings.TrimSuffix(before.Raw, `"`)+piece.Raw[1:])
}

func gatherChat(events []gjson.Result) (string, error) {
	message, finish, usage := `{"role":"assistant"}`, "", "{}"
	for i, event := range events {
		delta := event.Get("choices.0.delta")
		if (i == 0) != delta.Get("role").Exists() || finish != "" && delta.Exists() {
			return "", fmt.Errorf("chunk %d is out of order", i)
		}
		for _, field := range []string{"content", "refusal", "reasoning_content"} {
			message = extendAt(message, field, delta.Get(field))
		}
		for _, detail := range delta.Get("reasoning_details").Array() {
			message = setRaw(message, "reasoning_details.-1", detail.Raw)
		}
		for _, call := range delta.Get("tool_calls").Array() {
			index, calls := call.Get("index").Int(), gjson.Get(message, "tool_calls.#").Int()
			switch {
			case call.Get("id").Exists() && index == calls:
				message = setRaw(message, "tool_calls.-1", call.Raw)
			case !call.Get("id").Exists() && index == calls-1:
				message = extendAt(message, fmt.Sprintf("tool_calls.%d.function.arguments", index), call.Get("function.arguments"))
			default:
				return "", fmt.Errorf("chunk %d has call %d of %d", i, index, calls)
			}
		}
		finish += event.Get("choices.0.finish_reason").Str
		if event.Get("usage").Exists() {
			usage = event.Get("usage").Raw
		}
	}
	return fmt.Sprintf(`{"choices":[{"message":%s,"finish_reason":%q}],"usage":%s}`, message, finish, usage), nil
}

func gatherMessages(events []gjson.Result) (string, error) {
	var message, open, input string
	for i, event := range events {
		kind, delta := event.Get("type").Str, event.Get("delta")
		inOrder := event.Get("index").Int() == gjson.Get(message, "content.#").Int()
		ok := open == "" && i > 0
		switch kind {
		case "ping":
			ok = i > 0
		case "message_start":
			ok, message = i == 0, event.Get("message").Raw
		case "content_block_start":
			ok, open, input = ok && inOrder, event.Get("content_block").Raw, "{}"
		case "content_block_delta":
			blockType := map[string]string{"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "thinking", "input_json_delta": "tool_use"}
			ok = inOrder && blockType[delta.Get("type").Str] == gjson.Get(open, "type").Str
			for _, field := range []string{"text", "thinking", "signature"} {
				open = extendAt(open, field, delta.Get(field))
			}
			input = extendAt(input, "json", delta.Get("partial_json"))
		case "content_block_stop":
			ok = inOrder && open != ""
			if arguments := gjson.Get(input, "json").Str; json.Valid([]byte(arguments)) {
				open = setRaw(open, "input", arguments)
			}
			message, open = setRaw(message, "content.-1", open), ""
		case "message_delta":
			message = setRaw(setRaw(message, "stop_reason", delta.Get("stop_reason").Raw), "usage", event.Get("usage").Raw)
		}
		if !ok || (kind == "message_stop") != (i == len(events)-1) {
			return "", fmt.Errorf("event %d, %s, is out of order", i, kind)
		}
	}
	return message, nil
}

// gatherResponses checks that the deltas, the finished items and the last event all say the same.
func gatherResponses(events []gjson.Result) (string, error) {
	items, open, said, inPart := "[]", "", "{}", false
	for i, event := range events {
		kind := strings.TrimPrefix(event.Get("type").Str, "response.")
		ok := int(event.Get("sequence_number").Int()) == i && (i == 0) == (kind == "created")
		if index := event.Get("output_index"); index.Exists() {
			ok = ok && index.Int() == gjson.Get(items, "#").Int() && (kind == "output_item.added") == (open == "")
		}
		if id := event.Get("item_id"); id.Exists() {
			ok = ok && id.Str == open
		}
		switch {
		case kind == "output_item.added":
			open, said, inPart = event.Get("item.id").Str, `{"text":""}`, event.Get("item.call_id").Exists()
		case strings.HasSuffix(kind, "_part.added"):
			inPart = true
		case strings.HasSuffix(kind, ".delta"):
			ok, said = ok && inPart, extendAt(said, "text", event.Get("delta"))
		case kind == "output_item.done":
			item := event.Get("item")
			whole := item.Get("content.0.text").Str + item.Get("content.0.refusal").Str + item.Get("summary.0.text").Str + item.Get("arguments").Str + item.Get("input").Str
			ok, items, open = ok && whole == gjson.Get(said, "text").Str, setRaw(items, "-1", item.Raw), ""
		}
		if !ok {
			return "", fmt.Errorf("event %d, %s, is out of order", i, kind)
		}
	}
	last := events[len(events)-1]
	if open != "" || last.Get("type").Str != "response."+last.Get("response.status").Str || last.Get("response.output").Raw != items {
		return "", fmt.Errorf("the last event does not sum up %s", items)
	}
	return last.Get("response").Raw, nil
}

package wire

import (
	"cmp"
	"strconv"

	"github.com/tidwall/gjson"
)

// responsesResumption continues the first part of a response's first item, if that is text.
var responsesResumption = &resumption{
	ending: inputEnding, turn: inputTurn, read: readResponseEvent, note: noteResponseEvent, restate: restateResponseEvent,
}

// inputEnding fails after an assistant's message, which some servers continue and others answer.
func inputEnding(input node) (text node, ok bool) {
	last := input.last()
	return node{}, input.isString() || last.isObject() && last.get("role").word() != "assistant"
}

// inputTurn marks its message incomplete, which is how vLLM is told to continue it.
func inputTurn(input node, quoted string) []edit {
	message := `,{"type":"message","id":"msg_resumed","role":"assistant","status":"incomplete",` +
		`"content":[{"type":"output_text","text":` + quoted + `,"annotations":[]}]}`
	if input.isArray() {
		return []edit{inserted(input.end-1, message)}
	}
	return []edit{inserted(input.start, `[{"type":"message","role":"user","content":`), inserted(input.end, "}"+message+"]")}
}

func readResponseEvent(event gjson.Result) part {
	first := event.Get("output_index").Int() == 0 && event.Get("content_index").Int() == 0
	switch event.Get("type").Str {
	case "keepalive":
		return part{}
	case "response.created", "response.queued", "response.in_progress":
		return part{opens: true}
	case "response.output_item.added":
		if first && event.Get("item.type").Str == "message" {
			return part{opens: true}
		}
	case "response.content_part.added":
		if first && event.Get("part.type").Str == "output_text" && !hasAny(event, "part.text") {
			return part{opens: true}
		}
	case "response.output_text.delta":
		if first && !hasAny(event, "logprobs") {
			return part{text: event.Get("delta").Str, textPath: "delta"}
		}
	case "response.output_text.done", "response.content_part.done", "response.output_item.done", "response.completed", "response.incomplete":
		return part{closes: true, reported: count(event, "response.usage.output_tokens")}
	}
	return part{foreign: true}
}

func noteResponseEvent(t *Transcript, event gjson.Result, p part) {
	t.sequence = int(event.Get("sequence_number").Int())
	switch {
	case event.Get("type").Str == "response.created":
		t.remember(event, "response.id", "response.created_at", "response.model", "response.max_output_tokens")
	case p.text != "" && len(t.text) == 0:
		t.remember(event, "item_id", "output_index", "content_index", "sequence_number")
	}
}

func restateResponseEvent(t *Transcript, event gjson.Result, _ part) string {
	data := event.Raw
	restore := func(paths ...string) {
		for _, path := range paths {
			if raw := t.remembered(path); raw != "" {
				data = withRaw(data, path, raw)
			}
		}
	}
	// restateText gives the message at a path the whole text, and the id that the client knows.
	restateText := func(idPath, textPath string) {
		if id := t.remembered("item_id"); id != "" {
			data = withRaw(data, idPath, id)
		}
		if event.Get(textPath).Exists() {
			data = withRaw(data, textPath, quote(string(t.text)))
		}
	}
	item := cmp.Or(event.Get("item_id").Raw, event.Get("item.id").Raw)
	switch response := event.Get("response"); {
	case response.Exists():
		restore("response.created_at", "response.model", "response.max_output_tokens")
		// A stored response keeps its own id: only that one leads a later turn to the whole answer.
		if !response.Get("store").Bool() {
			restore("response.id")
		}
		if response.Get("output.0.type").Str == "message" {
			restateText("response.output.0.id", "response.output.0.content.0.text")
		}
		if hasAny(response, "output_text") {
			data = withRaw(data, "response.output_text", quote(string(t.text)))
		}
		if usage := response.Get("usage"); usage.IsObject() {
			data = withRaw(data, "response.usage", t.totalUsage(usage, "input_tokens", "output_tokens"))
		}
	case item != cmp.Or(t.seam.item, item):
	case event.Get("item").Exists():
		restore("output_index")
		restateText("item.id", "item.content.0.text")
	case event.Get("content_index").Int() > 0:
		restore("item_id")
	case event.Get("part").Exists():
		restore("output_index", "content_index")
		restateText("item_id", "part.text")
	default:
		restore("output_index", "content_index")
		restateText("item_id", "text")
	}
	if t.remembered("sequence_number") == "" {
		return withRaw(data, "sequence_number", "")
	}
	t.sequence++
	return withRaw(data, "sequence_number", strconv.Itoa(t.sequence))
}

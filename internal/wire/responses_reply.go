package wire

import (
	"fmt"
	"slices"
	"strings"
)

// responsesReply says that it is not stored, since no target could follow it up. It repeats the
// id of the response that its request continues, so that the caller's next turn goes on from there.
func responsesReply(r Reply) []byte {
	const noUsage = `{"input_tokens":0,"input_tokens_details":{"cached_tokens":0},"output_tokens":0,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":0}`
	id := "resp_" + r.ID
	if at := slices.IndexFunc(r.State, func(state State) bool { return state.Kind == StateResponse && strings.HasPrefix(state.Key, "resp_") }); at >= 0 {
		id = r.State[at].Key
	}
	text, itemID := quote(r.Text), quote("msg_"+r.ID)
	part := func(text string) string {
		return `{"type":"output_text","text":` + text + `,"annotations":[],"logprobs":[]}`
	}
	item := func(status, content string) string {
		return `{"id":` + itemID + `,"type":"message","status":"` + status + `","role":"assistant","content":[` + content + `]}`
	}
	response := func(status, output, usage string) string {
		return fmt.Sprintf(`{"id":%s,"object":"response","created_at":%d,"status":"%s","error":null,"incomplete_details":null,`+
			`"instructions":null,"metadata":{},"model":%s,"output":[%s],"parallel_tool_calls":true,"store":false,"temperature":null,`+
			`"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"top_p":null,"usage":%s}`,
			quote(id), r.Now.Unix(), status, quote(r.Model), output, usage)
	}
	message := item("completed", part(text))
	opened, completed := response("in_progress", "", "null"), response("completed", message, noUsage)
	if !r.Stream {
		return []byte(completed)
	}
	inPart := `"item_id":` + itemID + `,"output_index":0,"content_index":0,`
	var events []byte
	for sequence, event := range []struct{ name, members string }{
		{"created", `"response":` + opened},
		{"in_progress", `"response":` + opened},
		{"output_item.added", `"output_index":0,"item":` + item("in_progress", "")},
		{"content_part.added", inPart + `"part":` + part(`""`)},
		{"output_text.delta", inPart + `"logprobs":[],"delta":` + text},
		{"output_text.done", inPart + `"logprobs":[],"text":` + text},
		{"content_part.done", inPart + `"part":` + part(text)},
		{"output_item.done", `"output_index":0,"item":` + message},
		{"completed", `"response":` + completed},
	} {
		events = append(events, typedEvent("response."+event.name, fmt.Sprintf(`,"sequence_number":%d,%s`, sequence, event.members))...)
	}
	return events
}

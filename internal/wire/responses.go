package wire

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Responses is OpenAI's Responses API.
var Responses = &API{
	Name:        "responses",
	Path:        "/responses",
	dialect:     responsesDialect{},
	promptField: "input",
	backgrounds: true,
	inspect:     inspectResponse,
	classify:    classifyResponses,
	probe: func(p Probe) []byte {
		return p.streamed("max_output_tokens", `"store":false,"input":`+quote(p.Prompt))
	},
	usage:         responsesUsage,
	state:         responsesState,
	issued:        responseIssued,
	varying:       places(marks{"delta": markText, "sequence_number": markIgnored, "logprobs": markIgnored, "obfuscation": markIgnored}),
	limit:         outputLimit{field: "max_output_tokens", least: 16},
	readTurn:      responsesTurn,
	dropReasoning: dropReasoningItems,
	resume:        responsesResumption,
	reply:         responsesReply,
}

var responsesCompact = &API{
	Name:          "responses",
	Path:          "/responses/compact",
	Auxiliary:     true,
	dialect:       responsesDialect{},
	promptField:   "input",
	usage:         responsesUsage,
	state:         responsesState,
	dropReasoning: dropReasoningItems,
	issued:        func(answer []byte) []State { return findState(itemsIssued, answer) },
}

// itemState marks the state in an item, which is the same in a request's input and an answer's output.
var itemState = marks{
	"":                         markItem,
	"id":                       markItemID,
	"type":                     markItemType,
	"role":                     markItemBody,
	"content":                  markItemBody,
	"result":                   markItemBody,
	"encrypted_content":        markSigned,
	"approval_request_id":      markOther,
	"environment.container_id": markOther,
	"container_id":             markOther,
	"content.#.file_id":        markOther,
	"output.file_id":           markOther,
	"output.#.file_id":         markOther,
}

// toolState marks the state in a tool's definition.
var toolState = marks{
	"vector_store_ids.#":            markOther,
	"container":                     markOther,
	"container.file_ids.#":          markOther,
	"environment.container_id":      markOther,
	"environment.file_ids.#":        markOther,
	"environment.skills.#.skill_id": markSkill,
	"input_image_mask.file_id":      markOther,
	"tunnel_id":                     markOther,
}

// citedState marks what an answer cites. Sent back as history, a citation is only text.
var citedState = marks{"content.#.annotations.#.file_id": markOther, "content.#.annotations.#.container_id": markOther}

var (
	responsesNamed = []marks{itemState.under("input.#"), toolState.under("tools.#", "input.#.tools.#"), {
		"previous_response_id":       markResponse,
		"conversation":               markConversation,
		"conversation.id":            markConversation,
		"prompt.id":                  markOther,
		"prompt.variables.*.file_id": markOther,
		"prompt_cache_options.comparison_response_id": markComparedResponse,
	}}
	responsesState = places(responsesNamed...)
	itemsIssued    = places(itemState.under("output.#", "item"), citedState.under("output.#", "item"))
	storedIssued   = places(itemState.under("output.#"), citedState.under("output.#"), marks{"id": markResponse, "conversation": markConversation, "conversation.id": markConversation})
)

// isStoredItem reports whether an item of this type that brings only its id must be looked up by the provider.
func isStoredItem(kind string) bool {
	return kind == "reasoning" || kind == "image_generation_call" || kind == ""
}

// responseIssued leaves out the ids of a response that is not kept, and of its items, since nothing can follow them up.
func responseIssued(response []byte) []State {
	kept := gjson.GetBytes(response, "store").Type != gjson.False || gjson.GetBytes(response, "background").Bool()
	states := (&stateFinder{data: response, mostSigned: mostSignedIssued, everyItem: kept}).scan(storedIssued)
	if !kept {
		return slices.DeleteFunc(states, func(state State) bool { return state.Kind == StateResponse })
	}
	return states
}

func classifyResponses(s *Stream, data string) Kind {
	event := eventType(data)
	switch event {
	case "response.created", "response.completed", "response.incomplete":
		s.issue(responseIssued([]byte(gjson.Get(data, "response").Raw))...)
	case "response.output_item.done":
		s.issue(findState(itemsIssued, []byte(data))...)
	}
	switch {
	case strings.HasSuffix(event, ".delta"):
		return Output
	case event == "response.created" && s.background:
		// The caller needs the id at once: the work goes on without it, and is polled or cancelled by that id.
		return Output
	case event == "response.completed", event == "response.incomplete":
		s.readUsage(data, "response.usage")
		s.explained = event == "response.incomplete"
		switch inspectResponse(s, gjson.Get(data, "response").Raw) {
		case Aborted:
			return Aborted
		case Output:
			s.explained = true
		}
		return End
	case event == "response.failed", event == "error":
		return Failure
	case event == "keepalive":
		return Keepalive
	case event == "response.output_item.added":
		s.thinking = gjson.Get(data, "item.type").Str == "reasoning"
	case event == "response.output_item.done":
		s.thinking, s.eventful = false, true
		if itemHasOutput(gjson.Get(data, "item")) {
			return Output
		}
	case strings.Contains(event, "_call."):
		// A hosted tool at work may have side effects that a second target would repeat.
		return Output
	}
	return Preamble
}

func itemHasOutput(item gjson.Result) bool {
	return item.Get("type").Str != "message" ||
		slices.ContainsFunc(item.Get("content").Array(), func(part gjson.Result) bool { return hasAny(part, "text", "refusal") })
}

// inspectResponse finds no fault in how a stored or background response has ended: that is its content.
func inspectResponse(s *Stream, response string) Kind {
	status := gjson.Get(response, "status").Str
	if s.api.stored || gjson.Get(response, "background").Bool() || status == "" {
		return Output
	}
	if s.takeReason(status) {
		return Aborted
	}
	s.finished = true
	if slices.ContainsFunc(gjson.Get(response, "output").Array(), itemHasOutput) {
		return Output
	}
	return Preamble
}

func responsesUsage(usage gjson.Result) Usage {
	return Usage{Input: count(usage, "input_tokens"), Output: count(usage, "output_tokens")}
}

func responsesTurn(item node) (turn, bool) {
	kind, id := item.get("type").word(), item.get("id").word()
	t := turn{role: item.get("role").word(), leadsOn: kind == "reasoning"}
	switch {
	case kind == "mcp_approval_response":
		t.results = []string{item.get("approval_request_id").word()}
	case strings.HasSuffix(kind, "_output"):
		t.results = []string{cmp.Or(item.get("call_id").word(), id)}
	case strings.HasSuffix(kind, "_call"), kind == "mcp_approval_request":
		t.calls = []string{cmp.Or(item.get("call_id").word(), id)}
	}
	return t, kind != "" || t.role != "" || id != ""
}

// dropReasoningItems also takes the ids of the messages and calls that followed, by which OpenAI
// would miss their reasoning. A compaction item is encrypted too, but it is the history itself.
func dropReasoningItems(input node) (edits []edit) {
	for item := range input.elements() {
		switch item.get("type").word() {
		case "reasoning":
			if isSigned(item.get("encrypted_content")) {
				edits = append(edits, item.removed())
			}
		case "", "message", "function_call", "custom_tool_call":
			id := item.get("id")
			if edits != nil && id.given() && (item.get("role").given() || item.get("call_id").given()) {
				edits = append(edits, id.removed())
			}
		}
	}
	return edits
}

// responsesReply says that it is not stored, since no target could follow it up.
func responsesReply(r Reply) []byte {
	const noUsage = `{"input_tokens":0,"input_tokens_details":{"cached_tokens":0},"output_tokens":0,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":0}`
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
			quote(ResponseIDPrefix+r.ID), r.Now.Unix(), status, quote(r.Model), output, usage)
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

// responsesDialect differs from the other OpenAI routes in its error event.
type responsesDialect struct{ openAI }

// errorEvent carries the flat fields of the specification and also the nested
// object, which is the only form that every official SDK raises on.
func (responsesDialect) errorEvent(p *Problem) []byte {
	return frame("error", marshal(struct {
		Type    string      `json:"type"`
		Code    string      `json:"code"`
		Message string      `json:"message"`
		Param   *string     `json:"param"`
		Error   openAIError `json:"error"`
	}{Type: "error", Code: p.Code, Message: p.Message, Error: newOpenAIError(p)}))
}

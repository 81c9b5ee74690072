package wire

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Responses is OpenAI's Responses API.
var Responses = &API{
	Name:          "responses",
	Path:          "/responses",
	Operation:     "chat",
	Stores:        true,
	Openings:      []string{"instructions", "input", "input.0.content", `input.0.content.#(type=="input_text").text`},
	dialect:       responsesDialect{},
	promptField:   "input",
	backgrounds:   true,
	inspect:       inspectResponse,
	classify:      classifyResponses,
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
	return openAIUsage(usage, "input_tokens", "output_tokens", "input_tokens_details")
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

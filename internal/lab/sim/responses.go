package sim

import (
	"net/http"
	"slices"
)

// responses is /v1/responses.
type responses struct {
	openAI
	sequence int // of the next event
}

type response struct {
	ID         string             `json:"id"`
	Object     string             `json:"object"`
	CreatedAt  int64              `json:"created_at"`
	Status     string             `json:"status,omitempty"`
	Model      string             `json:"model,omitempty"`
	Error      *openAIError       `json:"error"`
	Incomplete *incompleteDetails `json:"incomplete_details"`
	Output     []responseItem     `json:"output"`
	Usage      *responseUsage     `json:"usage"`
}

type incompleteDetails struct {
	Reason string `json:"reason"`
}

type responseItem struct {
	ID               string         `json:"id"`
	Type             string         `json:"type"`
	Status           string         `json:"status,omitempty"`
	Role             string         `json:"role,omitempty"`
	Content          []responsePart `json:"content,omitzero"`
	CallID           string         `json:"call_id,omitempty"`
	Name             string         `json:"name,omitempty"`
	Arguments        *string        `json:"arguments,omitempty"`
	EncryptedContent string         `json:"encrypted_content,omitempty"`
}

type responsePart struct {
	Type        string      `json:"type"`
	Text        string      `json:"text"`
	Annotations [0]struct{} `json:"annotations"`
}

type responseUsage struct {
	InputTokens   int          `json:"input_tokens"`
	InputDetails  cacheDetails `json:"input_tokens_details"`
	OutputTokens  int          `json:"output_tokens"`
	OutputDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
	TotalTokens int `json:"total_tokens"`
}

type responseEvent struct {
	Type         string        `json:"type"`
	Sequence     int           `json:"sequence_number"`
	Response     *response     `json:"response,omitempty"`
	Error        *openAIError  `json:"error,omitempty"`
	ItemID       string        `json:"item_id,omitempty"`
	OutputIndex  *int          `json:"output_index,omitempty"`
	ContentIndex *int          `json:"content_index,omitempty"`
	Item         *responseItem `json:"item,omitempty"`
	Part         *responsePart `json:"part,omitempty"`
	Delta        string        `json:"delta,omitempty"`
	Text         string        `json:"text,omitempty"`
	Name         string        `json:"name,omitempty"`
	Arguments    string        `json:"arguments,omitempty"`
}

func startedResponse(a *answer) *response {
	return &response{
		ID: "resp_" + a.id, Object: "response", CreatedAt: a.created, Status: "in_progress", Model: a.model,
		Output: []responseItem{},
	}
}

func finishedResponse(a *answer) *response {
	r := startedResponse(a)
	r.Status = "completed"
	if a.hitLimit {
		r.Status, r.Incomplete = "incomplete", &incompleteDetails{"max_output_tokens"}
	}
	item := startedItem(a)
	item.Status = r.Status
	if a.tool != "" {
		item.Arguments = new(a.text())
	} else {
		item.Content = []responsePart{outputText(a.text())}
	}
	r.Output, r.Usage = []responseItem{*item}, newResponseUsage(a)
	return r
}

func newResponseUsage(a *answer) *responseUsage {
	return &responseUsage{
		InputTokens:  a.promptTokens(),
		InputDetails: cacheDetails{a.cachedTokens},
		OutputTokens: len(a.tokens),
		TotalTokens:  a.promptTokens() + len(a.tokens),
	}
}

func startedItem(a *answer) *responseItem {
	if a.tool != "" {
		return &responseItem{
			ID: "fc_" + a.id, Type: "function_call", Status: "in_progress",
			CallID: "call_" + a.id, Name: a.tool, Arguments: new(""),
		}
	}
	return &responseItem{ID: "msg_" + a.id, Type: "message", Status: "in_progress", Role: "assistant", Content: []responsePart{}}
}

func outputText(text string) responsePart { return responsePart{Type: "output_text", Text: text} }

func (r *responses) event(name string, e responseEvent) []byte {
	e.Type, e.Sequence = name, r.sequence
	r.sequence++
	return namedEvent(name, encode(e))
}

// contentEvent is an event about the inside of the one output item.
func (r *responses) contentEvent(a *answer, name string, e responseEvent) []byte {
	e.ItemID, e.OutputIndex = startedItem(a).ID, new(0)
	if a.tool == "" {
		e.ContentIndex = new(0)
	}
	return r.event(name, e)
}

func (*responses) whole(a *answer) []byte { return encode(finishedResponse(a)) }

func (r *responses) preamble(a *answer) []byte {
	events := slices.Concat(
		r.event("response.created", responseEvent{Response: startedResponse(a)}),
		r.event("response.in_progress", responseEvent{Response: startedResponse(a)}),
		r.event("response.output_item.added", responseEvent{OutputIndex: new(0), Item: startedItem(a)}),
	)
	if a.tool != "" {
		return events
	}
	return append(events, r.contentEvent(a, "response.content_part.added", responseEvent{Part: new(outputText(""))})...)
}

func (r *responses) token(a *answer, i int) []byte {
	name := "response.output_text.delta"
	if a.tool != "" {
		name = "response.function_call_arguments.delta"
	}
	return r.contentEvent(a, name, responseEvent{Delta: a.tokens[i]})
}

func (r *responses) ending(a *answer) []byte {
	var content []byte
	if a.tool != "" {
		content = r.contentEvent(a, "response.function_call_arguments.done", responseEvent{Name: a.tool, Arguments: a.text()})
	} else {
		content = slices.Concat(
			r.contentEvent(a, "response.output_text.done", responseEvent{Text: a.text()}),
			r.contentEvent(a, "response.content_part.done", responseEvent{Part: new(outputText(a.text()))}),
		)
	}
	final := finishedResponse(a)
	return slices.Concat(
		content,
		r.event("response.output_item.done", responseEvent{OutputIndex: new(0), Item: &final.Output[0]}),
		r.event("response."+final.Status, responseEvent{Response: final}),
	)
}

// overloaded nests the error as OpenAI does in practice; its spec has it flat.
func (r *responses) overloaded(a *answer) []byte {
	failed := startedResponse(a)
	failed.Status, failed.Error = "failed", new(newOpenAIError(http.StatusServiceUnavailable, overloadedMessage))
	return slices.Concat(
		r.event("error", responseEvent{Error: failed.Error}),
		r.event("response.failed", responseEvent{Response: failed}),
	)
}

// compaction is /v1/responses/compact, which never streams.
type compaction struct{ openAI }

func (compaction) whole(a *answer) []byte {
	return encode(response{
		ID: "resp_" + a.id, Object: "response.compaction", CreatedAt: a.created,
		Output: []responseItem{{ID: "cmp_" + a.id, Type: "compaction", EncryptedContent: "opaque-" + a.id}},
		Usage:  newResponseUsage(a),
	})
}

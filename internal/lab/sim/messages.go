package sim

import (
	"encoding/json"
	"net/http"
	"slices"
)

// messages is Anthropic's /v1/messages.
type messages struct{}

type message struct {
	ID           string         `json:"id"`
	Type         string         `json:"type"`
	Role         string         `json:"role"`
	Model        string         `json:"model"`
	Content      []contentBlock `json:"content"`
	StopReason   *string        `json:"stop_reason"`
	StopSequence *string        `json:"stop_sequence"`
	Usage        messageUsage   `json:"usage"`
}

type contentBlock struct {
	Type      string          `json:"type"`
	Text      *string         `json:"text,omitempty"`
	Thinking  *string         `json:"thinking,omitempty"`
	Signature *string         `json:"signature,omitempty"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	Input     json.RawMessage `json:"input,omitempty"`
}

type messageUsage struct {
	InputTokens     int `json:"input_tokens"` // without those read from the cache
	CacheReadTokens int `json:"cache_read_input_tokens"`
	OutputTokens    int `json:"output_tokens"`
}

type messageEvent struct {
	Type    string        `json:"type"`
	Message *message      `json:"message,omitempty"`
	Index   *int          `json:"index,omitempty"`
	Block   *contentBlock `json:"content_block,omitempty"`
	Delta   *messageDelta `json:"delta,omitempty"`
	Usage   *messageUsage `json:"usage,omitempty"`
	Error   *messageError `json:"error,omitempty"`
}

type messageDelta struct {
	Type        string `json:"type,omitempty"`
	Text        string `json:"text,omitempty"`
	PartialJSON string `json:"partial_json,omitempty"`
	Signature   string `json:"signature,omitempty"`
	StopReason  string `json:"stop_reason,omitempty"`
}

type messageError struct {
	Type    string `json:"type"`
	Message string `json:"message"`
}

func (e messageEvent) framed() []byte { return namedEvent(e.Type, encode(e)) }

func startedMessage(a *answer) message {
	return message{
		ID: "msg_" + a.id, Type: "message", Role: "assistant", Model: a.model,
		Content: []contentBlock{}, Usage: newMessageUsage(a, 0),
	}
}

func startedBlock(a *answer) contentBlock {
	if a.tool != "" {
		return contentBlock{Type: "tool_use", ID: "toolu_" + a.id, Name: a.tool, Input: json.RawMessage("{}")}
	}
	return contentBlock{Type: "text", Text: new("")}
}

func newMessageUsage(a *answer, outputTokens int) messageUsage {
	return messageUsage{InputTokens: a.promptTokens() - a.cachedTokens, CacheReadTokens: a.cachedTokens, OutputTokens: outputTokens}
}

func stopReason(a *answer) string {
	switch {
	case a.tool != "":
		return "tool_use"
	case a.hitLimit:
		return "max_tokens"
	}
	return "end_turn"
}

func (messages) whole(a *answer) []byte {
	block := startedBlock(a)
	if a.tool != "" {
		block.Input = json.RawMessage(a.text())
	} else {
		block.Text = new(a.text())
	}
	m := startedMessage(a)
	m.Content, m.StopReason, m.Usage = []contentBlock{block}, new(stopReason(a)), newMessageUsage(a, len(a.tokens))
	if a.thinking {
		m.Content = []contentBlock{thinkingBlock(a.signature), block}
	}
	return encode(m)
}

func (messages) preamble(a *answer) []byte {
	first := startedBlock(a)
	if a.thinking {
		first = thinkingBlock("")
	}
	return slices.Concat(
		messageEvent{Type: "message_start", Message: new(startedMessage(a))}.framed(),
		messageEvent{Type: "content_block_start", Index: new(0), Block: &first}.framed(),
	)
}

func (messages) ping() []byte { return messageEvent{Type: "ping"}.framed() }

func (messages) token(a *answer, i int) []byte {
	delta := messageDelta{Type: "text_delta", Text: a.tokens[i]}
	if a.tool != "" {
		delta = messageDelta{Type: "input_json_delta", PartialJSON: a.tokens[i]}
	}
	return messageEvent{Type: "content_block_delta", Index: answerIndex(a), Delta: &delta}.framed()
}

func (messages) ending(a *answer) []byte {
	usage := newMessageUsage(a, len(a.tokens))
	return slices.Concat(
		messageEvent{Type: "content_block_stop", Index: answerIndex(a)}.framed(),
		messageEvent{Type: "message_delta", Delta: &messageDelta{StopReason: stopReason(a)}, Usage: &usage}.framed(),
		messageEvent{Type: "message_stop"}.framed(),
	)
}

func (m messages) overloaded(*answer) []byte {
	return namedEvent("error", m.failure(statusOverloaded, overloadedMessage))
}

// statusOverloaded is Anthropic's own status code.
const statusOverloaded = 529

func (messages) failure(status int, text string) []byte {
	kind := "invalid_request_error"
	switch {
	case status == http.StatusUnauthorized:
		kind = "authentication_error"
	case status == http.StatusPaymentRequired:
		kind = "billing_error"
	case status == http.StatusForbidden:
		kind = "permission_error"
	case status == http.StatusNotFound:
		kind = "not_found_error"
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status == statusOverloaded || status == http.StatusServiceUnavailable:
		kind = "overloaded_error"
	case status >= http.StatusInternalServerError:
		kind = "api_error"
	}
	return encode(messageEvent{Type: "error", Error: &messageError{kind, text}})
}

// countTokens is /v1/messages/count_tokens. It is not inference: it takes no
// slot and is not observed.
func (r *Region) countTokens(w http.ResponseWriter, req *http.Request) {
	in, err := readRequest(w, req)
	if err != nil {
		fail(w, messages{}, http.StatusBadRequest, "The body could not be read.")
		return
	}
	if r.work(req.Context(), r.networkDelay(connectionOf(req))) != nil || !r.accept(w, req, messages{}, in) {
		return
	}
	reply(w, http.StatusOK, encode(struct {
		InputTokens int `json:"input_tokens"`
	}{in.promptTokens()}))
}

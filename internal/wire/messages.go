package wire

import (
	"net/http"

	"github.com/tidwall/gjson"
)

// Messages is Anthropic's Messages API.
var Messages = &API{
	Name:         "messages",
	Path:         "/messages",
	dialect:      anthropic{},
	promptField:  "messages",
	classify:     classifyMessages,
	probe:        func(p Probe) []byte { return p.streamed("max_tokens", p.messages()) },
	inputTokens:  "usage.input_tokens",
	outputTokens: "usage.output_tokens",
}

var messagesCountTokens = &API{
	Name:        "messages",
	Path:        "/messages/count_tokens",
	Auxiliary:   true,
	dialect:     anthropic{},
	promptField: "messages",
}

// AnthropicVersion is sent for a caller that names no version, which Anthropic would refuse.
const AnthropicVersion = "2023-06-01"

func classifyMessages(s *Stream, data string) Kind {
	switch gjson.Get(data, "type").Str {
	case "content_block_delta":
		return Output
	case "content_block_start":
		if block := gjson.Get(data, "content_block"); !isEmpty(block.Get("text")) || !isEmpty(block.Get("thinking")) ||
			!isEmpty(block.Get("data")) || !isEmpty(block.Get("content")) {
			return Output
		}
	case "message_start":
		s.readUsage(data, "message.usage", "input_tokens", "output_tokens")
	case "message_delta":
		s.readUsage(data, "usage", "input_tokens", "output_tokens")
		s.finished = s.finished || gjson.Get(data, "delta.stop_reason").Str != ""
	case "message_stop":
		return End
	case "ping":
		return Keepalive
	case "error":
		return Failure
	}
	return Preamble
}

type anthropic struct{}

// statusOverloaded is Anthropic's status for a provider without room.
const statusOverloaded = 529

func (anthropic) errorBody(p *Problem) []byte {
	type detail struct {
		Type    string `json:"type"`
		Message string `json:"message"`
		Code    string `json:"code"`
	}
	kind := "api_error"
	switch status := p.Status; {
	case status == http.StatusUnauthorized:
		kind = "authentication_error"
	case status == http.StatusForbidden:
		kind = "permission_error"
	case status == http.StatusNotFound:
		kind = "not_found_error"
	case status == http.StatusRequestEntityTooLarge:
		kind = "request_too_large"
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status == http.StatusServiceUnavailable, status == statusOverloaded:
		kind = "overloaded_error"
	case status < http.StatusInternalServerError:
		kind = "invalid_request_error"
	}
	return marshal(struct {
		Type  string `json:"type"`
		Error detail `json:"error"`
	}{"error", detail{kind, p.Message, p.Code}})
}

func (d anthropic) errorEvent(p *Problem) []byte { return frame("error", d.errorBody(p)) }

// raises holds only for a named event: Anthropic's SDKs drop the others.
func (anthropic) raises(event Event) bool { return event.Name == "error" }

package wire

import (
	"net/http"

	"github.com/tidwall/gjson"
)

// openAI is the dialect of OpenAI's APIs, and of routes that are only passed on.
type openAI struct{}

type openAIError struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

func newOpenAIError(p *Problem) openAIError {
	kind := "server_error"
	switch {
	case p.Status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case p.Status < http.StatusInternalServerError:
		kind = "invalid_request_error"
	}
	return openAIError{Message: p.Message, Type: kind, Code: p.Code}
}

func (openAI) errorBody(p *Problem) []byte {
	return marshal(struct {
		Error openAIError `json:"error"`
	}{newOpenAIError(p)})
}

func (d openAI) errorEvent(p *Problem) []byte { return frame("", d.errorBody(p)) }

func (openAI) raises(event Event) bool { return !isEmpty(gjson.GetBytes(event.Data, "error")) }

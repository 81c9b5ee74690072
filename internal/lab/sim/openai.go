package sim

import (
	"net/http"
	"slices"
)

const doneEvent = "data: [DONE]\n\n"

// openAI holds what OpenAI's APIs share.
type openAI struct{}

type openAIError struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    *string `json:"code"`
}

func newOpenAIError(status int, message string) openAIError {
	e := openAIError{Message: message, Type: "invalid_request_error"}
	switch {
	case status == http.StatusUnauthorized:
		e.Code = new("invalid_api_key")
	case status == http.StatusNotFound:
		e.Code = new("model_not_found")
	case status == http.StatusTooManyRequests:
		e.Type, e.Code = "requests", new("rate_limit_exceeded")
	case status >= http.StatusInternalServerError:
		e.Type, e.Code = "server_error", new("server_error")
	}
	return e
}

func (openAI) failure(status int, message string) []byte {
	return encode(struct {
		Error openAIError `json:"error"`
	}{newOpenAIError(status, message)})
}

func (openAI) ping() []byte { return []byte(": ping\n\n") }

func (o openAI) overloaded(*answer) []byte {
	return append(dataEvent(o.failure(http.StatusServiceUnavailable, overloadedMessage)), doneEvent...)
}

// completion is the envelope of chat and legacy completions, whole or chunked.
type completion[Choice any] struct {
	ID      string           `json:"id"`
	Object  string           `json:"object"`
	Created int64            `json:"created"`
	Model   string           `json:"model"`
	Choices []Choice         `json:"choices"`
	Usage   *completionUsage `json:"usage,omitempty"`
}

type completionUsage struct {
	PromptTokens     int          `json:"prompt_tokens"`
	CompletionTokens int          `json:"completion_tokens"`
	TotalTokens      int          `json:"total_tokens"`
	PromptDetails    cacheDetails `json:"prompt_tokens_details"`
}

type cacheDetails struct {
	CachedTokens int `json:"cached_tokens"`
}

func (c completion[Choice]) withUsage(a *answer) completion[Choice] {
	c.Usage = &completionUsage{
		PromptTokens:     a.promptTokens(),
		CompletionTokens: len(a.tokens),
		TotalTokens:      a.promptTokens() + len(a.tokens),
		PromptDetails:    cacheDetails{a.cachedTokens},
	}
	return c
}

// asEnding sends c as a stream's last choice, then usage if it was asked for.
func (c completion[Choice]) asEnding(a *answer) []byte {
	last := dataEvent(encode(c))
	var usage []byte
	if a.field("stream_options.include_usage").Bool() {
		c.Choices = []Choice{}
		usage = dataEvent(encode(c.withUsage(a)))
	}
	return slices.Concat(last, usage, []byte(doneEvent))
}

func finishReason(a *answer) *string {
	switch {
	case a.tool != "":
		return new("tool_calls")
	case a.hitLimit:
		return new("length")
	}
	return new("stop")
}

package wire

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

// MaxErrorBytes bounds how much of a provider's error is read.
const MaxErrorBytes = 1 << 20

// Cause is why a target gave no answer. The words appear in logs and the admin API.
type Cause string

// Causes read from a provider's error.
const (
	// Rejected is the request's own fault, or a content policy: every target would refuse it.
	Rejected       Cause = "rejected"
	ContextTooLong Cause = "context_too_long"
	// TooLarge is a body above this target's own size limit.
	TooLarge    Cause = "too_large"
	RateLimited Cause = "rate_limited"
	OutOfCredit Cause = "out_of_credit"
	BadKey      Cause = "bad_key"
	// NotServed is a model or route that the target does not have.
	NotServed Cause = "not_served"
	// Refused is a 403 or 404 that blames neither the key nor the model, so this request may be the reason.
	Refused     Cause = "refused"
	Overloaded  Cause = "overloaded"
	ServerError Cause = "server_error"
)

// Causes that the proxy observes itself.
const (
	Unreachable Cause = "unreachable"
	TimedOut    Cause = "timed_out"
	// BadResponse is an answer that no client could use, or one past a size limit.
	BadResponse Cause = "bad_response"
	// Cut is an answer that stopped before its end.
	Cut Cause = "cut"
)

// ProviderError is a provider's error, whichever shape it came in.
type ProviderError struct {
	Cause Cause
	// Status is the HTTP status, or for an error inside a 200 the one that it stands for.
	Status  int
	Code    string
	Message string
}

// ReadError interprets an error response, or with status 200 an error inside one.
func ReadError(status int, body []byte) ProviderError {
	detail := errorDetail(body)
	code, kind := detail.Get("code"), detail.Get("type").Str
	e := ProviderError{Status: status, Code: cmp.Or(code.Str, kind), Message: cmp.Or(detail.Get("message").Str, detail.Str)}
	// Names are matched apart from messages, which may quote the prompt.
	names := strings.ToLower(code.Str + " " + kind)
	if status == http.StatusOK {
		e.Status = impliedStatus(detail, names)
	}
	e.Cause = causeOf(e.Status, names, strings.ToLower(e.Message))
	return e
}

func errorDetail(body []byte) gjson.Result {
	if !ValidJSON(body) {
		return gjson.Result{}
	}
	root := gjson.ParseBytes(body)
	for _, path := range []string{"error", "response.error", "x_groq.error", "choices.0.error", "0.error", "detail"} {
		if detail := root.Get(path); !isEmpty(detail) {
			return detail
		}
	}
	return root
}

// impliedStatus gives an in-stream error the status that it would have had as a response.
func impliedStatus(detail gjson.Result, names string) int {
	// TGI's http_status_code is left out: it is 422 whatever went wrong.
	for _, field := range []string{"status_code", "status", "code"} {
		if status := detail.Get(field).Int(); status >= 400 && status <= 599 {
			return int(status)
		}
	}
	switch {
	case containsAny(names, "rate_limit", "insufficient_quota", "too_many_requests"):
		return http.StatusTooManyRequests
	case containsAny(names, "overloaded_error"):
		return statusOverloaded
	case containsAny(names, "overloaded", "capacity", "unavailable", "slow_down"):
		return http.StatusServiceUnavailable
	case containsAny(names, "authentication", "invalid_api_key"):
		return http.StatusUnauthorized
	case containsAny(names, "billing"):
		return http.StatusPaymentRequired
	case containsAny(names, "permission"):
		return http.StatusForbidden
	case containsAny(names, "not_found"):
		return http.StatusNotFound
	case containsAny(names, "invalid_", "badrequest", "context_", "content_filter", "content_policy", "validation"):
		return http.StatusBadRequest
	}
	return http.StatusBadGateway
}

func causeOf(status int, names, message string) Cause {
	const statusNoFlexCapacity = 498 // Groq
	clientError := status >= 400 && status < 500
	switch {
	case status == http.StatusPaymentRequired,
		containsAny(names, "insufficient_quota", "billing", "credit_balance"),
		clientError && hasAnyPrefix(message, "your credit balance", "you have reached your specified", "insufficient balance", "insufficient credits", "you exceeded your current quota"):
		return OutOfCredit
	case status == http.StatusTooManyRequests && message == "model is overloaded": // TGI with every slot taken
		return Overloaded
	case status == http.StatusTooManyRequests && strings.HasPrefix(message, "request too large"): // above a whole minute's tokens
		return TooLarge
	case status == http.StatusTooManyRequests:
		return RateLimited
	case containsAny(names, "context_length_exceeded", "exceed_context_size"),
		clientError && containsAny(message, "prompt is too long", "maximum context length", "context window", "model's context length", "`inputs` tokens + `max_new_tokens`", "`inputs` must have less than"):
		return ContextTooLong
	case status == http.StatusForbidden && (containsAny(names, "content_", "moderation", "policy_violation") || containsAny(message, "moderation", "flagged")):
		return Rejected
	case status == http.StatusForbidden && containsAny(names, "model_not_found"):
		return NotServed
	case status == http.StatusUnauthorized, status == http.StatusProxyAuthRequired,
		status == http.StatusForbidden && containsAny(names+" "+message, "key", "auth", "credential", "suspended", "deactivated", "disabled"):
		return BadKey
	case status == http.StatusForbidden:
		return Refused
	case status == http.StatusNotFound && message == "file not found": // llama.cpp's words for an unknown path
		return NotServed
	case status == http.StatusNotFound && containsAny(message, "previous response", "item with id", "file not found", "no such file", "conversation with id", "vector store"):
		return Rejected
	case status == http.StatusNotFound && message != "" && !containsAny(names+" "+message, "model", "deployment", "not found", "invalid url"):
		return Refused
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed, status == http.StatusNotImplemented,
		containsAny(names, "model_not_found", "model_decommissioned", "deploymentnotfound"):
		return NotServed
	case status == http.StatusRequestEntityTooLarge:
		return TooLarge
	case status == http.StatusServiceUnavailable, status == statusOverloaded, status == statusNoFlexCapacity:
		return Overloaded
	case status == http.StatusRequestTimeout, status == http.StatusConflict, status == http.StatusFailedDependency,
		status == http.StatusMisdirectedRequest, status == 499:
		return ServerError
	case clientError, strings.HasPrefix(message, "[json.exception."): // llama.cpp answers JSON that it cannot read with 500
		return Rejected
	case status < 400:
		return BadResponse
	}
	return ServerError
}

func containsAny(text string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return false
}

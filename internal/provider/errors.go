package provider

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Statuses that net/http has no name for.
const (
	statusNoFlexCapacity = 498 // Groq
	statusClientClosed   = 499
	statusOverloaded     = 529 // Anthropic
)

// ReadError interprets an error response, or with status 200 an error inside one.
func (p *Provider) ReadError(status int, header http.Header, body []byte, now time.Time) wire.ProviderError {
	r := readReport(status, header, body)
	e := wire.ProviderError{Status: r.status, Code: r.code, Message: r.message}
	cause, known := r.wordedCause(p.wordings)
	switch {
	case r.isPause():
		e.Cause = wire.RateLimited
	case known:
		e.Cause = cause
	default:
		e.Cause, e.Unexplained = r.statusCause()
	}
	if !r.statusStated && (e.Cause.BlamesRequest() || e.Status == 0) {
		e.Status = statusOf(e.Cause)
	}
	if e.Cause == wire.RateLimited {
		e.Status = http.StatusTooManyRequests // Bedrock sends one of its quotas as 400
	}
	if e.Cause == wire.RateLimited || e.Cause == wire.Overloaded || e.Cause == wire.ServerError {
		e.RetryAfter = min(r.wait, wire.MaxRetryAfter)
		// Anthropic has sent Retry-After with a 200, where it means nothing.
		if status != http.StatusOK {
			e.RetryAfter = cmp.Or(wire.RetryAfter(header, now), e.RetryAfter)
		}
	}
	return e
}

// report is an error's contents, whichever shape it came in.
type report struct {
	// status is 0 for an error inside a 200 that gives no hint of one.
	status        int
	statusStated  bool
	code, message string
	// names holds the error's codes and types, and text its message, both in lower case.
	// They are matched apart, since a message may quote the prompt.
	names, text string
	// namesField says that the error points at a field of the request.
	namesField bool
	// wait is the pause that the body asks for, or 0.
	wait time.Duration
}

var (
	detailPaths = []string{"error", "response.error", "x_groq.error", "choices.0.error", "0.error", "detail"}
	namePaths   = []string{
		"code", "type", "status", "error_type", "innererror.code", "details.error_code", "details.#.reason",
		"metadata.error_type", "metadata.reason", "metadata.limit_source",
	}
)

func readReport(status int, header http.Header, body []byte) report {
	detail := errorDetail(body)
	awsType, _, _ := strings.Cut(header.Get("X-Amzn-Errortype"), ":")
	r := report{
		status: status, statusStated: true,
		code:    cmp.Or(detail.Get("code").Str, detail.Get("type").Str, detail.Get("status").Str, awsType),
		message: cmp.Or(detail.Get("message").Str, detail.Get("Message").Str, detail.Str),
	}
	names := []string{awsType}
	for _, path := range namePaths {
		for _, name := range detail.Get(path).Array() {
			names = append(names, name.Str)
		}
	}
	r.names = strings.ToLower(strings.Join(names, " "))
	// OpenRouter keeps the words of the provider behind it in metadata.raw.
	r.text = strings.ToLower(strings.TrimSpace(r.message + "\n" + detail.Get("metadata.raw").Str))
	param := detail.Get("param").Str
	r.namesField = param != "" && param != "model" || detail.Get("0.loc").Exists()
	for _, delay := range detail.Get("details.#.retryDelay").Array() {
		wait, _ := time.ParseDuration(delay.Str)
		r.wait = max(r.wait, wait)
	}
	if status == http.StatusOK {
		r.status = statedStatus(detail)
		r.statusStated = r.status != 0
		r.status = cmp.Or(r.status, impliedStatus(r.names))
	}
	return r
}

func errorDetail(body []byte) gjson.Result {
	if !wire.ValidJSON(body) {
		return gjson.Result{}
	}
	root := gjson.ParseBytes(body)
	for _, path := range detailPaths {
		if detail := root.Get(path); detail.Str != "" || detail.Type == gjson.JSON && len(detail.Raw) > len("{}") {
			return detail
		}
	}
	return root
}

// statedStatus leaves out TGI's http_status_code, which is 422 whatever went wrong.
func statedStatus(detail gjson.Result) int {
	for _, field := range []string{"status_code", "status", "code"} {
		if status := detail.Get(field).Int(); status >= 400 && status <= 599 {
			return int(status)
		}
	}
	return 0
}

// impliedStatus gives an error inside a 200 the status that it would have had as a response, or 0.
func impliedStatus(names string) int {
	switch {
	case holdsAny(names, "rate_limit", "insufficient_quota", "too_many_requests", "throttling", "resource_exhausted"):
		return http.StatusTooManyRequests
	case holdsAny(names, "overloaded_error"):
		return statusOverloaded
	case holdsAny(names, "overloaded", "capacity", "unavailable", "slow_down"):
		return http.StatusServiceUnavailable
	case holdsAny(names, "authentication", "invalid_api_key"):
		return http.StatusUnauthorized
	case holdsAny(names, "billing"):
		return http.StatusPaymentRequired
	case holdsAny(names, "permission", "accessdenied"):
		return http.StatusForbidden
	case holdsAny(names, "not_found"):
		return http.StatusNotFound
	case holdsAny(names, "request_too_large"):
		return http.StatusRequestEntityTooLarge
	case holdsAny(names, "invalid_", "badrequest", "context_", "validation"):
		return http.StatusBadRequest
	case holdsAny(names, "server_error", "api_error", "internal"):
		return http.StatusBadGateway
	}
	return 0
}

func statusOf(cause wire.Cause) int {
	switch {
	case cause == wire.TooLarge:
		return http.StatusRequestEntityTooLarge
	case cause.BlamesRequest():
		return http.StatusBadRequest
	case cause == wire.OutOfCredit:
		return http.StatusTooManyRequests
	case cause == wire.Overloaded:
		return http.StatusServiceUnavailable
	}
	return http.StatusBadGateway
}

// isPause reports Google's limit for a minute, which it words as OpenAI does an empty account.
func (r report) isPause() bool {
	return r.status == http.StatusTooManyRequests &&
		(r.wait > 0 || holdsAny(r.names, "resource_exhausted") && strings.HasPrefix(r.text, "you exceeded your current quota"))
}

// wordedCause looks in the wordings of all providers, and in those that only this one means so.
func (r report) wordedCause(own []wording) (cause wire.Cause, known bool) {
	best := len(precedence)
	for _, table := range [][]wording{wordings, own} {
		for _, w := range table {
			if w.matches(r) {
				best = min(best, slices.Index(precedence, w.cause))
			}
		}
	}
	if best == len(precedence) {
		return "", false
	}
	return precedence[best], true
}

func (w wording) matches(r report) bool {
	if r.status != w.alsoOn && !mayBeRejection(r.status) {
		return false
	}
	opens := func(opening string) bool { return strings.HasPrefix(r.text, opening) }
	return holdsAny(r.names, w.names...) || slices.ContainsFunc(w.opens, opens) || holdsAny(r.text, w.holds...)
}

// mayBeRejection is false for a status that speaks for itself.
func mayBeRejection(status int) bool {
	switch status {
	case http.StatusUnauthorized, http.StatusProxyAuthRequired, http.StatusRequestTimeout, http.StatusTooManyRequests:
		return false
	}
	return status == 0 || status >= 400 && status < 500
}

// statusCause reads an error whose words are in no table.
func (r report) statusCause() (cause wire.Cause, unexplained bool) {
	switch r.status {
	case http.StatusUnauthorized, http.StatusProxyAuthRequired:
		return wire.BadKey, false
	case http.StatusPaymentRequired:
		return wire.OutOfCredit, false
	case http.StatusTooManyRequests:
		return wire.RateLimited, false
	case http.StatusForbidden:
		if holdsAny(r.names+" "+r.text, "key", "auth", "credential", "suspended", "deactivated", "disabled") {
			return wire.BadKey, false
		}
		return wire.Refused, true
	case http.StatusNotFound:
		switch {
		case r.namesField:
			return wire.Rejected, false
		case r.text == "", holdsAny(r.names+" "+r.text, "model", "deployment", "not found"):
			return wire.NotServed, false
		}
		return wire.Refused, true
	case http.StatusMethodNotAllowed, http.StatusGone, http.StatusNotImplemented:
		return wire.NotServed, false
	case http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge:
		return wire.TooLarge, false
	case http.StatusNotAcceptable, http.StatusLengthRequired, http.StatusPreconditionFailed, http.StatusUnsupportedMediaType,
		http.StatusExpectationFailed, http.StatusLocked, http.StatusUpgradeRequired, http.StatusPreconditionRequired, http.StatusUnavailableForLegalReasons:
		// These concern the way to the target, or where it stands. Another target may have no such objection.
		return wire.Refused, true
	case http.StatusServiceUnavailable, statusOverloaded, statusNoFlexCapacity:
		return wire.Overloaded, false
	case 0, http.StatusRequestTimeout, http.StatusConflict, http.StatusMisdirectedRequest, http.StatusFailedDependency, http.StatusTooEarly, statusClientClosed:
		return wire.ServerError, false
	}
	switch {
	case r.status < 400:
		return wire.BadResponse, false
	case r.status < 500:
		return wire.Rejected, !r.namesField
	}
	return wire.ServerError, false
}

func holdsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

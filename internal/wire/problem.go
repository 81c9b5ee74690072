package wire

import (
	"fmt"
	"net/http"
	"time"
)

// Problem is an error that the proxy itself reports to a client.
type Problem struct {
	Status int
	// Code is stable: clients may switch on it.
	Code    string
	Message string
	// RetryAfter is the advice that goes with 429 and 503.
	RetryAfter time.Duration
	// Lasting says that an SDK's own retries would come too soon, or wait too long.
	Lasting bool
}

// NewProblem formats a Problem's message.
func NewProblem(status int, code, format string, args ...any) *Problem {
	return &Problem{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

func badRequest(code, format string, args ...any) *Problem {
	return NewProblem(http.StatusBadRequest, code, format, args...)
}

// dialect is one family's way of reporting errors.
type dialect interface {
	errorBody(*Problem) []byte
	errorEvent(*Problem) []byte
	// raises reports whether the official SDKs raise on a provider's error event.
	raises(Event) bool
	// setAllowance writes the headers of one rate limit, on "requests" or "tokens".
	setAllowance(header http.Header, unit string, a Allowance, now time.Time)
}

// ErrorBody renders p as the API's error response.
func (a *API) ErrorBody(p *Problem) []byte { return a.dialect.errorBody(p) }

// ErrorEvent renders p as a stream event on which the official SDKs raise.
func (a *API) ErrorEvent(p *Problem) []byte { return a.dialect.errorEvent(p) }

// Raises reports whether the official SDKs raise on a provider's error event as it is.
func (a *API) Raises(event Event) bool { return !event.Irregular && a.dialect.raises(event) }

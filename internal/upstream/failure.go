package upstream

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/translate"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// ErrStalled is the cause for cancelling a call whose target has been silent for too long.
var ErrStalled = errors.New("the target was silent for too long")

// Failure is an attempt that gave no answer, or not a whole one. It holds no key.
type Failure struct {
	// ProviderError has only its Cause when the target sent no error. The
	// provider's Code and Message may quote the prompt: they are for the client alone.
	wire.ProviderError
	// Header and Body are the target's error response, when it sent one.
	Header http.Header
	Body   []byte
	// InStream says that Body is an error found inside a 200.
	InStream bool
	// Err is what the proxy observed, for the log.
	Err error
	// Cancelled says that our side gave up first.
	Cancelled bool
	// CallersOwn says that a passthrough target refused the caller's key, or that the key has no
	// quota left. The client gets the provider's error as it is.
	CallersOwn bool
	// OneReplica says that an answer broke at a replica whose siblings are well. It is set once the body is closed.
	OneReplica bool

	// unconnected says that no connection could be made, and refused that nothing listened at the address.
	unconnected, refused bool
	// declined says that the target would not take this call, which is nothing against it and starts no cooldown.
	declined bool
}

// Error describes the failure without the provider's text.
func (f *Failure) Error() string {
	if f.Err != nil {
		return string(f.Cause) + ": " + f.Err.Error()
	}
	return string(f.Cause)
}

// Outcome is what the failure means for admission.
func (f *Failure) Outcome() admission.Outcome {
	result := admission.Failed
	switch f.Cause {
	case wire.Rejected:
		result = admission.Rejected
	case wire.ContextTooLong:
		result = admission.TooLong
	case wire.TooLarge, wire.Unsupported, wire.ReasoningRefused, wire.NoCredential:
		result = admission.Skipped
	case wire.RateLimited:
		result = admission.RateLimited
	case wire.OutOfCredit:
		result = admission.OutOfCredit
	case wire.BadKey:
		result = admission.KeyRefused
	case wire.NotServed:
		result = admission.NotServed
	case wire.TimedOut:
		result = admission.TimedOut
	}
	if f.declined {
		result = admission.Skipped
	}
	if f.Cancelled {
		result = admission.Cancelled
	}
	return admission.Outcome{Result: result, Unexplained: f.Unexplained, RetryAfter: f.RetryAfter, Cause: f.brief(), Refused: f.refused, OneReplica: f.OneReplica}
}

// brief names the failure for an operator, without the provider's text.
func (f *Failure) brief() string {
	switch {
	case f.refused:
		return "connection refused"
	case f.Cause == wire.TimedOut:
		return "stalled"
	case f.InStream:
		return "error in a 200"
	case f.Status != 0:
		return strconv.Itoa(f.Status)
	}
	return strings.ReplaceAll(string(f.Cause), "_", " ")
}

func observed(cause wire.Cause, err error) *Failure {
	return &Failure{ProviderError: wire.ProviderError{Cause: cause}, Err: err}
}

// broken explains an I/O error, which is the given cause unless a clock or our own side ended the call.
func (x *exchange) broken(cause wire.Cause, err error) *Failure {
	reason := context.Cause(x.ctx)
	netErr, _ := errors.AsType[net.Error](err)
	switch {
	case errors.Is(reason, ErrStalled):
		return observed(wire.TimedOut, reason)
	case reason != nil:
		// A class's timeout is our side too: it also ends long answers and slow readers.
		failure := observed(wire.Cut, reason)
		if failure.Cancelled = true; errors.Is(reason, context.DeadlineExceeded) {
			failure.Cause = wire.TimedOut
		}
		return failure
	case errors.Is(err, memory.ErrFull):
		return NoMemory()
	case errors.Is(err, errNoCredential):
		cause = wire.NoCredential
	case errors.Is(err, wire.ErrEventTooLarge):
		cause = wire.BadResponse
	case netErr != nil && netErr.Timeout():
		cause = wire.TimedOut
	}
	failure := observed(cause, errors.New(string(x.secrets.scrub([]byte(err.Error())))))
	_, failure.unconnected = errors.AsType[reverseproxy.DialError](err)
	// A DialError does not unwrap.
	failure.refused = failure.unconnected && strings.HasSuffix(err.Error(), syscall.ECONNREFUSED.Error())
	return failure
}

// reported takes an error that the target sent, with its status or inside a 200.
func (x *exchange) reported(status int, body []byte) *Failure {
	body = x.secrets.scrub(append([]byte(nil), body...))
	header := x.answer.Response.Header
	failure := &Failure{ProviderError: x.client.Provider.ReadError(status, header, body, time.Now()), Header: header, Body: body, InStream: status == http.StatusOK}
	if x.call.Translation != nil {
		failure.ProviderError = translate.Error(x.callerAPI, failure.ProviderError)
	}
	if x.call.Translation != nil || x.client.Provider.IsForeign(x.targetAPI, body) {
		failure.Body = x.callerAPI.ErrorBody(failure.Problem(x.client.Name))
	}
	failure.CallersOwn = x.client.Passthrough && failure.Status != http.StatusProxyAuthRequired &&
		(failure.Cause == wire.BadKey || failure.Cause == wire.OutOfCredit || failure.Cause == wire.RateLimited)
	// The caller's next try is to hear all of that again, from the provider.
	failure.declined = failure.CallersOwn && failure.Cause == wire.RateLimited && wire.SaysMoreThanAPause(header, time.Now())
	return failure
}

// CodeProviderError stands for a provider's error where its own code is missing or cannot be used.
const CodeProviderError = "upstream_error"

// Problem restates a provider's error that cannot be relayed in its own shape.
func (f *Failure) Problem(target string) *wire.Problem {
	return &wire.Problem{
		Status:  f.Status,
		Code:    cmp.Or(f.Code, CodeProviderError),
		Message: cmp.Or(f.Message, "Target "+target+" reported an error."),
	}
}

// RefusedKey stands in for a provider's 401, which a client would take for its own.
func RefusedKey(target string) *wire.Problem {
	return wire.NewProblem(http.StatusBadGateway, "upstream_credentials", "Target %s refused this proxy's key. The fault is not in your request.", target)
}

package wire

import "time"

// MaxErrorBytes bounds how much of a provider's error is read.
const MaxErrorBytes = 1 << 20

// Cause is why a target gave no answer. The words appear in logs and the admin API.
type Cause string

// Causes read from a provider's error.
const (
	// Rejected is the request's own fault, or a content policy: every target would refuse it.
	Rejected Cause = "rejected"
	// ReasoningRefused is signed or encrypted reasoning in the history that this target will not take.
	ReasoningRefused Cause = "reasoning_refused"
	ContextTooLong   Cause = "context_too_long"
	// TooLarge is a request above what this target takes, or what its account can pay for.
	TooLarge Cause = "too_large"
	// Unsupported is a feature that this target lacks, and another may have.
	Unsupported Cause = "unsupported"
	RateLimited Cause = "rate_limited"
	OutOfCredit Cause = "out_of_credit"
	BadKey      Cause = "bad_key"
	// NotServed is a model or route that the target does not have.
	NotServed Cause = "not_served"
	// Refused is an objection, such as a 403, that blames neither the key nor the model, so this request may be the reason.
	Refused     Cause = "refused"
	Overloaded  Cause = "overloaded"
	ServerError Cause = "server_error"
)

// Causes that the proxy observes itself.
const (
	Unreachable Cause = "unreachable"
	TimedOut    Cause = "timed_out"
	// NoCredential is a call that was not sent, since the target's credential could not be had.
	NoCredential Cause = "no_credential"
	// BadResponse is an answer that no client could use, or one past a size limit.
	BadResponse Cause = "bad_response"
	// Cut is an answer that stopped before its end.
	Cut Cause = "cut"
)

// BlamesRequest reports a cause that lies in the request, at least for this target, and says nothing against the target.
func (c Cause) BlamesRequest() bool {
	return c == Rejected || c == ReasoningRefused || c == ContextTooLong || c == TooLarge || c == Unsupported
}

// ProviderError is a provider's error, whichever shape it came in.
type ProviderError struct {
	Cause Cause
	// Status is the HTTP status, or for an error inside a 200 the one that it stands for.
	Status  int
	Code    string
	Message string
	// Unexplained says that the cause, Rejected or Refused, rests on the status alone:
	// the words are in no table, so the fault may be the request's or the target's.
	Unexplained bool
	// RetryAfter is the pause that the provider asked for, capped, or 0.
	RetryAfter time.Duration
}

package upstream

import (
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Answer is a response that has really begun. Its other fields say what reading
// it has shown, and are complete once the body is closed.
type Answer struct {
	// Response has a cleaned header and a decoded body. A stream's body holds whole
	// events only, and ends with an error event, unless Withheld, if the target breaks off.
	Response *http.Response
	// Failure is why the answer broke off, or nil.
	Failure *Failure
	// Usage is this target's own: a continuation's prompt includes the text before it.
	Usage wire.Usage
	// Empty says that the answer ended as if all were well, with no output. It is known before the body is read.
	Empty bool
	// Transcript is all that the client has been given, by this call and those that it continues.
	Transcript *wire.Transcript
	// Withheld holds the error events of a broken answer that can be continued.
	// The caller writes them if no target does.
	Withheld []byte

	// relay is nil unless the answer is a stream.
	relay                 *relay
	issued                []wire.State
	whole                 bool
	streaming, longestGap time.Duration
}

// Outcome is what the answer means for admission.
func (a *Answer) Outcome() admission.Outcome {
	switch {
	case a.Failure != nil:
		return a.Failure.Outcome()
	case a.Empty:
		return admission.Outcome{Result: admission.Empty}
	case !a.whole:
		return admission.Outcome{Result: admission.Cancelled}
	}
	return admission.Outcome{Result: admission.Completed, Streaming: a.streaming, LongestGap: a.longestGap, OutputTokens: a.Usage.Output}
}

// TakeIssued returns the state that the bytes read since the last call name. Call it
// from the goroutine that reads, before they reach the client.
func (a *Answer) TakeIssued() []wire.State {
	issued := a.issued
	a.issued = nil
	return issued
}

// Spent reports that a whole stream has been read to its end. Call it from the goroutine that reads.
func (a *Answer) Spent() bool {
	return a.relay != nil && a.whole && a.relay.over && len(a.relay.pending) == 0
}

// Hold reads a stream to its end before the body is first read. After a failure
// nothing need reach the client. Past Call.Hold, or when Call.Memory refuses,
// it returns nil: the body then gives what was held, and the rest as it comes.
func (a *Answer) Hold() *Failure {
	r := a.relay
	if r == nil || r.call.Hold <= 0 {
		return nil
	}
	r.setHolding(true)
	defer r.setHolding(false)
	for !r.over && !r.ended && int64(len(r.pending)) <= r.call.Hold && r.reserve(cap(r.pending)) {
		r.advance()
	}
	return a.Failure
}

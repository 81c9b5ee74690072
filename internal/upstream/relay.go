package upstream

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// endGrace is how long a finished answer may take to send its last event,
	// and owedGrace how long when the client needs that event.
	endGrace, owedGrace = time.Second, 15 * time.Second
	// closeGrace is how long the target may take to end the response after that, which saves the connection.
	closeGrace = 100 * time.Millisecond
	// keptBuffer is the most memory that a stream keeps between events.
	keptBuffer = 64 << 10
)

// relay passes a stream on, event by event.
type relay struct {
	*exchange
	framer *wire.Framer
	stream *wire.Stream
	// pending[sent:] is what the client is yet to read.
	pending []byte
	sent    int
	// silence is the time spent waiting since the answer last made progress, which a ping is not.
	silence time.Duration
	// begun says that there has been output; ended, that the terminal event has come; over, that nothing more will.
	begun, ended, over bool
}

func (r *relay) Read(p []byte) (int, error) {
	for r.sent == len(r.pending) {
		if r.over {
			return 0, io.EOF
		}
		if r.pending, r.sent = r.pending[:0], 0; cap(r.pending) > keptBuffer {
			r.pending = nil
		}
		r.advance()
	}
	n := copy(p, r.pending[r.sent:])
	r.sent += n
	return n, nil
}

func (r *relay) Close() error {
	r.progress.Usage = r.stream.Usage()
	// An SDK may hang up as soon as it has seen the end.
	r.progress.whole = r.progress.whole || r.stream.Finished()
	r.close()
	return nil
}

// advance waits for one event, and takes with it all that have arrived already.
func (r *relay) advance() {
	patience := r.call.StallTimeout
	switch {
	case r.ended:
		patience = closeGrace
	case r.stream.Finished() && r.stream.Owes():
		patience = min(patience, owedGrace)
	case r.stream.Finished():
		patience = endGrace
	}
	// The clock runs only while we wait on the target, never while a slow client holds us up.
	r.watchdog.Reset(patience - r.silence)
	asked := time.Now()
	event, err := r.framer.Next()
	r.watchdog.Stop()
	r.silence += time.Since(asked)
	if err != nil {
		r.end(err)
		return
	}
	for more := true; more && !r.over; event, more = r.framer.Buffered() {
		r.take(event)
	}
}

func (r *relay) take(event wire.Event) {
	finished := r.stream.Finished()
	kind := r.stream.Classify(event)
	switch {
	case kind == wire.Malformed:
		r.progress.Dropped++
		return
	case kind == wire.Failure && r.ended:
		r.progress.whole, r.over = true, true
		return
	case kind == wire.Failure:
		r.failWith(event)
		return
	case kind != wire.Keepalive && !r.ended:
		if r.begun && !finished {
			r.progress.streaming += r.silence
			r.progress.longestGap = max(r.progress.longestGap, r.silence)
		}
		r.silence = 0
	}
	r.pending = append(r.pending, event.Raw...)
	r.begun, r.ended = r.begun || kind == wire.Output || kind == wire.End, r.ended || kind == wire.End
}

// end takes the error that ended the target's stream.
func (r *relay) end(err error) {
	if rest := r.framer.Rest(); errors.Is(err, io.EOF) && len(rest.Data) > 0 {
		// A clean close may leave the last event without its blank line. Half an event is not valid JSON, and is dropped.
		rest.Raw = append(rest.Raw[:len(rest.Raw):len(rest.Raw)], "\n\n"...)
		dropped := r.progress.Dropped
		r.take(rest)
		r.progress.Dropped = dropped
	}
	switch {
	case r.over:
	case r.stream.Finished(), errors.Is(err, io.EOF) && r.stream.WholeAtClose():
		r.progress.whole, r.over = true, true
	default:
		failure := r.broken(wire.Cut, err)
		problem := wire.NewProblem(http.StatusBadGateway, "upstream_cut", "The answer is incomplete: target %s broke off.", r.client.Name)
		if failure.Cause == wire.TimedOut {
			problem = wire.NewProblem(http.StatusGatewayTimeout, "upstream_timeout", "The answer is incomplete: target %s ran out of time.", r.client.Name)
		}
		r.fail(failure, r.call.Request.API.ErrorEvent(problem))
	}
}

// failWith relays the target's error event, followed by ours if the official SDKs would not raise on it.
func (r *relay) failWith(event wire.Event) {
	api, failure := r.call.Request.API, r.reported(http.StatusOK, event.Data)
	if failure.Cause == wire.BadKey {
		r.fail(failure, api.ErrorEvent(RefusedKey(r.client.Name)))
		return
	}
	last := r.secrets.scrub(append([]byte(nil), event.Raw...))
	if !api.Raises(event) {
		last = append(last, api.ErrorEvent(failure.Problem(r.client.Name))...)
	}
	r.fail(failure, last)
}

func (r *relay) fail(failure *Failure, lastEvents []byte) {
	r.progress.Failure, r.over = failure, true
	r.pending = append(r.pending, lastEvents...)
}

// Problem restates a provider's error that cannot be relayed in its own shape.
func (f *Failure) Problem(target string) *wire.Problem {
	return &wire.Problem{
		Status:  f.Status,
		Code:    cmp.Or(f.Code, "upstream_error"),
		Message: cmp.Or(f.Message, "Target "+target+" reported an error."),
	}
}

// RefusedKey stands in for a provider's 401, which a client would take for its own.
func RefusedKey(target string) *wire.Problem {
	return wire.NewProblem(http.StatusBadGateway, "upstream_credentials", "Target %s refused this proxy's key. The fault is not in your request.", target)
}

package upstream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// endGrace is how long a finished answer may take to send its last event,
	// and owedGrace how long when the client needs that event.
	endGrace, owedGrace = 2 * time.Second, 15 * time.Second
	// closeGrace is how long the target may take to end the response after that, which saves the connection.
	closeGrace = 100 * time.Millisecond
)

// burstBytes is the most that one read of a stream brings.
const burstBytes = 32 << 10

var openings = sync.Pool{New: func() any { return new([burstBytes]byte) }}

// relay passes a stream on, event by event.
type relay struct {
	*exchange
	source meter
	framer *wire.Framer
	stream *wire.Stream
	// pending is what the client is yet to read.
	pending []byte
	// translated is room for the events that one of the target's becomes.
	translated []byte
	// opening is lent for the events up to the first token, when there is no reader's buffer yet.
	opening *[burstBytes]byte
	// silence is the time spent waiting since the answer last made progress, which a ping is only while the model thinks.
	silence time.Duration
	// begun says that there has been output; ended, that the terminal event has come; over, that nothing more will.
	begun, ended, over bool
	// working says that the model has been seen at work, which a preamble does not show. holding is set during Answer.Hold.
	working, holding bool
}

func (r *relay) Read(p []byte) (int, error) {
	if len(r.pending) == 0 {
		// Events are gathered in the reader's own buffer while they fit, so an idle stream has none.
		r.pending = p[:0:len(p)]
		for len(r.pending) == 0 && !r.over {
			r.advance()
		}
	}
	if r.call.Translation == nil {
		r.answer.issued = append(r.answer.issued, r.stream.TakeIssued()...)
	}
	n := copy(p, r.pending)
	r.pending = r.pending[n:]
	if len(r.pending) > 0 {
		return n, nil
	}
	r.dropPending()
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (r *relay) dropPending() {
	if r.opening != nil {
		openings.Put(r.opening)
	}
	r.pending, r.opening = nil, nil
}

func (r *relay) Close() error {
	r.answer.Usage = r.stream.Usage()
	// An SDK may hang up as soon as it has seen the end.
	r.answer.whole = r.answer.whole || r.stream.Finished()
	r.over = true
	r.dropPending()
	r.framer.Release()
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
	asked := r.watchdog.Expect(patience - r.silence)
	if r.working {
		r.call.Progress.Await(r.watchdog.Started.Add(asked - r.silence))
	}
	event, err := r.framer.Next()
	r.watchdog.Rest()
	heard, outputs := time.Since(r.watchdog.Started), r.stream.Outputs()
	r.silence += heard - asked
	for more := err == nil; more && !r.over; event, more = r.framer.Buffered() {
		r.take(event, wire.BadResponse)
	}
	r.working = r.working || r.stream.Begun() || r.stream.Thinking()
	if r.working && r.silence == 0 {
		r.call.Progress.Advance(r.stream.Outputs()-outputs, r.stream.Thinking(), r.watchdog.Started.Add(heard))
	}
	r.reportRescuable()
	if r.begun {
		r.source.inHand = 0
	}
	if err := r.framer.Err(); err != nil && !r.over {
		r.end(err)
	}
}

func (r *relay) reportRescuable() {
	r.call.Progress.SetRescuable(r.holding || r.answer.Transcript != nil && r.answer.Transcript.Continuable())
}

func (r *relay) setHolding(holding bool) {
	r.holding = holding
	r.reportRescuable()
}

var (
	errMalformed = errors.New("an event is not valid JSON")
	errAborted   = errors.New("the target gave up on the answer")
)

// take passes an event on, or ends the answer. If it is malformed, that is put down to the given cause.
func (r *relay) take(event wire.Event, ifMalformed wire.Cause) {
	finished := r.stream.Finished()
	kind := r.stream.Classify(event)
	switch {
	case kind == wire.Malformed:
		if ifMalformed == wire.BadResponse {
			r.call.Trace.Malformed++
		}
		// Any other may have held output, which no client would know to be missing.
		if !finished && event.Name != "ping" {
			r.breakOff(observed(ifMalformed, errMalformed))
		}
		return
	case (kind == wire.Failure || kind == wire.Aborted) && r.ended:
		r.answer.whole, r.over = true, true
		return
	case kind == wire.Aborted:
		r.breakOff(observed(wire.ServerError, errAborted))
		return
	case kind == wire.Failure:
		r.failWith(event)
		return
	case kind == wire.Keepalive && r.stream.Thinking():
		r.silence = 0
	case kind != wire.Keepalive && !r.ended:
		if r.begun && !finished {
			r.answer.streaming += r.silence
			r.answer.longestGap = max(r.answer.longestGap, r.silence)
		}
		r.silence = 0
	}
	if kind == wire.Preamble && r.stream.Unasked(event) {
		return
	}
	if r.call.Translation == nil {
		r.pass(event, r.stream.RepeatedText(event))
	} else if !r.translateEvent(event, kind) {
		return
	}
	r.begun, r.ended = r.begun || r.stream.Begun() && !r.joining(), r.ended || kind == wire.End
}

// pass gives the client an event of its API, with what Stream.RepeatedText says of it.
func (r *relay) pass(event wire.Event, repeatedText []byte) {
	if r.answer.Transcript != nil {
		event.Raw = r.record(event, repeatedText)
	}
	if r.pending == nil {
		r.opening = openings.Get().(*[burstBytes]byte)
		r.pending = r.opening[:0]
	}
	r.pending = append(r.pending, event.Raw...)
}

var errStrayed = errors.New("the target began a new answer in place of continuing")

// record adds an event to the transcript, and returns what the client gets for it.
func (r *relay) record(event wire.Event, repeatedText []byte) []byte {
	transcript, given := r.answer.Transcript, event.Raw
	if !transcript.RecordRepeat(repeatedText) {
		given = transcript.Record(event)
	}
	if size := transcript.Size(); size > openingBytes && !r.reserve(size) {
		transcript.Close()
	}
	if transcript.Strayed() {
		r.answer.Failure, r.over = observed(wire.Rejected, errStrayed), true
	}
	return given
}

func (r *relay) joining() bool { return r.answer.Transcript != nil && r.answer.Transcript.Joining() }

// end takes the error that ended the target's stream.
func (r *relay) end(err error) {
	if rest := r.framer.Rest(); errors.Is(err, io.EOF) && len(rest.Data) > 0 {
		// A clean close may leave the last event without its blank line, or leave only half of it.
		rest.Raw = append(rest.Raw[:len(rest.Raw):len(rest.Raw)], "\n\n"...)
		r.take(rest, wire.Cut)
	}
	switch {
	case r.over:
	case r.stream.Finished(), errors.Is(err, io.EOF) && r.stream.WholeAtClose():
		if r.call.Translation != nil && !r.ended {
			// The caller's API needs the ending that the target left out.
			r.translateEvent(wire.Event{}, wire.End)
		}
		r.answer.whole, r.over = r.answer.Failure == nil, true
	default:
		r.breakOff(r.broken(wire.Cut, err))
	}
}

// breakOff ends an answer for which the target sent no error of its own.
func (r *relay) breakOff(failure *Failure) {
	problem := wire.NewProblem(http.StatusBadGateway, "upstream_cut", "The answer is incomplete: target %s broke off.", r.client.Name)
	if failure.Cause == wire.TimedOut {
		problem = wire.NewProblem(http.StatusGatewayTimeout, "upstream_timeout", "The answer is incomplete: target %s ran out of time.", r.client.Name)
	}
	r.fail(failure, r.callerAPI.ErrorEvent(cmp.Or(OwnProblem(failure.Err), problem)))
}

// failWith relays the target's error event, followed by ours if the official SDKs would not raise on it.
func (r *relay) failWith(event wire.Event) {
	api, failure := r.callerAPI, r.reported(http.StatusOK, event.Data)
	if failure.Cause == wire.BadKey && !failure.CallersOwn {
		r.fail(failure, api.ErrorEvent(RefusedKey(r.client.Name)))
		return
	}
	var last []byte
	translated := r.call.Translation != nil
	if !event.Irregular && !translated {
		last = r.secrets.scrub(append(last, event.Raw...))
	}
	if translated || !api.Raises(event) {
		last = append(last, api.ErrorEvent(failure.Problem(r.client.Name))...)
	}
	r.fail(failure, last)
}

func (r *relay) fail(failure *Failure, lastEvents []byte) {
	r.answer.Failure, r.over = failure, true
	if r.mayContinue(failure) {
		r.answer.Withheld = lastEvents
	} else {
		r.pending = append(r.pending, lastEvents...)
	}
}

// mayContinue is false when our side ended the call, and for a verdict on the request or on its caller's key.
func (r *relay) mayContinue(failure *Failure) bool {
	reason := context.Cause(r.ctx)
	return r.answer.Transcript != nil && (reason == nil || errors.Is(reason, ErrStalled)) &&
		failure.Cause != wire.Rejected && !failure.CallersOwn && r.answer.Transcript.Continuable()
}

package upstream

import (
	"bytes"
	"errors"
	"net/http"
	"strconv"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/translate"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// translateEvent passes on the caller's events for one of the target's. It reports false if that has broken the answer off.
func (r *relay) translateEvent(event wire.Event, kind wire.Kind) bool {
	answer := r.call.Translation
	var err error
	switch kind {
	case wire.Keepalive:
		r.translated = answer.Ping(r.translated[:0])
	case wire.End:
		r.translated, err = answer.End(r.translated[:0])
	default:
		r.translated, err = answer.Event(r.translated[:0], event.Data)
	}
	for event := range translate.Events(r.translated) {
		if !r.over {
			r.pass(event, nil)
		}
	}
	const mostKept = 4 << 10
	if cap(r.translated) > mostKept {
		r.translated = nil
	}
	failure := r.chargeTranslation(answer.Held())
	if err != nil {
		failure = untranslatable(err)
	}
	if failure != nil {
		r.breakOff(failure)
	}
	return !r.over
}

// chargeTranslation waits for the memory that a translated answer holds, in steps.
func (x *exchange) chargeTranslation(held int) *Failure {
	const step = openingBytes
	if held <= x.translationBytes+step {
		return nil
	}
	if err := x.call.Memory.Await(x.ctx, held-x.translationBytes); err != nil {
		return x.broken(wire.Cut, err)
	}
	x.translationBytes = held
	return nil
}

// mayHold asks for the memory to hold so much of an answer that is not streamed. One that is to be
// translated cannot flow through, so it waits: for its own size, its text's, and its translation's.
func (x *exchange) mayHold(size int) bool {
	if x.call.Translation == nil {
		return x.reserve(size)
	}
	return x.chargeTranslation(3*size) == nil
}

var errTooLargeToTranslate = errors.New("the answer is too large to translate")

// translateWhole puts the answer that openWhole has read in the caller's terms.
func (x *exchange) translateWhole() *Failure {
	response := x.answer.Response
	body := response.Body.(*wholeBody)
	switch {
	case !x.answer.whole && x.ctx.Err() != nil:
		return x.broken(wire.Cut, x.ctx.Err())
	case !x.answer.whole:
		return untranslatable(errTooLargeToTranslate)
	}
	translated, err := x.call.Translation.Whole(body.unreported)
	if err != nil {
		return untranslatable(err)
	}
	// A translated answer issues no state.
	body.unreported, body.rest, response.ContentLength = nil, bytes.NewReader(translated), int64(len(translated))
	response.Header.Set("Content-Type", "application/json")
	response.Header.Set("Content-Length", strconv.Itoa(len(translated)))
	return nil
}

// untranslatable is nothing against the target, whose own callers would have had an answer.
func untranslatable(err error) *Failure {
	failure := observed(wire.BadResponse, err)
	failure.declined = true
	return failure
}

// Unfit is the failure of a call that is not sent, since its request cannot be put in the target's terms.
func Unfit(reason string) *Failure {
	return &Failure{
		ProviderError: wire.ProviderError{Cause: wire.Unsupported, Status: http.StatusBadRequest, Code: "unsupported_feature", Message: reason},
		Header:        make(http.Header),
	}
}

package pipeline

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// reopen lets the race go on if its winner broke off and the class has a way to mend that.
func (c *contest) reopen(ctx context.Context, race *admission.Race, last admission.Step) bool {
	var only []string
	switch w := c.winner; {
	case w == nil:
		// If there was one, its answer was held back and the client has seen nothing.
	case w.answer != nil && w.answer.Withheld != nil && w.panicked == nil:
		// A target that has just kept the caller waiting in vain is not given the chance again.
		stalled := w.failure.Cause == wire.TimedOut && !w.failure.OneReplica
		only = c.targetsThat(nil, func(client *upstream.Client) bool { return client.Resume != "" && (client != w.client || !stalled) })
		c.broken, c.winner = w, nil
	default:
		return false
	}
	if last.Action != admission.Won || ctx.Err() != nil {
		return false
	}
	race.Reopen(only, time.Now())
	return true
}

// transcribe returns the transcript into which an attempt records, if any, and what it sends:
// the request, or its continuation. That is nil if the target cannot be asked for one.
func (c *contest) transcribe(request *wire.Request, target *upstream.Client) (*wire.Transcript, *wire.Request) {
	switch {
	case c.broken != nil:
		return c.broken.answer.Transcript.Continue(request, target.Resume)
	case c.terms.rules.Midstream == config.MidstreamResume && request.Stream && c.anyTargetContinues():
		return wire.NewTranscript(request, target.Resume), request
	}
	return nil, request
}

func (c *contest) anyTargetContinues() bool {
	for name, client := range c.Clients {
		if client.Resume != "" && (c.terms.Only == nil || slices.Contains(c.terms.Only, name)) {
			return true
		}
	}
	return false
}

// keepBodyWhileContinuable lets the request's body go as soon as no continuation could need it.
// Half of max_memory is left to requests that have no answer yet, so that none is refused for this.
func (a *attempt) keepBodyWhileContinuable(response *http.Response) {
	c := a.contest
	if a.answer == nil || a.answer.Transcript == nil {
		c.payload.drop()
		return
	}
	// An answer that has broken off within its first events has been promised its continuation.
	if c.Memory.Used() > c.Config.MaxMemory/2 && a.answer.Withheld == nil {
		a.answer.Transcript.Close()
	}
	response.Body = &transcribedBody{ReadCloser: response.Body, transcript: a.answer.Transcript, payload: c.payload}
}

// transcribedBody drops the payload once its transcript has closed.
type transcribedBody struct {
	io.ReadCloser
	transcript *wire.Transcript
	payload    *payload
}

func (b *transcribedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.payload != nil && b.transcript.Closed() {
		b.payload.drop()
		b.payload = nil
	}
	return n, err
}

// holdLimit is how much of a stream is kept back until it is whole, or 0.
func (c *contest) holdLimit() int64 {
	if c.terms.rules.Midstream == config.MidstreamHold && c.request.Stream && !c.request.API.Auxiliary && !c.request.Background {
		return c.terms.rules.HoldLimit
	}
	return 0
}

// admitBreak ends an answer that nobody continued with its original error.
func (c *contest) admitBreak() {
	// A client that has left needs no answer.
	_, _ = c.reply.Write(c.broken.answer.Withheld)
	_ = c.reply.flush()
}

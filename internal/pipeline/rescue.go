package pipeline

import (
	"context"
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
		c.broken, c.winner, only = w, nil, c.targetsThat(nil, func(client *upstream.Client) bool { return client.Resume != "" })
	default:
		return false
	}
	if last.Action != admission.Won || ctx.Err() != nil {
		return false
	}
	race.Reopen(only, time.Now())
	return true
}

// transcript is what an attempt continues, or records for a later one. It is nil when none will.
func (c *contest) transcript(request *wire.Request) *wire.Transcript {
	switch {
	case c.broken != nil:
		return c.broken.answer.Transcript
	case c.terms.rules.Midstream == config.MidstreamResume:
		return wire.NewTranscript(request)
	}
	return nil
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

package pipeline

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// statusClientLeft is what Caddy logs for a request whose client hung up.
const statusClientLeft = 499

// lastWriteTime is how long a client has, after a timeout, to take the error.
const lastWriteTime = 2 * time.Second

// call is one client request.
type call struct {
	*Proxy
	writer   http.ResponseWriter
	original *http.Request
	next     caddyhttp.Handler
	replacer *caddy.Replacer

	id      string
	request *wire.Request
	class   string
	rules   config.ClassRules

	// header is the response's header before any attempt; each attempt starts from a copy.
	header   http.Header
	attempts []*attempt
	running  sync.WaitGroup
	// sent counts the attempts that went to a target, and undecided those that may still answer.
	sent, undecided atomic.Int32
	wakeups         chan struct{}
	// winner is set once all attempts have returned.
	winner *attempt
}

func (c *call) wake() {
	select {
	case c.wakeups <- struct{}{}:
	default:
	}
}

// race runs attempts until one has answered or none can. No attempt outlives it.
func (c *call) race(ctx context.Context, terms admission.Request) error {
	c.header, c.wakeups, terms.Wake = c.writer.Header().Clone(), make(chan struct{}, 1), c.wake
	c.boundWrites(ctx)
	race := c.Router.Begin(terms, time.Now())
	last := c.follow(ctx, race)
	race.Close(time.Now())
	for _, a := range c.attempts {
		// An ended context is still reaching the attempts, and a cancellation that overtook it would hide a timeout.
		if ctx.Err() == nil && (last.Action != admission.Won || a.ticket != last.Attempt) {
			a.cancel()
		}
	}
	c.running.Wait()
	for _, a := range c.attempts {
		if a.cancel(); a.won {
			c.winner = a
		}
	}
	switch {
	case c.winner != nil:
		return c.winner.conclude()
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		c.writeOwnError(wire.NewProblem(http.StatusGatewayTimeout, "upstream_timeout", "No target answered within %s.", c.rules.Timeout))
	case ctx.Err() != nil:
		c.writer.WriteHeader(statusClientLeft)
	default:
		c.writeShortage(last)
	}
	return nil
}

// follow takes the race's steps and returns the last one.
func (c *call) follow(ctx context.Context, race *admission.Race) admission.Step {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	lastResort := false
	for ctx.Err() == nil {
		switch step := race.Next(time.Now()); step.Action {
		case admission.Start:
			c.launch(ctx, step.Attempt)
		case admission.Cancel:
			for _, a := range c.attempts {
				if a.ticket == step.Attempt {
					a.cancel()
				}
			}
		case admission.Won:
			return step
		case admission.Exhausted:
			if lastResort {
				return step
			}
			// The proxy must never be the cause of an outage.
			lastResort = true
			race.LastResort()
		case admission.Wait:
			if timer.Stop(); !step.Until.IsZero() {
				timer.Reset(time.Until(step.Until))
			}
			select {
			case <-c.wakeups:
			case <-timer.C:
			case <-ctx.Done():
			}
		}
	}
	// Every attempt's context has ended with ours. A winner among them ends its answer for itself.
	return admission.Step{}
}

// boundWrites makes the timeout reach a client that has stopped reading, whose
// blocked write would otherwise keep its slot. The server's own write timeout is left in force.
func (c *call) boundWrites(ctx context.Context) {
	if deadline, _ := ctx.Deadline(); ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server).WriteTimeout == 0 {
		// A writer that takes no deadline cannot be helped.
		_ = http.NewResponseController(c.writer).SetWriteDeadline(deadline.Add(lastWriteTime))
	}
}

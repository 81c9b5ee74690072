package pipeline

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// contest runs a request's attempts, as admission's races direct.
//
// An attempt that starts alone runs on the handler's goroutine, which is all
// that most requests need. If the race has more to say meanwhile, a watcher
// goroutine follows it to its end.
type contest struct {
	*input
	reply *reply
	next  caddyhttp.Handler

	attempts attempts
	running  sync.WaitGroup
	// undecided counts the attempts that may still answer.
	undecided atomic.Int32
	// winner is set once all attempts have returned.
	winner *attempt
	// broken is the latest attempt whose part of an answer the client has, and that another may continue.
	broken *attempt
	// moved says that the request has left the targets that hold its reasoning. held is set if it failed for being bound.
	moved bool
	held  *telemetry.Hold
	// empty is the first answer that had no output, kept in case no target has a better one.
	empty atomic.Pointer[emptyAnswer]

	wakeups chan struct{}
	// watcher is set while the handler's goroutine is busy and nobody follows the race.
	watcher atomic.Pointer[func()]
	alarm   *time.Timer
}

func (c *contest) begin(request admission.Request) *admission.Race {
	if c.wakeups == nil {
		c.wakeups, c.reply.raced = make(chan struct{}, 1), true
	}
	request.Wake = c.wake
	return c.Router.Begin(request, time.Now())
}

func (c *contest) wake() {
	// In this order, a watcher that is being set is either found here or finds the signal.
	select {
	case c.wakeups <- struct{}{}:
	default:
	}
	if watch := c.watcher.Swap(nil); watch != nil {
		c.running.Go(*watch)
	}
}

// run takes a race until a response has been relayed or none can be, and
// returns its last step. No attempt outlives it.
func (c *contest) run(ctx context.Context, race *admission.Race) admission.Step {
	for {
		c.winner = nil
		earlier := len(c.attempts)
		last := c.follow(ctx, race, race.Next(time.Now()), true)
		c.running.Wait()
		for _, a := range c.attempts[earlier:] {
			a.cancel()
			if a.won {
				c.winner = a
			}
		}
		if !c.reopen(ctx, race, last) {
			return last
		}
	}
}

// follow takes the race's steps, from the given one, and returns the last.
func (c *contest) follow(ctx context.Context, race *admission.Race, step admission.Step, onHandler bool) admission.Step {
	for ; ; step = race.Next(time.Now()) {
		switch step.Action {
		case admission.Start:
			a := c.newAttempt(ctx, step)
			if !onHandler {
				c.running.Go(func() {
					a.serve()
					a.finish()
				})
			} else if last, watched := c.serveHere(ctx, race, a); watched {
				return last
			}
		case admission.Cancel:
			c.cancelIf(func(a *attempt) bool { return a.ticket == step.Attempt })
		case admission.Won:
			// An ended context is still reaching the attempts, and a cancellation that overtook it would hide a timeout.
			c.cancelIf(func(a *attempt) bool { return a.ticket != step.Attempt && ctx.Err() == nil })
			return step
		case admission.Exhausted:
			return step
		case admission.Wait:
			c.sleep(ctx, step.Until)
		}
		if ctx.Err() != nil {
			// Every attempt's context has ended with ours. A winner among them ends its answer for itself.
			return admission.Step{}
		}
	}
}

// serveHere runs an attempt on this goroutine. If a watcher had to take over, it returns the race's last step.
func (c *contest) serveHere(ctx context.Context, race *admission.Race, a *attempt) (last admission.Step, watched bool) {
	verdict := make(chan admission.Step, 1)
	if step := race.Next(time.Now()); step.Action != admission.Wait {
		c.running.Go(func() { verdict <- c.follow(ctx, race, step, false) })
	} else {
		if !step.Until.IsZero() {
			c.alarm = time.AfterFunc(time.Until(step.Until), c.wake)
			defer c.alarm.Stop()
		}
		watch := func() { verdict <- c.follow(ctx, race, race.Next(time.Now()), false) }
		c.watcher.Store(&watch)
		select {
		case <-c.wakeups:
			c.wake()
		default:
		}
	}
	a.serve()
	watched = c.watcher.Swap(nil) == nil
	a.finish()
	if watched {
		last = <-verdict
	}
	return last, watched
}

func (c *contest) cancelIf(applies func(*attempt) bool) {
	for _, a := range c.attempts {
		if applies(a) {
			a.cancel()
		}
	}
}

// sleep ends at a wake-up, or at the given time if that is set.
func (c *contest) sleep(ctx context.Context, until time.Time) {
	var due <-chan time.Time
	if !until.IsZero() {
		due = time.After(time.Until(until))
	}
	select {
	case <-c.wakeups:
	case <-due:
	case <-ctx.Done():
	}
}

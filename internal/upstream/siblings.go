package upstream

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/replica"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// siblings takes one call through a target's replicas, as a replica.Race directs.
type siblings struct {
	client *Client
	ctx    context.Context
	// call is never sent itself: each try gets a copy.
	call  Call
	lease *sharedLease

	tried, running []*try
	ended          chan *try
	// due fires when the latest try is overdue.
	due <-chan time.Time
}

// try is the call at one replica. Its results belong to its goroutine until it has ended.
type try struct {
	*replica.Call
	cancel   context.CancelCauseFunc
	trace    Trace
	answer   *Answer
	failure  *Failure
	panicked any
}

func (c *Client) sendToReplicas(ctx context.Context, call Call) (*Answer, *Failure) {
	c.Replicas.await(ctx)
	if call.fault != nil {
		// A rehearsed fault is the whole target's, so no sibling may hide it and no replica is blamed.
		if usable := c.Replicas.Usable(time.Now()); len(usable) > 0 {
			call.replica = usable[call.Request.Conversation%uint64(len(usable))]
			return c.send(ctx, call)
		}
	}
	q := call.Request
	race := c.Replicas.Begin(replica.Request{
		Sample: replica.Sample{API: q.API.Name, Model: cmp.Or(call.Model, q.Model), Pattern: call.Pattern}, Conversation: q.Conversation,
		Stream: q.Stream, PromptTokens: q.PromptTokens, MaxOutput: q.MaxOutput,
		Untimed: q.API.Auxiliary || q.Background, NamesState: len(q.State) > 0, NoBackup: call.NoBackup || call.SendOnce || q.Background,
	}, time.Now())
	s := &siblings{client: c, ctx: ctx, call: call, lease: shareLease(call.BodyLease), ended: make(chan *try)}
	defer s.lease.Close()
	defer s.dismiss() // after a panic
	last := s.run(race)
	s.dismiss()
	if last == nil {
		return nil, observed(wire.Unreachable, errNoReplicas)
	}
	*call.Trace = last.trace
	call.Trace.Repeats += len(s.tried) - 1
	for _, t := range s.tried {
		if t != last && t.trace.promptRead(t.failure) {
			call.Trace.LostPrompts++
		}
	}
	if last.answer != nil {
		last.finishOnClose(call.Trace)
	}
	return last.answer, last.failure
}

// run returns the try that answered, or the one whose failure says most. It is nil if there is no replica.
func (s *siblings) run(race *replica.Race) (telling *try) {
	s.start(race.Next)
	for len(s.running) > 0 {
		select {
		case <-s.due:
			s.due = nil
			s.start(s.running[len(s.running)-1].Overdue)
		case t := <-s.ended:
			s.remove(t)
			if t.answer != nil {
				t.Answered(time.Now())
				return t
			}
			result := t.failure.ForReplica()
			t.Finish(result, time.Now())
			t.cancel(nil)
			// That a sibling lacks some state is no news if its holder may be the one that failed.
			if telling == nil || result != replica.Missing {
				telling = t
			}
			if len(s.running) == 0 && s.ctx.Err() == nil && !s.call.SendOnce && t.failure.siblingMayServe(len(s.call.Request.State) > 0) {
				s.start(race.Next)
			}
		}
	}
	return telling
}

// start sends the call to the replica that next gives, if it gives one.
func (s *siblings) start(next func(abandon func(), now time.Time) *replica.Call) {
	ctx, cancel := context.WithCancelCause(s.ctx)
	t := &try{Call: next(func() { cancel(ErrStalled) }, time.Now()), cancel: cancel}
	if t.Call == nil {
		cancel(nil)
		return
	}
	call := s.call
	call.replica, call.Trace, call.Progress = t.Address(), &t.trace, t.Progress().Beside(call.Progress)
	call.Header, call.Transcript, call.Translation = call.Header.Clone(), call.Transcript.Clone(), call.Translation.Clone()
	call.Memory, call.BodyLease = call.Memory.Branch(), s.lease.borrow()
	s.tried, s.running, s.due = append(s.tried, t), append(s.running, t), nil
	if due := t.Due(); !due.IsZero() {
		s.due = time.After(time.Until(due))
	}
	go func(client *Client, ended chan<- *try) {
		defer func() {
			t.panicked = recover()
			ended <- t
		}()
		t.answer, t.failure = client.send(ctx, call)
	}(s.client, s.ended)
}

// remove takes a try that has ended. Its panic goes on from the caller's goroutine, which has the means to recover.
func (s *siblings) remove(t *try) {
	if s.running[len(s.running)-1] == t {
		s.due = nil
	}
	s.running = slices.DeleteFunc(s.running, func(other *try) bool { return other == t })
	if t.panicked != nil {
		t.Finish(replica.Cancelled, time.Now())
		panic(t.panicked)
	}
}

// dismiss ends the tries that have lost, and waits for them.
func (s *siblings) dismiss() {
	for _, t := range s.running {
		t.cancel(nil)
	}
	for range s.running {
		t := <-s.ended
		if t.answer != nil {
			_ = t.answer.Response.Body.Close() // nothing is wanted from it
		}
		t.Finish(replica.Cancelled, time.Now())
	}
	s.running = nil
}

// finishOnClose reports how the answer went, once that is known.
func (t *try) finishOnClose(trace *Trace) {
	answer := t.answer
	answer.Response.Body = &followedBody{answer.Response.Body, sync.OnceFunc(func() {
		trace.Malformed = t.trace.Malformed
		if t.Finish(answer.ForReplica(), time.Now()) {
			answer.Failure.OneReplica = true
		}
		t.cancel(nil)
	})}
}

// SendProbe is Send to the probe's replica alone. The caller gives a trace, and reports the first token and the end.
func (c *Client) SendProbe(ctx context.Context, probe replica.Probe, call Call) (*Answer, *Failure) {
	call.replica = probe.Address()
	return c.send(ctx, call)
}

// ForReplica is what the answer means for its replica.
func (a *Answer) ForReplica() replica.Result {
	switch {
	case a.Failure != nil:
		return a.Failure.ForReplica()
	case !a.whole:
		return replica.Cancelled
	}
	return replica.Completed
}

// ForReplica is what the failure means for its replica.
func (f *Failure) ForReplica() replica.Result {
	switch {
	case f.Cancelled:
		return replica.Cancelled
	case f.declined:
		return replica.Declined
	case f.Status == http.StatusNotFound:
		return replica.Missing
	}
	switch f.Cause {
	case wire.Unreachable:
		if f.unconnected {
			return replica.Unreachable
		}
		return replica.Failed
	case wire.TimedOut:
		return replica.TimedOut
	case wire.ServerError, wire.Overloaded, wire.BadResponse, wire.Cut:
		return replica.Failed
	}
	return replica.Declined
}

// siblingMayServe is false for a verdict on the request, the key or the account, which every replica would repeat.
func (f *Failure) siblingMayServe(namesState bool) bool {
	result := f.ForReplica()
	return result >= replica.Failed || result == replica.Missing && namesState ||
		!f.CallersOwn && (f.Cause == wire.RateLimited || f.Cause == wire.NotServed)
}

// sharedLease closes a lease once its maker and every borrower have closed it.
type sharedLease struct {
	lease io.Closer
	users atomic.Int32
}

func shareLease(lease io.Closer) *sharedLease { return (&sharedLease{lease: lease}).borrow() }

func (l *sharedLease) borrow() *sharedLease {
	l.users.Add(1)
	return l
}

func (l *sharedLease) Close() error {
	if l.users.Add(-1) > 0 || l.lease == nil {
		return nil
	}
	return l.lease.Close()
}

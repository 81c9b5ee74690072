package qualify

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// test is a plan under way.
type test struct {
	*Plan
	dialer *dialer
	purse  purse
	// order shuffles the prompts, so that a sorted file does not make later steps dearer.
	order []int
	// drawn counts the prompts taken, and dropped the requests that were sent again.
	drawn, dropped atomic.Int64
}

// Run steps up the concurrency until a limit shows. It tells onStep of each step
// as it ends. When ctx ends early, the report covers the steps before that.
func (p *Plan) Run(ctx context.Context, onStep func(Step)) (*Report, error) {
	dialer, release, err := p.target.newDialer(ctx)
	if err != nil {
		return nil, fmt.Errorf("target %s: transport: %w", p.Target, err)
	}
	defer release()
	releaseCredential, err := upstream.HoldCredential(ctx, dialer.endpoint)
	if err != nil {
		return nil, fmt.Errorf("target %s: credentials: %w", p.Target, err)
	}
	defer func() { _ = releaseCredential() }() // it only stops the renewals
	link, err := dialer.measureLink(ctx)
	if err != nil {
		return nil, fmt.Errorf("target %s: transport: %w", p.Target, err)
	}
	t := &test{Plan: p, dialer: dialer, purse: purse{limits: p.Limits}, order: rand.Perm(len(p.prompts))}
	judge := judge{Plan: p, link: link}
	var steps []*step
	for _, level := range p.Levels {
		if !t.affords(level) {
			break
		}
		s, err := t.runStep(ctx, level)
		if err != nil {
			return nil, err
		}
		steps = append(steps, s)
		if s.complete() {
			s.fitting, err = judge.fitting(s)
		}
		if err != nil {
			return nil, err
		}
		onStep(s.summary())
		if settled(steps) {
			break
		}
	}
	report := judge.report(steps, t.purse.total())
	report.Dropped = int(t.dropped.Load())
	return report, nil
}

// affords goes by what requests have really cost, so that a step is not begun and then left unfinished.
func (t *test) affords(level int) bool {
	spent := t.purse.total()
	if spent.Requests == 0 {
		return true
	}
	return spent.Requests+requestsAt(level) <= t.Limits.Requests &&
		spent.Tokens+t.tokensNeeded(level, spent.Tokens/spent.Requests) <= t.Limits.Tokens
}

// runStep keeps level requests in flight. Each round begins with no connection open.
func (t *test) runStep(ctx context.Context, level int) (*step, error) {
	s := &step{level: level}
	for range roundsAt(level) {
		client, err := t.dialer.client()
		if err != nil {
			return nil, err
		}
		var callers sync.WaitGroup
		for range level {
			callers.Go(func() { t.call(ctx, client, s) })
		}
		callers.Wait()
		if err := client.Close(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// call sends one request of each kind, each as soon as the last has ended.
func (t *test) call(ctx context.Context, client *upstream.Client, s *step) {
	var prompt Prompt
	var request *wire.Request
	for _, kind := range kinds {
		if kind != warm {
			prompt = t.prompts[t.order[int(t.drawn.Add(1))%len(t.order)]]
			request = prompt.unseen()
		}
		got, sent := t.ask(ctx, client, s, request)
		if !sent {
			return
		}
		got.kind = kind
		if got.failure != nil {
			got.failure.Line = prompt.line
		}
		s.add(got)
	}
}

// ask sends a request if the step and the limits allow. A server may close a
// connection just as it is reused, as llama.cpp does after a stream. That says
// nothing of its capacity, so the request is sent again.
func (t *test) ask(ctx context.Context, client *upstream.Client, s *step, request *wire.Request) (got sample, sent bool) {
	const mostTries = 5
	for try := 1; ; try++ {
		if ctx.Err() != nil {
			s.abandon(&Failure{Cause: causeInterrupted})
		}
		if !s.open() {
			return sample{}, false
		}
		settle, ok := t.purse.reserve(worstCost(request))
		if !ok {
			s.abandon(nil)
			return sample{}, false
		}
		got = t.target.send(ctx, client, request)
		settle(got.billed)
		if !got.dropped || try == mostTries {
			return got, true
		}
		t.dropped.Add(1)
	}
}

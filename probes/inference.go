package probes

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/replica"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/observe"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// answerTime bounds the rest of a probe's short answer, after its first token.
const answerTime = 30 * time.Second

// Upstream is the Client of a real target.
type Upstream struct {
	*upstream.Client
	// Prices is nil for a target that has none.
	Prices *spend.Target
}

// Infer sends a probe the way of live traffic, and finishes its attempt.
func (u Upstream) Infer(ctx context.Context, probe admission.Probe) {
	got := u.ask(ctx, question{
		api: probe.API, model: probe.Model(), pattern: probe.Pattern(), timeout: probe.Timeout,
		send: func(ctx context.Context, call upstream.Call) (*upstream.Answer, *upstream.Failure) {
			return observe.Send(ctx, u.Client, probe.Attempt, call)
		},
		answered: func(now time.Time) { probe.FirstToken(now) },
	})
	probe.Finish(got.Outcome(), time.Now())
}

// question is one probe, of a whole target or of a replica.
type question struct {
	api, model, pattern string
	timeout             time.Duration
	send                func(context.Context, upstream.Call) (*upstream.Answer, *upstream.Failure)
	// answered is told of the first token.
	answered func(time.Time)
}

// result is a probe's answer or its failure.
type result interface {
	Outcome() admission.Outcome
	ForReplica() replica.Result
}

// ask sends a probe, pays for it and counts it.
func (u Upstream) ask(ctx context.Context, q question) (got result) {
	api := wire.Named(q.api)
	request, problem := wire.ReadRequest(api, api.ProbeBody(wire.Probe{Model: q.model, Prompt: u.ProbePrompt, CapField: u.CapField}))
	if problem != nil {
		return &upstream.Failure{ProviderError: wire.ProviderError{Cause: wire.Rejected}}
	}
	if u.Prices.Charges(q.pattern) {
		request = u.AskingUsage(request)
	}
	var trace upstream.Trace
	answer, failure := u.exchange(ctx, q, upstream.Call{
		Request: request, Header: http.Header{"User-Agent": {upstream.UserAgent}}, StallTimeout: q.timeout, Trace: &trace,
	})
	got = failure
	if failure == nil {
		got, failure = answer, answer.Failure
	}
	usage := trace.Usage(answer, failure, request.PromptTokens)
	usage.Input += trace.LostPrompts * request.PromptTokens
	cost := u.Prices.Pay(q.pattern, usage, spend.Probe, time.Now())
	telemetry.CountProbe(u.Name, got.Outcome().Result, usage)
	telemetry.CountSpend(u.Name, "", spend.Probe, cost, usage.Estimated)
	return got
}

// exchange reads the answer to its end.
func (u Upstream) exchange(ctx context.Context, q question, call upstream.Call) (*upstream.Answer, *upstream.Failure) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(q.timeout, func() { cancel(upstream.ErrStalled) })
	defer deadline.Stop()

	answer, failure := q.send(ctx, call)
	if failure != nil {
		u.LogFailure("probe failed", failure)
		return nil, failure
	}
	q.answered(time.Now())
	deadline.Reset(answerTime)
	// The answer records how reading it went.
	_, _ = io.Copy(io.Discard, answer.Response.Body)
	_ = answer.Response.Body.Close()
	u.LogFailure("probe broke off", answer.Failure)
	return answer, nil
}

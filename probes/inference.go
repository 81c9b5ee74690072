package probes

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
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
	var trace upstream.Trace
	var promptTokens int
	send := func(ctx context.Context, call upstream.Call) (*upstream.Answer, *upstream.Failure) {
		if u.Prices.Charges(probe.Pattern()) {
			call.Request = u.AskingUsage(call.Request)
		}
		call.Trace, promptTokens = &trace, call.Request.PromptTokens
		return observe.Send(ctx, u.Client, probe.Attempt, call)
	}
	answer, failure := u.ask(ctx, probe.API, probe.Model(), probe.Timeout, send, func(now time.Time) { probe.FirstToken(now) })
	var outcome admission.Outcome
	if failure != nil {
		outcome = failure.Outcome()
	} else {
		outcome, failure = answer.Outcome(), answer.Failure
	}
	usage := trace.Usage(answer, failure, promptTokens)
	cost := u.Prices.Pay(probe.Pattern(), usage, spend.Probe, time.Now())
	probe.Finish(outcome, time.Now())
	telemetry.CountProbe(u.Name, outcome.Result, usage)
	telemetry.CountSpend(u.Name, "", spend.Probe, cost, usage.Estimated)
}

type sender func(context.Context, upstream.Call) (*upstream.Answer, *upstream.Failure)

// ask sends a probe, and reads its answer to the end.
func (u Upstream) ask(ctx context.Context, apiName, model string, timeout time.Duration, send sender, answered func(time.Time)) (*upstream.Answer, *upstream.Failure) {
	api := wire.Named(apiName)
	request, problem := wire.ReadRequest(api, api.ProbeBody(wire.Probe{Model: model, Prompt: u.ProbePrompt, CapField: u.CapField}))
	if problem != nil {
		return nil, &upstream.Failure{ProviderError: wire.ProviderError{Cause: wire.Rejected}}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(timeout, func() { cancel(upstream.ErrStalled) })
	defer deadline.Stop()

	answer, failure := send(ctx, upstream.Call{
		Request: request, Header: http.Header{"User-Agent": {upstream.UserAgent}}, StallTimeout: timeout,
	})
	if failure != nil {
		u.LogFailure("probe failed", failure)
		return nil, failure
	}
	answered(time.Now())
	deadline.Reset(answerTime)
	// The answer records how reading it went.
	_, _ = io.Copy(io.Discard, answer.Response.Body)
	_ = answer.Response.Body.Close()
	u.LogFailure("probe broke off", answer.Failure)
	return answer, nil
}

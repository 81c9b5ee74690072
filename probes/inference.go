package probes

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/observe"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// answerTime bounds the rest of a probe's short answer, after its first token.
const answerTime = 30 * time.Second

// Upstream is the Client of a real target.
type Upstream struct{ *upstream.Client }

// Infer sends a probe the way of live traffic, and finishes its attempt.
func (u Upstream) Infer(ctx context.Context, probe admission.Probe) {
	outcome, usage := u.infer(ctx, probe)
	probe.Finish(outcome, time.Now())
	telemetry.CountProbe(u.Name, outcome.Result, usage)
}

func (u Upstream) infer(ctx context.Context, probe admission.Probe) (admission.Outcome, wire.Usage) {
	api := wire.Named(probe.API)
	request, problem := wire.ReadRequest(api, api.ProbeBody(wire.Probe{Model: probe.Model(), Prompt: u.ProbePrompt, CapField: u.CapField}))
	if problem != nil {
		return admission.Outcome{Result: admission.Rejected}, wire.Usage{}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(probe.Timeout, func() { cancel(upstream.ErrStalled) })
	defer deadline.Stop()

	answer, failure := observe.Send(ctx, u.Client, probe.Attempt, upstream.Call{
		Request: request, Header: http.Header{"User-Agent": {upstream.UserAgent}}, StallTimeout: probe.Timeout,
	})
	if failure != nil {
		u.LogFailure("probe failed", failure)
		return failure.Outcome(), wire.Usage{}
	}
	probe.FirstToken(time.Now())
	deadline.Reset(answerTime)
	// The answer records how reading it went.
	_, _ = io.Copy(io.Discard, answer.Response.Body)
	_ = answer.Response.Body.Close()
	u.LogFailure("probe broke off", answer.Failure)
	if answer.Usage.Input == 0 {
		answer.Usage.Input = request.PromptTokens
	}
	return answer.Outcome(), answer.Usage
}

package upstream

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// probeAnswerTime bounds the rest of a probe's short answer, after its first token.
const probeAnswerTime = 30 * time.Second

const userAgent = "caddy-llm-failover"

// Infer sends a probe through the same gate as live traffic, and finishes its attempt.
func (c *Client) Infer(ctx context.Context, probe admission.Probe) {
	outcome, usage := c.infer(ctx, probe)
	probe.Finish(outcome, time.Now())
	telemetry.CountProbe(c.Name, outcome.Result, usage)
}

func (c *Client) infer(ctx context.Context, probe admission.Probe) (admission.Outcome, wire.Usage) {
	api := wire.Named(probe.API)
	request, problem := wire.ReadRequest(api, api.ProbeBody(wire.Probe{Model: probe.Model(), Prompt: c.ProbePrompt, CapField: c.CapField}))
	if problem != nil {
		return admission.Outcome{Result: admission.Rejected}, wire.Usage{}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(probe.Timeout, func() { cancel(errStalled) })
	defer deadline.Stop()
	answer, failure := c.Send(ctx, Call{
		Request: request, Attempt: probe.Attempt, Header: http.Header{"User-Agent": {userAgent}},
		StallTimeout: probe.Timeout,
	})
	if failure != nil {
		c.LogFailure("probe failed", failure)
		return failure.Outcome(), wire.Usage{}
	}
	probe.FirstToken(time.Now())
	deadline.Reset(probeAnswerTime)
	// The answer records how reading it went.
	_, _ = io.Copy(io.Discard, answer.Response.Body)
	_ = answer.Response.Body.Close()
	c.LogFailure("probe broke off", answer.Failure)
	if answer.Usage.Input == 0 {
		answer.Usage.Input = request.PromptTokens
	}
	return answer.Outcome(), answer.Usage
}

// Touch makes a request that costs nothing and keeps its connection, through the pool of live traffic.
func (c *Client) Touch(ctx context.Context) (*http.Response, error) {
	request, _ := c.newRequest(ctx, http.MethodGet, "/models", http.Header{"User-Agent": {userAgent}}, "")
	return c.pool.transport.RoundTrip(request)
}

// Get fetches a gauge or a dependency. The target's key goes only to the target's own origin.
func (c *Client) Get(ctx context.Context, address string) (*http.Response, error) {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	request, _ := c.newRequest(ctx, http.MethodGet, "", http.Header{"User-Agent": {userAgent}}, "")
	if request.URL = parsed; parsed.Scheme == c.URL.Scheme && parsed.Host == c.URL.Host {
		return c.pool.transport.RoundTrip(request)
	}
	request.Host, request.Header = "", http.Header{"User-Agent": {userAgent}}
	return c.pool.aside.RoundTrip(request)
}

// MostWarm is the most connections that are worth keeping warm, or 0 for no limit.
func (c *Client) MostWarm() int {
	if most := c.pool.transport.MaxConnsPerHost; most > 0 && (c.WarmLimit == 0 || most < c.WarmLimit) {
		return most
	}
	return c.WarmLimit
}

// Connections counts the open connections, and the calls that are using them.
func (c *Client) Connections() (open, busy int) {
	return int(c.pool.open.Load()), int(c.pool.busy.Load())
}

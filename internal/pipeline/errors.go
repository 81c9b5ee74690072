package pipeline

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// usefulness orders failures by what a client can do about them, most first.
var usefulness = []wire.Cause{
	wire.Rejected, wire.ReasoningRefused, wire.ContextTooLong, wire.TooLarge, wire.Unsupported, wire.RateLimited, wire.Overloaded, wire.ServerError,
	wire.Refused, wire.OutOfCredit, wire.NotServed, wire.TimedOut, wire.BadKey, wire.NoCredential, wire.BadResponse, wire.Cut, wire.Unreachable,
}

// blamesRequest reports a failure that lies in the request, at least for that target.
func (a *attempt) blamesRequest() bool { return a.failure.Cause.BlamesRequest() }

// failed leaves out what our side gave up, and a lesser model's objections to a request that was not written for it.
func (a *attempt) failed() bool {
	return a.failure != nil && !a.failure.Cancelled && (!a.lesser || !a.blamesRequest())
}

// attempts are a request's, in the order that they began.
type attempts []*attempt

// mostTelling returns the attempt whose failure is most useful to the client, or nil.
func (all attempts) mostTelling() *attempt {
	var best *attempt
	for _, a := range all {
		if a.failed() && (best == nil || slices.Index(usefulness, a.failure.Cause) < slices.Index(usefulness, best.failure.Cause)) {
			best = a
		}
	}
	return best
}

// requestIsAtFault reports an exhausted race that no lesser service or later try would mend.
// One target's objection is not enough while another, which might have none, is out.
func (all attempts) requestIsAtFault(last admission.Step) bool {
	switch last.Shortage {
	case admission.UnknownModel, admission.UnsupportedAPI, admission.Unsupported, admission.PromptTooLong, admission.Forbidden:
		return true
	case admission.AllFull, admission.AllCooling, admission.AllDrained, admission.OverBudget, admission.NoneAdmitted:
		return false
	}
	return all.mostTelling() != nil && !slices.ContainsFunc(all, func(a *attempt) bool { return a.failed() && !a.blamesRequest() })
}

// conclude ends a request whose last race is over.
func (c *contest) conclude(ctx context.Context, last admission.Step) (*wire.Problem, error) {
	if c.winner != nil {
		return nil, c.winner.conclude()
	}
	c.reply.passedOver = c.passedOver()
	switch {
	case c.broken != nil:
		c.admitBreak()
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return wire.NewProblem(http.StatusGatewayTimeout, "upstream_timeout", "No target answered within %s.%s", c.terms.rules.Timeout, c.noteHold()), nil
	case errors.Is(context.Cause(ctx), upstream.ErrShuttingDown):
		return upstream.OwnProblem(upstream.ErrShuttingDown), nil
	case ctx.Err() != nil:
		c.reply.begin(statusClientLeft)
	case c.attempts.mostTelling() == nil:
		problem := c.shortageProblem(last)
		if last.Shortage == admission.NoneAdmitted {
			problem.Message += c.noteHold()
		}
		return problem, nil
	default:
		c.relayFailure(c.attempts.mostTelling(), last)
	}
	return nil, nil
}

// relayFailure answers a request whose attempts have all failed.
func (c *contest) relayFailure(best *attempt, last admission.Step) {
	failureWarnings.Do(func() {
		c.Log.Warn("no target answered", zap.String("request_id", c.id), zap.String("class", c.terms.Class),
			zap.Int32("attempts", c.reply.sent.Load()), zap.String("target", best.client.Name), zap.Error(best.failure))
	})
	e := best.providerError()
	if !best.blamesRequest() && best.failure.Cause != wire.RateLimited {
		e.body = addToMessage(e.body, c.noteHold())
	}
	c.reply.signFrom(best, e.header)
	wait := best.failure.RetryAfter
	if last.Shortage == admission.AllCooling {
		wait = last.RetryAfter
	} else if c.reply.sent.Load() > 1 {
		// The retries have been made. An SDK's own would multiply them.
		e.header.Set("X-Should-Retry", "false")
	}
	if e.header.Get("Retry-After") == "" {
		setRetryAfter(e.header, e.status, wait)
	}
	c.reply.code = e.code
	c.reply.send(e.status, e.header, e.body)
}

// errorResponse is an error as the caller gets it. Its code is for the record.
type errorResponse struct {
	status int
	header http.Header
	body   []byte
	code   string
}

// providerError is the response for an attempt's failure: the provider's own, where a client can use it.
func (a *attempt) providerError() errorResponse {
	f, name := a.failure, a.client.Name
	var problem *wire.Problem
	switch {
	case upstream.OwnProblem(f.Err) != nil:
		problem = upstream.OwnProblem(f.Err)
	case f.Cause == wire.BadKey:
		problem = upstream.RefusedKey(name)
	case f.Cause == wire.NoCredential:
		problem = wire.NewProblem(http.StatusBadGateway, "upstream_credentials", "This proxy could not get its credential for target %s. The fault is not in your request.", name)
	case f.Cause == wire.TimedOut:
		problem = wire.NewProblem(http.StatusGatewayTimeout, "upstream_timeout", "Target %s did not answer in time.", name)
	case f.Cause == wire.Unreachable:
		problem = wire.NewProblem(http.StatusBadGateway, "upstream_unreachable", "Target %s could not be reached.", name)
	case f.Header == nil:
		problem = wire.NewProblem(http.StatusBadGateway, "upstream_bad_response", "Target %s gave no usable answer.", name)
	}
	// A provider's own code is free text, which must not become a metric's label.
	e := errorResponse{status: f.Status, header: make(http.Header), code: upstream.CodeProviderError}
	switch api := a.contest.request.API; {
	case problem != nil:
		e.status, e.body, e.code = problem.Status, api.ErrorBody(problem), problem.Code
	case !gjson.ValidBytes(f.Body) || f.InStream && !gjson.GetBytes(f.Body, "error").IsObject():
		// A gateway's HTML page or a bare event is not in the shape that the client's SDK reads.
		e.body = api.ErrorBody(f.Problem(name))
	default:
		e.header, e.body = f.Header, f.Body
	}
	e.header.Set("Content-Type", "application/json")
	for _, name := range []string{"Connection", "Keep-Alive", "Alt-Svc"} {
		e.header.Del(name)
	}
	// Our advice is capped and speaks for all targets. What a provider says of the caller's own key stands.
	for _, name := range []string{"Retry-After", "Retry-After-Ms", "X-Should-Retry"} {
		advice := f.Header[name]
		e.header.Del(name)
		if advice != nil && f.CallersOwn && !f.InStream {
			e.header[name] = advice
		}
	}
	return e
}

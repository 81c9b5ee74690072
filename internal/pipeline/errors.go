package pipeline

import (
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// statusClientLeft is what Caddy logs for a request whose client hung up.
const statusClientLeft = 499

// usefulness orders failures by what a client can do about them, most first.
var usefulness = []wire.Cause{
	wire.Rejected, wire.ContextTooLong, wire.TooLarge, wire.RateLimited, wire.Overloaded, wire.ServerError,
	wire.Refused, wire.OutOfCredit, wire.NotServed, wire.TimedOut, wire.BadKey, wire.BadResponse, wire.Cut, wire.Unreachable,
}

// blamesRequest reports a failure that lies in the request, at least for that target.
func (a *attempt) blamesRequest() bool {
	return slices.Index(usefulness, a.failure.Cause) <= slices.Index(usefulness, wire.TooLarge)
}

// failed leaves out what our side gave up, and a lesser model's objections to a request that was not written for it.
func (a *attempt) failed() bool {
	return a.failure != nil && !a.failure.Cancelled && (!a.lesser || !a.blamesRequest())
}

// mostTelling returns the attempt whose failure is most useful to the client, or nil.
func (c *call) mostTelling() *attempt {
	var best *attempt
	for _, a := range c.attempts {
		if a.failed() && (best == nil || slices.Index(usefulness, a.failure.Cause) < slices.Index(usefulness, best.failure.Cause)) {
			best = a
		}
	}
	return best
}

// requestIsAtFault reports an exhausted race that no lesser service or later try would mend.
// One target's objection is not enough while another, which might have none, is out.
func (c *call) requestIsAtFault(last admission.Step) bool {
	switch last.Shortage {
	case admission.UnknownModel, admission.UnsupportedAPI, admission.PromptTooLong, admission.Forbidden:
		return true
	case admission.AllFull, admission.AllCooling, admission.AllDrained, admission.NoneAdmitted:
		return false
	}
	return c.mostTelling() != nil && !slices.ContainsFunc(c.attempts, func(a *attempt) bool { return a.failed() && !a.blamesRequest() })
}

// conclude ends a call whose last race is over.
func (c *call) conclude(ctx context.Context, last admission.Step) (*wire.Problem, error) {
	switch {
	case c.winner != nil:
		return nil, c.winner.conclude()
	case c.broken != nil:
		c.admitBreak()
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return wire.NewProblem(http.StatusGatewayTimeout, "upstream_timeout", "No target answered within %s.", c.rules.Timeout), nil
	case ctx.Err() != nil:
		c.record.Status = statusClientLeft
		c.writer.WriteHeader(statusClientLeft)
	case c.mostTelling() == nil:
		return c.shortageProblem(last), nil
	default:
		c.relayFailure(c.mostTelling(), last)
	}
	return nil, nil
}

// relayFailure answers a request whose attempts have all failed.
func (c *call) relayFailure(best *attempt, last admission.Step) {
	c.failureWarnings.Do(func() {
		c.Log.Warn("no target answered", zap.String("request_id", c.record.ID), zap.String("class", c.terms.Class),
			zap.Int32("attempts", c.sent.Load()), zap.String("target", best.client.Name), zap.Error(best.failure))
	})
	status, providerHeader, body := best.providerError()
	header := c.writer.Header()
	maps.Copy(header, providerHeader)
	best.sign(header)
	wait := best.failure.RetryAfter
	if last.Shortage == admission.AllCooling {
		wait = last.RetryAfter
	} else if c.sent.Load() > 1 {
		// The retries have been made. An SDK's own would multiply them.
		header.Set("X-Should-Retry", "false")
	}
	setRetryAfter(header, status, wait)
	c.writeJSON(status, body)
}

func (c *call) shortageProblem(last admission.Step) *wire.Problem {
	model := c.request.Model
	switch last.Shortage {
	case admission.UnknownModel:
		return c.unknownModel(model)
	case admission.UnsupportedAPI:
		return wire.NewProblem(http.StatusBadRequest, "api_not_served", "No target serves the model %q on the %s API, and APIs are not translated.", model, c.request.API.Name)
	case admission.PromptTooLong:
		return wire.NewProblem(http.StatusBadRequest, "context_length_exceeded", "The prompt is too long: about %d tokens fit no context window of the model %q.", c.request.PromptTokens, model)
	case admission.Forbidden:
		return c.forbiddenProblem()
	case admission.AllDrained:
		return wire.NewProblem(http.StatusServiceUnavailable, "targets_drained", "Every target that this request may use is drained.")
	case admission.AllCooling:
		problem := wire.NewProblem(http.StatusTooManyRequests, "rate_limited", "Every target of the model %q has asked for a pause.", model)
		problem.RetryAfter = last.RetryAfter
		return problem
	case admission.AllFull:
		return wire.NewProblem(http.StatusServiceUnavailable, "no_capacity", "Every target of the model %q is full.", model)
	}
	return wire.NewProblem(http.StatusServiceUnavailable, "no_target_available", "No target of the model %q is available.", model)
}

// forbiddenProblem names the one condition that keeps a request from every target, if there is one.
func (c *call) forbiddenProblem() *wire.Problem {
	withKey, unbound := c.terms, c.terms
	withKey.Credential, unbound.Only = anyCredential, nil
	switch {
	case c.terms.Credential == 0 && c.Router.Home(withKey) != "":
		return unauthorized("This model needs your own provider key, and the request has none.")
	case c.terms.Only != nil && c.Router.Home(unbound) != "":
		return wire.NewProblem(http.StatusBadRequest, "state_elsewhere", "The request names state held by %s, which cannot take it for this model or under its rules.", strings.Join(c.terms.Only, " and "))
	}
	return wire.NewProblem(http.StatusForbidden, "no_permitted_target", "No target of the model %q meets this request's region and label rules.", c.request.Model)
}

// providerError is the response for an attempt's failure: the provider's own, where a client can use it.
// It notes the code in the call's record, so only the attempt that answers the client may call it.
func (a *attempt) providerError() (status int, header http.Header, body []byte) {
	f, name := a.failure, a.client.Name
	header = make(http.Header)
	var problem *wire.Problem
	switch {
	case f.Cause == wire.BadKey:
		problem = upstream.RefusedKey(name)
	case f.Cause == wire.TimedOut:
		problem = wire.NewProblem(http.StatusGatewayTimeout, "upstream_timeout", "Target %s did not answer in time.", name)
	case f.Cause == wire.Unreachable:
		problem = wire.NewProblem(http.StatusBadGateway, "upstream_unreachable", "Target %s could not be reached.", name)
	case f.Header == nil:
		problem = wire.NewProblem(http.StatusBadGateway, "upstream_bad_response", "Target %s gave no usable answer.", name)
	}
	// A provider's own code is free text, which must not become a metric's label.
	a.call.record.Code = upstream.CodeProviderError
	switch api := a.call.request.API; {
	case problem != nil:
		status, body, a.call.record.Code = problem.Status, api.ErrorBody(problem), problem.Code
	case !gjson.ValidBytes(f.Body) || f.InStream && !gjson.GetBytes(f.Body, "error").IsObject():
		// A gateway's HTML page or a bare event is not in the shape that the client's SDK reads.
		status, body = f.Status, api.ErrorBody(f.Problem(name))
	default:
		header, status, body = f.Header, f.Status, f.Body
	}
	header.Set("Content-Type", "application/json")
	// The provider's advice is replaced by ours, which is capped and speaks for all targets.
	for _, name := range []string{"Retry-After", "Retry-After-Ms", "X-Should-Retry", "Connection", "Keep-Alive", "Alt-Svc"} {
		header.Del(name)
	}
	return status, header, body
}

func (c *call) writeProblem(problem *wire.Problem) {
	header := c.writer.Header()
	if c.wakeups != nil {
		c.sign(header)
	}
	if problem.Status == http.StatusUnauthorized {
		header.Set("Www-Authenticate", "Bearer")
	}
	c.record.Code = problem.Code
	setRetryAfter(header, problem.Status, problem.RetryAfter)
	c.writeJSON(problem.Status, c.callersAPI().ErrorBody(problem))
}

func setRetryAfter(header http.Header, status int, wait time.Duration) {
	if wait > 0 || status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		header.Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(wait.Seconds())))))
	}
}

func (c *call) writeJSON(status int, body []byte) { c.write(status, "application/json", body) }

func (c *call) write(status int, contentType string, body []byte) {
	c.record.Status = status
	c.writer.Header().Set("Content-Type", contentType)
	c.writer.Header().Set("X-Content-Type-Options", "nosniff")
	c.writer.WriteHeader(status)
	_, _ = c.writer.Write(body) // a client that has left needs no answer
}

package pipeline

import (
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// usefulness orders failures by what a client can do about them, most first.
var usefulness = []wire.Cause{
	wire.Rejected, wire.ContextTooLong, wire.TooLarge, wire.RateLimited, wire.Overloaded, wire.ServerError,
	wire.Refused, wire.OutOfCredit, wire.NotServed, wire.TimedOut, wire.BadKey, wire.BadResponse, wire.Cut, wire.Unreachable,
}

// writeShortage answers a request that no target did.
func (c *call) writeShortage(last admission.Step) {
	var best *attempt
	for _, a := range c.attempts {
		if f := a.failure; f != nil && !f.Cancelled && (best == nil || slices.Index(usefulness, f.Cause) < slices.Index(usefulness, best.failure.Cause)) {
			best = a
		}
	}
	if best == nil {
		c.writeOwnError(c.shortageProblem(last))
		return
	}
	c.Log.Warn("no target answered", zap.String("request_id", c.id), zap.String("class", c.class),
		zap.Int32("attempts", c.sent.Load()), zap.String("target", best.client.Name), zap.Error(best.failure))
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
	writeJSON(c.writer, status, body)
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
		return wire.NewProblem(http.StatusForbidden, "no_permitted_target", "No target of the model %q meets this request's region and label rules.", model)
	case admission.AllCooling:
		problem := wire.NewProblem(http.StatusTooManyRequests, "rate_limited", "Every target of the model %q has asked for a pause.", model)
		problem.RetryAfter = last.RetryAfter
		return problem
	case admission.AllFull:
		return wire.NewProblem(http.StatusServiceUnavailable, "no_capacity", "Every target of the model %q is full.", model)
	}
	return wire.NewProblem(http.StatusServiceUnavailable, "no_target_available", "No target of the model %q is available.", model)
}

// providerError is the response for an attempt's failure: the provider's own, where a client can use it.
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
	case !gjson.ValidBytes(f.Body) || f.InStream && !gjson.GetBytes(f.Body, "error").IsObject():
		// A gateway's HTML page or a bare event is not in the shape that the client's SDK reads.
		problem = f.Problem(name)
	default:
		header, status, body = f.Header, f.Status, f.Body
	}
	if problem != nil {
		status, body = problem.Status, a.call.request.API.ErrorBody(problem)
	}
	header.Set("Content-Type", "application/json")
	// The provider's advice is replaced by ours, which is capped and speaks for all targets.
	for _, name := range []string{"Retry-After", "Retry-After-Ms", "X-Should-Retry", "Connection", "Keep-Alive", "Alt-Svc"} {
		header.Del(name)
	}
	return status, header, body
}

func (c *call) writeOwnError(problem *wire.Problem) {
	c.writer.Header()[headerAttempts] = []string{strconv.Itoa(int(c.sent.Load()))}
	writeProblem(c.writer, c.request.API, problem)
}

func writeProblem(w http.ResponseWriter, api *wire.API, problem *wire.Problem) {
	setRetryAfter(w.Header(), problem.Status, problem.RetryAfter)
	writeJSON(w, problem.Status, api.ErrorBody(problem))
}

func setRetryAfter(header http.Header, status int, wait time.Duration) {
	if wait > 0 || status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		header.Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(wait.Seconds())))))
	}
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has left needs no answer
}

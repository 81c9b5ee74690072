package pipeline

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// rejectPause is the Retry-After of a rejection, unless the targets ask for longer.
const rejectPause = 5 * time.Second

// reduction is the state of a call's degraded service.
type reduction struct {
	// shrinkSteps lists the limits that changed the request, once shrunk is set.
	shrinkSteps []string
	shrunk      bool
	// wantsJob says that the caller takes a 202, and that the class can give one.
	wantsJob bool
}

// answer gives a request the best service that can be had: the class's own,
// then each step of its ladder, then whichever target is most likely to answer.
func (c *call) answer(ctx context.Context) (*wire.Problem, error) {
	mode := c.mode()
	if mode.degraded(c.Gateway) {
		c.shrink()
	}
	race := c.begin(c.terms)
	defer func() { race.Close(time.Now()) }()
	last := c.run(ctx, race)
	if last.Action == admission.Won {
		mode.observe(c.Gateway, "")
	}
	if c.mayDegrade(last) {
		mode.observe(c.Gateway, last.Shortage)
		if c.shrink() {
			race.Reduce(c.terms.PromptTokens, c.terms.MaxOutput)
		}
		for _, step := range c.rules.Ladder.Steps {
			if served, problem := c.serveItself(step, last); served {
				return problem, nil
			}
			if c.serveLesser(ctx, race, step) {
				return c.conclude(ctx, last)
			}
		}
	}
	if step, ok := c.asyncStep(); ok && c.winner == nil && c.broken == nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		// Work that can wait is not lost to a target that took it and hung.
		if served, problem := c.queue(step.Deadline); served {
			return problem, nil
		}
	}
	if last.Action == admission.Exhausted {
		// The proxy must never be the cause of an outage.
		race.LastResort()
		last = c.run(ctx, race)
	}
	return c.conclude(ctx, last)
}

// mayDegrade reports whether the service fell short, and not the request or its caller's own key.
func (c *call) mayDegrade(last admission.Step) bool {
	if last.Action != admission.Exhausted || c.rules.Ladder.Empty() || c.broken != nil || c.requestIsAtFault(last) {
		return false
	}
	if best := c.mostTelling(); best != nil {
		return !best.failure.CallersOwn
	}
	anyone := c.terms
	anyone.Credential = anyCredential
	return c.terms.Credential == 0 || last.Shortage != admission.AllCooling && last.Shortage != admission.NoneAdmitted || !c.Router.HasRoom(anyone, time.Now())
}

// shrink caps and trims whatever is sent from now on, and reports whether that changed anything.
func (c *call) shrink() bool {
	if c.shrunk || c.request.API.Auxiliary {
		return false
	}
	steps, request := c.payload.shrink(c.rules.Ladder)
	c.shrunk, c.shrinkSteps, c.record.Degraded = true, steps, steps
	c.terms.Reduced, c.terms.PromptTokens, c.terms.MaxOutput = len(steps) > 0, request.PromptTokens, request.MaxOutput
	return c.terms.Reduced
}

// serveLesser tries a step that still asks a target, and reports whether the call is over.
func (c *call) serveLesser(ctx context.Context, race *admission.Race, step degrade.Step) bool {
	switch step.Kind {
	case degrade.Objective:
		race.Relax(step.Objectives)
	case degrade.Model:
		terms := c.confinedTerms()
		var applies bool
		if terms.Model, applies = step.Swap(terms.API, terms.Model); !applies || c.request.API.Auxiliary || !c.mayUse(terms.Model) {
			return false
		}
		race = c.begin(terms)
		defer func() { race.Close(time.Now()) }()
	default:
		return false
	}
	c.record.Degraded = append(slices.Clip(c.shrinkSteps), string(step.Kind))
	if c.run(ctx, race).Action != admission.Exhausted || c.broken != nil {
		return true
	}
	c.record.Degraded = c.shrinkSteps
	return false
}

// confinedTerms names the targets that a rule relative to the request's own first
// choice allows. A race for another model, or with no key, would have another first choice.
func (c *call) confinedTerms() admission.Request {
	terms := c.terms
	if !terms.NoFailover && (!terms.SameRegion || c.Config.Policy.LocalRegion != "") {
		return terms
	}
	origin := c.Clients[c.Router.Home(terms)]
	if len(c.attempts) > 0 {
		origin = c.attempts[0].client
	}
	terms.Only = c.targetsThat(func(other *upstream.Client) bool {
		return other == origin || origin != nil && !terms.NoFailover && other.Region == origin.Region
	})
	return terms
}

// serveItself tries a step in which the proxy answers.
func (c *call) serveItself(step degrade.Step, last admission.Step) (served bool, problem *wire.Problem) {
	applied := []string{string(step.Kind)}
	switch step.Kind {
	case degrade.Async:
		return c.queue(step.Deadline)
	case degrade.Reply:
		contentType, body := c.fixedReply(step.Text)
		if body == nil {
			return false, nil
		}
		c.record.Degraded, c.record.Outcome = applied, telemetry.Replied
		c.sign(c.writer.Header())
		c.write(http.StatusOK, contentType, body)
		return true, nil
	case degrade.Reject:
		c.record.Degraded = applied
		problem = wire.NewProblem(http.StatusServiceUnavailable, "service_degraded", "No target can serve the class %s within its objective just now.", c.terms.Class)
		problem.RetryAfter = max(rejectPause, last.RetryAfter)
		return true, problem
	}
	return false, nil
}

// fixedReply has no body for a request that plain text cannot answer.
func (c *call) fixedReply(text string) (contentType string, body []byte) {
	request := c.request
	if request.API.Auxiliary || request.Structured {
		return "", nil
	}
	body, _ = degrade.ReplyBody(request.API.Name, degrade.ReplyOptions{
		ID: c.replyID(), Model: request.Model, Text: text,
		Stream: request.Stream, Usage: request.WantsUsage, Choices: request.Choices, Now: time.Now(),
	})
	if request.Stream {
		return "text/event-stream", body
	}
	return "application/json", body
}

// replyID repeats the id of the response that a request continues, so that the caller's next turn goes on from there.
func (c *call) replyID() string {
	for _, state := range c.request.State {
		if id, ok := strings.CutPrefix(state.Key, wire.ResponseIDPrefix); ok && state.Kind == wire.StateResponse {
			return id
		}
	}
	return strings.ReplaceAll(c.record.ID, "-", "")
}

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

// service gives a request the best that can be had: its class's own service,
// then each step of the ladder, then whichever target is most likely to answer.
type service struct {
	*contest
	// asked is the request as targets are now asked for it, which the ladder may have made smaller.
	asked admission.Request
	// shrinkSteps lists the limits that changed the request, once shrunk is set.
	shrinkSteps []string
	shrunk      bool
	// job is nil unless the caller takes a 202 and the class can give one.
	job *jobOffer
}

func newService(c *contest) *service {
	return &service{contest: c, asked: c.terms.Request, job: offerJob(c.input)}
}

func (s *service) answer(ctx context.Context) (*wire.Problem, error) {
	if s.job != nil {
		if repeated, problem := s.job.answerRepeat(s.reply); repeated || problem != nil {
			return problem, nil
		}
		s.asked.WaitUntil = s.job.waitUntil()
	}
	if interval := s.terms.rules.Heartbeat; interval > 0 && s.request.Stream {
		// A caller that takes a job must still be able to get its 202.
		s.reply.startHeartbeats(interval, s.job == nil)
		defer s.reply.stopHeartbeats()
	}
	mode := s.modeOf(&s.terms)
	if mode.degraded(s.Gateway) {
		s.shrink()
	}
	movable := s.mayLeaveHolder()
	first := s.asked
	first.Recourse = first.Recourse || movable
	race := s.begin(first)
	defer func() { race.Close(time.Now()) }()
	last := s.run(ctx, race)
	if movable && s.holderFellShort(last) {
		s.moved, s.asked.Only = true, nil
		race.Unbind(s.asked.Recourse, time.Now())
		last = s.run(ctx, race)
	}
	if last.Action == admission.Won {
		mode.observe(s.Gateway, "")
	}
	if s.settleForEmpty() {
		return s.finish(ctx, last)
	}
	if s.estimateCount(last) {
		return nil, nil
	}
	if s.mayDegrade(last) {
		mode.observe(s.Gateway, last.Shortage)
		if s.shrink() {
			race.Reduce(s.asked.PromptTokens, s.asked.MaxOutput)
		}
		for _, step := range s.terms.rules.Ladder.Steps {
			if served, problem := s.serveItself(step, last); served {
				return problem, nil
			}
			if s.serveLesser(ctx, race, step) {
				return s.finish(ctx, last)
			}
		}
	}
	if last.Action == admission.Exhausted && ctx.Err() == nil {
		// The proxy must never be the cause of an outage.
		race.LastResort()
		last = s.run(ctx, race)
	}
	return s.finish(ctx, last)
}

// finish ends a request for which no more targets will be asked.
func (s *service) finish(ctx context.Context, last admission.Step) (*wire.Problem, error) {
	s.settleForEmpty()
	outOfTime := errors.Is(ctx.Err(), context.DeadlineExceeded) || errors.Is(context.Cause(ctx), upstream.ErrShuttingDown)
	if s.winner == nil && s.broken == nil && outOfTime {
		// Work that can wait is not lost to a target that took it and hung, nor to an exit.
		if served, problem := s.queue(); served {
			return problem, nil
		}
	}
	return s.conclude(ctx, last)
}

// mayDegrade reports whether the service fell short, and not the request or its caller's own key.
func (s *service) mayDegrade(last admission.Step) bool {
	if last.Action != admission.Exhausted || s.terms.rules.Ladder.Empty() || s.broken != nil || s.attempts.requestIsAtFault(last) {
		return false
	}
	if best := s.attempts.mostTelling(); best != nil {
		return !best.failure.CallersOwn
	}
	anyone := s.asked
	anyone.Credential = anyCredential
	return s.asked.Credential == 0 || last.Shortage != admission.AllCooling && last.Shortage != admission.NoneAdmitted || !s.Router.HasRoom(anyone, time.Now())
}

// shrink caps and trims whatever is sent from now on, and reports whether that changed anything.
func (s *service) shrink() bool {
	if s.shrunk || s.request.API.Auxiliary {
		return false
	}
	steps, request := s.payload.shrink(s.terms.rules.Ladder)
	s.shrunk, s.shrinkSteps = true, steps
	s.reply.degrade(steps...)
	s.asked.Reduced, s.asked.PromptTokens, s.asked.MaxOutput = len(steps) > 0, request.PromptTokens, request.MaxOutput
	return s.asked.Reduced
}

// serveLesser tries a step that still asks a target, and reports whether the request is over.
func (s *service) serveLesser(ctx context.Context, race *admission.Race, step degrade.Step) bool {
	switch step.Kind {
	case degrade.Objective:
		race.Relax(step.Objectives)
	case degrade.Model:
		model, applies := step.Swap(s.asked.API, s.asked.Model)
		if !applies || s.request.API.Auxiliary || !s.caller.mayUse(model) {
			return false
		}
		request := s.confined()
		request.Model = model
		request.Unfit = s.unfit(request)
		race = s.begin(request)
		defer func() { race.Close(time.Now()) }()
	default:
		return false
	}
	s.reply.degrade(append(slices.Clip(s.shrinkSteps), string(step.Kind))...)
	if s.run(ctx, race).Action != admission.Exhausted || s.broken != nil {
		return true
	}
	s.reply.degrade(s.shrinkSteps...)
	return false
}

// confined names the targets that a rule relative to the request's own first
// choice allows. A race for another model, or with no key, would have another first choice.
func (s *service) confined() admission.Request {
	request := s.asked
	if !request.NoFailover && (!request.SameRegion || s.Config.Policy.LocalRegion != "") {
		return request
	}
	origin := s.Clients[s.Router.Home(request)]
	if len(s.attempts) > 0 {
		origin = s.attempts[0].client
	}
	request.Only = s.targetsThat(request.Only, func(other *upstream.Client) bool {
		return other == origin || origin != nil && !request.NoFailover && other.Region == origin.Region
	})
	return request
}

// serveItself tries a step in which the proxy answers.
func (s *service) serveItself(step degrade.Step, last admission.Step) (served bool, problem *wire.Problem) {
	switch step.Kind {
	case degrade.Async:
		return s.queue()
	case degrade.Reply:
		contentType, body := fixedReply(s.request, s.id, step.Text)
		if body == nil {
			return false, nil
		}
		s.reply.serve(step.Kind, telemetry.Replied, http.StatusOK, http.Header{"Content-Type": {contentType}}, body)
		return true, nil
	case degrade.Reject:
		s.reply.degrade(string(step.Kind))
		problem = wire.NewProblem(http.StatusServiceUnavailable, "service_degraded", "No target can serve the class %s within its objective just now.", s.terms.Class)
		problem.RetryAfter = max(rejectPause, last.RetryAfter)
		return true, problem
	}
	return false, nil
}

func (s *service) queue() (served bool, problem *wire.Problem) {
	if s.job == nil {
		return false, nil
	}
	return s.job.queue(s.reply, s.confined())
}

// fixedReply has no body for a request that plain text cannot answer.
func fixedReply(request *wire.Request, requestID, text string) (contentType string, body []byte) {
	if request.API.Auxiliary || request.Structured {
		return "", nil
	}
	body, _ = request.API.ReplyBody(wire.Reply{
		ID: strings.ReplaceAll(requestID, "-", ""), Model: request.Model, Text: text, State: request.State,
		Stream: request.Stream, Usage: request.WantsUsage, Choices: request.Choices, Now: time.Now(),
	})
	if request.Stream {
		return "text/event-stream", body
	}
	return "application/json", body
}

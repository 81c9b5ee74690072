package admission

import (
	"fmt"
	"strings"
	"time"
)

func (r *Race) policyReason(s *standing) string {
	switch s.policy {
	case codeWrongAPI:
		return fmt.Sprintf("it speaks %s, not %s", strings.Join(s.model.APIs, ", "), r.request.API)
	case codeRequirement:
		unmet := s.unmet(r.request.Requirements)
		return fmt.Sprintf("its %s is not %s", unmet.Key, strings.Join(unmet.Values, " or "))
	case codeRegion:
		return fmt.Sprintf("it is in %s, and the request may not leave its region", s.region)
	case codeNoFailover:
		return "the request allows no failover"
	case codeUseOn:
		return "use_on does not list the reason for which a better-placed target is passed over"
	case codeCredential:
		return "it takes only the caller's own key, and the request has none for it"
	case codeState:
		return "the request names state that it does not hold"
	case codeDrained:
		return "an operator has drained it"
	case codeContext:
		return fmt.Sprintf("about %d prompt tokens cannot fit its window of %d", r.request.PromptTokens, s.model.ContextWindow)
	}
	return "it serves the model and API, and no rule forbids it"
}

func (r *Race) readinessReason(s *standing, now time.Time) string {
	seat := r.seat(s.option)
	switch s.readiness {
	case codeDependency:
		return "its dependency " + s.node.dependency + " does not answer"
	case codeCooling:
		q := r.quota(s.option)
		if q.held {
			return fmt.Sprintf("its key is refused or out of credit; it is held out for another %s", round(q.coolsUntil.Sub(now)))
		}
		return fmt.Sprintf("it is cooling down for another %s", round(q.coolsUntil.Sub(now)))
	case codeFailing:
		return seat.exclusionReason(now)
	case codeStalled:
		return fmt.Sprintf("%d attempts are overdue with no first token between them", s.deployment.overdueRun)
	case codeRamping:
		if r.request.Background {
			return fmt.Sprintf("it is recovering, and takes no job beyond the %d that it runs", s.node.jobs.inFlight)
		}
		return fmt.Sprintf("it is recovering and takes %.0f%% of conversations, not yet this one", 100*seat.rampShare(now))
	}
	if s.trial {
		return "its dwell is over, and the next request is its trial"
	}
	if s.deployment.servedAt.IsZero() {
		return "it has not failed, though it has yet to answer"
	}
	return fmt.Sprintf("it answered %s ago, and %.0f%% of its attempts fail", round(now.Sub(s.deployment.servedAt)), 100*s.deployment.outcomes.errors)
}

func (s seat) exclusionReason(now time.Time) string {
	lane := s.lane()
	return fmt.Sprintf("%s; out for %s of at least %s, with %d of %d good in a row",
		lane.why, round(now.Sub(lane.since)), s.dwell(), min(lane.strongRun, s.runNeeded()), s.runNeeded())
}

func (r *Race) tailReason(s *standing, verdict tailVerdict, now time.Time) string {
	switch {
	case s.tail == codeLate:
		return r.seat(s.option).exclusionReason(now)
	case s.tail == codeUnproven:
		return fmt.Sprintf("it has fewer than %d fresh samples, and the class demands proof", minSamples)
	case verdict.objective == nil:
		return fmt.Sprintf("it is unproven, with fewer than %d fresh samples, and keeps its rank", minSamples)
	}
	sum := fmt.Sprintf("%s %s + reserve %s", verdict.objective.name(), round(verdict.estimate.tail), round(verdict.estimate.reserve))
	if r.class.ClientNetwork > 0 && verdict.objective.Metric != TokenGap {
		sum += " + client network " + r.class.ClientNetwork.String()
	}
	switch {
	case verdict.code == pass:
		return fmt.Sprintf("%s fits %s", sum, verdict.objective.Limit)
	case s.tail != pass:
		return fmt.Sprintf("%s exceeds %s", sum, verdict.objective.Limit)
	case s.home || r.seat(s.option).carrying(now):
		return fmt.Sprintf("%s exceeds %s, but it keeps its traffic until it is measurably late", sum, verdict.objective.Limit)
	}
	return fmt.Sprintf("%s exceeds %s, but fits the transition's factor of %g", sum, verdict.objective.Limit, r.class.TransitionFactor)
}

func (r *Race) capacityReason(s *standing, now time.Time) string {
	d, inFlight := s.deployment, s.node.inFlight
	switch s.capacity {
	case codeFull:
		if own := s.configuredSlots(now); own < s.node.slots(s.target.Capacity, s.node.sharedUntil) && own < d.slots(s.model.Capacity, d.sharedUntil) {
			return fmt.Sprintf("this instance's share of %d slots is taken, with %d in flight", own, inFlight)
		}
		return fmt.Sprintf("its configured slots are all taken, with %d in flight", inFlight)
	case codeReserved:
		rivals := "higher priorities"
		if r.request.Background {
			rivals = "live traffic"
		}
		return fmt.Sprintf("%d are in flight, and %d more slots are kept for %s", inFlight, r.reserved(s.option, s.target.Capacity == 0, now), rivals)
	case codeYielding:
		if s.node.waiters > 0 {
			return fmt.Sprintf("%d live requests wait for it", s.node.waiters)
		}
		return fmt.Sprintf("%d jobs run, and it has shown room for %d", s.node.jobs.inFlight, s.node.jobs.limit())
	case codeCrowded:
		return fmt.Sprintf("%d are in flight, and it has shown room for %d", d.inFlight, d.crowding.slots(now))
	case codeQueueing:
		return fmt.Sprintf("%d wait in its queue, and it was last seen to run %d of ours", s.node.queue.waiting, s.node.queue.ceiling)
	case codeRateLimit:
		return fmt.Sprintf("its rate limits leave no room for a request of about %d tokens", r.tokens())
	}
	return fmt.Sprintf("it has room, with %d in flight", inFlight)
}

func (r *Race) failoverReason(s *standing, now time.Time) string {
	if s.home || r.objective == nil || s.deployment.conversations.has(r.request.Conversation) {
		return "the conversation would not be moved"
	}
	m, outcome := r.predictMove(s.option, now), "is accepted against"
	if s.failover != pass {
		outcome = "exceeds"
	}
	return fmt.Sprintf("tail and reserve %s + new connection %s + cold prompt %s + cold model %s %s %s",
		round(m.bound()), round(m.connection), round(m.coldPrompt), m.coldModel, outcome, round(r.limit))
}

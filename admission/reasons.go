package admission

import (
	"fmt"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

func (c *candidate) policyReason(q *query, now time.Time) string {
	switch c.policy {
	case wrongAPI:
		return fmt.Sprintf("it speaks %s, not %s", strings.Join(c.model.APIs, ", "), q.API)
	case unsupported:
		return q.Unfit[c.target.Name]
	case requirement:
		required := unmet(&c.snapshot, q)
		return fmt.Sprintf("its %s is not %s", required.Key, strings.Join(required.Values, " or "))
	case needsKey:
		return "it takes only the caller's own key, and the request has none for it"
	case lacksState:
		return "the request names state that it does not hold"
	case wrongRegion:
		return fmt.Sprintf("it is in %s, and the request may not leave its region", c.region)
	case noFailover:
		return "the request allows no failover"
	case useOn:
		return "use_on does not list the reason for which a better-placed target is passed over"
	case contextWindow:
		return fmt.Sprintf("about %d prompt tokens cannot fit its window of %d", q.PromptTokens, c.model.ContextWindow)
	case drained:
		return "an operator has drained it"
	case budgetSpent, budgetReserved:
		return c.target.Purse.Refusal(q.purchase(c.backend), now)
	}
	return "it serves the model and API, and no rule forbids it"
}

func dependencyReason(name string) string { return "its dependency " + name + " does not answer" }

func (c *candidate) readinessReason(q *query, now time.Time) string {
	switch d := c.deployment; {
	case c.readiness == dependency:
		return dependencyReason(c.dependency)
	case c.readiness == noCredential:
		return c.credential
	case c.readiness == cooling && c.cooldown.Held:
		return fmt.Sprintf("it refuses the key or every request, or is out of credit; it is held out for another %s", stats.Round(c.cooldown.Until.Sub(now)))
	case c.readiness == cooling:
		return fmt.Sprintf("it is cooling down for another %s", stats.Round(c.cooldown.Until.Sub(now)))
	case c.readiness == stalled && c.dead:
		return d.liveness.Death()
	case c.readiness == failing:
		return c.breaker.Describe(q.class.hysteresis, now)
	case c.readiness == stalled && c.drags(now):
		return fmt.Sprintf("%d answers under way are too slow to end in time", c.dragging)
	case c.readiness == stalled:
		return fmt.Sprintf("%d attempts are overdue with no first token between them", d.overdueRun)
	case c.readiness == ramping && q.Background:
		return fmt.Sprintf("it is recovering, and takes no job beyond the %d that it runs", c.target.jobs.Running())
	case c.readiness == ramping:
		return fmt.Sprintf("it is recovering and takes %.0f%% of conversations, not yet this one", 100*c.status.RampShare)
	case c.trial:
		return "its dwell is over, and the next request is its trial"
	case c.status.Excluded:
		return "it is out for being late, and not for failing"
	case c.breaker.Streak(q.class.failures)+c.breaker.Streak(q.class.probeFailures) > 0 && d.failures.at.After(d.servedAt):
		return fmt.Sprintf("one failure or a few%s are not enough to exclude it", &d.failures)
	case d.servedAt.IsZero():
		return "it has not failed, though it has yet to answer"
	default:
		return fmt.Sprintf("it answered %s ago", stats.Round(now.Sub(d.servedAt)))
	}
}

// tailReason takes the fit against the class's own objectives, with no leeway.
func (c *candidate) tailReason(q *query, f fit, now time.Time) string {
	switch {
	case c.tail == late:
		return c.breaker.Describe(q.class.hysteresis, now)
	case c.tail == unproven:
		return fmt.Sprintf("it has fewer than %d fresh samples, and the class demands proof", latency.MinSamples)
	case c.status.Excluded && !c.trial:
		return "it is out for failing, and not for being late"
	case f.objective == nil:
		return fmt.Sprintf("it is unproven, with fewer than %d fresh samples, and keeps its rank", latency.MinSamples)
	}
	sum := fmt.Sprintf("%s %s + reserve %s", f.objective.name(), stats.Round(f.Tail), stats.Round(f.Reserve))
	if q.class.ClientNetwork > 0 && f.objective.Metric != TokenGap {
		sum += " + client network " + q.class.ClientNetwork.String()
	}
	switch {
	case f.slack >= 0:
		return fmt.Sprintf("%s fits %s", sum, stats.Round(f.limit))
	case c.tail != pass:
		return fmt.Sprintf("%s exceeds %s", sum, stats.Round(f.limit))
	case c.home || c.carrying:
		return fmt.Sprintf("it keeps its traffic until it is measurably late, though %s leaves no margin in %s", sum, stats.Round(f.limit))
	}
	return fmt.Sprintf("%s fits %s times the transition's factor of %g", sum, stats.Round(f.limit), q.class.TransitionFactor)
}

func (c *candidate) capacityReason(q *query, now time.Time) string {
	t, inFlight := c.target, c.target.slots.InFlight()
	switch c.capacity {
	case full:
		if own := c.usableSlots(now); own == 0 || own != t.Capacity && own != c.model.Capacity {
			return fmt.Sprintf("this instance's share of %d slots is taken, with %d in flight", own, inFlight)
		}
		return fmt.Sprintf("its configured slots are all taken, with %d in flight", inFlight)
	case reserved:
		kept, rivals := c.reservedAtTarget, "higher priorities"
		if t.Capacity == 0 {
			kept = c.reservedAtModel
		}
		if q.Background {
			rivals = "live traffic"
		}
		return fmt.Sprintf("%d are in flight, and %d more slots are kept for %s", inFlight, kept, rivals)
	case crowded:
		return fmt.Sprintf("%d are in flight, and it has shown room for %d", c.running, c.learned)
	case queueing:
		waiting, ceiling := t.gauge.Last()
		return fmt.Sprintf("%d wait in its queue, and it was last seen to run %d of ours", waiting, ceiling)
	case rateLimit:
		return fmt.Sprintf("its rate limits leave no room for a request of about %d tokens", q.tokens())
	case yielding:
		if t.slots.Waiters() > 0 {
			return fmt.Sprintf("%d live requests wait for it", t.slots.Waiters())
		}
		return fmt.Sprintf("%d jobs run, and it has shown room for %d", t.jobs.Running(), t.jobs.Limit())
	}
	return fmt.Sprintf("it has room, with %d in flight", inFlight)
}

func (c *candidate) failoverReason() string {
	if !c.moves {
		return "the conversation would not be moved"
	}
	m, outcome := c.move, "fits"
	switch {
	case c.failover != pass:
		outcome = "exceeds"
	case m.total() > c.moveLimit:
		return "nothing measured shows that moving the conversation would be too slow"
	}
	return fmt.Sprintf("tail and reserve %s + new connection %s + cold prompt %s + cold model %s %s %s",
		stats.Round(m.Bound()), stats.Round(m.connection), stats.Round(m.coldPrompt), m.coldModel, outcome, stats.Round(c.moveLimit))
}

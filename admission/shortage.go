package admission

import (
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// Shortage says why a race is exhausted.
type Shortage string

// The shortages. Those up to AllDrained are refusals: no attempt can be made.
const (
	UnknownClass    Shortage = "unknown_class"
	UnknownModel    Shortage = "unknown_model"
	UnsupportedAPI  Shortage = "unsupported_api"
	Forbidden       Shortage = "forbidden"
	Unsupported     Shortage = "unsupported"
	PromptTooLong   Shortage = "prompt_too_long"
	OverBudget      Shortage = "over_budget"
	AllDrained      Shortage = "all_drained"
	NoneAdmitted    Shortage = "none_admitted"
	AllFull         Shortage = "all_full"
	AllCooling      Shortage = "all_cooling"
	AttemptsAllUsed Shortage = "attempts_used"
)

// mostExcused bounds the failures that are put down to their requests while a target answers nothing.
const mostExcused = 10

func (r *Router) whyNoRoute(request *Request) Shortage {
	if _, served := r.Pattern(request.Model); served {
		return UnknownClass
	}
	return UnknownModel
}

// exhausted names the reason that no target is left.
func (r *Race) exhausted(all candidates, now time.Time) Step {
	q := &r.q
	r.excuseFailures(all)
	r.noteTurnedAway(all, nil, now)
	var allowed, paused, busy, untried int
	var firstEnd time.Time
	for i := range all {
		c := &all[i]
		if c.policy != pass {
			continue
		}
		allowed++
		switch {
		case c.firmlyCooling():
			paused++
			firstEnd = stats.Earliest(firstEnd, c.cooldown.Until)
		case c.tried != nil:
		case c.slotless(), q.Background && c.capacity != pass:
			busy++
		default:
			untried++
		}
	}
	step := Step{Action: Exhausted, Shortage: AttemptsAllUsed}
	switch {
	case allowed == 0 && len(q.attempts) == 0:
		if step.Shortage = all.refusal(); step.Shortage == OverBudget {
			step.RetryAfter = all.firstRenewal()
		}
	case allowed > 0 && paused == allowed:
		step.Shortage, step.RetryAfter = AllCooling, firstEnd.Sub(now)
	case len(q.attempts) >= q.class.MaxAttempts:
	case untried > 0:
		step.Shortage = NoneAdmitted
	case busy > 0:
		step.Shortage = AllFull
	}
	return step
}

// refusal speaks for the target that came nearest to passing the policy gate.
func (all candidates) refusal() Shortage {
	some := func(v verdict) bool { return slices.ContainsFunc(all, func(c candidate) bool { return c.policy == v }) }
	switch {
	case some(budgetSpent), some(budgetReserved):
		return OverBudget
	case some(drained):
		return AllDrained
	case some(contextWindow):
		return PromptTooLong
	case some(unsupported):
		return Unsupported
	case slices.ContainsFunc(all, func(c candidate) bool { return c.policy != wrongAPI }):
		return Forbidden
	}
	return UnsupportedAPI
}

// excuseFailures takes back the failures of a request that no target could answer, since the
// fault is probably the request's. They were counted at once, so that a real outage is noticed no later.
func (r *Race) excuseFailures(all candidates) {
	attempts := r.q.attempts
	if !slices.ContainsFunc(attempts, func(a *Attempt) bool { return a.backend != attempts[0].backend }) ||
		slices.ContainsFunc(attempts, func(a *Attempt) bool { return a.result != Failed || a.answered() }) {
		return
	}
	// Where an untried target might have answered, only exclusions would lead there.
	everywhere := !slices.ContainsFunc(all, func(c candidate) bool { return c.policy == pass && c.tried == nil && !c.broken() })
	for i, a := range attempts {
		b, repeat := a.backend, i > 0 && a.backend == attempts[0].backend
		if a.blamed && (everywhere || repeat) && !b.breaker.Excluded() && a.counts() && b.deployment.excused < mostExcused {
			a.blamed = false
			b.deployment.excused++
			b.breaker.Retract(r.q.class.failures)
		}
	}
}

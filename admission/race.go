package admission

import (
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// Action is what a race asks its caller to do.
type Action uint8

// The actions.
const (
	// Wait until Step.Until, if that is set, or until Request.Wake is called.
	Wait Action = iota
	// Start sends Step.Attempt.
	Start
	// Cancel abandons Step.Attempt.
	Cancel
	// Won says that Step.Attempt has the answer. The others are to be cancelled.
	Won
	// Exhausted says that no target is left, for the reason in Step.Shortage.
	Exhausted
)

// Step is the next thing to do in a race.
type Step struct {
	Action   Action
	Attempt  *Attempt
	Until    time.Time
	Shortage Shortage
	// RetryAfter is when the first cooldown ends, with AllCooling, or the first budget renews, with OverBudget.
	RetryAfter time.Duration
	// Hedge marks a Start beside, or in place of, a slow attempt.
	Hedge bool
}

// Race makes the decisions for one request.
type Race struct {
	router *Router
	q      query
	// broken is the last winner whose answer broke off.
	winner, broken *Attempt
	// granted starts an attempt that has a slot but has not been handed to the caller.
	granted Step
	// repeatAt is when the first attempt's target is tried again, once that is decided.
	repeatAt time.Time
	// ticket is its place among the waiters, and wants lists where it waits for a slot.
	ticket limit.Ticket
	wants  []*backend
	// missed says that it has been counted as demand that found no slot.
	missed bool
}

// Begin starts a race. The caller follows Next, finishes every attempt that it is given, and closes the race.
func (r *Router) Begin(request Request, now time.Time) *Race {
	r.lock()
	defer r.unlock()
	if !request.Untimed {
		r.name(request.Model, now)
	}
	race := &Race{router: r, q: newQuery(request, r.route(&request), now)}
	if race.q.route != nil {
		t := race.q.route.traffic
		t.budget.Earn(!request.Background, now)
		t.noteUse(&race.q, now)
		if t.api == "" && !request.Untimed {
			t.model = strings.Clone(request.Model)
		}
	}
	return race
}

// Close leaves the queue for slots, and gives back a slot that was never used.
func (r *Race) Close(now time.Time) {
	r.router.lock()
	defer r.router.unlock()
	r.leaveQueue()
	if a := r.granted.Attempt; a != nil {
		r.granted = Step{}
		a.finish(Outcome{Result: Cancelled}, now)
	}
}

// Next says what to do now. After any step but Wait, Won or Exhausted, call it again at once.
func (r *Race) Next(now time.Time) (step Step) {
	r.router.lock()
	defer r.router.unlock()
	switch {
	case r.q.route == nil:
		return Step{Action: Exhausted, Shortage: r.router.whyNoRoute(&r.q.Request)}
	case r.winner != nil:
		return Step{Action: Won, Attempt: r.winner}
	case r.granted.Attempt != nil:
		step, r.granted = r.granted, Step{}
		return step
	}
	for _, a := range slices.Backward(r.q.attempts) {
		if a.waits {
			return r.watch(a, now)
		}
	}
	step = r.startNext(now)
	if step.Action != Wait {
		r.leaveQueue()
	}
	return step
}

// candidates brings the route up to date, and judges it.
func (r *Race) candidates(now time.Time) candidates {
	rt := r.q.route
	for _, b := range rt.backends {
		b.endRamp(now)
		b.reviewAnswers(now)
	}
	all, away := r.q.candidates(now)
	if away {
		rt.traffic.shiftedAt, rt.traffic.awayAt = rt.transitionStart(now), now
	}
	return all
}

// startNext chooses a target when no attempt is running.
func (r *Race) startNext(now time.Time) Step {
	q, all := &r.q, r.candidates(now)
	chosen := all.best(q, (*candidate).available)
	if len(q.attempts) >= q.class.MaxAttempts || chosen == nil && q.Background {
		return r.exhausted(all, now)
	}
	if step, ok := r.stayPut(all, chosen, now); ok {
		return step
	}
	if chosen != nil {
		return r.admit(chosen, all, now)
	}
	if back := all.returning(q); back != nil {
		back.admitEarly(now)
		back.status = back.breakerStatus(now)
		return r.admit(back, all, now)
	}
	if overflow := all.overflow(q, now); overflow != nil {
		if overflow.capacity == crowded || overflow.capacity == queueing {
			q.route.traffic.overflowedAt = now
		}
		r.noteTurnedAway(all, overflow, now)
		return r.start(overflow.backend, now)
	}
	// An answer that broke goes back to its target only when no other is admitted.
	if r.broken != nil {
		if c := &all[r.broken.backend.position]; c.tried == r.broken && c.admitted() && !c.trial && r.draw(now) {
			return r.start(c.backend, now)
		}
	}
	if step, ok := r.waitForRoom(all, now); ok {
		return step
	}
	return r.exhausted(all, now)
}

// admit starts an attempt at a target that passed all gates.
func (r *Race) admit(chosen *candidate, all candidates, now time.Time) Step {
	r.noteTurnedAway(all, chosen, now)
	// Only ordinary traffic makes a target carry the class.
	if !chosen.trial && !chosen.eased && !r.q.Background {
		if !chosen.carrying {
			chosen.forecast(now)
		}
		chosen.carriedAt = now
		if r.leads(chosen, all) {
			r.q.route.noteLeader(chosen, all, now)
		}
	}
	step := r.start(chosen.backend, now)
	if chosen.trial {
		step.Attempt.trial = true
		chosen.breaker.SetTrial(true)
	}
	return step
}

// leads reports whether the chosen target is the class's first choice. Overflow, a ramp and a request's
// own restrictions do not make it so. Nor does the end of a cooldown, until the target has answered again.
func (r *Race) leads(chosen *candidate, all candidates) bool {
	for i := 0; all[i].rank < chosen.rank; i++ {
		if c := &all[i]; c.closedTo(&r.q) || c.fits() || c.readiness == ramping || c.readiness == stalled {
			return false
		}
	}
	return len(r.q.attempts) == 0 && !r.q.Free && !chosen.status.Recovering && !chosen.deployment.servedAt.Before(chosen.cooldown.Until)
}

// draw takes a hedge or a repeat from the budget, if there is one.
func (r *Race) draw(now time.Time) bool {
	t := r.q.route.traffic
	return t.budget.Draw(t.burst(r.q.usualPatience, now))
}

func (r *Race) wake() {
	if r.q.Wake != nil {
		r.q.Wake()
	}
}

// Relax lets an exhausted race go on, admitting against looser objectives. Each
// replaces the class's own for its metric; one for a metric that the class does
// not bound is ignored. Evidence is still judged against the class's own.
func (r *Race) Relax(objectives []Objective) {
	r.router.lock()
	defer r.router.unlock()
	q := &r.q
	if q.route == nil || q.Background {
		return
	}
	if q.looser == nil {
		q.looser = slices.Clone(q.class.objectives)
	}
	q.looser = slices.DeleteFunc(q.looser, func(own objective) bool {
		return slices.ContainsFunc(objectives, func(o Objective) bool { return o.Metric == own.Metric })
	})
	for _, o := range objectives {
		if q.class.tightest[o.Metric.index()] != nil {
			q.looser = append(q.looser, q.class.newObjective(o))
		}
	}
	q.setLimits(q.Received)
	if t, o := q.route.traffic, tightestOf(q.looser, FirstToken); o != nil && (o.Limit >= t.loosest || !stats.Within(t.relaxedAt, q.Received, recentUse)) {
		t.loosest, t.relaxedAt = o.Limit, q.Received
	}
}

// Reduce says that later attempts are capped or trimmed to this size.
func (r *Race) Reduce(promptTokens, maxOutput int) {
	r.router.lock()
	defer r.router.unlock()
	q := &r.q
	if promptTokens < q.PromptTokens {
		q.tooSmallWindow = 0
	}
	q.Reduced, q.PromptTokens, q.MaxOutput = true, promptTokens, maxOutput
	if q.route != nil {
		q.setLimits(q.Received)
	}
}

// Unbind lets an exhausted race go on beyond Request.Only, with a fresh clock. Earlier attempts still count against the limit.
func (r *Race) Unbind(recourse bool, now time.Time) {
	r.router.lock()
	defer r.router.unlock()
	r.q.Only, r.q.Recourse, r.q.Received = nil, recourse, now
}

// LastResort lets an exhausted race go on with targets that are not admitted. Policy and configured capacity still hold.
func (r *Race) LastResort() {
	r.router.lock()
	defer r.router.unlock()
	r.q.lastResort = !r.q.Background
}

// Reopen lets a race go on, with a fresh clock, after its winner has been finished
// with a failure. Unless nil, only narrows Request.Only. What Relax, Reduce and
// LastResort have set stays, and earlier attempts still count against the limit.
func (r *Race) Reopen(only []string, now time.Time) {
	r.router.lock()
	defer r.router.unlock()
	if r.winner == nil {
		return
	}
	for _, a := range r.q.attempts {
		if a != r.winner && (a.result == "" || a.result == Cancelled) {
			a.lost, a.dismissed = true, true
		}
	}
	r.broken, r.winner, r.q.Received = r.winner, nil, now
	if earlier := r.q.Only; only != nil {
		r.q.Only = slices.DeleteFunc(slices.Clone(only), func(name string) bool { return earlier != nil && !slices.Contains(earlier, name) })
	}
}

package admission

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// Explanation says what would happen to a request now.
type Explanation struct {
	// Objectives are the class's. The Limit of an Auto one is what has been learned for such a request, if anything has.
	Objectives []Objective
	// Choice is the target that would be tried first, or empty if none is admitted.
	Choice string
	// Backup would be started after HedgeAfter. It is empty if none would.
	Backup     string
	HedgeAfter time.Duration
	// Transition is what is left of the class's looser admission.
	Transition time.Duration
	// Targets holds those that serve the model, in order of placement.
	Targets []Assessment
	// Serving counts those targets, and Admitted the ones that pass all gates, also where Targets leaves some out.
	Serving, Admitted int
}

// Assessment is one target's verdicts and evidence for a request.
type Assessment struct {
	Target string
	// Model is the configured pattern that matched.
	Model string
	State State
	// Admitted says that all five Verdicts pass.
	Admitted bool
	Verdicts []Verdict
	// Proven says that there is fresh evidence for every objective.
	Proven bool
	Budget Budget
	// Slots is the configured or learned capacity, or 0.
	InFlight, Slots int
	// The shares of recent attempts that failed, timed out or were cancelled.
	ErrorRate, TimeoutRate, CancelRate float64
}

// Verdict is one gate's judgement.
type Verdict struct {
	Gate Gate
	// Code is a stable word for why the gate fails. It is empty when the gate passes.
	Code   string
	Reason string
}

// Budget breaks down the objective with the least slack. Decisions rest on
// Tail and Reserve; the other parts are for diagnosis.
type Budget struct {
	Objective     Objective
	Samples       int
	Tail, Reserve time.Duration
	// Network, QueueAndPrefill and Streaming add up to Tail.
	Network, QueueAndPrefill, Streaming time.Duration
	// Connection is what a new connection would add, and Handling is this proxy's own time.
	Connection, Handling time.Duration
	// Headroom is what the objective leaves for the network after all else.
	Headroom time.Duration
}

// Explain judges every target for a request, and changes nothing.
func (r *Router) Explain(request Request, now time.Time) Explanation {
	r.lock()
	defer r.unlock()
	q := newQuery(request, r.route(&request), now)
	if q.route == nil {
		return Explanation{}
	}
	return q.explain(nil, now)
}

// HasRoom reports whether a race for the request would start an attempt now.
func (r *Router) HasRoom(request Request, now time.Time) bool {
	r.lock()
	defer r.unlock()
	q := newQuery(request, r.route(&request), now)
	if q.route == nil {
		return false
	}
	all, _ := q.candidates(now)
	return all.best(&q, (*candidate).available) != nil || !q.Background && cmp.Or(all.returning(&q), all.overflow(&q, now)) != nil
}

// Home names the best-placed target that policy allows for a request, whatever
// its health, drain or load. Ties go by name. It is empty if there is none.
func (r *Router) Home(request Request) (name string) {
	r.lock()
	defer r.unlock()
	// Policy is the same for all classes, so any route will do.
	request.Class = r.classes[0].Name
	if set := r.set(request.Model); set != nil && len(set.routes) > 0 {
		request.Class = set.routes[0].class.Name
	}
	q := query{Request: request, route: r.route(&request)}
	var home *backend
	for i := 0; q.route != nil && i < len(q.route.backends); i++ {
		c := candidate{backend: q.route.backends[i]}
		c.place(&q, home)
		if c.home && policyGate(&c.snapshot, &q) == pass {
			home, name = cmp.Or(home, c.backend), min(cmp.Or(name, c.target.Name), c.target.Name)
		}
	}
	return name
}

// explain assesses the listed targets, or all if that is nil.
func (q query) explain(listed []*target, now time.Time) (e Explanation) {
	e.Objectives = q.objectives()
	if shiftedAt := q.route.traffic.shiftedAt; stats.Within(shiftedAt, now, q.class.Transition) {
		e.Transition = shiftedAt.Add(q.class.Transition).Sub(now)
	}
	all, _ := q.candidates(now)
	e.Serving = len(all)
	for i := range all {
		if all[i].admitted() {
			e.Admitted++
		}
		if listed == nil || slices.Contains(listed, all[i].target) {
			e.Targets = append(e.Targets, all[i].assess(&q, now))
		}
	}
	chosen := all.best(&q, (*candidate).available)
	if chosen == nil {
		return e
	}
	e.Choice = chosen.target.Name
	first := &Attempt{backend: chosen.backend, startedAt: now, grace: chosen.coldStart(now), pace: q.paceAt(chosen.backend)}
	q.attempts = []*Attempt{first}
	if !q.mayBackUp() || !q.hedges() {
		return e
	}
	all, _ = q.candidates(now)
	if backup := all.backupFor(&q, first, now); backup != nil {
		e.Backup, e.HedgeAfter = backup.target.Name, q.hedgeTiming(first).Due(q.moveTo(backup.backend, now).total()).Sub(now)
	}
	return e
}

func (c *candidate) assess(q *query, now time.Time) Assessment {
	d, f := c.deployment, c.measureFit(q.class.objectives, q.allowances(1), now)
	a := Assessment{
		Target: c.target.Name, Model: c.model.Pattern, State: Admitted, Admitted: c.admitted(), Proven: f.proven, Budget: c.budget(f, now),
		InFlight: c.target.slots.InFlight(), Slots: cmp.Or(c.target.Capacity, c.model.Capacity, c.learned),
		ErrorRate: d.outcomes.errors, TimeoutRate: d.outcomes.timeouts, CancelRate: d.outcomes.cancellations,
		Verdicts: c.report(),
	}
	for i, reason := range [...]string{c.policyReason(q, now), c.readinessReason(q, now), c.tailReason(q, f, now), c.capacityReason(q, now), c.failoverReason()} {
		a.Verdicts[i].Reason = reason
	}
	if c.dead && (c.readiness == failing || c.tail == late && c.readiness == pass) {
		// No error has shown, whatever it was excluded for: it is silent.
		a.Verdicts[1].Code, a.Verdicts[1].Reason = string(stalled), d.liveness.Death()
	} else if c.readiness == failing && d.failures.timedOut {
		a.Verdicts[1].Code = string(stalled)
	}
	if c.tail == late && f.slack >= 0 {
		a.Budget = Budget{} // these are its probes' times, and its requests were what was late
	}
	if c.status.Excluded {
		a.State = Excluded
	} else if c.status.RampShare < 1 {
		a.State = Recovering
	}
	return a
}

// report lists the gates in order, with the codes of those that fail.
func (v *verdicts) report() []Verdict {
	of := func(gate Gate, given verdict) Verdict {
		if given == pass {
			return Verdict{Gate: gate}
		}
		return Verdict{Gate: gate, Code: string(given)}
	}
	return []Verdict{of(GatePolicy, v.policy), of(GateReadiness, v.readiness), of(GateTail, v.tail), of(GateCapacity, v.capacity), of(GateFailover, v.failover)}
}

func (v *verdicts) failedGate() Gate {
	for _, given := range v.report() {
		if given.Code != "" {
			return given.Gate
		}
	}
	return ""
}

func (b *backend) budget(f fit, now time.Time) Budget {
	if f.objective == nil {
		return Budget{}
	}
	parts := Budget{Objective: f.objective.Objective, Samples: f.Samples, Tail: f.Tail, Reserve: f.Reserve}
	if f.objective.Metric != TokenGap {
		first := b.estimate(&Objective{Metric: FirstToken, Percentile: f.objective.Percentile}, false, now)
		parts.Connection, parts.Handling = b.target.connectionCost(), b.route.traffic.handling
		parts.Network = min(b.target.link.RoundTrip, f.Tail)
		parts.QueueAndPrefill = max(0, min(first.Tail, f.Tail)-parts.Network)
	}
	parts.Streaming = f.Tail - parts.Network - parts.QueueAndPrefill
	parts.Objective.Limit = f.limit
	parts.Headroom = f.objective.limit + f.limit - f.objective.Limit - parts.Handling - f.Bound() + parts.Network
	return parts
}

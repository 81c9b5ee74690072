package admission

import (
	"cmp"
	"time"
)

// Explanation says what would happen to a request now.
type Explanation struct {
	// Choice is the target that would be tried first, or empty if none is admitted.
	Choice string
	// Backup would be started after HedgeAfter. It is empty if none would.
	Backup     string
	HedgeAfter time.Duration
	// Transition is what is left of the class's looser admission.
	Transition time.Duration
	// Targets holds those that serve the model, in order of placement.
	Targets []Assessment
}

// Assessment is one target's standing for a request.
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

// Explain judges every target for a request, and sends nothing.
func (r *Router) Explain(request Request, now time.Time) Explanation {
	r.lock()
	defer r.unlock()
	rt := r.route(request.Model)
	if rt == nil {
		return Explanation{}
	}
	return r.glance(request, rt, now).explain(now)
}

// glance begins a hypothetical race, which is valid until the lock is released.
func (r *Router) glance(request Request, rt *route, now time.Time) *Race {
	race := r.newRace(request, rt, now)
	race.hypothetical = true
	r.glances++
	return race
}

func (r *Race) explain(now time.Time) Explanation {
	var e Explanation
	if r.flow.inTransition(r.class, now) {
		e.Transition = r.flow.shiftedAt.Add(r.class.Transition).Sub(now)
	}
	standings := r.surveyAll(now)
	for i := range standings {
		e.Targets = append(e.Targets, r.assess(&standings[i], now))
	}
	chosen := r.best(standings, (*standing).available)
	if chosen == nil {
		return e
	}
	e.Choice = chosen.target.Name
	if r.hedges() && r.class.MaxAttempts > 1 {
		first := &Attempt{seat: r.seat(chosen.option), race: r, startedAt: now, pace: r.pace(chosen.option)}
		if chosen.cold(now) {
			first.grace = chosen.target.ColdStart
		}
		r.attempts = append(r.attempts, first)
		if backup := r.chooseBackup(first, now); backup != nil {
			_, due := r.hedgeTime(first, backup, now)
			e.Backup, e.HedgeAfter = backup.target.Name, due.Sub(now)
		}
	}
	return e
}

func (r *Race) assess(s *standing, now time.Time) Assessment {
	seat, d := r.seat(s.option), s.deployment
	verdict := seat.judgeTail(r.class.Objectives, now)
	a := Assessment{
		Target: s.target.Name, Model: s.model.Pattern, State: seat.state(now),
		Admitted: s.admitted(), Proven: verdict.proven, Budget: seat.budget(verdict, now),
		InFlight: s.node.inFlight, Slots: cmp.Or(s.target.Capacity, s.model.Capacity, d.crowding.slots(now)),
		ErrorRate: d.outcomes.errors, TimeoutRate: d.outcomes.timeouts, CancelRate: d.outcomes.cancellations,
	}
	a.Verdicts = []Verdict{
		{GatePolicy, s.policy.String(), r.policyReason(s)},
		{GateReadiness, s.readiness.String(), r.readinessReason(s, now)},
		{GateTail, s.tail.String(), r.tailReason(s, verdict, now)},
		{GateCapacity, s.capacity.String(), r.capacityReason(s, now)},
		{GateFailover, s.failover.String(), r.failoverReason(s, now)},
	}
	return a
}

func (s seat) budget(verdict tailVerdict, now time.Time) Budget {
	if verdict.objective == nil {
		return Budget{}
	}
	objective, e := verdict.objective, verdict.estimate
	b := Budget{Objective: *objective, Samples: e.samples, Tail: e.tail, Reserve: e.reserve, Streaming: e.tail}
	if objective.Metric != TokenGap {
		first, _ := s.estimate(&Objective{Metric: FirstToken, Percentile: objective.Percentile}, now)
		b.Connection, b.Handling = s.node.connectionTax(), s.flow().handling
		b.Network = min(s.node.link.RoundTrip, e.tail)
		b.QueueAndPrefill = max(0, min(first.tail, e.tail)-b.Network)
		b.Streaming = e.tail - b.Network - b.QueueAndPrefill
	}
	b.Headroom = s.class.limit(objective) - b.Handling - (b.Tail - b.Network) - b.Reserve
	return b
}

package admission

import (
	"cmp"
	"fmt"
	"strings"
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
	race := r.newRace(request, now)
	if race.hypothetical = true; race.route == nil {
		return Explanation{}
	}
	var e Explanation
	if race.flow.inTransition(race.class, now) {
		e.Transition = race.flow.shiftedAt.Add(race.class.Transition).Sub(now)
	}
	standings := race.survey(true, now)
	for i := range standings {
		e.Targets = append(e.Targets, race.assess(&standings[i], now))
	}
	chosen := race.best(standings, (*standing).available)
	if chosen == nil {
		return e
	}
	e.Choice = chosen.Name
	if race.hedges() && race.class.MaxAttempts > 1 {
		first := &Attempt{seat: race.seat(chosen.option), race: race, startedAt: now, pace: race.pace(chosen.option)}
		if chosen.cold(now) {
			first.grace = chosen.ColdStart
		}
		race.attempts = append(race.attempts, first)
		if backup := race.chooseBackup(first, now); backup != nil {
			_, due := race.hedgeTime(first, backup, now)
			e.Backup, e.HedgeAfter = backup.Name, due.Sub(now)
		}
	}
	return e
}

func (r *Race) assess(s *standing, now time.Time) Assessment {
	seat, d := r.seat(s.option), s.deployment
	verdict := seat.judgeTail(r.class.Objectives, 1, now)
	a := Assessment{
		Target: s.Name, Model: s.model.Pattern, State: seat.state(now),
		Admitted: s.admitted(), Proven: verdict.proven, Budget: seat.budget(verdict, now),
		InFlight: s.node.inFlight, Slots: cmp.Or(s.Capacity, s.model.Capacity, d.crowding.slots(now)),
		ErrorRate: d.outcomes.errors, TimeoutRate: d.outcomes.timeouts, CancelRate: d.outcomes.cancellations,
	}
	a.Verdicts = []Verdict{
		{GatePolicy, string(s.policy), r.policyReason(s)},
		{GateReadiness, string(s.readiness), r.readinessReason(s, now)},
		{GateTail, string(s.tail), r.tailReason(s, verdict, now)},
		{GateCapacity, string(s.capacity), r.capacityReason(s, now)},
		{GateFailover, string(s.failover), r.failoverReason(s, now)},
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
	case verdict.code == "":
		return fmt.Sprintf("%s fits %s", sum, verdict.objective.Limit)
	case s.tail != "":
		return fmt.Sprintf("%s exceeds %s", sum, verdict.objective.Limit)
	case s.home || s.carrying:
		return fmt.Sprintf("%s exceeds %s, but it keeps its traffic until it is measurably late", sum, verdict.objective.Limit)
	}
	return fmt.Sprintf("%s exceeds %s, but fits the transition's factor of %g", sum, verdict.objective.Limit, r.class.TransitionFactor)
}

func (r *Race) capacityReason(s *standing, now time.Time) string {
	d, inFlight := s.deployment, s.node.inFlight
	switch s.capacity {
	case codeFull:
		return fmt.Sprintf("its configured slots are all taken, with %d in flight", inFlight)
	case codeReserved:
		return fmt.Sprintf("%d are in flight, and %d more slots are kept for higher priorities", inFlight, r.seat(s.option).reserved(s.Capacity == 0, now))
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
	if s.failover != "" {
		outcome = "exceeds"
	}
	return fmt.Sprintf("tail and reserve %s + new connection %s + cold prompt %s + cold model %s %s %s",
		round(m.bound()), round(m.connection), round(m.coldPrompt), m.coldModel, outcome, round(r.limit))
}

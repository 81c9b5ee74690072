package admission

import "time"

// Gate names one of the five checks that a target must pass.
type Gate string

// The gates.
const (
	GatePolicy    Gate = "policy"
	GateReadiness Gate = "readiness"
	GateTail      Gate = "tail"
	GateCapacity  Gate = "capacity"
	GateFailover  Gate = "failover"
)

// code says why a gate fails. It is empty for one that passes.
type code string

const (
	codeWrongAPI    code = "api"
	codeRequirement code = "requirement"
	codeRegion      code = "region"
	codeNoFailover  code = "no_failover"
	codeUseOn       code = "use_on"
	codeContext     code = "context_window"
	codeCredential  code = "credential"
	codeState       code = "state"
	codeDrained     code = "drained"

	codeFailing    code = "failing"
	codeCooling    code = "cooling"
	codeDependency code = "dependency"
	codeStalled    code = "stalled"
	codeRamping    code = "ramping"

	codeLate     code = "late"
	codeTooSlow  code = "too_slow"
	codeUnproven code = "unproven"

	codeFull      code = "full"
	codeReserved  code = "reserved"
	codeCrowded   code = "crowded"
	codeQueueing  code = "queueing"
	codeRateLimit code = "rate_limit"
	codeYielding  code = "yielding"

	codeMoveTooSlow code = "move_too_slow"
)

// stallRun is the number of overdue attempts, with no first token between them, that pause new traffic.
const stallRun = 3

// standing is one option's five verdicts for one request.
type standing struct {
	*option
	policy, readiness, tail, capacity, failover code
	// home marks the best-placed targets that policy allows.
	home bool
	// tried is the request's last attempt here, or nil.
	tried *Attempt
	// trial says that the request would test an excluded target, in place of a probe.
	trial            bool
	proven, carrying bool
	// eased says that only a looser objective lets it pass.
	eased bool
	// hinted says that slack rests on too few probes for proof. It orders unproven targets and refuses none.
	hinted bool
	slack  float64
	// displaced holds the reasons for which the better-placed targets are passed over.
	displaced Displacement
}

// fit reports whether the target could take the request, given room.
func (s *standing) fit() bool { return s.policy == "" && s.readiness == "" && s.tail == "" }

func (s *standing) admitted() bool { return s.fit() && s.capacity == "" && s.failover == "" }

func (s *standing) available() bool { return s.tried == nil && s.admitted() }

// restricted reports that the target is closed to this request, though not to its class.
func (s *standing) restricted() bool {
	return s.policy != "" && s.policy != codeDrained || s.Passthrough && s.readiness == codeCooling
}

// failedGate names the first gate that fails, if any.
func (s *standing) failedGate() Gate {
	switch {
	case s.policy != "":
		return GatePolicy
	case s.readiness != "":
		return GateReadiness
	case s.tail != "":
		return GateTail
	case s.capacity != "":
		return GateCapacity
	case s.failover != "":
		return GateFailover
	}
	return ""
}

// displacement says why traffic passes over this target.
func (s *standing) displacement(lane *lane) Displacement {
	switch {
	case s.policy == codeDrained, s.policy == codeState && s.tried != nil:
		return OnFailure
	case s.tried != nil && s.tried.result == TooLong, s.policy != "":
		return 0
	case s.tried != nil && s.tried.result != "" && s.tried.result != Cancelled:
		return OnFailure
	case s.readiness == codeRamping:
		return lane.cause // what has not returned yet stays wherever it was let in
	case s.tried != nil, s.readiness == codeStalled:
		return OnSlow
	case s.readiness != "":
		return OnFailure
	case s.tail != "", s.failover != "", s.eased:
		return OnSlow
	case s.capacity != "":
		return OnFull
	}
	return 0
}

// survey judges the options in order of placement. Unless whole is set, it stops
// after the first placement that can take the request. The result is valid
// until the next survey.
func (r *Race) survey(whole bool, now time.Time) []standing {
	standings := r.router.standings[:0]
	var home *option
	var displaced, pending Displacement
	found, atHome := false, false
	for i, o := range r.route.options {
		if i > 0 && o.rank != r.route.options[i-1].rank {
			if found && !whole {
				break
			}
			if home != nil && !atHome && !r.hypothetical && !r.request.Background {
				r.flow.noteAway(r.class.Transition, now)
			}
			displaced |= pending
		}
		standings = append(standings, standing{option: o, displaced: displaced})
		s := &standings[len(standings)-1]
		s.tried = r.lastAttemptAt(o)
		// A drained target is still home, so that its drain widens nothing.
		if s.policy = r.policyGate(s, home); home == nil && !s.restricted() {
			home = o
		}
		s.home = home == nil || o.rank == home.rank
		if s.policy == "" || r.hypothetical {
			r.judge(s, now)
		}
		if r.looser != nil {
			r.ease(s, now)
		}
		found, atHome = found || s.available(), atHome || s.home && (s.fit() || s.policy == "" && s.restricted())
		pending |= s.displacement(r.seat(o).lane())
	}
	r.router.standings = standings
	return standings
}

// judge fills in the four gates after policy.
func (r *Race) judge(s *standing, now time.Time) {
	seat := r.seat(s.option)
	lane := seat.lane()
	if !r.hypothetical {
		seat.endRamp(now)
	}
	s.eased = lane.excluded && lane.cause == OnSlow && lane.fitsReduced && r.request.Reduced
	s.trial = lane.excluded && !lane.onTrial && !s.eased && seat.dwellOver(now) && r.standsInForProbe(s.option, now)
	s.readiness = r.readinessGate(s, now)
	s.capacity = r.capacityGate(s.option, now)
	if lane.excluded && !s.trial && !s.eased && lane.cause == OnSlow {
		s.tail = codeLate
	}
	// The reserve decides whether a target may take on traffic, never whether it loses it.
	if s.home && !s.remote {
		return
	}
	leeway := 1.0
	if r.flow.inTransition(r.class, now) {
		leeway = r.class.TransitionFactor
	}
	verdict := seat.judgeTail(r.class.Objectives, leeway, now)
	s.proven, s.slack, s.carrying = verdict.proven, verdict.slack, seat.carrying(now)
	if s.home {
		return
	}
	if objective := r.class.tightest[FirstToken.index()]; !s.proven && objective != nil {
		if hint := seat.slowestProbe(); hint > 0 {
			s.hinted, s.slack = true, 1-float64(hint)/float64(objective.Limit)
		}
	}
	switch {
	case s.tail != "", s.carrying:
	case !verdict.proven && r.class.DenyUnproven:
		s.tail = codeUnproven
	default:
		s.tail = verdict.code
	}
	if r.objective != nil && !s.deployment.conversations.has(r.request.Conversation) && r.moveTooSlow(s, seat, r.objective, scale(r.limit, leeway), now) {
		s.failover = codeMoveTooSlow
	}
}

func (r *Race) moveTooSlow(s *standing, seat seat, objective *Objective, limit time.Duration, now time.Time) bool {
	m := r.predictFor(seat, objective, now)
	if s.carrying {
		m.tail, m.reserve = min(m.tail, r.limit), 0
	}
	return m.proven && r.sizeKnown && m.total() > limit || m.coldModel > limit
}

// standsInForProbe reports whether the request may be an excluded target's trial.
// Jobs that wait for room keep no probes going, so they step in once those have lapsed.
func (r *Race) standsInForProbe(o *option, now time.Time) bool {
	return !r.request.Untimed && (!o.probed() || r.request.Background && !within(o.deployment.probing.startedAt, now, o.probeMemory()))
}

func (r *Race) readinessGate(s *standing, now time.Time) code {
	seat := r.seat(s.option)
	switch lane := seat.lane(); {
	case s.node.dependency != "":
		return codeDependency
	case r.quota(s.option).cooling(now):
		return codeCooling
	case lane.excluded && !s.trial && lane.cause != OnSlow:
		return codeFailing
	case lane.excluded:
		return ""
	case s.deployment.stalled():
		return codeStalled
	case r.request.Background:
		if !seat.rampTakesJob(now) {
			return codeRamping
		}
	case lane.recovering && !seat.rampTakes(r.request.Conversation, now):
		return codeRamping
	}
	return ""
}

// stalled reports that several attempts are overdue and none has been answered
// since. New traffic goes elsewhere while those attempts show what is wrong.
func (d *deployment) stalled() bool {
	return d.overdueRun >= stallRun && d.waiting.Len() > 0 && d.waiting.Front().Value.(*Attempt).overdue
}

// refuses reports whether a capacity code rests on configuration. The others
// rest on estimates, which redirect a request but never refuse it.
func (c code) refuses() bool { return c == codeFull || c == codeReserved }

// broken reports whether a readiness code says that an attempt would probably fail.
func (c code) broken() bool { return c == codeFailing || c == codeDependency || c == codeCooling }

package admission

import (
	"math"
	"slices"
	"time"
)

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

// displacement says why traffic passes over this target.
func (s *standing) displacement(lane *lane) Displacement {
	switch {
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
	case s.tail != "", s.failover != "":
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
			if home != nil && !atHome && !r.hypothetical {
				r.flow.noteAway(r.class.Transition, now)
			}
			displaced |= pending
		}
		standings = append(standings, standing{option: o, displaced: displaced})
		s := &standings[len(standings)-1]
		s.tried = r.lastAttemptAt(o)
		if s.policy = r.policyGate(s, home); s.policy != "" && !r.hypothetical {
			continue
		}
		if home == nil && s.policy == "" {
			home = o
		}
		s.home = home == nil || o.rank == home.rank
		r.judge(s, now)
		found, atHome = found || s.available(), atHome || s.home && s.fit()
		pending |= s.displacement(r.seat(o).lane())
	}
	r.router.standings = standings
	return standings
}

// policyGate is never relaxed. home is the best-placed option that has passed it so far.
func (r *Race) policyGate(s *standing, home *option) code {
	request := &r.request
	if request.API != "" && !slices.Contains(s.model.APIs, request.API) {
		return codeWrongAPI
	}
	if s.unmet(request.Requirements) != nil {
		return codeRequirement
	}
	// Without a local region, the best-placed target's region is the request's own,
	// and stays so if that target turns out unable to take the request.
	origin := home
	if len(r.attempts) > 0 {
		origin = r.attempts[0].option
	}
	abroad := s.remote || r.router.policy.LocalRegion == "" && origin != nil && s.region != origin.region
	switch {
	case abroad && request.SameRegion:
		return codeRegion
	case request.NoFailover && (home != nil && s.rank != home.rank || len(r.attempts) > 0 && s.tried == nil):
		return codeNoFailover
	case s.UseOn != 0 && s.displaced&^s.UseOn != 0:
		return codeUseOn
	case !r.fitsWindow(s.model.ContextWindow):
		return codeContext
	}
	return ""
}

// unmet returns the first requirement that the target fails, or nil.
func (s *site) unmet(requirements []Requirement) *Requirement {
	for i, requirement := range requirements {
		value := s.Labels[requirement.Key]
		if requirement.Key == "region" {
			value = s.region
		}
		if value == "" || !slices.Contains(requirement.Values, value) {
			return &requirements[i]
		}
	}
	return nil
}

// fitsWindow skips only what clearly cannot fit, since the token count is an
// estimate. Once a target has called the prompt too long, only a larger window will do.
func (r *Race) fitsWindow(window int) bool {
	if r.tooSmallWindow > 0 {
		return window > r.tooSmallWindow
	}
	return window == 0 || r.request.PromptTokens/2 <= window
}

// judge fills in the four gates after policy.
func (r *Race) judge(s *standing, now time.Time) {
	seat := r.seat(s.option)
	lane := seat.lane()
	if !r.hypothetical {
		seat.endRamp(now)
	}
	s.trial = lane.excluded && !lane.onTrial && !s.probed() && seat.dwellOver(now) && !r.request.Untimed
	s.readiness = r.readinessGate(s, now)
	s.capacity = r.capacityGate(s.option, now)
	if lane.excluded && !s.trial && lane.cause == OnSlow {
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
	if r.objective != nil && !s.deployment.conversations.has(r.request.Conversation) {
		m := r.predictMove(s.option, now)
		if s.carrying {
			m.tail, m.reserve = min(m.tail, r.limit), 0
		}
		if limit := scale(r.limit, leeway); m.proven && r.sizeKnown && m.total() > limit || m.coldModel > limit {
			s.failover = codeMoveTooSlow
		}
	}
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

func (r *Race) quota(o *option) *quota {
	return o.deployment.quotas.find(o.upstreamName(r.request.Model))
}

// hasFreeSlot holds the configured capacities, which are never exceeded.
func (o *option) hasFreeSlot() bool {
	return (o.Capacity == 0 || o.node.inFlight < o.Capacity) && (o.model.Capacity == 0 || o.deployment.inFlight < o.model.Capacity)
}

func (r *Race) capacityGate(o *option, now time.Time) code {
	seat, d := r.seat(o), o.deployment
	learned := d.crowding.slots(now)
	switch {
	case !o.hasFreeSlot():
		return codeFull
	case o.Capacity > 0 && o.node.inFlight+seat.reserved(false, now) >= o.Capacity,
		o.model.Capacity > 0 && d.inFlight+seat.reserved(true, now) >= o.model.Capacity:
		return codeReserved
	case learned > 0 && d.inFlight+seat.reserved(true, now) >= learned:
		return codeCrowded
	case o.node.queue.full(o.node.inFlight-r.harmlessQueue(o), now):
		return codeQueueing
	case !r.quota(o).covers(r.tokens(), now):
		return codeRateLimit
	}
	return ""
}

// harmlessQueue is the queue that a full target clears in a small part of the
// objective. With none at all, a small server would stand idle between arrivals.
func (r *Race) harmlessQueue(o *option) int {
	if r.objective == nil || r.flow.duration == 0 {
		return 0
	}
	return int(math.Round(float64(o.node.queue.ceiling) * min(0.25, float64(r.limit/8)/float64(r.flow.duration))))
}

// tokens is what a rate limit charges: providers count the output limit up front.
func (r *Race) tokens() int { return r.request.PromptTokens + r.request.MaxOutput }

// refuses reports whether a capacity code rests on configuration. The others
// rest on estimates, which redirect a request but never refuse it.
func (c code) refuses() bool { return c == codeFull || c == codeReserved }

// broken reports whether a readiness code says that an attempt would probably fail.
func (c code) broken() bool { return c == codeFailing || c == codeDependency || c == codeCooling }

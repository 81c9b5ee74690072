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

// stallRun is the number of overdue attempts, with no first token between them, that pause new traffic.
const stallRun = 3

// judge fills in the four gates after policy, for a standing that has been weighed.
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
	if s.home {
		return
	}
	switch {
	case s.tail != pass, seat.carrying(now):
	case !s.proven && r.class.DenyUnproven:
		s.tail = codeUnproven
	case s.tooSlow:
		s.tail = codeTooSlow
	}
	if r.objective != nil && !s.deployment.conversations.has(r.request.Conversation) && r.moveTooSlow(seat, r.objective, scale(r.limit, r.leeway(now)), now) {
		s.failover = codeMoveTooSlow
	}
}

func (r *Race) moveTooSlow(seat seat, objective *Objective, limit time.Duration, now time.Time) bool {
	m := r.predictFor(seat, objective, now)
	if seat.carrying(now) {
		m.tail, m.reserve = min(m.tail, r.limit), 0
	}
	return m.proven && r.sizeKnown && m.total() > limit || m.coldModel > limit
}

// standsInForProbe reports whether the request may be an excluded target's trial.
// It may whenever probes tell nothing, for whatever reason, so that every exclusion has a way back.
func (r *Race) standsInForProbe(o *option, now time.Time) bool {
	lane, lapse := r.seat(o).lane(), o.target.ProbeInterval+longestProbeTimeout
	return !r.request.Untimed && (!o.probed() || !within(lane.probedAt, now, lapse) && !within(lane.since, now, lapse))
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
		return pass
	case s.deployment.stalled():
		return codeStalled
	case r.request.Background:
		if !seat.rampTakesJob(now) {
			return codeRamping
		}
	case lane.recovering && !seat.rampTakes(r.request.Conversation, now):
		return codeRamping
	}
	return pass
}

// stalled reports that several attempts are overdue and none has been answered
// since. New traffic goes elsewhere while those attempts show what is wrong.
func (d *deployment) stalled() bool {
	return d.overdueRun >= stallRun && d.waiting.Len() > 0 && d.waiting.Front().Value.(*Attempt).overdue
}

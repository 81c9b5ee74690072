package admission

import (
	"slices"
	"time"
)

// standing is one option's five verdicts for one request.
type standing struct {
	*option
	policy, readiness, tail, capacity, failover code
	// home marks the best-placed targets that policy allows.
	home bool
	// ownLimits says that the request has a key or service tier of its own here.
	ownLimits bool
	// tried is the request's last attempt here, or nil.
	tried *Attempt
	// trial says that the request would test an excluded target, in place of a probe.
	trial  bool
	proven bool
	// unjudged says that its verdicts are still to come. tooSlow is what weighing found of its tail.
	unjudged, tooSlow bool
	// eased says that only a looser objective lets it pass.
	eased bool
	// hinted says that slack rests on too few probes for proof. It orders unproven targets and refuses none.
	hinted bool
	slack  float64
	// displaced holds the reasons for which the better-placed targets are passed over.
	displaced Displacement
}

// fit reports whether the target could take the request, given room.
func (s *standing) fit() bool { return s.policy == pass && s.readiness == pass && s.tail == pass }

func (s *standing) admitted() bool { return s.fit() && s.capacity == pass && s.failover == pass }

func (s *standing) available() bool { return s.tried == nil && s.admitted() }

// restricted reports that the target is closed to this request, though not to its class.
func (s *standing) restricted() bool {
	return s.policy != pass && s.policy != codeDrained || s.ownLimits && s.readiness == codeCooling
}

// failedGate names the first gate that fails, if any.
func (s *standing) failedGate() Gate {
	switch {
	case s.policy != pass:
		return GatePolicy
	case s.readiness != pass:
		return GateReadiness
	case s.tail != pass:
		return GateTail
	case s.capacity != pass:
		return GateCapacity
	case s.failover != pass:
		return GateFailover
	}
	return ""
}

// displacement says why traffic passes over this target.
func (s *standing) displacement(lane *lane) Displacement {
	switch {
	case s.policy == codeDrained, s.policy == codeState && s.tried != nil:
		return OnFailure
	case s.tried != nil && s.tried.result == TooLong, s.policy != pass:
		return 0
	case s.tried != nil && s.tried.result != "" && s.tried.result != Cancelled:
		return OnFailure
	case s.readiness == codeRamping:
		return lane.cause // what has not returned yet stays wherever it was let in
	case s.tried != nil, s.readiness == codeStalled:
		return OnSlow
	case s.readiness != pass:
		return OnFailure
	case s.tail != pass, s.failover != pass, s.eased:
		return OnSlow
	case s.capacity != pass:
		return OnFull
	}
	return 0
}

// A survey is the standings of one race's options, in order of placement. The
// router has one, which is valid until the next.
type survey struct {
	standings []standing
	// home is the best-placed option that is not restricted.
	home *option
	at   time.Time
	// room is memory for the scales.
	room []time.Duration
}

// survey judges the options. Unless whole is set, it stops after the first placement
// that can take the request. Once a target can, those in the last placement looked at
// are only weighed: Race.best judges the few of them that could be chosen.
func (r *Race) survey(whole bool, now time.Time) []standing {
	v, options := &r.router.survey, r.route.options
	v.standings, v.home, v.at = slices.Grow(v.standings[:0], len(options)), nil, now
	var displaced, pending Displacement
	found, atHome, scales := false, false, r.scales(now)
	for i, o := range options {
		if i > 0 && o.rank != options[i-1].rank {
			if found && !whole {
				break
			}
			if v.home != nil && !atHome && !r.hypothetical && !r.request.Background {
				r.flow.noteAway(r.class.Transition, now)
			}
			displaced, scales = displaced|pending, r.scales(now)
		}
		v.standings = v.standings[:i+1]
		s, lane := &v.standings[i], o.lanes[r.class.index]
		*s = standing{option: o, displaced: displaced, tried: r.lastAttemptAt(o), ownLimits: o.target.Passthrough || r.request.ServiceTier != ""}
		last := !whole || o.rank == options[len(options)-1].rank
		if found && last && s.tried == nil && !lane.recovering && r.looser == nil {
			s.unjudged, s.home = true, o.rank == v.home.rank
			scales.weigh(s)
			continue
		}
		// A drained target is still home, so that its drain widens nothing.
		if s.policy = r.policyGate(s, v.home); v.home == nil && !s.restricted() {
			v.home = o
		}
		s.home = v.home == nil || o.rank == v.home.rank
		if s.policy == pass || r.hypothetical {
			scales.weigh(s)
			r.judge(s, now)
		}
		if r.looser != nil {
			r.ease(s, now)
		}
		found, atHome = found || s.available(), atHome || s.home && (s.fit() || s.policy == pass && s.restricted())
		pending |= s.displacement(lane)
	}
	return v.standings
}

// settle judges a standing that the survey only weighed.
func (r *Race) settle(s *standing) *standing {
	if v := &r.router.survey; s.unjudged {
		if s.unjudged, s.policy = false, r.policyGate(s, v.home); s.policy == pass || r.hypothetical {
			r.judge(s, v.at)
		}
	}
	return s
}

// surveyAll leaves no option unjudged.
func (r *Race) surveyAll(now time.Time) []standing {
	standings := r.survey(true, now)
	for i := range standings {
		r.settle(&standings[i])
	}
	return standings
}

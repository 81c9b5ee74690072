package admission

import (
	"fmt"
	"time"
)

const (
	allowedFailureShare = 0.05
	// A break reaches the client, so fewer are allowed than failures, which are retried unseen.
	allowedBreakShare = 0.01
	// longestFailureSpan caps the span for hard failures, which need no time to show.
	longestFailureSpan = time.Second
	// plainRun is the run inside the objective that lets a target with little margin return.
	plainRun   = 20
	longestRun = 40
	// Dwell doubles at most this many times.
	mostDoublings = 4
	// After stableDwells times the dwell in service, earlier exclusions are forgotten.
	stableDwells = 10
)

func (s seat) dwell() time.Duration { return s.class.Hysteresis.Dwell << s.lane().doublings }

func (s seat) dwellOver(now time.Time) bool { return now.Sub(s.lane().since) >= s.dwell() }

// runNeeded is the strong run that lets the target return.
func (s seat) runNeeded() int {
	configured := s.class.Hysteresis.Recover
	return max(configured, min(configured<<s.lane().runDoublings, longestRun))
}

// recovered reports whether the evidence since the exclusion allows a return.
func (s seat) recovered() bool {
	lane, needed := s.lane(), s.runNeeded()
	return lane.strongRun >= needed || lane.run >= max(plainRun, needed)
}

func (s seat) leaveRule(allowedShare float64, span time.Duration, now time.Time) leaveRule {
	return leaveRule{enter: s.class.Hysteresis.Enter, span: span, allowedShare: allowedShare, recovering: s.rampShare(now) < 1}
}

// observeAnswer counts, in a tally of failures or breaks, whether the target did its work.
func (s seat) observeAnswer(t *tally, failed bool, allowedShare float64, what string, now time.Time) {
	if lane := s.lane(); lane.excluded {
		if failed {
			lane.cause, lane.answeredRun = OnFailure, 0
			s.observeWhileOut(failedGrade, now)
		} else if t != &lane.live.breaks {
			lane.answeredRun++
		}
		return
	}
	span := longestFailureSpan
	for _, objective := range s.class.Objectives {
		if objective.Metric != TokenGap {
			span = min(span, objective.Limit/4)
		}
	}
	if found, leave := t.observe(failed, s.leaveRule(allowedShare, span, now), now); leave {
		s.exclude(OnFailure, fmt.Sprintf("%d of the last %d %s", found.bad, found.of, what), timing{}, now)
	}
}

// timing is one observation held against an objective.
type timing struct {
	objective     *Objective
	took, allowed time.Duration
	late          bool
	// beaten says that a backup answered first. allowed is then the target's usual time.
	beaten bool
}

func (t timing) String() string {
	if t.beaten {
		return fmt.Sprintf("the last lost to its backup after %s, where %s is usual", round(t.took), round(t.allowed))
	}
	return fmt.Sprintf("the last took at least %s, against %s", round(t.took), round(t.allowed))
}

// observeLateness counts whether one observation met an objective.
func (s seat) observeLateness(source *record, t timing, now time.Time) {
	objective, late := t.objective, t.late
	if lane := s.lane(); lane.excluded {
		if late && lane.cause == OnFailure && lane.answeredRun >= s.class.Hysteresis.Recover {
			lane.cause, lane.why = OnSlow, fmt.Sprintf("it answers again, but misses %s", objective)
		}
		if late {
			s.observeWhileOut(failedGrade, now)
		}
		return
	}
	if lane := s.lane(); late && lane.recovering && !lane.confirmed && source == &lane.live && objective.lateShare() <= rareShare {
		s.exclude(OnSlow, fmt.Sprintf("the first request of its return missed %s", objective), t, now)
		return
	}
	if found, leave := source.of(objective, now).observe(late, s.leaveRule(objective.lateShare(), objective.Limit/4, now), now); leave {
		what := "requests"
		if source == &s.lane().probed {
			what = "probes"
		}
		s.exclude(OnSlow, fmt.Sprintf("%d of the last %d %s missed %s", found.bad, found.of, what, objective), t, now)
	}
}

// A grade is the largest share of an objective that an observation used.
const failedGrade = 2.0

// observeWhileOut counts an observation towards the return of an excluded target.
func (s seat) observeWhileOut(grade float64, now time.Time) {
	lane := s.lane()
	if grade > 1 {
		if lane.run > 0 && s.runNeeded() < longestRun {
			lane.runDoublings++
		}
		lane.run, lane.strongRun = 0, 0
		if lane.onTrial || lane.fitsReduced {
			lane.onTrial, lane.fitsReduced, lane.since, lane.doublings = false, false, now, min(lane.doublings+1, mostDoublings)
		}
		return
	}
	if s.reduced && lane.cause == OnSlow {
		lane.fitsReduced = lane.fitsReduced || lane.onTrial
		return
	}
	lane.run++
	if lane.strongRun++; grade > s.class.Hysteresis.RecoverBelow {
		lane.strongRun = 0
	}
	// Only a good observation ends the dwell, so a run from before a relapse cannot.
	if s.dwellOver(now) && (s.recovered() || lane.onTrial) {
		s.enter(Recovering, fmt.Sprintf("%d in a row met the objective after %s out", lane.run, round(now.Sub(lane.since))), now)
	}
}

// exclude takes the timing that decided it, if the cause is lateness.
func (s seat) exclude(cause Displacement, why string, last timing, now time.Time) {
	s.endRamp(now)
	lane := s.lane()
	if lane.recovering || within(lane.since, now, stableDwells*max(s.class.Hysteresis.Dwell, s.class.Hysteresis.Ramp)) {
		lane.doublings = min(lane.doublings+1, mostDoublings)
	} else {
		lane.doublings, lane.runDoublings = 0, 0
	}
	lane.cause, lane.why = cause, why
	s.become(Excluded, now)
	decision := Decision{Kind: string(Excluded), Gate: lane.gate(), Reason: why}
	if last.objective != nil {
		decision.Objective, decision.Measured, decision.Threshold = last.objective.String(), last.took, last.allowed
		decision.Reason += "; " + last.String()
	}
	s.decide(decision, now)
	s.node.jobs.restart()
	s.deployment.crowding.forgetIncident(now)
	for e := s.deployment.waiting.Front(); e != nil; e = e.Next() {
		if a := e.Value.(*Attempt); a.lane() == lane {
			a.stranded = true
			a.race.wake()
		}
	}
}

func (s seat) enter(state State, why string, now time.Time) {
	s.become(state, now)
	s.decide(Decision{Kind: string(state), Reason: why}, now)
}

// become changes state. Evidence from the old state is dropped, and the rest of the lane kept.
func (s seat) become(state State, now time.Time) {
	lane := s.lane()
	if lane.excluded || state == Excluded {
		if lane.formerWindows = lane.windows; state != Excluded {
			clear(lane.formerWindows[:])
		}
		lane.live, lane.probed, lane.windows = record{}, record{}, [len(metrics)]window{}
		lane.run, lane.strongRun, lane.onTrial, lane.beaten = 0, 0, false, false
		lane.carriedAt, lane.forecast.pending, lane.confirmed = time.Time{}, false, false
		lane.reducedWindows, lane.fitsReduced, lane.answeredRun = [len(metrics)]window{}, false, 0
		s.deployment.overdueRun = 0
		s.deployment.revision++
	}
	lane.excluded, lane.recovering, lane.since = state == Excluded, state == Recovering, now
}

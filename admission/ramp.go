package admission

import "time"

// rampShare is the share of conversations that a recovering target takes.
func (s seat) rampShare(now time.Time) float64 {
	lane := s.lane()
	if elapsed := now.Sub(lane.since); lane.recovering && elapsed < s.class.Hysteresis.Ramp {
		return float64(elapsed) / float64(s.class.Hysteresis.Ramp)
	}
	return 1
}

// endRamp admits the target if its ramp is over, dated at the ramp's end. A ramp
// that no request has tested goes on: in quiet times it would prove nothing.
func (s seat) endRamp(now time.Time) {
	if lane := s.lane(); lane.recovering && lane.confirmed && s.rampShare(now) == 1 {
		s.enter(Admitted, "the ramp is complete", lane.since.Add(s.class.Hysteresis.Ramp))
	}
}

// rampTakes reports whether a conversation has returned. Probes may pass while
// real traffic suffers, so only a few are risked until one has been answered in time.
func (s seat) rampTakes(conversation uint64, now time.Time) bool {
	const scouts = 2
	lane, share := s.lane(), s.rampShare(now)
	return share == 1 || unitHash(conversation, ^s.seed) < share && (lane.confirmed || lane.inFlight < scouts)
}

// rampTakesJob ramps by the number of jobs at once, since any share of a backlog
// is a flood. It follows the slowest ramp of any class, and always allows one job.
func (s seat) rampTakesJob(now time.Time) bool {
	running := s.node.jobs.inFlight
	if lane := s.lane(); lane.recovering && !lane.confirmed {
		return s.deployment.waitingJobs.Len() == 0
	}
	share := 1.0
	for _, s.class = range s.router.classes {
		share = min(share, s.rampShare(now))
	}
	slots := s.configuredSlots(now)
	if slots == unlimited {
		slots = s.node.jobs.limit()
	}
	return share == 1 || running == 0 || float64(running+1) <= share*float64(slots)
}

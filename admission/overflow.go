package admission

import "time"

// overflow places a request that only estimates keep from an admitted target: a
// learned limit, a queue or a suspected stall redirects it but never degrades it.
func (r *Race) overflow(standings []standing, now time.Time) *standing {
	busy := func(s *standing) bool {
		return r.lastResort || (s.readiness == pass || s.readiness == codeStalled) && s.tail == pass && s.failover == pass
	}
	least := r.likeliest(standings, busy, now)
	if least == nil {
		return nil
	}
	// A target that lacks only its reserve is a better bet than a growing queue,
	// and one that is refused as slow is better than a queue that is already too long.
	hopeless := least.capacity != pass && least.deployment.longestWait(now) > r.patience
	return r.likeliest(standings, func(s *standing) bool {
		marginal := (s.tail == pass || s.tail == codeTooSlow) && r.mayFit(s.option, now)
		return busy(s) || s.readiness == pass && s.capacity == pass && (marginal || hopeless && s.tail != codeUnproven)
	}, now)
}

// mayFit reports whether a target's measured tail, with no reserve, meets the objective.
func (r *Race) mayFit(o *option, now time.Time) bool {
	m := r.predictMove(o, now)
	return m.proven && m.total()-m.reserve <= r.patience
}

// likeliest finds the untried target most likely to answer soon, among those
// that pass a test, that policy allows and that have a configured slot.
func (r *Race) likeliest(standings []standing, passes func(*standing) bool, now time.Time) *standing {
	var chosen *standing
	var leastDoubt int
	var leastWait time.Duration
	for i := range standings {
		s := &standings[i]
		if s.policy != pass || s.tried != nil || s.capacity.refuses() || r.firmlyCooling(s.option, now) || !passes(s) {
			continue
		}
		doubt, wait := 0, s.deployment.expectedWait(now)
		switch {
		case s.readiness.broken():
			doubt = 2
		case s.capacity == codeRateLimit:
			doubt = 1
		}
		if s.capacity == pass && s.readiness == pass && s.tail != codeLate {
			// With room and no sign of trouble, the attempts that wait there are no queue.
			wait = s.deployment.latestWait(now)
		}
		if s.tail == codeTooSlow {
			// Its last answer may have been quick, but its tail is known not to be.
			wait = max(wait, r.predictMove(s.option, now).tail)
		}
		if s.cold(now) {
			wait += s.target.ColdStart
		}
		// A worse-placed target must be clearly quicker.
		if chosen == nil || doubt < leastDoubt || doubt == leastDoubt && scale(wait, 1.25) < leastWait {
			chosen, leastDoubt, leastWait = s, doubt, wait
		}
	}
	return chosen
}

func (r *Race) firmlyCooling(o *option, now time.Time) bool {
	q := r.quota(o)
	return q.cooling(now) && q.firm
}

// expectedWait grows with the number of attempts still waiting, so that
// overflow is spread and does not bury one target after another.
func (d *deployment) expectedWait(now time.Time) time.Duration {
	waiting := float64(d.waiting.Len())
	return scale(d.latestWait(now), max(1, (1+waiting)/(1+float64(d.inFlight)-waiting)))
}

func (d *deployment) latestWait(now time.Time) time.Duration {
	return max(d.recentWait, d.longestWait(now), time.Millisecond)
}

// longestWait is the age of the oldest attempt that has no first token.
func (d *deployment) longestWait(now time.Time) time.Duration {
	if oldest := d.waiting.Front(); oldest != nil {
		return now.Sub(oldest.Value.(*Attempt).startedAt)
	}
	return 0
}

package admission

import (
	"slices"
	"time"
)

const (
	// shortPause is the longest Retry-After that is waited out while another region could answer.
	shortPause = 2 * time.Second
	// slotPoll is how often a waiting request looks for room that no release announces.
	slotPoll = 250 * time.Millisecond
	// repeatRest is how long a failed repeat shows that failures are not one-off.
	repeatRest = 10 * time.Second
)

// lastStart is the latest time at which an attempt here could normally meet the objective.
func (r *Race) lastStart(o *option, size int) time.Time {
	var normal time.Duration
	if r.objective != nil {
		normal = o.deployment.line(r.objective.Metric).at(size)
	}
	return r.request.Received.Add(r.patience - normal)
}

// mayRepeat draws on the budget, unless the pause concerns only the caller's own key.
func (r *Race) mayRepeat(failed *Attempt, now time.Time) bool {
	return failed.callersOwn(failed.result) || r.flow.draw(r.usualPatience, now)
}

// stayPut repeats a first attempt's one-off failure, or waits out its short
// cooldown, when the alternative is another region or nothing.
func (r *Race) stayPut(standings []standing, alternative *standing, now time.Time) (Step, bool) {
	if len(r.attempts) != 1 || r.broken != nil || r.request.Background {
		return Step{}, false
	}
	failed := r.attempts[0]
	at := slices.IndexFunc(standings, func(s standing) bool { return s.option == failed.option })
	if at < 0 || standings[at].policy != pass || standings[at].capacity != pass || failed.lane().excluded {
		return Step{}, false
	}
	if r.repeatAt.IsZero() {
		resumeAt, q := now, r.quota(failed.option)
		if q.cooling(now) {
			resumeAt = q.coolsUntil
		}
		oneOff := failed.lane().live.failures.streak <= 1 && !within(failed.lane().repeatFailedAt, now, repeatRest) &&
			(failed.result == Failed && !q.cooling(now) || q.cooling(now) && q.firm)
		// The repeat may take as long to fail again, and the alternative must still fit after it.
		spare := r.lastStart(failed.option, r.governingSize()).Sub(resumeAt) - now.Sub(failed.startedAt)
		if alternative != nil {
			spare -= r.predictMove(alternative.option, now).total()
			oneOff = oneOff && !failed.remote && alternative.region != failed.region && r.class.MaxAttempts > 2
		}
		tooLate := resumeAt.After(now) && earliest(resumeAt, r.request.WaitUntil).Before(resumeAt)
		if !oneOff || spare < 0 || resumeAt.Sub(now) > shortPause || tooLate || !r.mayRepeat(failed, now) {
			return Step{}, false
		}
		r.repeatAt = resumeAt
	}
	if now.Before(r.repeatAt) {
		return Step{Action: Wait, Until: r.repeatAt}, true
	}
	if !standings[at].admitted() {
		return Step{}, false
	}
	return Step{Action: Start, Attempt: r.start(failed.option, now)}, true
}

// waitForRoom waits for a slot or the end of a cooldown, while the objective allows.
func (r *Race) waitForRoom(standings []standing, now time.Time) (Step, bool) {
	var until time.Time
	r.dropWants(nil)
	size := r.governingSize()
	for i := range standings {
		s := &standings[i]
		if s.policy != pass {
			continue
		}
		lastStart, paused := earliest(r.lastStart(s.option, size), r.request.WaitUntil), s.tried != nil && s.tried.paused
		usable := r.lastResort || (s.eased || !r.seat(s.option).lane().excluded) && s.tail == pass
		switch {
		case !usable || s.tried != nil && !paused:
		case r.firmlyCooling(s.option, now):
			if end := r.quota(s.option).coolsUntil; end.Before(lastStart) {
				until = earliest(until, end)
			}
		case paused && !s.capacity.refuses() && s.readiness != codeCooling:
			if r.mayRepeat(s.tried, now) {
				return Step{Action: Start, Attempt: r.start(s.option, now)}, true
			}
		case s.capacity.refuses() && (s.fit() || r.lastResort) && now.Before(lastStart):
			r.want(s.option)
			until = earliest(until, earliest(lastStart, now.Add(slotPoll)))
		}
	}
	return Step{Action: Wait, Until: until}, !until.IsZero()
}

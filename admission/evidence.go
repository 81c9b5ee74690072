package admission

import (
	"slices"
	"time"
)

// current reports whether the attempt began under the lane's present state.
// Results from an earlier state are dropped.
func (a *Attempt) current() bool {
	lane := a.lane()
	return !a.stranded && (!lane.excluded && !lane.recovering || !a.startedAt.Before(lane.since))
}

// crowded reports that the target was busy, not broken: today's limits would have sent the attempt elsewhere.
func (a *Attempt) crowded(now time.Time) bool {
	slots := a.deployment.crowding.slots(now)
	return slots > 0 && a.level >= slots || a.nodeLevel > 0 && a.node.queue.full(a.nodeLevel, now) || a.inBacklog(now)
}

// inBacklog reports that every target is busy and this one is working through its
// queue. A backup or an exclusion would then only take capacity away, and with
// servers that ignore cancellation the overload would feed itself.
func (a *Attempt) inBacklog(now time.Time) bool {
	r := a.race
	return r != nil && within(r.flow.overflowedAt, now, 2*r.usualPatience) && a.deployment.crowding.slots(now) > 0 &&
		within(a.deployment.servedAt, now, r.usualPatience)
}

func (a *Attempt) markOverdue(now time.Time) {
	a.overdue = true
	a.deployment.probing.suspect = true
	if a.race.sizeKnown {
		a.node.jobs.noteAnswer(true)
	}
	if a.race.sizeKnown && a.current() && !a.background {
		a.deployment.overdueRun++
		if !a.pace.guessed {
			a.noteOverdue(now)
		}
	}
}

// judgeLate counts the attempt against an objective, once.
func (a *Attempt) judgeLate(t timing, now time.Time) {
	objective, late := t.objective, t.late
	if slices.Contains(a.judged, objective) || !a.current() || late && a.crowded(now) {
		return
	}
	a.judged = append(a.judged, objective)
	a.noteObserved(now)
	if late && a.grade > 1 && a.lane().excluded {
		return
	}
	if late {
		a.grade = failedGrade
		a.node.jobs.backOff()
	}
	a.observeLateness(&a.lane().live, t, now)
}

// noteObserved spares the target a probe. A job shows no first token, and a reduced request proves nothing.
func (a *Attempt) noteObserved(now time.Time) {
	if !a.background && !a.reduced {
		a.lane().observedAt = now
	}
}

// lose takes an attempt that a later one has beaten or replaced. It counts as
// late, though it is cancelled early: its short time would hide a stall.
func (a *Attempt) lose(now time.Time) {
	a.stopWaiting()
	a.lost = true
	r, waited := a.race, now.Sub(a.clockStart())
	if r.objective == nil || waited < a.pace.p95 || !a.current() || a.crowded(now) {
		return
	}
	a.deployment.noteWait(max(waited, r.patience))
	a.lane().beaten = true
	if r.limit == r.class.limit(r.objective) {
		a.record(r.objective.Metric, max(waited, scale(r.patience, 1.01)), now)
	}
	a.judgeLate(timing{objective: r.objective, took: waited, allowed: a.pace.p95, late: true, beaten: true}, now)
}

func (d *deployment) noteWait(wait time.Duration) { d.recentWait = smooth(d.recentWait, wait, 0.5) }

func (a *Attempt) record(metric Metric, value time.Duration, now time.Time) {
	window := &a.lane().windows[metric.index()]
	if a.reduced {
		window = &a.lane().reducedWindows[metric.index()]
	}
	if !within(window.newestAt, now, tallyMemory) {
		window.clear()
	}
	a.deployment.revision++
	window.record(value, a.class.windowSize, now)
}

// firstTokenTime leaves out what a new connection cost.
func (a *Attempt) firstTokenTime() time.Duration {
	return max(a.answeredAt.Sub(a.startedAt)-a.setup, time.Microsecond)
}

func (a *Attempt) observeFirstToken(now time.Time) {
	d, r := a.deployment, a.race
	a.liftCooldown(now)
	if !slices.Contains(d.apis, a.api) {
		d.apis = append(d.apis, a.api)
	}
	if d.servedAt, d.excused = now, 0; r == nil {
		d.probing.unanswered--
		return
	}
	if r.request.Untimed {
		return
	}
	d.overdueRun, d.endedRun = 0, 0
	d.conversations.add(r.request.Conversation)
	d.probing.suspect = false
	r.flow.model, r.flow.api = r.request.Model, a.api
	if !a.overdue && r.objective != nil && !a.background {
		a.notePrompt(now)
		a.node.jobs.noteAnswer(false)
		d.roomShown = max(d.roomShown, d.inFlight-d.waiting.Len()-d.waitingJobs.Len())
	}
	if !a.current() {
		return
	}
	lane := a.lane()
	a.noteObserved(now)
	lane.beaten, lane.confirmed = false, lane.confirmed || a.grade <= 1 && !a.reduced
	a.observeAnswer(&lane.live.failures, false, allowedFailureShare, "", now)
	if a.streamed && a.grace == 0 {
		d.noteWait(a.firstTokenTime())
		a.measure(FirstToken, a.firstTokenTime(), a.promptTokens, now)
	}
}

// measure records one metric of a live attempt and holds it against the class's objectives.
func (a *Attempt) measure(metric Metric, value time.Duration, size int, now time.Time) {
	defer a.checkForecast(metric, now)
	healthy := !a.reduced && !a.troubled() && !a.crowded(now)
	counts := !a.crowded(now) || !a.overdue
	for i := range a.class.Objectives {
		objective := &a.class.Objectives[i]
		if objective.Metric != metric {
			continue
		}
		limit := a.class.limit(objective)
		allowed, known := a.route.allowance(metric, size, limit)
		if value > allowed && !known {
			// Nobody knows yet what is normal at this size. This sample helps to learn it.
			counts = false
			continue
		}
		if objective == a.class.tightest[metric.index()] && allowed > limit {
			// The window speaks for the requests that the objective binds.
			counts = false
		}
		a.judgeLate(timing{objective: objective, took: value, allowed: allowed, late: value > allowed}, now)
		a.grade = max(a.grade, float64(value)/float64(allowed))
	}
	if !a.current() {
		return
	}
	if counts && a.class.tightest[metric.index()] != nil {
		a.record(metric, value, now)
	}
	// Normal is learned only while healthy, or an incident would become normal.
	line := a.deployment.line(metric)
	mayHaveQueued := metric == FirstToken && line.covers(size) && a.deployment.crowding.near(a.level, now)
	if healthy && metric != TokenGap && !mayHaveQueued {
		line.add(size, line.plausible(size, value), metric.flatSize())
	}
	if healthy && a.deployment.crowding.slots(now) == 0 && a.race.flow.leader == a.target.Name {
		a.learnCost(metric)
	}
}

package admission

import (
	"slices"
	"time"
)

// outcomeRates smooths how a deployment's attempts end, over about a hundred of them.
type outcomeRates struct {
	errors, timeouts, cancellations float64
	attempts                        int
}

func (o *outcomeRates) add(result Result) {
	o.attempts++
	move := func(rate *float64, happened bool) {
		target := 0.0
		if happened {
			target = 1
		}
		*rate += (target - *rate) / float64(min(o.attempts, 100))
	}
	move(&o.errors, result.blamesTarget() && result != TimedOut)
	move(&o.timeouts, result == TimedOut)
	move(&o.cancellations, result == Cancelled)
}

func (r Result) blamesTarget() bool {
	switch r {
	case Completed, Cancelled, Rejected, Skipped, TooLong:
		return false
	}
	return true
}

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
	return r != nil && within(r.flow.overflowedAt, now, 2*r.patience()) && a.deployment.crowding.slots(now) > 0 &&
		within(a.deployment.servedAt, now, r.patience())
}

func (a *Attempt) markOverdue(now time.Time) {
	a.overdue = true
	a.deployment.probing.suspect = true
	if a.race.sizeKnown && a.current() {
		a.deployment.overdueRun++
		if !a.pace.guessed {
			a.noteOverdue(now)
		}
	}
}

// judgeLate counts the attempt against an objective, once.
func (a *Attempt) judgeLate(objective *Objective, late bool, now time.Time) {
	if slices.Contains(a.judged, objective) || !a.current() || late && a.crowded(now) {
		return
	}
	a.judged = append(a.judged, objective)
	a.lane().observedAt = now
	if late && a.grade > 1 && a.lane().excluded {
		return
	}
	if late {
		a.grade = failedGrade
	}
	a.observeLateness(&a.lane().live, objective, late, now)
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
	a.deployment.noteWait(max(waited, r.limit))
	a.lane().beaten = true
	if r.limit == r.class.limit(r.objective) {
		a.record(r.objective.Metric, max(waited, scale(r.limit, 1.01)), now)
	}
	a.judgeLate(r.objective, true, now)
}

func (d *deployment) noteWait(wait time.Duration) { d.recentWait = smooth(d.recentWait, wait, 0.5) }

func (a *Attempt) record(metric Metric, value time.Duration, now time.Time) {
	window := &a.lane().windows[metric.index()]
	if !within(window.newestAt, now, tallyMemory) {
		window.clear()
	}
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
	if d.servedAt = now; r == nil {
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
	if !a.overdue && r.objective != nil {
		a.notePrompt(now)
		d.roomShown = max(d.roomShown, d.inFlight-d.waiting.Len())
	}
	if !a.current() {
		return
	}
	lane := a.lane()
	lane.observedAt, lane.beaten = now, false
	lane.confirmed = lane.confirmed || a.grade <= 1
	a.observeAnswer(&lane.live.failures, false, allowedFailureShare, "", now)
	if a.streamed && a.grace == 0 {
		d.noteWait(a.firstTokenTime())
		a.measure(FirstToken, a.firstTokenTime(), r.request.PromptTokens, now)
		a.checkForecast(now)
	}
}

// measure records one metric of a live attempt and holds it against the class's objectives.
func (a *Attempt) measure(metric Metric, value time.Duration, size int, now time.Time) {
	healthy := !a.troubled() && !a.crowded(now)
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
		a.judgeLate(objective, value > allowed, now)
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
	if healthy && a.deployment.crowding.slots(now) == 0 && a.race.flow.leader == a.Name {
		a.learnCost(metric)
	}
}

func (a *Attempt) observeEnd(outcome Outcome, now time.Time) {
	r, d, lane := a.race, a.deployment, a.lane()
	answered := !a.answeredAt.IsZero()
	d.outcomes.add(outcome.Result)
	switch {
	case outcome.Result == TooLong:
		r.tooSmallWindow = max(r.tooSmallWindow, a.model.ContextWindow)
		if a.model.ContextWindow == 0 {
			r.tooSmallWindow = max(r.tooSmallWindow, r.request.PromptTokens, 1)
		}
	case outcome.Result == NotServed && !a.provesAbsence():
	case outcome.Result.blamesTarget():
		a.observeFailure(outcome, answered, now)
	case outcome.Result == Completed && answered && !r.request.Untimed:
		r.flow.duration = smooth(r.flow.duration, now.Sub(a.startedAt), 0.05)
		if a.current() {
			a.observeCompletion(outcome, now)
		}
	}
	if answered && a.streamed {
		d.endedRun++
	}
	if a.trial {
		lane.onTrial = false
	}
}

// provesAbsence reports whether a 404 says that the configured model is gone.
// Under a wildcard or on another API, it says only that the client asked for something odd.
func (a *Attempt) provesAbsence() bool {
	return !a.race.request.Untimed && (!isWildcard(a.model.Pattern) || a.model.Upstream != "") && a.deployment.mayServe(a.api)
}

// mayServe is false for an API on which the deployment has never answered, though it has on another.
func (d *deployment) mayServe(api string) bool {
	return len(d.apis) == 0 || slices.Contains(d.apis, api)
}

func (a *Attempt) observeFailure(outcome Outcome, answered bool, now time.Time) {
	lane := a.lane()
	// A side route has permissions and limits of its own.
	if request := &a.race.request; !request.Untimed || request.API == "" && outcome.RetryAfter > 0 {
		a.cool(outcome, now)
	}
	a.paused = outcome.RetryAfter > 0
	if first := a.race.attempts[0]; first != a && first.option == a.option {
		lane.repeatFailedAt = now
	}
	a.deployment.probing.suspect = true
	// Under a wildcard, one model's limits must not exclude the others.
	ownLimit := outcome.Result != Failed && outcome.Result != TimedOut && isWildcard(a.model.Pattern)
	if !a.current() || ownLimit || a.lost || a.race.request.Untimed {
		return
	}
	if answered {
		a.observeAnswer(&lane.live.breaks, true, allowedBreakShare, "answers broke off", now)
	} else {
		a.observeAnswer(&lane.live.failures, true, allowedFailureShare, "attempts failed", now)
	}
}

func (a *Attempt) observeCompletion(outcome Outcome, now time.Time) {
	lane := a.lane()
	a.observeAnswer(&lane.live.breaks, false, allowedBreakShare, "", now)
	if a.grace == 0 {
		if !a.streamed {
			a.deployment.noteWait(a.firstTokenTime())
		}
		a.measure(Total, a.firstTokenTime()+outcome.Streaming, work(a.race.request.PromptTokens, outcome.OutputTokens), now)
		if a.streamed {
			a.measure(TokenGap, outcome.LongestGap, 0, now)
		}
	}
	if lane.excluded && a.current() && a.grade <= 1 {
		a.observeWhileOut(a.grade, now)
	}
}

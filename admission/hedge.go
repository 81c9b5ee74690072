package admission

import (
	"slices"
	"time"
)

const (
	// timerSlack is kept in hand when timing a backup, for our own timers and scheduling.
	timerSlack = 10 * time.Millisecond
	// slowPrefill is allowed for each token of a prompt longer than any seen so far.
	slowPrefill = 250 * time.Microsecond
)

// pace is how long an attempt normally takes to begin its answer.
type pace struct {
	p95, p99 time.Duration
	// guessed says that the target has shown too little to tell.
	guessed bool
}

// pace never lies far beyond the limit, however poor the target's history.
func (r *Race) pace(o *option) pace {
	metric := Total
	if r.request.Stream {
		metric = FirstToken
	}
	line, size := o.deployment.line(metric), r.size(metric)
	normal := line.at(size)
	if !line.covers(size) {
		if metric == FirstToken {
			normal = max(normal, line.at(0)+r.route.prefillCost(size))
		}
		// With little to go on, be neither hasty nor too late for the objective.
		if normal = scale(normal, longAllowance); line.samples < minSamples {
			normal = min(normal, r.limit/2)
		}
		if !line.known() || !r.sizeKnown || metric == Total {
			normal = max(normal, r.limit/2)
		}
		if !r.sizeKnown {
			normal = max(normal, time.Duration(r.request.PromptTokens)*slowPrefill)
		}
		return pace{normal, normal, line.samples < minSamples || metric == Total}
	}
	return pace{min(normal, r.limit), min(scale(normal, line.spread), r.limit+r.limit/2), false}
}

// hedges reports whether slowness alone may start a backup for this request.
func (r *Race) hedges() bool {
	return r.class.Hedge != HedgeOff && !r.request.Background && !r.request.NoBackup && r.objective != nil && (r.request.Stream || r.class.Hedge == HedgeAll)
}

// watch follows the attempts that are running, of which current began last.
func (r *Race) watch(current *Attempt, now time.Time) Step {
	wait := Step{Action: Wait}
	for _, a := range r.attempts {
		if a.waiting != nil && r.objective != nil {
			wait.Until = earliest(wait.Until, r.review(a, now))
		}
	}
	if len(r.attempts) >= r.class.MaxAttempts || len(r.route.options) == 1 || r.class.Hedge == HedgeOff || r.request.Background || r.request.NoBackup {
		return wait
	}
	// An exclusion or a failed backup needs no budget: the need is no longer a guess.
	certain := current.stranded || current != r.attempts[len(r.attempts)-1]
	if !certain {
		if !r.hedges() {
			return wait
		}
		if notBefore := current.clockStart().Add(max(current.pace.p95, r.patience/32)); now.Before(notBefore) {
			wait.Until = earliest(wait.Until, notBefore)
			return wait
		}
	}
	// Room, budget and trouble change unannounced, so look again now and then.
	lookAgain := now.Add(max(r.patience/32, now.Sub(current.startedAt)/16, timerSlack))
	var backup *standing
	if !current.inBacklog(now) {
		backup = r.chooseBackup(current, now)
	}
	if backup == nil {
		wait.Until = earliest(wait.Until, lookAgain)
		return wait
	}
	if !certain {
		ideal, due := r.hedgeTime(current, backup, now)
		if now.Before(due) {
			if now.Before(ideal) {
				// The backup's standing may worsen meanwhile: halve the wait each time.
				lookAgain = earliest(ideal, now.Add(max(ideal.Sub(now)/2, r.limit/8)))
			}
			wait.Until = earliest(wait.Until, earliest(due, lookAgain))
			return wait
		}
		if !r.flow.draw(r.limit, now) {
			wait.Until = earliest(wait.Until, lookAgain)
			return wait
		}
	}
	if r.class.Hedge == HedgeReplace {
		current.lose(now)
		r.granted = r.start(backup.option, now)
		r.granted.replaces = true
		return Step{Action: Cancel, Attempt: current}
	}
	return Step{Action: Start, Attempt: r.start(backup.option, now), Hedge: true}
}

// hedgeTime returns the last moment at which the backup can meet the objective,
// and the time at which it is due: no earlier than the current target's p99, or
// its p95 once it shows signs of trouble.
func (r *Race) hedgeTime(current *Attempt, backup *standing, now time.Time) (ideal, due time.Time) {
	start := current.clockStart()
	needed := r.predictMove(backup.option, now).total()
	if current.troubled() {
		// The backup is now likely to be the answer, so its own tail must not be cut fine.
		needed += needed / 2
	}
	lead := r.patience - needed - timerSlack
	ideal = r.request.Received.Add(lead)
	switch {
	case lead < 0 && !current.troubled():
		// The backup is too slow to save the objective, so it waits until that is lost.
		ideal = start.Add(r.patience)
	case current != r.attempts[0] && ideal.Before(start):
		// The objective is lost already. This attempt gets a clock of its own.
		ideal = start.Add(lead)
	}
	floor := current.pace.p99
	if current.troubled() {
		floor = current.pace.p95
	}
	if due = start.Add(floor); due.Before(ideal) {
		due = ideal
	}
	return ideal, due
}

// review marks an attempt overdue, and then late, as time passes. It returns when to look again.
func (r *Race) review(a *Attempt, now time.Time) time.Time {
	start := a.clockStart()
	deadline := start.Add(r.limit)
	if !a.overdue {
		// The mark is abnormal for the target, yet early enough that a growing
		// queue is noticed, and traffic moved, while backups can still help.
		mark := earliest(start.Add(max(a.pace.p99, a.pace.p95/2+r.limit/4)), deadline)
		if now.Before(mark) {
			return mark
		}
		a.markOverdue(now)
	}
	if now.Before(deadline) {
		return deadline
	}
	if r.sizeKnown {
		a.judgeLate(timing{objective: r.objective, took: now.Sub(start), allowed: r.limit, late: true}, now)
	}
	return time.Time{}
}

// chooseBackup prefers the current attempt's region, and a target that can still make the move in time.
func (r *Race) chooseBackup(current *Attempt, now time.Time) *standing {
	standings := r.survey(true, now)
	// A trial is a gamble, and a backup must not be one.
	sound := func(s *standing) bool { return s.tried == nil && !s.trial && s.fit() && s.capacity == pass }
	for _, passes := range []func(*standing) bool{
		func(s *standing) bool { return sound(s) && s.failover == pass && s.region == current.region },
		func(s *standing) bool { return sound(s) && s.failover == pass },
		sound,
	} {
		if chosen := r.best(standings, passes); chosen != nil {
			return keep(chosen)
		}
	}
	// With the objective long lost, any target that is likely to be quicker beats waiting for ever.
	waited := now.Sub(current.clockStart())
	if waited < 2*r.patience || !slices.ContainsFunc(standings, func(s standing) bool { return s.tried == nil }) {
		return nil
	}
	return keep(r.likeliest(standings, func(s *standing) bool {
		return s.capacity == pass && !s.readiness.broken() && s.deployment.expectedWait(now) < waited/2
	}, now))
}

// keep copies a standing out of the survey's reused memory.
func keep(s *standing) *standing {
	if s == nil {
		return nil
	}
	kept := *s
	return &kept
}

package admission

import (
	"slices"
	"time"
)

func (a *Attempt) finishProbe(outcome Outcome, now time.Time) {
	d := a.deployment
	p := &d.probing
	if p.running--; a.answeredAt.IsZero() {
		p.unanswered--
	}
	switch {
	case outcome.Result == Cancelled:
		return
	case outcome.Result != Completed && !outcome.Result.blamesTarget(), outcome.Result == NotServed && !a.routeAnswers():
		// The probe is at fault: its prompt, or its guess at the model's API.
		p.refused = true
		return
	}
	p.refused, p.burst = false, p.burst+1
	// A probe that queued behind our own traffic says only that the target is busy.
	if outcome.Result == TimedOut && a.crowded(now) {
		return
	}
	a.cool(outcome, now)
	// An embedding has no output, and so no first token or gaps.
	a.streamed = outcome.OutputTokens > 0
	values := [len(metrics)]time.Duration{a.firstTokenTime(), a.firstTokenTime() + outcome.Streaming, outcome.LongestGap}
	bad := outcome.Result != Completed
	for _, a.class = range a.router.classes {
		bad = a.judgeProbe(outcome, values, now) && within(a.flow().usedAt, now, recentUse) || bad
	}
	a.recordProbe(outcome, values, bad, now)
}

// routeAnswers reports whether live traffic has shown the probe's API to be the right one.
func (a *Attempt) routeAnswers() bool {
	return a.deployment.mayServe(a.api) && slices.ContainsFunc(a.route.flows, func(f *flow) bool { return f.api == a.api })
}

// judgeProbe counts a probe for one class, and reports whether it was late.
func (a *Attempt) judgeProbe(outcome Outcome, values [len(metrics)]time.Duration, now time.Time) (late bool) {
	lane := a.lane()
	tooImpatient := outcome.Result == TimedOut && now.Sub(a.clockStart()) < a.class.probePatience()-timerSlack
	if !a.current() || tooImpatient || a.ownLimit(outcome.Result) {
		return false
	}
	lane.probedAt = now
	a.observeAnswer(&lane.probed.failures, outcome.Result != Completed, allowedFailureShare, "probes failed", now)
	if outcome.Result != Completed {
		return false
	}
	grade := 0.0
	for i := range a.class.Objectives {
		objective := &a.class.Objectives[i]
		if a.grace > 0 || objective.Metric != Total && !a.streamed {
			continue
		}
		took, allowed := values[objective.Metric.index()], a.class.limit(objective)
		share := float64(took) / float64(allowed)
		if share > 1 && a.crowded(now) {
			return false
		}
		grade = max(grade, share)
		a.observeLateness(&lane.probed, timing{objective: objective, took: took, allowed: allowed, late: share > 1}, now)
	}
	if lane.excluded && a.current() && grade <= 1 {
		a.observeWhileOut(grade, now)
	}
	return grade > 1
}

func (a *Attempt) recordProbe(outcome Outcome, values [len(metrics)]time.Duration, bad bool, now time.Time) {
	d := a.deployment
	p := &d.probing
	d.revision++
	// An outage says nothing of the tail before or after it, so that is measured anew.
	if !bad && p.badRun >= outageRun || !within(p.windows[Total.index()].newestAt, now, tallyMemory+a.probeMemory()) {
		p.windows, p.burst = [len(metrics)]window{}, min(p.burst, 1)
	}
	if p.suspect = bad; bad {
		p.badRun++
		a.node.jobs.backOff()
	} else {
		p.badRun = 0
	}
	if outcome.Result == TimedOut {
		d.noteWait(a.timeout)
		p.windows[FirstToken.index()].record(a.timeout, a.router.windowSize, now)
	}
	if outcome.Result != Completed || a.grace > 0 || a.crowded(now) {
		return
	}
	d.noteWait(a.firstTokenTime())
	for i, metric := range metrics {
		if metric == Total || a.streamed {
			p.windows[i].record(values[i], a.router.windowSize, now)
		}
	}
	if !bad {
		if d.total.add(outcome.OutputTokens, values[Total.index()], Total.flatSize()); a.streamed {
			d.firstToken.add(0, values[FirstToken.index()], FirstToken.flatSize())
		}
	}
}

package admission

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/hedge"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// watch follows the attempts that have no first token, of which current began last, and starts a backup when one is due.
func (r *Race) watch(current *Attempt, now time.Time) Step {
	q := &r.q
	if current.rejection != nil {
		return Step{Action: Wait} // a rejection in question is sent nowhere else
	}
	var review time.Time
	for _, a := range q.attempts {
		if a.waits && q.objective != nil {
			review = stats.Earliest(review, a.review(now))
		}
	}
	waitUntil := func(t time.Time) Step { return Step{Action: Wait, Until: stats.Earliest(review, t)} }
	// After an exclusion or a failed backup the need is no longer a guess: it waits for no time and no budget.
	certain := current.stranded || current != q.attempts[len(q.attempts)-1]
	// A call that slowness never moves leaves a dead target at once.
	hedges := q.hedges() && !current.thinking
	urgent := certain || (!hedges || q.auto() && !q.sizeKnown) && current.backend.deployment.liveness.Dead()
	if !q.mayBackUp() || !urgent && !hedges && !q.hedgesAt(current.backend) {
		return waitUntil(time.Time{})
	}
	timing := q.hedgeTiming(current)
	if !urgent && now.Before(timing.Earliest()) {
		return waitUntil(timing.Earliest())
	}
	backup := r.candidates(now).backupFor(q, current, now)
	if backup == nil || current.inBacklog(now) {
		return waitUntil(timing.Poll(now))
	}
	if needed := q.moveTo(backup.backend, now).total(); !urgent && now.Before(timing.Due(needed)) {
		return waitUntil(timing.NextLook(needed, now))
	}
	if !certain && !r.drawBackup(urgent, now) {
		return waitUntil(timing.Poll(now))
	}
	if q.class.Hedge == HedgeReplace {
		current.lose(now)
	}
	step := r.start(backup.backend, now)
	step.Hedge = true
	if q.class.Hedge == HedgeReplace {
		r.granted = step
		return Step{Action: Cancel, Attempt: current}
	}
	return step
}

// mayBackUp reports whether the request may run at two targets.
func (q *query) mayBackUp() bool {
	return q.class.Hedge != HedgeOff && !q.Background && !q.NoBackup && len(q.attempts) < q.class.MaxAttempts && len(q.route.backends) > 1
}

// hedges reports whether slowness alone is reason enough.
func (q *query) hedges() bool { return q.objective != nil && (q.Stream || q.class.Hedge == HedgeAll) }

// hedgesAt reports that a call which is not streamed may have a backup for the sake of its objective.
// That it is long is no reason, but that nothing at all comes from its target is.
func (q *query) hedgesAt(b *backend) bool {
	return q.objective != nil && !q.auto() && !q.Stream && b.deployment.liveness.Suspect()
}

func (q *query) hedgeTiming(a *Attempt) hedge.Timing {
	t := hedge.Timing{Received: q.Received, Started: a.clockStart(), Objective: q.patience, First: a == q.attempts[0], Troubled: a.backend.troubled(), BeatenAt: a.backend.beatenAt}
	if q.auto() && q.looser == nil {
		t.Objective = a.pace.limit
	}
	if !a.silenced {
		t.P95, t.P99 = a.pace.p95, a.pace.p99
	}
	return t
}

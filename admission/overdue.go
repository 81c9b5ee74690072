package admission

import (
	"fmt"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// overdueShare is how often a healthy target is overdue at most: the mark lies at or above an estimate of its p99.
	overdueShare = 0.025
	// A busy server starts an answer for each one that ends. After endsWithoutAnswer it is stalled, not crowded.
	endsWithoutAnswer = 3
	// silentRun suspect attempts, with no answer to any that began later, come by chance about once in 100,000 requests.
	silentRun = 6
)

// vigil is what watching an attempt has shown.
type vigil struct {
	// Its pace says when it is suspect and when overdue. silenced says that it is one of a run that nothing answers.
	suspect, overdue, silenced bool
	// thinking says that it has opened a block of reasoning: the model is at work, and the answer has begun as far as its speed goes.
	thinking bool
	// vain marks a backup that has been no quicker than the attempt that it joined.
	vain bool
	// drags says that its answer came too slowly in the last stretch.
	drags   bool
	stretch stretch
}

func (a *Attempt) thinks() bool { return a.thinking || !a.progress.Read().ThoughtAt.IsZero() }

// review marks an attempt with no first token as time passes. It returns when to look again.
func (a *Attempt) review(now time.Time) (next time.Time) {
	q, d := &a.race.q, a.backend.deployment
	if a.thinks() {
		if a.waiting != nil {
			d.waiting.Remove(a.waiting)
			a.waiting = nil
			d.noteBegun(a)
		}
		a.thinking = true
		return time.Time{}
	}
	if q.auto() {
		q.setAutoLimit()
		a.pace = q.autoPaceAt(a.backend)
	}
	waited := now.Sub(a.clockStart())
	passed := func(mark time.Duration) bool {
		if waited < mark {
			next = stats.Earliest(next, a.clockStart().Add(mark))
		}
		return waited >= mark
	}
	if !a.suspect && a.pace.suspect > 0 && passed(a.pace.suspect) {
		a.markSuspect(now)
	}
	if !a.overdue && (a.silenced || passed(a.pace.overdue)) {
		a.markOverdue(now)
	}
	switch {
	case !q.sizeKnown || q.auto() && !q.Stream:
	case !q.auto() || len(q.attempts) == 1:
		if passed(q.limit) {
			a.judgeTime(timing{objective: q.objective, took: max(waited, q.limit+1), allowed: q.limit}, now)
		}
	case !a.vain && a != q.attempts[0] && q.attempts[0].waits && passed(latency.Norm{Unusual: a.pace.overdue}.Limit()):
		a.vain = true
		q.noteVainBackup(now)
	}
	return next
}

// noteBegun takes an attempt whose target has begun to answer.
func (d *deployment) noteBegun(a *Attempt) {
	d.overdueRun, d.endedRun, d.probing.suspect = 0, 0, false
	if a.startedAt.After(d.answeredStart) {
		d.answeredStart = a.startedAt
	}
}

// silent reports that attempts wait which markSuspect has given up on, with no answer since.
func (d *deployment) silent() bool { return d.stalled() && d.waiting.Front().Value.(*Attempt).silenced }

// markSuspect finds a stall where the tail is too wide for any one attempt to show it in time.
func (a *Attempt) markSuspect(now time.Time) {
	d := a.backend.deployment
	a.suspect = true
	// A queue answers in order of arrival too.
	if !a.startedAt.After(d.answeredStart) || d.learned.Limit(now) > 0 {
		return
	}
	var unanswered []*Attempt
	suspects := 0
	for e := d.waiting.Back(); e != nil && e.Value.(*Attempt).startedAt.After(d.answeredStart); e = e.Prev() {
		other := e.Value.(*Attempt)
		if other.thinks() {
			break
		}
		if other.pace.suspect > 0 {
			unanswered = append(unanswered, other)
		}
		if other.suspect {
			suspects++
		}
	}
	for i := 0; suspects >= silentRun && i < len(unanswered); i++ {
		unanswered[i].silenced = true
		unanswered[i].race.wake()
	}
}

// markOverdue counts towards a stall, and cuts the learned limit if the overdue attempts are those that met a crowd.
func (a *Attempt) markOverdue(now time.Time) {
	b, d, q := a.backend, a.backend.deployment, &a.race.q
	a.overdue, d.probing.suspect = true, true
	if !q.sizeKnown || !a.counts() || q.Background {
		return
	}
	// Whether a call that is not streamed is long cannot be guessed.
	if a.streamed || !a.pace.guessed {
		d.overdueRun++
	}
	sample := limit.Sample{Level: a.level, Objective: a.pace.limit}
	if d.learned.Over(a.level, now) {
		d.learned.Overflowed(sample, now)
		return
	}
	// Slow calls that are not streamed pile up, so a crowd may be their effect as well as their cause.
	if a.pace.guessed || a.silenced || q.auto() && !q.Stream || a.inBacklog(now) {
		return
	}
	d.learned.Overdue(sample, now)
	// Prompt answers that are long over cannot be what fills the server.
	if d.endedRun >= endsWithoutAnswer || !stats.Within(d.promptAt, now, q.route.traffic.duration+2*a.pace.limit) {
		return
	}
	// A target whose p99 lies beyond the objective is overdue as often as that allows.
	usual := overdueShare
	if a.pace.p99 >= a.pace.limit {
		usual = max(usual, q.objective.misses.Allowed)
	}
	if level := d.learned.Cut(usual, q.route.traffic.attempts.PerSecond(now), d.normal[firstToken].P95(0), a.pace.limit, now); level > 0 {
		reason := fmt.Sprintf("answers start late from %d requests in flight, so traffic above %d spills over", level, d.learned.Limit(now))
		b.decide(Decision{Kind: "limited", Gate: GateCapacity, Reason: reason}, now)
	}
}

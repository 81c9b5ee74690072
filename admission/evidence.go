package admission

import (
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// justLate multiplies the objective to give the sample of an attempt that was beaten. It clears the windows' precision.
	justLate = 1.01
)

// counts reports whether the attempt began under the breaker's present state. Results from an earlier one are dropped.
func (a *Attempt) counts() bool { return !a.stranded && a.backend.breaker.Counts(a.startedAt) }

// crowded reports that the target was busy, not broken: today's limits would have sent the attempt elsewhere.
func (a *Attempt) crowded(now time.Time) bool {
	b := a.backend
	return b.deployment.learned.Over(a.level, now) || a.targetLevel > 0 && b.target.gauge.Full(a.targetLevel, now) || a.inBacklog(now)
}

// inBacklog reports that every target is busy and this one is working through its
// queue. A backup or an exclusion would then only take capacity away, and with
// servers that ignore cancellation the overload would feed itself.
func (a *Attempt) inBacklog(now time.Time) bool {
	d := a.backend.deployment
	return a.race != nil && stats.Within(a.backend.route.traffic.overflowedAt, now, 2*a.race.q.usualPatience) &&
		d.learned.Limit(now) > 0 && stats.Within(d.servedAt, now, a.race.q.usualPatience)
}

// callersOwn reports a denial of the caller's own key or service tier, which says nothing about the target.
func (a *Attempt) callersOwn() bool {
	return a.result.denies() && a.backend.target.Passthrough || a.result == RateLimited && a.quota.Tier != ""
}

// modelsOwn reports a denial of one model under a wildcard, which must not exclude the others.
func (a *Attempt) modelsOwn() bool { return a.result.denies() && isWildcard(a.Pattern()) }

// judgeTime counts the attempt against an objective, once.
func (a *Attempt) judgeTime(t timing, now time.Time) {
	b := a.backend
	if slices.Contains(a.judged, t.objective) || !a.counts() || t.late() && a.crowded(now) {
		return
	}
	a.judged = append(a.judged, t.objective)
	a.spareProbe(now)
	if t.late() {
		if a.late && b.breaker.Excluded() {
			return
		}
		a.late = true
		b.target.jobs.BackOff()
	}
	b.observe(t.objective.misses, t.late(), t, now)
}

// spareProbe notes that live traffic shows how the target is. A job shows no first token, and a reduced request proves nothing.
func (a *Attempt) spareProbe(now time.Time) {
	if !a.race.q.Background && !a.reduced {
		a.backend.observedAt = now
	}
}

// lose takes an attempt that a later one has beaten or replaced. It counts as
// late, though it is cancelled early: its short time would hide a stall.
func (a *Attempt) lose(now time.Time) {
	a.stopWaiting()
	a.lost = true
	q, waited := &a.race.q, now.Sub(a.clockStart())
	if q.objective == nil || waited < a.pace.p95 && !a.silenced || a.thinks() || !a.counts() || a.crowded(now) {
		return
	}
	a.backend.deployment.noteWait(max(waited, q.patience))
	a.backend.beaten, a.backend.beatenAt, q.route.traffic.vainRun = true, now, 0
	if q.limit == q.objective.limit && !q.auto() {
		a.record(q.objective.Metric.index(), max(waited, stats.Scale(q.patience, justLate)), now)
	}
	a.judgeTime(timing{objective: q.objective, beaten: true}, now)
}

func (a *Attempt) record(metric int, value time.Duration, now time.Time) {
	window := &a.backend.windows[metric]
	if a.reduced {
		window = &a.backend.reducedWindows[metric]
	}
	if !window.Fresh(now, windowMemory) {
		*window = latency.Window{}
	}
	window.Add(value, a.backend.route.class.windowSize, now)
}

func (a *Attempt) observeFirstToken(now time.Time) {
	b, d := a.backend, a.backend.deployment
	b.quotas.Answered(a.quota, a.startedAt, now)
	d.servedAt, d.excused, d.failures.refusedRun = now, 0, 0
	if !slices.Contains(d.apis, a.api) {
		d.apis = append(d.apis, a.api)
	}
	if a.race == nil {
		d.probing.unanswered--
		return
	}
	q := &a.race.q
	if q.Untimed {
		return
	}
	for _, other := range q.attempts {
		if other.result == Empty && !other.blamed {
			other.backend.deployment.failures.add(Outcome{Result: Empty}, now)
			other.blame(now)
		}
	}
	d.noteBegun(a)
	d.remember(q.Conversation)
	q.route.traffic.model, q.route.traffic.api = q.Model, q.API
	if !a.overdue && q.objective != nil && !q.Background {
		var took time.Duration
		if a.streamed && !a.thinks() {
			took = a.firstTokenTime()
		}
		d.learned.Prompt(limit.Sample{Level: a.level, Objective: a.pace.limit}, took, d.normal[firstToken].CostOf(a.promptTokens), d.running.Len()-d.waiting.Len()-d.waitingJobs, now)
		d.promptAt = now
	}
	if !a.counts() {
		return
	}
	a.spareProbe(now)
	b.beaten = false
	if !a.late && !a.reduced {
		b.breaker.Confirm()
	}
	b.observe(q.class.failures, false, timing{}, now)
	if a.streamed && a.grace == 0 {
		took := a.firstTokenTime()
		if thoughtAt := a.progress.Read().ThoughtAt; !thoughtAt.IsZero() {
			took = max(took-now.Sub(thoughtAt), time.Microsecond)
		}
		d.noteWait(took)
		a.measure(firstToken, took, a.promptTokens, now)
	}
}

// measure holds one metric of a live attempt against the class's objectives, and learns from it.
func (a *Attempt) measure(metric int, value time.Duration, size int, now time.Time) {
	b, d, class := a.backend, a.backend.deployment, a.backend.route.class
	healthy := !a.reduced && !b.troubled() && !a.crowded(now)
	// The window speaks for the requests that the objective binds.
	binds := class.tightest[metric] != nil && (!a.crowded(now) || !a.overdue)
	if q := &a.race.q; q.auto() && q.objective.Metric == metrics[metric] {
		binds = a.measureAuto(value, size, healthy, now) && binds
	}
	for i := range class.objectives {
		o := &class.objectives[i]
		if o.Metric != metrics[metric] || o.Auto {
			continue
		}
		allowed, known := b.route.allowance(o, size)
		if value > allowed && !known {
			// Nobody knows yet what is normal at this size. This sample helps to learn it.
			binds = false
			continue
		}
		binds = binds && (o != class.tightest[metric] || allowed == o.limit)
		t := timing{objective: o, took: value, allowed: allowed}
		a.judgeTime(t, now)
		a.share = max(a.share, t.share())
	}
	if !a.counts() {
		return
	}
	if binds {
		a.record(metric, value, now)
	}
	if !a.reduced {
		b.checkForecast(metric, now)
	}
	// Normal is learned only while healthy, or an incident would become normal.
	if !healthy {
		return
	}
	if metric == firstToken {
		d.meanWait = stats.Smooth(d.meanWait, value, trafficWeight)
	}
	if metric != tokenGap {
		d.normal[metric].Add(size, value, flatSize[metric])
	}
	if d.learned.Limit(now) == 0 && b.route.traffic.leader == b.target.Name {
		b.learnCost(metric, now)
	}
}

func (a *Attempt) observeEnd(outcome Outcome, now time.Time) {
	b, d, q := a.backend, a.backend.deployment, &a.race.q
	if !a.callersOwn() && !outcome.OneReplica {
		d.outcomes.add(a.result)
	}
	switch {
	case outcome.OneReplica:
	case a.result == TooLong && b.model.ContextWindow == 0:
		q.tooSmallWindow = max(q.tooSmallWindow, q.PromptTokens, 1)
	case a.result == TooLong:
		q.tooSmallWindow = max(q.tooSmallWindow, b.model.ContextWindow)
	case a.result == NotServed && (q.Untimed || isWildcard(a.Pattern()) && b.model.Upstream == "" || !d.mayServe(a.api)):
		// Under a wildcard or on another API, a 404 says only that the client asked for something odd.
	case a.result.blamesTarget():
		a.observeFailure(outcome, now)
	case a.result == Completed && a.answered() && !q.Untimed:
		a.observeCompletion(outcome, now)
	}
	if a.answered() && a.streamed {
		d.endedRun++
	}
	if a.trial {
		b.breaker.SetTrial(false)
	}
}

func (a *Attempt) observeFailure(outcome Outcome, now time.Time) {
	b, q, retryAfter := a.backend, &a.race.q, outcome.RetryAfter
	// A side route has permissions and limits of its own.
	if !q.Untimed || q.API == "" && retryAfter > 0 {
		a.cool(retryAfter, now)
	}
	a.paused = retryAfter > 0
	if a.callersOwn() {
		return
	}
	if q.Background {
		b.target.jobs.BackOff()
	}
	if first := q.attempts[0]; first != a && first.backend == b {
		b.repeatFailedAt = now
	}
	b.deployment.probing.suspect = true
	if !a.modelsOwn() && !a.lost && !q.Untimed {
		b.deployment.failures.add(outcome, now)
		a.blame(now)
		a.noteRefusal(outcome.Refused, now)
	}
}

// blame counts the attempt as a failure of its target.
func (a *Attempt) blame(now time.Time) {
	switch b := a.backend; {
	case !a.counts():
	case a.answered():
		b.observe(b.route.class.breaks, true, timing{}, now)
	default:
		a.blamed = true
		b.observe(b.route.class.failures, true, timing{}, now)
	}
}

func (a *Attempt) observeCompletion(outcome Outcome, now time.Time) {
	b, q, size := a.backend, &a.race.q, work(a.promptTokens, outcome.OutputTokens)
	if !q.Background {
		q.route.traffic.duration = stats.Smooth(q.route.traffic.duration, now.Sub(a.startedAt), trafficWeight)
	} else if a.grace == 0 {
		b.target.jobs.Completed(now.Sub(a.startedAt) / time.Duration(flatSize[total]+size))
	}
	if !a.counts() {
		return
	}
	b.observe(q.class.breaks, false, timing{}, now)
	if a.grace == 0 {
		a.measure(total, a.firstTokenTime()+outcome.Streaming, size, now)
		if a.streamed {
			a.measure(tokenGap, outcome.LongestGap, 0, now)
			a.learnPace(outcome.Streaming)
		} else if !q.Background {
			b.deployment.noteWait(a.firstTokenTime())
		}
	}
	// A reduced request proves no objective. As a trial it does what a probe would: the ramp must still be confirmed.
	if a.counts() && !a.late && a.share <= 1 && (!a.reduced || a.trial || !b.breakerStatus(now).Slow) {
		b.succeed(a.share, now)
	}
}

package admission

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/hedge"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// recentUse is how long after its last request a model is still probed.
	recentUse = 15 * time.Minute
	// burstGap separates the first probes, which bring a target from unproven to proven.
	burstGap = 100 * time.Millisecond
	// A target that is out or suspect is probed hurry times as often, but no more than once in hurriedGap or twice in an interval.
	hurry, hurriedGap = 6, time.Second
	// probeJitter spreads the probes of many instances by a share of the interval.
	probeJitter = 0.2
	// A probe waits probeMargin times the loosest objective for its first token, within these bounds.
	probeMargin, shortestProbeTimeout, longestProbeTimeout = 1.5, 2 * time.Second, 30 * time.Second
	// outageRun is the number of bad probes in a row that is an outage, and no longer a tail.
	outageRun = 4
	// mostProbes bounds the probes in flight at one deployment.
	mostProbes = 4
)

// probing is the state of one deployment's probes.
type probing struct {
	windows [len(metrics)]latency.Window
	// running counts the probes in flight, and unanswered those of them with no first token.
	running, unanswered int
	// burst counts the probes since the evidence was last empty.
	burst, badRun int
	sent          uint64
	// firstAskedAt is when a probe was first looked for, and startedAt when the last one began.
	firstAskedAt, startedAt time.Time
	// suspect asks for a probe soon: something has gone wrong since the last good answer.
	suspect bool
	// refused says that the target rejects the probe itself.
	refused bool
	// passed says that a probe has been answered, so that it is known to be good. useless says that it is known not to be.
	passed, useless bool
}

// Probe is a small inference that is due.
type Probe struct {
	*Attempt
	API string
	// Timeout bounds the wait for the first token.
	Timeout time.Duration
}

func (t *target) probed() bool { return t.ProbeInterval > 0 && !t.Passthrough }

// probesTell reports whether probes can end an exclusion that began at since. Whenever they
// cannot, for whatever reason, live trials stand in, so that every exclusion has a way back.
func (b *backend) probesTell(since, now time.Time) bool {
	lapse := b.target.ProbeInterval + longestProbeTimeout
	return b.target.probed() && !b.deployment.probing.refused && (stats.Within(b.probedAt, now, lapse) || stats.Within(since, now, lapse))
}

// NextProbe looks at the target's calls, and returns a probe if one is due. The caller sends it and reports
// on its attempt as on any other. Call it many times a second, also for a target that is never probed.
func (m *Monitor) NextProbe(now time.Time) (Probe, bool) {
	m.router.lock()
	defer m.router.unlock()
	for _, b := range m.target.backends {
		if b != b.siblings[0] {
			continue
		}
		b.reviewLiveness(now)
		// One probe at a time waits for its first token.
		if !m.target.probed() || b.deployment.probing.unanswered > 0 || !b.affordsProbe(now) {
			continue
		}
		if probe, due := b.probeOnDemand(now); due {
			return probe, true
		}
		if probe, due := b.routineProbe(now); due {
			return probe, true
		}
	}
	return Probe{}, false
}

// probeOnDemand settles a doubt about a rejection or a silence.
func (b *backend) probeOnDemand(now time.Time) (Probe, bool) {
	d := b.deployment
	rejected := d.questioned()
	if wanted := rejected != nil && b.canProbe(1, now) || d.liveness.WantsProbe(now) && b.canProbe(0, now); !wanted {
		return Probe{}, false
	}
	plan := b.planProbe(now)
	if rejected != nil {
		plan.model, plan.api = rejected.Model(), rejected.api
	}
	if isWildcard(plan.model) || !d.liveness.Demand(now) {
		return Probe{}, false
	}
	probe := b.startProbe(plan, now)
	// Until there is evidence, it stands in for the probe of the first burst that it delays.
	probe.onDemand = rejected != nil || d.probing.burst >= latency.MinSamples
	return probe, true
}

func (b *backend) routineProbe(now time.Time) (Probe, bool) {
	d, p := b.deployment, &b.deployment.probing
	p.firstAskedAt = stats.Earliest(p.firstAskedAt, now)
	// A probe may begin while earlier ones still stream, or slow answers would delay a return. A small server would queue it, and seem late.
	if p.running > 0 && p.running >= min(mostProbes, d.learned.MostAnswering()/2) {
		return Probe{}, false
	}
	plan := b.planProbe(now)
	jitter := 1 + probeJitter*(stats.UnitHash(p.sent, b.target.seed)-0.5)
	cooldown := b.quotas.Cooldown(limit.Key{Model: plan.model})
	if plan.interval == 0 || stats.Within(p.startedAt, now, stats.Scale(plan.interval, jitter)) || cooldown.Running(now) && !cooldown.Held {
		return Probe{}, false
	}
	if b.usableSlots(now) == 0 {
		// An excluded target has no other demand, and would never get from the fleet the slot that it needs to return.
		b.miss(0, now)
	}
	if min(b.freeSlots(now)) <= 0 {
		return Probe{}, false
	}
	return b.startProbe(plan, now), true
}

func (b *backend) startProbe(plan probePlan, now time.Time) Probe {
	a, p := b.occupy(limit.Key{Model: plan.model}, plan.api, now), &b.deployment.probing
	if !stats.Within(p.startedAt, now, b.target.probeMemory()) && plan.unobserved {
		p.burst = 0
	}
	if purse := b.target.Purse; purse != nil {
		a.release = purse.Reserve(ProbePurchase(b.model.Pattern), now)
	}
	a.timeout = plan.timeout + a.setup + a.grace
	b.deployment.liveness.ProbeSent(a.clockStart())
	p.running, p.unanswered, p.sent, p.startedAt = p.running+1, p.unanswered+1, p.sent+1, now
	return Probe{Attempt: a, API: a.api, Timeout: a.timeout}
}

// probePlan has no interval when no probe is needed.
type probePlan struct {
	model, api        string
	interval, timeout time.Duration
	// unobserved says that live traffic has not lately shown how the target is.
	unobserved bool
}

func (b *backend) planProbe(now time.Time) probePlan {
	d, p, every := b.deployment, &b.deployment.probing, b.target.ProbeInterval
	plan := probePlan{api: b.model.APIs[max(0, slices.IndexFunc(b.model.APIs, d.mayServe))]}
	// One overdue attempt is a normal tail.
	alarming, out, requested, tightest := d.overdueRun > 1, false, b.route.name, longestProbeTimeout
	// Anybody can make up a name under a wildcard.
	answered := false
	for _, s := range b.siblings {
		t := s.route.traffic
		answered = answered || t.api != ""
		tightest = min(tightest, s.route.class.probePatience)
		if !stats.Within(t.usedAt, now, recentUse) {
			continue
		}
		out, alarming, requested = out || s.breaker.Excluded(), alarming || s.beaten, cmp.Or(t.model, requested)
		plan.unobserved = plan.unobserved || !stats.Within(s.observedAt, now, every)
		plan.timeout = max(plan.timeout, s.probeLimit(s.route.class.probePatience))
		if stats.Within(t.relaxedAt, now, recentUse) {
			// A probe that gave up sooner would take a target that fits the looser objective for dead.
			plan.timeout = max(plan.timeout, t.loosest)
		}
		if api := b.model.apiFor(t.api); api != "" && (isWildcard(b.route.pattern) || d.mayServe(api)) {
			plan.api = api
		}
	}
	// Before any request only the target's first model is probed, and a wildcard has nothing to ask for.
	unused, first := plan.timeout == 0, b.route.pattern == b.target.Models[0].Pattern && stats.Within(p.firstAskedAt, now, recentUse)
	plan.model, plan.unobserved = b.upstreamName(requested), plan.unobserved || unused
	plan.timeout = min(max(stats.Scale(cmp.Or(plan.timeout, tightest), probeMargin), shortestProbeTimeout), longestProbeTimeout)
	hurried := max(every/hurry, min(every/2, hurriedGap))
	switch {
	case unused && (!first || b.route.router.large), isWildcard(plan.model), b.route.name != b.route.pattern && !answered && !p.suspect && !out:
	case p.refused:
		plan.interval = b.target.probeMemory()
	case out, p.suspect && (plan.unobserved || alarming):
		plan.interval = hurried
	case b.target.ProbeOnlySuspect:
	case p.burst < latency.MinSamples, p.burst < ampleSamples && b.inconclusive(now):
		plan.interval = min(burstGap, hurried)
	case plan.unobserved:
		plan.interval = every
	}
	return plan
}

// probeTimes holds a probe's time for each metric.
type probeTimes [len(metrics)]time.Duration

func (a *Attempt) observeProbe(outcome Outcome, now time.Time) {
	b, d, p := a.backend, a.backend.deployment, &a.backend.deployment.probing
	p.running--
	if !a.answered() {
		p.unanswered--
	}
	a.settleDoubts(outcome)
	rightAPI := d.mayServe(a.api) && slices.ContainsFunc(b.siblings, func(s *backend) bool { return b.model.apiFor(s.route.traffic.api) == a.api })
	switch {
	case a.result == Cancelled, a.onDemand && (a.result == Completed || a.result == Rejected && !p.useless):
		// A probe on demand settles its doubt. It is sent when the target looks worst, so its time is no fair sample.
		return
	case a.result != Completed && a.result != Empty && !a.result.blamesTarget(), a.result == NotServed && !rightAPI:
		// The probe is at fault: its prompt, or its guess at the model's API.
		p.refused = true
		return
	}
	p.refused, p.burst = false, p.burst+1
	// A probe that may have queued behind our own traffic says only that the target is busy.
	if a.result == TimedOut && (a.crowded(now) || a.targetLevel > 0 && d.running.Len() > 0 && !d.liveness.Dead()) {
		return
	}
	a.cool(outcome.RetryAfter, now)
	if a.result != Completed {
		d.failures.add(outcome, now)
	}
	// An embedding has no output, and so no first token or gaps.
	a.streamed = outcome.OutputTokens > 0
	times, bad := probeTimes{a.firstTokenTime(), a.firstTokenTime() + outcome.Streaming, outcome.LongestGap}, a.result != Completed
	for _, s := range b.siblings {
		bad = a.judgeProbe(s, times, now) && stats.Within(s.route.traffic.usedAt, now, recentUse) || bad
	}
	a.recordProbe(times, outcome.OutputTokens, bad, now)
}

// judgeProbe counts a probe for one class, and reports whether it was late.
func (a *Attempt) judgeProbe(b *backend, times probeTimes, now time.Time) bool {
	class := b.route.class
	tooImpatient := a.result == TimedOut && now.Sub(a.clockStart()) < b.probeLimit(class.probePatience)-hedge.TimerSlack
	if !b.breaker.Counts(a.startedAt) || tooImpatient || a.modelsOwn() {
		return false
	}
	b.probedAt = now
	b.observe(class.probeFailures, a.result != Completed, timing{}, now)
	if a.result != Completed {
		return false
	}
	share := 0.0
	for i := range class.objectives {
		o := &class.objectives[i]
		if a.grace > 0 || o.Metric != Total && !a.streamed {
			continue
		}
		t := timing{objective: o, took: times[o.Metric.index()], allowed: o.limit}
		if o.Auto {
			t.allowed = b.probeLimit(o.limit)
		}
		if t.late() && a.crowded(now) {
			return false
		}
		share = max(share, t.share())
		b.observe(o.probeMisses, t.late(), t, now)
	}
	if share <= 1 && b.breaker.Counts(a.startedAt) {
		b.succeed(share, now)
	}
	return share > 1
}

func (a *Attempt) recordProbe(times probeTimes, outputTokens int, bad bool, now time.Time) {
	b, d, p := a.backend, a.backend.deployment, &a.backend.deployment.probing
	// An outage says nothing of the tail before or after it, so that is measured anew.
	if !bad && p.badRun >= outageRun || !p.windows[total].Fresh(now, windowMemory+b.target.probeMemory()) {
		p.windows, p.burst = [len(metrics)]latency.Window{}, min(p.burst, 1)
	}
	p.suspect, p.badRun = bad, p.badRun+1
	if bad {
		b.target.jobs.BackOff()
	} else {
		p.badRun = 0
	}
	size := 0
	for _, s := range b.siblings {
		size = max(size, s.route.class.windowSize)
	}
	if a.result == TimedOut {
		d.noteWait(a.timeout)
		p.windows[firstToken].Add(a.timeout, size, now)
	}
	if a.result != Completed || a.grace > 0 || a.crowded(now) {
		return
	}
	d.noteWait(a.firstTokenTime())
	for metric, took := range times {
		if metric == total || a.streamed {
			p.windows[metric].Add(took, size, now)
		}
	}
	if !bad {
		d.normal[total].Add(outputTokens, times[total], flatSize[total])
	}
	if !bad && a.streamed {
		d.normal[firstToken].Add(0, times[firstToken], flatSize[firstToken])
	}
}

package admission

import (
	"slices"
	"time"
)

const (
	// recentUse is how long after its last request a model is still probed.
	recentUse = 15 * time.Minute
	// burstGap separates the first probes, which bring a target from unproven to proven.
	burstGap = 100 * time.Millisecond
	// A probe waits for its first token for half as long again as the loosest objective, within these bounds.
	shortestProbeTimeout = 2 * time.Second
	longestProbeTimeout  = 30 * time.Second
	// outageRun is the number of bad probes in a row that is an outage, and no longer a tail.
	outageRun = 4
	// mostProbes bounds the probes in flight at one deployment.
	mostProbes = 4
)

// probing is the state of one deployment's probes.
type probing struct {
	windows [len(metrics)]window
	// running counts the probes in flight, and unanswered those of them with no first token.
	running, unanswered int
	// burst counts the probes since the evidence was last empty.
	burst, badRun int
	sent          uint64
	// firstAskedAt is when a probe was first looked for, and startedAt when the last one began.
	firstAskedAt, startedAt time.Time
	// suspect asks for a probe soon: something has gone wrong since the last good answer.
	suspect bool
	// refused says that the target rejects the probe itself, so live trials must stand in.
	refused bool
}

// Probe is a small inference that is due.
type Probe struct {
	*Attempt
	API string
	// Timeout bounds the wait for the first token.
	Timeout time.Duration
}

func (o *option) probed() bool {
	return o.target.ProbeInterval > 0 && !o.target.Passthrough && !o.deployment.probing.refused
}

// roomForProbe lets a probe begin while earlier ones still stream, or slow
// answers would delay a return. A small server would queue it, and seem late.
func (o *option) roomForProbe() bool {
	d := o.deployment
	return d.probing.running == 0 || d.probing.unanswered == 0 && d.probing.running < min(mostProbes, d.roomShown/2)
}

// NextProbe returns a probe of the target if one is due. The caller sends it
// and reports on its attempt as on any other.
func (r *Router) NextProbe(target string, now time.Time) (Probe, bool) {
	r.lock()
	defer r.unlock()
	s := r.sites[target]
	if s.target.ProbeInterval == 0 || s.target.Passthrough {
		return Probe{}, false
	}
	for _, o := range s.options {
		p := &o.deployment.probing
		if p.firstAskedAt.IsZero() {
			p.firstAskedAt = now
		}
		unshared := o.configuredSlots(now) == 0
		if !o.roomForProbe() || !o.hasFreeSlot(now) && !unshared {
			continue
		}
		plan := r.planProbe(o, now)
		q := o.deployment.quotas.find(quotaKey{model: plan.model})
		jitter := 0.9 + 0.2*unitHash(p.sent, s.seed)
		if plan.interval == 0 || within(p.startedAt, now, scale(plan.interval, jitter)) || q.cooling(now) && !q.held {
			continue
		}
		if unshared {
			// An excluded target has no other demand, and would never get the slot that it needs to return.
			o.noteMissed(0, now)
			continue
		}
		a := new(Attempt)
		a.occupy(seat{router: r, option: o}, plan.model, now)
		a.api, a.timeout = plan.api, plan.timeout+a.setup+a.grace
		p.running, p.unanswered, p.sent, p.startedAt = p.running+1, p.unanswered+1, p.sent+1, now
		return Probe{Attempt: a, API: a.api, Timeout: a.timeout}, true
	}
	return Probe{}, false
}

// probePlan has no interval when no probe is needed.
type probePlan struct {
	model, api        string
	interval, timeout time.Duration
}

func (r *Router) planProbe(o *option, now time.Time) probePlan {
	p := &o.deployment.probing
	plan, inUse, unobserved, out := probePlan{api: o.model.APIs[0]}, false, false, false
	if at := slices.IndexFunc(o.model.APIs, o.deployment.mayServe); at >= 0 {
		plan.api = o.model.APIs[at]
	}
	// One overdue attempt is a normal tail.
	alarming := o.deployment.overdueRun > 1
	requested, tightest := o.route.pattern, longestProbeTimeout
	for i, c := range r.classes {
		f, lane, patience := o.route.flows[i], o.lanes[i], c.probePatience()
		tightest = min(tightest, patience)
		if !within(f.usedAt, now, recentUse) {
			continue
		}
		inUse, out, alarming = true, out || lane.excluded, alarming || lane.beaten
		unobserved = unobserved || !within(lane.observedAt, now, o.target.ProbeInterval)
		plan.timeout = max(plan.timeout, patience)
		if within(f.relaxedAt, now, recentUse) {
			// A probe that gave up sooner would take a target that fits the looser objective for dead.
			plan.timeout = max(plan.timeout, f.loosest)
		}
		if f.model != "" {
			if requested = f.model; slices.Contains(o.model.APIs, f.api) && (isWildcard(o.route.pattern) || o.deployment.mayServe(f.api)) {
				plan.api = f.api
			}
		} else if isWildcard(requested) && f.asked != "" {
			requested = f.asked
		}
	}
	if !inUse {
		plan.timeout = tightest
		first := o.route.pattern == o.target.Models[0].Pattern && within(p.firstAskedAt, now, recentUse)
		if unobserved = true; !first {
			return probePlan{}
		}
	}
	plan.timeout = min(max(plan.timeout+plan.timeout/2, shortestProbeTimeout), longestProbeTimeout)
	// A wildcard has nothing to ask for until a request has named a model.
	if plan.model = o.upstreamName(requested); isWildcard(plan.model) {
		return probePlan{}
	}
	if !within(p.startedAt, now, o.probeMemory()) && unobserved {
		p.burst = 0
	}
	hurried := max(o.target.ProbeInterval/6, min(o.target.ProbeInterval/2, time.Second))
	switch {
	case p.refused:
		plan.interval = o.probeMemory() - time.Second
	case out, p.suspect && (unobserved || alarming):
		plan.interval = hurried
	case o.target.ProbeOnlySuspect:
	case p.burst < minSamples:
		plan.interval = min(burstGap, hurried)
	case unobserved:
		plan.interval = o.target.ProbeInterval
	}
	return plan
}

// probePatience is the wait for a first token after which a probe counts against the class.
func (c *class) probePatience() time.Duration {
	patience := longestProbeTimeout
	for _, objective := range c.Objectives {
		if objective.Metric != TokenGap {
			patience = min(patience, objective.Limit)
		}
	}
	return patience
}

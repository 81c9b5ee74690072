package admission

import "time"

const (
	// liveMemory and probeMemory are the ages at which evidence goes stale.
	liveMemory  = 2 * time.Minute
	probeMemory = 5 * time.Minute
	// carryMemory is how long a target counts as carrying a class after its last request.
	carryMemory = time.Minute
	// modelMemory is how long an unused model is taken to stay loaded.
	modelMemory = 5 * time.Minute
	// ampleSamples is the live evidence that outweighs probes and tests a forecast.
	ampleSamples = 45
	// longAllowance multiplies the best normal time of a request too long for its objective.
	longAllowance = 1.25
)

func (s seat) carrying(now time.Time) bool { return within(s.lane().carriedAt, now, carryMemory) }

// estimate gives an objective's percentile at this target: from its own traffic,
// or from probes plus what the class costs beyond a probe. It is false without proof.
func (s seat) estimate(objective *Objective, now time.Time) (e estimate, proven bool) {
	metric, lane := objective.Metric.index(), s.lane()
	live := &lane.windows[metric]
	if s.reduced && lane.reducedWindows[metric].proves(now, liveMemory) {
		live = &lane.reducedWindows[metric]
	}
	if live.proves(now, liveMemory) {
		if e, proven = live.estimate(objective.Percentile), true; e.samples >= ampleSamples {
			return e, true
		}
	}
	if probes := &s.deployment.probing.windows[metric]; probes.proves(now, s.probeMemory()) {
		projected := probes.estimate(objective.Percentile)
		projected.tail += s.flow().cost[metric]
		if objective.Metric == FirstToken {
			projected.reserve += lane.forecast.margin(now)
		}
		if !proven || projected.bound() > e.bound() {
			return projected, true
		}
	}
	if former := &lane.formerWindows[metric]; !proven && s.relaxed && former.proves(now, liveMemory) {
		return former.estimate(objective.Percentile), true
	}
	return e, proven
}

func (o *option) probeMemory() time.Duration { return max(probeMemory, 3*o.target.ProbeInterval) }

// tailVerdict describes the objective with the least slack.
type tailVerdict struct {
	code      code
	proven    bool
	objective *Objective
	estimate  estimate
	// slack is the share of the objective that is left over.
	slack float64
}

// judgeTail holds the objectives against the evidence.
func (s seat) judgeTail(objectives []Objective, now time.Time) tailVerdict {
	verdict := tailVerdict{proven: true, slack: 1}
	for i := range objectives {
		objective := &objectives[i]
		e, proven := s.estimate(objective, now)
		if !proven {
			// Non-streamed calls and embeddings have no first token or gaps to measure.
			verdict.proven = verdict.proven && s.unmeasurable(objective.Metric, now)
			continue
		}
		if slack := objective.share(s.class.limit(objective) - s.flow().handling - e.bound()); verdict.objective == nil || slack < verdict.slack {
			verdict.objective, verdict.estimate, verdict.slack = objective, e, slack
		}
	}
	if verdict.slack < 0 {
		verdict.code = codeTooSlow
	}
	return verdict
}

// unmeasurable reports whether probes prove the target and yet cannot show this metric.
func (s seat) unmeasurable(metric Metric, now time.Time) bool {
	windows := &s.deployment.probing.windows
	return windows[metric.index()].samples() == 0 && windows[Total.index()].proves(now, s.probeMemory())
}

// move is what a request would take at a target, beyond the tail that its own traffic shows.
type move struct {
	estimate
	proven                            bool
	connection, coldPrompt, coldModel time.Duration
}

func (m move) total() time.Duration { return m.bound() + m.connection + m.coldPrompt + m.coldModel }

// predictMove estimates the time that governs this race at a target.
func (r *Race) predictMove(o *option, now time.Time) move {
	return r.predictFor(r.seat(o), r.objective, now)
}

func (r *Race) predictFor(s seat, objective *Objective, now time.Time) move {
	o, d := s.option, s.deployment
	m := move{connection: o.node.connectionTax()}
	if o.cold(now) {
		m.coldModel = o.target.ColdStart
	}
	if objective == nil {
		return m
	}
	if m.estimate, m.proven = s.estimate(objective, now); !m.proven {
		// A guess serves to time a backup, though never to refuse a target.
		if m.tail = r.limit / 2; objective.Metric == FirstToken && d.firstToken.known() {
			m.tail = min(2*d.firstToken.at(0), max(m.tail, min(s.slowestProbe(), r.limit*3/4)))
		}
	}
	if size := r.request.PromptTokens; objective.Metric == FirstToken && !d.conversations.has(r.request.Conversation) {
		// The tail already holds the prefill of the class's usual prompt.
		sized := d.firstToken.at(size)
		if !d.firstToken.covers(size) {
			sized = d.firstToken.at(0) + r.route.prefillCost(size)
		}
		m.coldPrompt = max(0, sized-m.tail)
	}
	return m
}

// slowestProbe is the best hint at a tail while there are too few probes to prove one. It is 0 with none.
func (s seat) slowestProbe() time.Duration {
	probes := &s.deployment.probing.windows[FirstToken.index()]
	if probes.samples() == 0 {
		return 0
	}
	return scale(probes.atRank(probes.samples()), longAllowance) + s.flow().cost[FirstToken.index()]
}

func (o *option) cold(now time.Time) bool {
	return o.target.ColdStart > 0 && !within(o.deployment.servedAt, now, modelMemory)
}

// prefillCost borrows the cost of a prompt from the target that knows long prompts best.
func (rt *route) prefillCost(size int) time.Duration {
	best := &rt.options[0].deployment.firstToken
	for _, o := range rt.options[1:] {
		if best.covers(size) {
			break
		}
		if line := &o.deployment.firstToken; line.reach > best.reach {
			best = line
		}
	}
	return best.costOf(size)
}

// allowance is the limit against which a request of this size is judged. A
// request too long for any target to meet the objective gets a longer one.
// known is false for a long request of a size that no target has shown yet.
func (rt *route) allowance(metric Metric, size int, limit time.Duration) (allowed time.Duration, known bool) {
	if metric == TokenGap || metric == FirstToken && size < longSize || size < longOutputSize {
		return limit, true
	}
	var best time.Duration
	for _, o := range rt.options {
		line := o.deployment.line(metric)
		if !line.covers(size) {
			continue
		}
		// Slowness that short requests share is never excused.
		normal := min(line.at(0), scale(limit, 1/longAllowance)) + line.costOf(size)
		if line.costOf(size) < limit/4 {
			normal = 0
		}
		if scale(normal, longAllowance) <= limit {
			return limit, true
		}
		if !known || normal < best {
			best, known = normal, true
		}
	}
	return max(limit, scale(best, longAllowance)), known
}

func (d *deployment) line(metric Metric) *line {
	if metric == FirstToken {
		return &d.firstToken
	}
	return &d.total
}

// learnCost measures what the class costs beyond a probe, where it runs now and while all is well.
func (s seat) learnCost(metric Metric) {
	live, probes := &s.lane().windows[metric.index()], &s.deployment.probing.windows[metric.index()]
	objective := s.class.tightest[metric.index()]
	if n := live.samples(); objective == nil || n < minSamples || n%minSamples != 0 || probes.samples() < minSamples {
		return
	}
	// For the first token the medians differ by the class's cost, while the
	// tails differ mostly by this target's noise. Longer answers are the cost itself.
	percentile := objective.Percentile
	if metric == FirstToken {
		percentile = min(percentile, 50)
	}
	if f, cost := s.flow(), max(0, live.estimate(percentile).tail-probes.estimate(50).tail); cost != f.cost[metric.index()] {
		f.cost[metric.index()], f.revision = cost, f.revision+1
	}
}

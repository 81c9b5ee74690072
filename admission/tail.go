package admission

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// liveMemory and probeMemory are the ages at which evidence goes stale. Probes are rarer, so theirs lasts longer.
	liveMemory, probeMemory = 2 * time.Minute, 5 * time.Minute
	// probesRemembered stretches that memory where probes are rarer still.
	probesRemembered = 3
	// windowMemory is the silence after which a window starts again.
	windowMemory = 30 * time.Minute
	// carryMemory is how long a target counts as carrying a class after its last request.
	carryMemory = time.Minute
	// modelMemory is how long an unused model is taken to stay loaded: Ollama's default.
	modelMemory = 5 * time.Minute
	// ampleSamples is the live evidence that outweighs probes and tests a forecast: from it on, p95 has a measured bound.
	ampleSamples = 45
	median       = 50
	// A median below quickShare of the objective leaves room for a tail that fits.
	quickShare = 2.0 / 3
	// A cost rises over costMemory, so that a home which is slowing down does not make its fallbacks look slow.
	costMemory = 5 * time.Minute
)

func (b *backend) carries(now time.Time) bool { return stats.Within(b.carriedAt, now, carryMemory) }

func (t *target) probeMemory() time.Duration {
	return max(probeMemory, probesRemembered*t.ProbeInterval)
}

// coldStart is how long the model may take to load now.
func (b *backend) coldStart(now time.Time) time.Duration {
	if b.target.ColdStart == 0 || stats.Within(b.deployment.servedAt, now, modelMemory) {
		return 0
	}
	return b.target.ColdStart
}

// estimate gives an objective's percentile at this target: from its own traffic, or
// from probes plus what the class costs beyond a probe. It has no samples without proof.
func (b *backend) estimate(o *Objective, reduced bool, now time.Time) (e latency.Estimate) {
	metric := o.Metric.index()
	live, probes := &b.windows[metric], &b.deployment.probing.windows[metric]
	if reduced && b.reducedWindows[metric].Proves(now, liveMemory) {
		live = &b.reducedWindows[metric]
	}
	if live.Proves(now, liveMemory) {
		e = live.Estimate(o.Percentile)
	}
	if e.Samples < ampleSamples && probes.Proves(now, b.target.probeMemory()) {
		projected := probes.Estimate(o.Percentile)
		projected.Tail += b.route.traffic.cost[metric]
		if projected.Bound() > e.Bound() {
			return projected
		}
	}
	return e
}

// fit describes the objective with the least slack at a target. That is nil if none is measured.
type fit struct {
	latency.Estimate
	objective *objective
	// limit is the objective's, or what stands for it if it is Auto.
	limit time.Duration
	// slack is the share of the objective that tail and reserve leave over.
	slack float64
	// proven says that there is fresh evidence for every objective.
	proven bool
}

// allowances adapts the objectives to a request.
type allowances struct {
	leeway float64
	// auto is what an Auto objective allows the request, and learned the limit of which its slack is a share, or 0.
	auto, learned time.Duration
	reduced       bool
}

func (q *query) allowances(leeway float64) allowances {
	a := allowances{leeway: leeway, auto: q.route.traffic.autoLimit}
	if q.auto() && q.Stream {
		a.auto = max(a.auto, q.limit)
	}
	if q.auto() {
		a.learned = q.learned.Limit()
	}
	return a
}

// measureFit holds the objectives against the evidence.
func (b *backend) measureFit(objectives []objective, a allowances, now time.Time) fit {
	f, probes := fit{proven: true, slack: 1}, &b.deployment.probing.windows
	for i := range objectives {
		o := &objectives[i]
		e := b.estimate(&o.Objective, a.reduced, now)
		if e.Samples == 0 {
			// An embedding has no first token or gaps for a probe to show.
			f.proven = f.proven && probes[o.Metric.index()].Samples() == 0 && probes[total].Proves(now, b.target.probeMemory())
			continue
		}
		limit, whole := o.limit, o.Limit
		if o.Auto {
			limit, whole = max(limit, a.auto), cmp.Or(a.learned, whole)
		}
		slack := float64(stats.Scale(limit, a.leeway)-b.route.traffic.handling-e.Bound()) / float64(whole)
		if f.objective == nil || slack < f.slack {
			f.Estimate, f.objective, f.limit, f.slack = e, o, limit+o.Limit-o.limit, slack
		}
	}
	return f
}

// learnCost measures what the class costs beyond a probe, where it runs now and while all is well.
func (b *backend) learnCost(metric int, now time.Time) {
	live, probes, o := &b.windows[metric], &b.deployment.probing.windows[metric], b.route.class.tightest[metric]
	if n := live.Samples(); o == nil || n == 0 || n%latency.MinSamples != 0 || probes.Samples() < latency.MinSamples {
		return
	}
	// For the first token the medians differ by the class's cost, while the
	// tails differ mostly by this target's noise. Longer answers are the cost itself.
	percentile := o.Percentile
	if metric == firstToken {
		percentile = min(percentile, median)
	}
	t, cost := b.route.traffic, max(0, live.Estimate(percentile).Tail-probes.Estimate(median).Tail)
	if cost > t.cost[metric] && live.Samples() > ampleSamples && !t.costAt[metric].IsZero() {
		cost = stats.Smooth(max(t.cost[metric], 1), cost, min(1, now.Sub(t.costAt[metric]).Seconds()/costMemory.Seconds()))
	}
	t.cost[metric], t.costAt[metric] = cost, now
}

// forecast notes the tail that a fallback is expected to show.
func (b *backend) forecast(now time.Time) {
	if o := b.route.class.headline(); o != nil && b.rank > 0 {
		b.predicted, b.sincePredicted = b.estimate(&o.Objective, false, now).Tail, 0
	}
}

// checkForecast takes note of a sample, and reports the real tail beside the forecast once there are enough.
func (b *backend) checkForecast(metric int, now time.Time) {
	o := b.route.class.headline()
	if b.predicted == 0 || o == nil || o.Metric.index() != metric {
		return
	}
	b.sincePredicted++
	if b.sincePredicted < ampleSamples || b.windows[metric].Samples() < latency.MinSamples {
		return
	}
	tail := b.windows[metric].Estimate(o.Percentile).Tail
	b.decide(Decision{
		Kind: "checked", Class: b.route.class.Name, Predicted: b.predicted, Measured: tail, Threshold: o.limit, Objective: o.String(),
		Reason: fmt.Sprintf("%s was predicted at %s and measures %s", o.name(), stats.Round(b.predicted), stats.Round(tail)),
	}, now)
	b.predicted = 0
}

// inconclusive reports that a class finds the fallback too slow, though most of its few probes are quick. More of them will tell.
func (b *backend) inconclusive(now time.Time) bool {
	return b.rank > 0 && slices.ContainsFunc(b.siblings, func(s *backend) bool {
		f := s.measureFit(s.route.class.objectives, allowances{leeway: 1, auto: s.route.traffic.autoLimit}, now)
		return f.slack < 0 && f.Samples < ampleSamples && s.estimate(&Objective{Metric: f.objective.Metric, Percentile: median}, false, now).Tail < stats.Scale(f.limit, quickShare)
	})
}

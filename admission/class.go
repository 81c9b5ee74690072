package admission

import (
	"cmp"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/breaker"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// A break reaches the client, so fewer are allowed than failures, which are retried unseen.
	allowedFailureShare, allowedBreakShare = 0.05, 0.01
	// Bad observations must span this share of the objective, or one blip would be an incident.
	incidentShare = 0.25
	// longestFailureSpan caps that span for failures, which need no time to show.
	longestFailureSpan = time.Second
)

var metrics = [...]Metric{FirstToken, Total, TokenGap}

const firstToken, total, tokenGap = 0, 1, 2

func (m Metric) index() int {
	switch m {
	case FirstToken:
		return firstToken
	case Total:
		return total
	}
	return tokenGap
}

// class is a Class with what is derived from it.
type class struct {
	*Class
	hysteresis breaker.Config
	objectives []objective
	// tightest is the objective with the lowest limit for each metric, or nil.
	tightest [len(metrics)]*objective
	// plain bounds a call that is not streamed: the tightest total, or else one that is Auto if the first token's is.
	plain                           *objective
	failures, breaks, probeFailures breaker.Check
	// windowSize is the number of samples that its most demanding percentile needs.
	windowSize int
	// probePatience is the wait for a first token after which a probe counts against the class.
	probePatience time.Duration
}

// objective is an Objective within a class.
type objective struct {
	Objective
	// limit is the part that this proxy may spend.
	limit               time.Duration
	misses, probeMisses breaker.Check
}

func newClass(config *Class) *class {
	c := &class{Class: config, hysteresis: breaker.Config(config.Hysteresis), windowSize: latency.SamplesFor(0), probePatience: longestProbeTimeout}
	for _, o := range config.Objectives {
		c.objectives = append(c.objectives, c.newObjective(o))
		c.windowSize = max(c.windowSize, latency.SamplesFor(o.Percentile))
		if o.Metric != TokenGap {
			c.probePatience = min(c.probePatience, o.Limit)
		}
	}
	for i, metric := range metrics {
		c.tightest[i] = tightestOf(c.objectives, metric)
	}
	c.plain = c.tightest[total]
	if first := c.tightest[firstToken]; c.plain == nil && first != nil && first.Auto {
		c.plain = new(c.newObjective(Objective{Metric: Total, Percentile: first.Percentile, Limit: first.Limit, Auto: true}))
	}
	span := min(longestFailureSpan, stats.Scale(c.probePatience, incidentShare))
	c.failures = breaker.Check{Fault: breaker.Failure, What: "attempts failed", Allowed: allowedFailureShare, Span: span}
	c.breaks = breaker.Check{Fault: breaker.Break, What: "answers broke off", Allowed: allowedBreakShare, Span: span}
	c.probeFailures = breaker.Check{Fault: breaker.Failure, Probe: true, What: "probes failed", Allowed: allowedFailureShare, Span: span}
	return c
}

func (c *class) newObjective(config Objective) objective {
	o := objective{Objective: config, limit: config.Limit}
	if o.Metric != TokenGap {
		o.limit = max(o.Limit-c.ClientNetwork, time.Millisecond)
	}
	o.misses = breaker.Check{Fault: breaker.Miss, What: "requests were too slow for " + o.String(), Allowed: 1 - o.Percentile/100, Span: stats.Scale(o.Limit, incidentShare)}
	o.probeMisses = o.misses
	o.probeMisses.Probe, o.probeMisses.What = true, "probes were too slow for "+o.String()
	return o
}

// headline is the objective that bounds the wait for a streamed answer to begin, or nil.
func (c *class) headline() *objective { return cmp.Or(c.tightest[firstToken], c.tightest[total]) }

func tightestOf(objectives []objective, metric Metric) (tightest *objective) {
	for i := range objectives {
		if o := &objectives[i]; o.Metric == metric && (tightest == nil || o.Limit < tightest.Limit) {
			tightest = o
		}
	}
	return tightest
}

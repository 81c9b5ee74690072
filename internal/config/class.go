package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const (
	defaultMaxAttempts  = 3
	defaultStallTimeout = 5 * time.Minute
	defaultTimeout      = 30 * time.Minute
	// defaultHeartbeat is under the 30 s after which the strictest load balancers drop an idle connection.
	defaultHeartbeat = 25 * time.Second
	leastHeartbeat   = 10 * time.Millisecond
	defaultHoldLimit = 8 << 20

	maxTransitionFactor = 100
	// autoLimit is the least that a fallback is allowed under an auto objective: a slow answer beats none.
	autoLimit = 10 * time.Second
)

var (
	defaultObjective  = admission.Objective{Metric: admission.FirstToken, Percentile: 95, Limit: autoLimit, Auto: true}
	defaultHysteresis = admission.Hysteresis{Enter: 3, Recover: 5, RecoverBelow: 0.8, Dwell: 30 * time.Second, Ramp: time.Minute}
)

// resolve needs the targets to be resolved.
func (k Class) resolve(c checker, name string, hysteresis admission.Hysteresis, app *Resolved) (admission.Class, ClassRules) {
	class := admission.Class{
		Name: name,
		Objectives: slices.Concat(
			k.TTFT.resolve(c, admission.FirstToken),
			k.Total.resolve(c, admission.Total),
			k.TokenGap.resolve(c, admission.TokenGap),
		),
		Priority:      k.Priority,
		ClientNetwork: c.at("client_network").duration(k.ClientNetwork, 0),
		Hedge:         choose(c.at("hedge"), k.Hedge, admission.HedgeStreams, admission.HedgeAll, admission.HedgeReplace, admission.HedgeOff),
		DenyUnproven:  choose(c.at("unproven"), k.Unproven, "allow", "deny") == "deny",
		MaxAttempts:   c.at("max_attempts").count(k.MaxAttempts, defaultMaxAttempts),
		Hysteresis:    k.Hysteresis.over(c.at("hysteresis"), hysteresis),
	}
	if name == DefaultClass && len(class.Objectives) == 0 {
		class.Objectives = []admission.Objective{defaultObjective}
	}
	for _, o := range class.Objectives {
		if o.Metric != admission.TokenGap && class.ClientNetwork >= o.Limit {
			c.at("client_network").failf("client_network is %s, which leaves nothing of %s p%g %s; lower it, or raise the objective",
				k.ClientNetwork, o.Metric, o.Percentile, o.Limit)
		}
	}
	if t := k.Transition; t != nil {
		at := c.at("transition")
		class.Transition, class.TransitionFactor = at.positiveDuration(t.Duration, 0), t.Factor
		if inRange := t.Factor >= 1 && t.Factor <= maxTransitionFactor; !inRange {
			at.failf("transition's factor is %g; use a number from 1 to %d, such as 1.5", t.Factor, maxTransitionFactor)
		}
	}
	midstream := choose(c.at("midstream"), k.Midstream, MidstreamResume, MidstreamError, MidstreamHold)
	return class, ClassRules{
		CrossRegion:   choose(c.at("cross_region"), k.CrossRegion, CrossRegionAllow, CrossRegionOptIn, CrossRegionDeny),
		StallTimeout:  c.at("stall_timeout").positiveDuration(k.StallTimeout, defaultStallTimeout),
		Timeout:       c.at("timeout").positiveDuration(k.Timeout, defaultTimeout),
		Heartbeat:     c.at("heartbeat").heartbeat(k.Heartbeat),
		MoveReasoning: c.at("bound_reasoning").oneOf(k.BoundReasoning, "move", "move", "stay") == "move",
		Ladder:        k.Degrade.resolve(c.at("degrade"), class, app),
		Midstream:     midstream,
		HoldLimit:     c.at("midstream").called("the hold limit").holdLimit(k.HoldLimit, midstream, app.MaxMemory),
		Admission:     class,
	}
}

func (c checker) heartbeat(written Duration) time.Duration {
	if strings.EqualFold(string(written), "off") {
		return 0
	}
	interval := c.duration(written, defaultHeartbeat)
	if interval < leastHeartbeat {
		c.failf("heartbeat is %s; use at least %s, or off", written, leastHeartbeat)
	}
	return interval
}

func (c checker) holdLimit(written Size, midstream Midstream, maxMemory int64) int64 {
	if midstream != MidstreamHold {
		if written != "" {
			c.failf("midstream is %s, which holds nothing back; remove the hold limit %s, or use hold", midstream, written)
		}
		return 0
	}
	limit := c.size(written, min(defaultHoldLimit, maxMemory), maxBodySize)
	if limit > maxMemory {
		c.failf("the hold limit is %s, which is more than max_memory; lower it, or raise max_memory", written)
	}
	return limit
}

// resolve lists the objectives by rising percentile.
func (o Objectives) resolve(c checker, metric admission.Metric) []admission.Objective {
	var objectives []admission.Objective
	for _, key := range sortedKeys(o) {
		at := c.at(string(metric)).key(key)
		percentile := at.percentile(key)
		if slices.ContainsFunc(objectives, func(earlier admission.Objective) bool { return earlier.Percentile == percentile }) {
			at.failf("%s p%g is set twice; remove one", metric, percentile)
		}
		if strings.EqualFold(string(o[key]), "auto") {
			if metric != admission.FirstToken {
				at.failf("%s %s is auto, which only ttft can be; write a duration, or use ttft %[2]s auto, which also covers calls that are not streamed", metric, key)
			} else if len(o) > 1 {
				at.failf("ttft %s is auto beside another ttft objective; remove one, or write a duration", key)
			}
			objectives = append(objectives, admission.Objective{Metric: metric, Percentile: percentile, Limit: autoLimit, Auto: true})
			continue
		}
		limit := at.called(string(metric)+" "+key).positiveDuration(o[key], 0)
		objectives = append(objectives, admission.Objective{Metric: metric, Percentile: percentile, Limit: limit})
	}
	slices.SortFunc(objectives, func(a, b admission.Objective) int { return cmp.Compare(a.Percentile, b.Percentile) })
	return objectives
}

func (c checker) percentile(key string) float64 {
	number, hasPrefix := strings.CutPrefix(strings.ToLower(key), "p")
	value, ok := parseDecimal(number)
	switch {
	case !hasPrefix || !ok:
		c.failf("%s percentile is %q; write it as in p95 or p99.9", c.field, key)
	case value < 1 || value >= 100:
		c.failf("%s percentile is %s; use a value from 1 to below 100, as in p95 or p99.9", c.field, number)
	}
	return value
}

// over returns base with the fields that h sets. h may be nil.
func (h *Hysteresis) over(c checker, base admission.Hysteresis) admission.Hysteresis {
	if h == nil {
		return base
	}
	return admission.Hysteresis{
		Enter:        c.at("enter").count(h.Enter, base.Enter),
		Recover:      c.at("recover").count(h.Recover, base.Recover),
		RecoverBelow: c.at("recover_below").share(h.RecoverBelow, base.RecoverBelow),
		Dwell:        c.at("dwell").duration(h.Dwell, base.Dwell),
		Ramp:         c.at("ramp").duration(h.Ramp, base.Ramp),
	}
}

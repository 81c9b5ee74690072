package admission

import (
	"cmp"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
)

// Router applies one policy to a ledger.
type Router struct {
	ledger  *Ledger
	policy  Policy
	classes []*class
	named   map[string]*class
	sites   map[string]*site
	exact   map[string]*route
	// prefixed holds the routes of wildcard patterns, longest first.
	prefixed []*route
	// windowSize is the largest of the classes', since they share the probes' windows.
	windowSize int
	survey     survey
	// glances numbers the hypothetical races.
	glances  uint64
	releases []func()
}

// class is a Class with what is derived from it.
type class struct {
	*Class
	index int
	// tightest is the objective with the lowest limit for each metric, or nil.
	tightest [len(metrics)]*Objective
	// windowSize is the number of samples that its most demanding percentile needs.
	windowSize int
}

// limit is the part of an objective that this proxy may spend.
func (c *class) limit(o *Objective) time.Duration {
	if o.Metric == TokenGap {
		return o.Limit
	}
	return max(o.Limit-c.ClientNetwork, time.Millisecond)
}

// headline is the objective for which a fallback's tail is forecast, or nil.
func (c *class) headline() *Objective {
	return cmp.Or(c.tightest[FirstToken.index()], c.tightest[Total.index()])
}

// site is a target under this policy.
type site struct {
	target  *Target
	node    *node
	drained *bool
	// region is the target's own, or else the local one.
	region string
	remote bool
	seed   uint64
	weight float64
	// options holds the site's entry in every route.
	options []*option
}

// Bind applies a policy. It changes no evidence, so a policy that is bound and
// then rejected leaves no trace. The policy must not be changed afterwards.
func (l *Ledger) Bind(policy Policy) *Router {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &Router{
		ledger:     l,
		policy:     policy,
		named:      make(map[string]*class),
		sites:      make(map[string]*site),
		exact:      make(map[string]*route),
		windowSize: minWindow,
	}
	for i := range policy.Classes {
		r.bindClass(i)
	}
	for i := range policy.Targets {
		target := &policy.Targets[i]
		region := cmp.Or(target.Region, policy.LocalRegion)
		r.sites[target.Name] = &site{
			target:  target,
			node:    l.nodes.hold(r, nodeKey{target.Name, target.Address}),
			drained: l.drains.hold(r, target.Name),
			region:  region,
			remote:  policy.LocalRegion != "" && region != policy.LocalRegion,
			weight:  float64(max(target.Weight, 1)),
			seed:    xxhash.Sum64String(target.Name),
		}
	}
	for _, target := range policy.Targets {
		for _, model := range target.Models {
			r.bindRoute(model.Pattern)
		}
	}
	slices.SortStableFunc(r.prefixed, func(a, b *route) int { return len(b.pattern) - len(a.pattern) })
	return r
}

func (r *Router) bindClass(index int) {
	c := &class{Class: &r.policy.Classes[index], index: index, windowSize: minWindow}
	for _, objective := range c.Objectives {
		c.tightest[objective.Metric.index()] = tightestOf(c.Objectives, objective.Metric)
		c.windowSize = max(c.windowSize, windowSize(objective.Percentile))
	}
	r.windowSize = max(r.windowSize, c.windowSize)
	r.classes, r.named[c.Name] = append(r.classes, c), c
}

// Close drops the state that no other router holds. Races that have begun still run to their end.
func (r *Router) Close() {
	r.lock()
	defer r.unlock()
	for _, release := range r.releases {
		release()
	}
	r.releases = nil
}

func (r *Router) lock() { r.ledger.mu.Lock() }

// unlock also delivers the news gathered under the lock.
func (r *Router) unlock() {
	decisions, cooldowns := r.ledger.outbox, r.ledger.cooldowns
	r.ledger.outbox, r.ledger.cooldowns = nil, nil
	r.ledger.mu.Unlock()
	if r.policy.OnDecision != nil {
		for _, decision := range decisions {
			r.policy.OnDecision(decision)
		}
	}
	if r.policy.OnCooldown != nil {
		for _, cooldown := range cooldowns {
			r.policy.OnCooldown(cooldown)
		}
	}
}

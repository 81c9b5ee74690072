package admission

import (
	"cmp"
	"slices"
	"strings"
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
	// standings is reused by each survey.
	standings []standing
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
	*Target
	node *node
	// region is the target's own, or else the local one.
	region string
	remote bool
	seed   uint64
	// options holds the site's entry in every route.
	options []*option
}

// route lists the options for all model names that match the same patterns.
type route struct {
	pattern string
	// options is ordered by placement: tier, then the local region.
	options []*option
	flows   []*flow // by class
	// projections spread each class's demand over the options. Hypothetical races write only to sketches.
	projections, sketches []projection
}

// option is one target's way to serve a route.
type option struct {
	*site
	route      *route
	model      *Model
	deployment *deployment
	lanes      []*lane // by class
	// rank is equal for equally placed options.
	rank int
	// position is its index in the route.
	position int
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
			Target: target,
			node:   l.nodes.hold(r, nodeKey{target.Name, target.Address}),
			region: region,
			remote: policy.LocalRegion != "" && region != policy.LocalRegion,
			seed:   xxhash.Sum64String(target.Name),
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

func (r *Router) bindRoute(pattern string) {
	if r.exact[pattern] != nil || slices.ContainsFunc(r.prefixed, func(rt *route) bool { return rt.pattern == pattern }) {
		return
	}
	classes := r.policy.Classes
	rt := &route{pattern: pattern, projections: make([]projection, len(classes)), sketches: make([]projection, len(classes))}
	for _, c := range classes {
		rt.flows = append(rt.flows, r.ledger.flows.hold(r, flowKey{pattern, c.Name}))
	}
	for _, target := range r.policy.Targets {
		model := bestMatch(target.Models, pattern)
		if model == nil {
			continue
		}
		key := deploymentKey{nodeKey{target.Name, target.Address}, model.Pattern, model.Upstream}
		o := &option{site: r.sites[target.Name], route: rt, model: model}
		o.deployment = r.ledger.deployments.hold(r, key)
		for _, c := range classes {
			o.lanes = append(o.lanes, r.ledger.lanes.hold(r, laneKey{key, c.Name}))
		}
		rt.options = append(rt.options, o)
		o.options = append(o.options, o)
	}
	slices.SortStableFunc(rt.options, comparePlacement)
	for i, o := range rt.options[1:] {
		o.position = i + 1
		if o.rank = rt.options[i].rank; comparePlacement(rt.options[i], o) != 0 {
			o.rank++
		}
	}
	if isWildcard(pattern) {
		r.prefixed = append(r.prefixed, rt)
	} else {
		r.exact[pattern] = rt
	}
}

func comparePlacement(a, b *option) int {
	switch {
	case a.Tier != b.Tier:
		return cmp.Compare(a.Tier, b.Tier)
	case a.remote == b.remote:
		return 0
	case b.remote:
		return -1
	}
	return 1
}

func isWildcard(pattern string) bool { return strings.HasSuffix(pattern, "*") }

func matchesPrefix(pattern, name string) bool {
	return isWildcard(pattern) && strings.HasPrefix(name, pattern[:len(pattern)-1])
}

// bestMatch prefers the exact name, then the longest prefix.
func bestMatch(models []Model, name string) (best *Model) {
	for i := range models {
		model := &models[i]
		if model.Pattern == name {
			return model
		}
		if matchesPrefix(model.Pattern, name) && (best == nil || len(model.Pattern) > len(best.Pattern)) {
			best = model
		}
	}
	return best
}

func (r *Router) route(model string) *route {
	if rt := r.exact[model]; rt != nil {
		return rt
	}
	for _, rt := range r.prefixed {
		if matchesPrefix(rt.pattern, model) {
			return rt
		}
	}
	return nil
}

// Pattern gives the configured pattern under which a client's model name is routed.
func (r *Router) Pattern(model string) (pattern string, ok bool) {
	if rt := r.route(model); rt != nil {
		return rt.pattern, true
	}
	return "", false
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

// seat is one class on one option: the unit that is admitted or excluded.
type seat struct {
	router *Router
	*option
	class *class
	// reduced says that the request is capped or trimmed. Such requests have windows of their own.
	reduced bool
}

func (s seat) lane() *lane { return s.lanes[s.class.index] }

func (s seat) flow() *flow { return s.route.flows[s.class.index] }

// upstreamName is the target's name for the model that a client asked for.
func (o *option) upstreamName(requested string) string { return cmp.Or(o.model.Upstream, requested) }

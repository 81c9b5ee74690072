package admission

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// route lists the options for all model names that match the same patterns.
type route struct {
	pattern string
	// options is ordered by placement: tier, then the local region.
	options   []*option
	flows     []*flow      // by class
	weighings [][]weighing // by class, then position
	// firstWeighedAt is where the age of the route counts from.
	firstWeighedAt time.Time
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
	for _, c := range classes {
		rt.weighings = append(rt.weighings, newWeighings(len(rt.options), len(c.Objectives)))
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
	case a.target.Tier != b.target.Tier:
		return cmp.Compare(a.target.Tier, b.target.Tier)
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

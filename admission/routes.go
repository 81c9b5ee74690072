package admission

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// smallPolicy is the most backends, counted as classes times the models of all targets, that are bound in advance.
const smallPolicy = 2000

// Large reports a policy that pays only for what is in use. A class's route to a model is then
// bound, probed and reported from its first request on, and a status lists only some of its targets.
func (p *Policy) Large() bool {
	models := 0
	for i := range p.Targets {
		models += len(p.Targets[i].Models)
	}
	return models*len(p.Classes) > smallPolicy
}

// routeSet holds the routes to one pattern, or to one model under a wildcard: at most one for each class.
type routeSet struct {
	pattern, name string
	routes        []*route
	holds         holds
}

// route is one class's way to the models that match one pattern.
type route struct {
	router *Router
	// name is the pattern, or one model under it.
	pattern, name string
	class         *class
	traffic       *traffic
	// backends is ordered by placement: tier, then the local region.
	backends []*backend
}

// backend is one target in one route: the unit that is admitted or excluded.
type backend struct {
	*health
	*pool
	route      *route
	target     *target
	model      *Model
	deployment *deployment
	// rank is equal for equally placed backends, and position is the index in the route.
	rank, position int
	// siblings holds the same deployment's backend in each route of the set.
	siblings []*backend
}

func (r *Router) newSet(pattern, name string) *routeSet {
	set := &routeSet{pattern: pattern, name: name}
	for i := 0; !r.large && i < len(r.classes); i++ {
		r.bindRoute(set, r.classes[i])
	}
	return set
}

// routeIn finds a class's route, and binds it if this is its first use. It is nil for an unknown class.
func (r *Router) routeIn(set *routeSet, className string) *route {
	if rt := set.find(className); rt != nil {
		return rt
	}
	if at := slices.IndexFunc(r.classes, func(c *class) bool { return c.Name == className }); at >= 0 {
		return r.bindRoute(set, r.classes[at])
	}
	return nil
}

func (s *routeSet) find(className string) *route {
	for _, rt := range s.routes {
		if rt.class.Name == className {
			return rt
		}
	}
	return nil
}

func (r *Router) bindRoute(set *routeSet, c *class) *route {
	l, h := r.ledger, &set.holds
	rt := &route{router: r, pattern: set.pattern, name: set.name, class: c, traffic: l.traffics.hold(h, key{pattern: set.pattern, model: set.name, class: c.Name})}
	serving := slices.DeleteFunc(slices.Clone(r.targets), func(t *target) bool { return BestMatch(t.Models, set.pattern) == nil })
	slices.SortStableFunc(serving, comparePlacement)
	rank := 0
	for position, t := range serving {
		if position > 0 && comparePlacement(serving[position-1], t) != 0 {
			rank++
		}
		model := BestMatch(t.Models, set.pattern)
		b := &backend{route: rt, target: t, model: model, pool: t.pools[model.Pattern], rank: rank, position: position}
		k := key{target: t.Name, address: t.Address, pattern: model.Pattern, model: b.upstreamName(set.name)}
		b.deployment = l.deployments.hold(h, k)
		k.class = c.Name
		b.health = l.healths.hold(h, k)
		rt.backends, t.backends = append(rt.backends, b), append(t.backends, b)
		set.introduce(b)
	}
	set.routes = append(set.routes, rt)
	if r.closed {
		// A request that outlives its configuration must keep nothing in the ledger.
		h.release()
	}
	return rt
}

// introduce makes a new backend known to its siblings.
func (s *routeSet) introduce(b *backend) {
	var siblings []*backend
	if len(s.routes) > 0 {
		siblings = s.routes[0].backends[b.position].siblings
	}
	siblings = append(siblings, b)
	for _, sibling := range siblings {
		sibling.siblings = siblings
	}
}

// inheritRoutes takes over the models that an earlier configuration has named, and the routes that it has used.
func (r *Router) inheritRoutes() {
	traffics := r.ledger.traffics.items
	for _, k := range slices.SortedFunc(maps.Keys(traffics), func(a, b key) int { return cmp.Or(cmp.Compare(a.model, b.model), cmp.Compare(a.class, b.class)) }) {
		pattern, _ := r.Pattern(k.model)
		if k.pattern != pattern {
			continue
		}
		if named := r.named[pattern]; named != nil && k.model != pattern && named[k.model] == nil && len(named) < mostModels {
			named[k.model] = r.newSet(pattern, k.model)
		}
		if !traffics[k].value.usedAt.IsZero() {
			r.route(&Request{Model: k.model, Class: k.class})
		}
	}
}

// set is nil for an unknown model.
func (r *Router) set(model string) *routeSet {
	pattern, _ := r.Pattern(model)
	return cmp.Or(r.named[pattern][model], r.patterns[pattern])
}

// route is nil for an unknown model or class.
func (r *Router) route(request *Request) *route {
	if set := r.set(request.Model); set != nil {
		return r.routeIn(set, request.Class)
	}
	return nil
}

// Pattern gives the configured pattern under which a client's model name is routed.
func (r *Router) Pattern(model string) (pattern string, ok bool) {
	if r.patterns[model] != nil {
		return model, true
	}
	for _, wildcard := range r.wildcards {
		if matchesPrefix(wildcard, model) {
			return wildcard, true
		}
	}
	return "", false
}

func comparePlacement(a, b *target) int {
	switch {
	case a.Tier != b.Tier || a.remote == b.remote:
		return cmp.Compare(a.Tier, b.Tier)
	case b.remote:
		return -1
	}
	return 1
}

func isWildcard(pattern string) bool { return strings.HasSuffix(pattern, "*") }

func matchesPrefix(pattern, name string) bool {
	return isWildcard(pattern) && strings.HasPrefix(name, pattern[:len(pattern)-1])
}

// BestMatch finds a target's entry for a model, or nil. It prefers the exact name, then the longest prefix.
func BestMatch(models []Model, name string) (best *Model) {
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

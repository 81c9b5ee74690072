package admission

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

// Decision records one change of state.
type Decision struct {
	At time.Time
	// Kind is a State that the target entered, or one of "cooldown", "held",
	// "limited", "shifted", "checked", "drained" and "undrained".
	Kind string
	// Model is the configured pattern. Class is empty when all classes are affected.
	Target, Model, Class string
	// Gate is the gate that failed, if one did.
	Gate Gate
	// Reason is a sentence with the numbers. It holds no text from a client or provider.
	Reason string
	// From is the target that traffic left in a shift.
	From string
	// Predicted is the tail that admitted a fallback, and Measured the one that it then showed.
	// In an exclusion for lateness, Measured is the last time that broke Threshold;
	// for an attempt with no answer yet, that is its wait so far.
	Predicted, Measured, Threshold time.Duration
	// Objective is the one that these times concern, as it is configured.
	Objective string
}

// Listener hears a router's news, with no lock held. Either function may be nil.
type Listener struct {
	OnDecision func(Decision)
	// OnCooldown hears of each pause that a target asks of this instance, unless it binds only one caller's key or tier.
	OnCooldown func(Cooldown)
}

// Router applies one policy to a ledger.
type Router struct {
	ledger      *Ledger
	listener    Listener
	localRegion string
	classes     []*class
	targets     []*target
	// routes has one route for each class, by pattern. wildcards lists those patterns, longest first.
	routes    map[string][]*route
	wildcards []string
	// named holds, for each wildcard, the models that have routes of their own.
	named  map[string]map[string]*namedModel
	holds  holds
	closed bool
}

// target is a Target with its state.
type target struct {
	*Target
	*server
	drained *bool
	// region is the target's own, or else the local one.
	region string
	remote bool
	seed   uint64
	// backends holds its entry in every route.
	backends []*backend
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
	// siblings holds the same deployment's backend for every class.
	siblings []*backend
}

// Bind applies a policy. It changes no evidence, so a policy that is bound and
// then rejected leaves no trace. The policy must not be changed afterwards.
func (l *Ledger) Bind(policy Policy, listener Listener) (*Router, error) {
	if err := policy.check(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &Router{ledger: l, listener: listener, localRegion: policy.LocalRegion, routes: make(map[string][]*route), named: make(map[string]map[string]*namedModel)}
	for i := range policy.Classes {
		r.classes = append(r.classes, newClass(&policy.Classes[i]))
	}
	for i := range policy.Targets {
		t := &policy.Targets[i]
		region := cmp.Or(t.Region, r.localRegion)
		r.targets = append(r.targets, &target{
			Target: t, server: l.servers.hold(&r.holds, key{target: t.Name, address: t.Address}), drained: l.drains.hold(&r.holds, key{target: t.Name}),
			region: region, remote: r.localRegion != "" && region != r.localRegion, seed: xxhash.Sum64String(t.Name),
		})
	}
	for _, t := range r.targets {
		for _, model := range t.Models {
			r.bindPattern(model.Pattern)
		}
	}
	slices.SortStableFunc(r.wildcards, func(a, b string) int { return len(b) - len(a) })
	r.inheritModels()
	return r, nil
}

func (r *Router) bindPattern(pattern string) {
	if r.routes[pattern] != nil {
		return
	}
	if isWildcard(pattern) {
		r.wildcards, r.named[pattern] = append(r.wildcards, pattern), make(map[string]*namedModel)
	}
	r.routes[pattern] = r.bindRoutes(pattern, pattern, &r.holds)
}

// bindRoutes makes a route for each class. name is the pattern, or one model under it.
func (r *Router) bindRoutes(pattern, name string, h *holds) (routes []*route) {
	l := r.ledger
	for _, c := range r.classes {
		routes = append(routes, &route{router: r, pattern: pattern, name: name, class: c, traffic: l.traffics.hold(h, key{pattern: pattern, model: name, class: c.Name})})
	}
	serving := slices.DeleteFunc(slices.Clone(r.targets), func(t *target) bool { return bestMatch(t.Models, pattern) == nil })
	slices.SortStableFunc(serving, comparePlacement)
	rank := 0
	for position, t := range serving {
		if position > 0 && comparePlacement(serving[position-1], t) != 0 {
			rank++
		}
		model, siblings := bestMatch(t.Models, pattern), make([]*backend, len(r.classes))
		for i, rt := range routes {
			k := key{target: t.Name, address: t.Address, pattern: model.Pattern, model: model.Upstream}
			b := &backend{route: rt, target: t, model: model, pool: l.pools.hold(h, k), rank: rank, position: position, siblings: siblings}
			k.model = b.upstreamName(name)
			b.deployment = l.deployments.hold(h, k)
			k.class = rt.class.Name
			b.health = l.healths.hold(h, k)
			siblings[i], rt.backends, t.backends = b, append(rt.backends, b), append(t.backends, b)
		}
	}
	return routes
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

// Pattern gives the configured pattern under which a client's model name is routed.
func (r *Router) Pattern(model string) (pattern string, ok bool) {
	if r.routes[model] != nil {
		return model, true
	}
	for _, wildcard := range r.wildcards {
		if matchesPrefix(wildcard, model) {
			return wildcard, true
		}
	}
	return "", false
}

// route is nil for an unknown model or class.
func (r *Router) route(request *Request) *route {
	pattern, _ := r.Pattern(request.Model)
	routes := r.routes[pattern]
	if m := r.named[pattern][request.Model]; m != nil {
		routes = m.routes
	}
	for _, rt := range routes {
		if rt.class.Name == request.Class {
			return rt
		}
	}
	return nil
}

// target is nil for an unknown name.
func (r *Router) target(name string) *target {
	for _, t := range r.targets {
		if t.Name == name {
			return t
		}
	}
	return nil
}

// Close drops the state that no other router holds. Races that have begun still run to their end.
func (r *Router) Close() {
	r.lock()
	defer r.unlock()
	r.holds.release()
	for _, named := range r.named {
		for _, m := range named {
			m.holds.release()
		}
	}
	r.closed = true
}

func (r *Router) lock() { r.ledger.mu.Lock() }

// unlock also delivers the news gathered under the lock.
func (r *Router) unlock() {
	decisions, cooldowns := r.ledger.decisions, r.ledger.cooldowns
	r.ledger.decisions, r.ledger.cooldowns = nil, nil
	r.ledger.mu.Unlock()
	deliver(decisions, r.listener.OnDecision)
	deliver(cooldowns, r.listener.OnCooldown)
}

func deliver[T any](news []T, to func(T)) {
	for i := 0; to != nil && i < len(news); i++ {
		to(news[i])
	}
}

func (r *Router) decide(d Decision) { r.ledger.decisions = append(r.ledger.decisions, d) }

// decide records a decision about the backend's model, for all classes unless it names one.
func (b *backend) decide(d Decision, now time.Time) {
	d.At, d.Target, d.Model = now, b.target.Name, b.model.Pattern
	if b.route.name != b.route.pattern && d.Class != "" {
		d.Reason += " (for one model under the pattern)"
	}
	b.route.router.decide(d)
}

package admission

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// mostModels bounds the models under one wildcard that have state of their own. Further names share the wildcard's.
	mostModels = 32
	// longestModelName is more than any real one needs.
	longestModelName = 256
)

// namedModel is one model under a wildcard, so that its faults and its times are not taken for the others'.
type namedModel struct {
	routes []*route // by class
	holds  holds
}

// name gives a model under a wildcard routes of its own, if there is room or one can be spared.
func (r *Router) name(model string, now time.Time) {
	pattern, _ := r.Pattern(model)
	named := r.named[pattern]
	if r.closed || named == nil || named[model] != nil || isWildcard(model) || len(model) > longestModelName {
		return
	}
	if len(named) >= mostModels {
		spare, found := "", false
		for name, m := range named {
			if m.spare(now) && (!found || cmp.Or(m.usedAt().Compare(named[spare].usedAt()), cmp.Compare(name, spare)) < 0) {
				spare, found = name, true
			}
		}
		if !found {
			return
		}
		r.unbind(named[spare])
		delete(named, spare)
	}
	r.bindModel(pattern, strings.Clone(model))
}

func (r *Router) bindModel(pattern, model string) {
	m := new(namedModel)
	m.routes = r.bindRoutes(pattern, model, &m.holds)
	r.named[pattern][model] = m
}

// inheritModels takes over the models that an earlier configuration has named.
func (r *Router) inheritModels() {
	keys := slices.SortedFunc(maps.Keys(r.ledger.traffics.items), func(a, b key) int { return cmp.Compare(a.model, b.model) })
	for _, k := range keys {
		pattern, _ := r.Pattern(k.model)
		if named := r.named[pattern]; named != nil && k.model != k.pattern && k.pattern == pattern && named[k.model] == nil && len(named) < mostModels {
			r.bindModel(pattern, k.model)
		}
	}
}

func (r *Router) unbind(m *namedModel) {
	m.holds.release()
	for _, t := range r.targets {
		t.backends = slices.DeleteFunc(t.backends, func(b *backend) bool { return slices.Contains(m.routes, b.route) })
	}
}

func (m *namedModel) usedAt() (latest time.Time) {
	for _, rt := range m.routes {
		if rt.traffic.usedAt.After(latest) {
			latest = rt.traffic.usedAt
		}
	}
	return latest
}

// spare reports that the model is idle, or has never been answered: made-up names cannot push out real ones.
func (m *namedModel) spare(now time.Time) bool {
	return !slices.ContainsFunc(m.routes, func(rt *route) bool {
		return rt.traffic.inFlight > 0 || rt.traffic.api != "" && stats.Within(rt.traffic.usedAt, now, recentUse)
	})
}

// busiest is the route that speaks for a pattern's in the status.
func (rt *route) busiest(now time.Time) *route {
	chosen := rt
	for _, m := range rt.router.named[rt.pattern] {
		other := m.routes[slices.Index(rt.router.classes, rt.class)]
		if cmp.Or(cmp.Compare(other.traffic.attempts.PerSecond(now), chosen.traffic.attempts.PerSecond(now)), other.traffic.usedAt.Compare(chosen.traffic.usedAt)) > 0 {
			chosen = other
		}
	}
	return chosen
}

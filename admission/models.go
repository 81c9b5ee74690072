package admission

import (
	"cmp"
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

// name gives a model under a wildcard routes of its own, so that its faults and its times
// are not taken for the others'. It needs room, or a model that can be spared.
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
	model = strings.Clone(model)
	named[model] = r.newSet(pattern, model)
}

func (r *Router) unbind(m *routeSet) {
	m.holds.release()
	for _, t := range r.targets {
		t.backends = slices.DeleteFunc(t.backends, func(b *backend) bool { return slices.Contains(m.routes, b.route) })
	}
}

func (m *routeSet) usedAt() (latest time.Time) {
	for _, rt := range m.routes {
		if rt.traffic.usedAt.After(latest) {
			latest = rt.traffic.usedAt
		}
	}
	return latest
}

// spare reports that the model is idle, or has never been answered: made-up names cannot push out real ones.
func (m *routeSet) spare(now time.Time) bool {
	return !slices.ContainsFunc(m.routes, func(rt *route) bool {
		return rt.traffic.inFlight > 0 || rt.traffic.api != "" && stats.Within(rt.traffic.usedAt, now, recentUse)
	})
}

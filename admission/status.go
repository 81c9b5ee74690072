package admission

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// mostListed bounds the targets in the status of one model under a large policy, first choices apart.
const mostListed = 8

// RouteStatus is how the targets stand for one pattern and class.
type RouteStatus struct {
	Model, Class string
	// Explanation is for a short request, on any API that each target speaks. It is streamed unless none of the route's are.
	Explanation
	// HedgeBudget is the number of hedges and repeats that may start now, out of HedgeBurst.
	HedgeBudget, HedgeBurst float64
	// InUse says that a request came in the last 15 minutes.
	InUse bool
}

// Status describes each pattern, in order of name, for each class.
func (r *Router) Status(now time.Time) (routes []RouteStatus) {
	for _, pattern := range slices.Sorted(maps.Keys(r.patterns)) {
		speakers := r.speakers(pattern, now)
		listed := r.listed(speakers, now)
		for _, rt := range speakers {
			routes = append(routes, rt.status(listed, now))
		}
	}
	return routes
}

// speakers gives, for each class, the route that speaks for a pattern: its own, or that of the busiest model under it.
func (r *Router) speakers(pattern string, now time.Time) (routes []*route) {
	r.lock()
	defer r.unlock()
	for _, c := range r.classes {
		chosen := r.patterns[pattern].find(c.Name)
		for _, set := range r.named[pattern] {
			if other := set.find(c.Name); other != nil && (chosen == nil || other.traffic.busierThan(chosen.traffic, now)) {
				chosen = other
			}
		}
		if chosen != nil && (!r.large || stats.Within(chosen.traffic.usedAt, now, recentUse)) {
			routes = append(routes, chosen)
		}
	}
	return routes
}

func (t *traffic) busierThan(other *traffic, now time.Time) bool {
	return cmp.Or(cmp.Compare(t.attempts.PerSecond(now), other.attempts.PerSecond(now)), t.usedAt.Compare(other.usedAt)) > 0
}

// listed picks the targets that a reader most needs to see, the same for all classes. It is nil if that is all of them.
func (r *Router) listed(routes []*route, now time.Time) []*target {
	if !r.large || len(routes) == 0 || len(routes[0].backends) <= mostListed {
		return nil
	}
	var firstChoices, troubled, busy, others []*target
	for _, rt := range routes {
		r.lock()
		q := rt.typicalQuery(now)
		all, _ := q.candidates(now)
		if chosen := all.best(&q, (*candidate).available); chosen != nil {
			firstChoices = append(firstChoices, chosen.target)
		}
		for i := range all {
			switch c := &all[i]; {
			case c.readiness != pass, c.status.Excluded:
				troubled = append(troubled, c.target)
			case c.carrying:
				busy = append(busy, c.target)
			default:
				others = append(others, c.target)
			}
		}
		r.unlock()
	}
	listed := firstChoices
	for _, t := range slices.Concat(troubled, busy, others) {
		if len(listed) < len(firstChoices)+mostListed && !slices.Contains(listed, t) {
			listed = append(listed, t)
		}
	}
	return listed
}

func (rt *route) typicalQuery(now time.Time) query {
	t := rt.traffic
	// Before any request, probes that show no first token mark a model for embeddings.
	probes := &rt.backends[0].deployment.probing.windows
	plain := t.onlyPlain(now) || probes[total].Samples() > 0 && probes[firstToken].Samples() == 0
	return newQuery(Request{Model: cmp.Or(t.model, rt.name), Stream: !plain, Effort: efforts[t.kind.effort], Conversation: 1, Credential: 1}, rt, now)
}

// status takes the lock for itself, so that a large status does not hold up requests.
func (rt *route) status(listed []*target, now time.Time) RouteStatus {
	rt.router.lock()
	defer rt.router.unlock()
	t, q := rt.traffic, rt.typicalQuery(now)
	burst := t.burst(q.usualPatience, now)
	return RouteStatus{
		Model: rt.pattern, Class: rt.class.Name, Explanation: q.explain(listed, now),
		HedgeBudget: t.budget.Left(burst, now), HedgeBurst: burst, InUse: stats.Within(t.usedAt, now, recentUse),
	}
}

// TargetStatus is what holds of a target for every model and class.
type TargetStatus struct {
	InFlight int
	Drained  bool
}

// Targets follows the order of the policy.
func (r *Router) Targets() []TargetStatus {
	r.lock()
	defer r.unlock()
	all := make([]TargetStatus, len(r.targets))
	for i, t := range r.targets {
		all[i] = TargetStatus{t.slots.InFlight(), *t.drained}
	}
	return all
}

// Trouble is a target that a route's traffic is kept from, in whole or in part, though it is placed to have it.
type Trouble struct{ Target, Model, Class string }

// Troubles looks at the routes in use. A fallback counts only if every better-placed target is in trouble too. A drain is no trouble,
// and a target that lacks the route's API does not count.
func (r *Router) Troubles(now time.Time) (troubles []Trouble) {
	for pattern, own := range r.patterns {
		r.lock()
		for _, set := range slices.AppendSeq([]*routeSet{own}, maps.Values(r.named[pattern])) {
			for _, rt := range set.routes {
				troubles = rt.appendTroubles(troubles, now)
			}
		}
		r.unlock()
	}
	return troubles
}

func (rt *route) appendTroubles(troubles []Trouble, now time.Time) []Trouble {
	if !stats.Within(rt.traffic.usedAt, now, recentUse) {
		return troubles
	}
	var well *backend
	for _, b := range rt.backends {
		switch {
		case well != nil && b.rank > well.rank:
			return troubles
		case *b.target.drained, rt.traffic.api != "" && b.model.apiFor(rt.traffic.api) == "":
		case b.out(now), b.breakerStatus(now).RampShare < 1:
			troubles = append(troubles, Trouble{b.target.Name, rt.pattern, rt.class.Name})
		default:
			well = b
		}
	}
	return troubles
}

// out reports that the target can take none of the class's requests, for a reason other than load or a drain.
func (b *backend) out(now time.Time) bool {
	return b.breaker.Excluded() || b.target.dependency != "" || b.target.credential != "" || b.spentOnClass(now) ||
		b.quotas.Cooldown(limit.Key{Model: b.upstreamName(b.route.traffic.model)}).Running(now)
}

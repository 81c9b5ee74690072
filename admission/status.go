package admission

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Lineup is how the targets stand for one pattern and class.
type Lineup struct {
	Model, Class string
	// Explanation is for a short streamed request, on any API that each target speaks.
	Explanation
	Objectives []Objective
	// HedgeBudget is the number of hedges and repeats that may start now, out of HedgeBurst.
	HedgeBudget, HedgeBurst float64
	// InUse says that a request came in the last 15 minutes.
	InUse bool
}

// Status gives a lineup for each pattern, in order of name, and each class. It changes nothing.
func (r *Router) Status(now time.Time) (lineups []Lineup) {
	routes := slices.AppendSeq(slices.Clone(r.prefixed), maps.Values(r.exact))
	slices.SortFunc(routes, func(a, b *route) int { return cmp.Compare(a.pattern, b.pattern) })
	for _, rt := range routes {
		for _, c := range r.classes {
			lineups = append(lineups, r.lineup(rt, c, now))
		}
	}
	return lineups
}

// lineup takes the lock for itself, so that a large status does not hold up requests.
func (r *Router) lineup(rt *route, c *class, now time.Time) Lineup {
	r.lock()
	defer r.unlock()
	f := rt.flows[c.index]
	race := r.glance(Request{Class: c.Name, Model: cmp.Or(f.model, rt.pattern), Stream: true, Conversation: 1, Credential: 1}, rt, now)
	burst := f.burst(race.usualPatience, now)
	return Lineup{
		Model: rt.pattern, Class: c.Name, Explanation: race.explain(now), Objectives: slices.Clone(c.Objectives),
		HedgeBudget: min(burst, max(0, burst-f.spent+f.earnedByClock(now))), HedgeBurst: burst,
		InUse: within(f.usedAt, now, recentUse),
	}
}

// HasRoom reports whether a race for the request would start an attempt now. It changes nothing.
func (r *Router) HasRoom(request Request, now time.Time) bool {
	rt := r.route(request.Model)
	if rt == nil {
		return false
	}
	r.lock()
	defer r.unlock()
	race := r.glance(request, rt, now)
	standings := race.survey(false, now)
	if race.best(standings, (*standing).available) != nil {
		return true
	}
	return !request.Background && (race.returning(standings) != nil || race.overflow(standings, now) != nil)
}

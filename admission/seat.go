package admission

import "cmp"

// seat is one class on one option: the unit that is admitted or excluded.
type seat struct {
	router *Router
	*option
	class *class
	// reduced says that the request is capped or trimmed. Such requests have windows of their own.
	reduced bool
	// relaxed says that it is judged against looser objectives.
	relaxed bool
}

func (s seat) lane() *lane { return s.lanes[s.class.index] }

func (s seat) flow() *flow { return s.route.flows[s.class.index] }

// upstreamName is the target's name for the model that a client asked for.
func (o *option) upstreamName(requested string) string { return cmp.Or(o.model.Upstream, requested) }

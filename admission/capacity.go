package admission

import (
	"math"
	"time"
)

// projectionAge is how long a spread of demand over the targets is reused.
const projectionAge = 50 * time.Millisecond

// hasFreeSlot holds the configured capacities, which are never exceeded.
func (o *option) hasFreeSlot(now time.Time) bool {
	return o.node.inFlight < o.node.slots(o.target.Capacity, now) && o.deployment.inFlight < o.deployment.slots(o.model.Capacity, now)
}

// configuredSlots is the lower of the two capacities as far as this instance may use them, or unlimited.
func (o *option) configuredSlots(now time.Time) int {
	return min(o.node.slots(o.target.Capacity, now), o.deployment.slots(o.model.Capacity, now))
}

func (r *Race) capacityGate(o *option, now time.Time) code {
	n, d := o.node, o.deployment
	learned := d.crowding.slots(now)
	switch {
	case !o.hasFreeSlot(now):
		return codeFull
	case o.target.Capacity > 0 && n.inFlight+r.reserved(o, false, now) >= n.slots(o.target.Capacity, now),
		o.model.Capacity > 0 && d.inFlight+r.reserved(o, true, now) >= d.slots(o.model.Capacity, now):
		return codeReserved
	case learned > 0 && d.inFlight+r.reserved(o, true, now) >= learned:
		return codeCrowded
	case n.queue.limited && n.queue.full(n.inFlight-r.harmlessQueue(o), now):
		return codeQueueing
	case !r.quota(o).covers(r.tokens(), r.request.Background, now):
		return codeRateLimit
	case r.request.Background && o.yieldsToLive(now):
		return codeYielding
	}
	return pass
}

// harmlessQueue is the queue that a full target clears in a small part of the
// objective. With none at all, a small server would stand idle between arrivals.
func (r *Race) harmlessQueue(o *option) int {
	if r.objective == nil || r.flow.duration == 0 || r.request.Background {
		return 0
	}
	return int(math.Round(float64(o.node.queue.ceiling) * min(0.25, float64(r.limit/8)/float64(r.flow.duration))))
}

// tokens is what a rate limit charges: providers count the output limit up front.
func (r *Race) tokens() int { return r.request.PromptTokens + r.request.MaxOutput }

// reserved counts the slots here that higher priorities are expected to need and do
// not yet hold. For a job, all live traffic has the higher priority.
func (r *Race) reserved(here *option, sameModelOnly bool, now time.Time) (slots int) {
	for _, rival := range r.router.classes {
		if rival.Priority <= r.class.Priority && !r.request.Background {
			continue
		}
		for _, o := range here.options {
			if !sameModelOnly || o.deployment == here.deployment {
				slots += max(0, r.projected(o.route, rival, now)[o.position]-o.lanes[rival.index].inFlight)
			}
		}
	}
	return slots
}

// projection is the number of slots that one class is expected to need at each option of a route.
type projection struct {
	slots []int
	at    time.Time
	// glance is the hypothetical race for which a sketch was made.
	glance uint64
}

func (r *Race) projected(rt *route, c *class, now time.Time) []int {
	p := &rt.projections[c.index]
	if within(p.at, now, projectionAge) {
		return p.slots
	}
	if r.hypothetical {
		if p = &rt.sketches[c.index]; p.glance == r.router.glances {
			return p.slots
		}
	}
	p.slots, p.at, p.glance = r.router.project(p.slots[:0], rt, c, now), now, r.router.glances
	return p.slots
}

// project spreads a class's demand over the targets that it would use now, best
// placed first. Load that an outage redirects thus claims its room at once.
func (r *Router) project(slots []int, rt *route, c *class, now time.Time) []int {
	left := withMargin(rt.flows[c.index].demand(now))
	usable := func(o *option) float64 { return seat{router: r, option: o, class: c}.usableSlots(now) }
	for start, end := 0, 0; start < len(rt.options); start = end {
		room := 0.0
		for end = start; end < len(rt.options) && rt.options[end].rank == rt.options[start].rank; end++ {
			room += usable(rt.options[end])
		}
		taken := min(left, room)
		for _, o := range rt.options[start:end] {
			needed := 0
			if taken > 0 && !math.IsInf(room, 1) {
				needed = int(math.Round(taken * usable(o) / room))
			}
			slots = append(slots, needed)
		}
		// A recovering target's conversations are still elsewhere, so they keep their claim there too.
		if !rt.options[start].lanes[c.index].recovering {
			left -= taken
		}
	}
	return slots
}

// usableSlots is 0 for a target that the class cannot use, and infinite for one with no known limit.
func (s seat) usableSlots(now time.Time) float64 {
	d := s.deployment
	if s.lane().excluded || s.node.dependency != "" || *s.drained || d.stalled() ||
		d.quotas.find(quotaKey{model: s.upstreamName(s.flow().model)}).cooling(now) ||
		s.rank > 0 && !s.carrying(now) && s.judgeTail(s.class.Objectives, now).code != pass {
		return 0
	}
	slots := s.configuredSlots(now)
	if learned := d.crowding.slots(now); learned > 0 {
		slots = min(slots, learned)
	}
	if slots == unlimited {
		return math.Inf(1)
	}
	return float64(slots)
}

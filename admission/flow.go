package admission

import (
	"fmt"
	"math"
	"time"
)

const (
	// budgetShare is the share of requests that may be hedged or repeated.
	budgetShare = 0.1
	leastBurst  = 10
	// projectionAge is how long a spread of demand over the targets is reused.
	projectionAge = 50 * time.Millisecond
)

// flow is the state of one class's traffic for one route, across all targets.
type flow struct {
	// attempts meters what the targets are sent, retries included.
	attempts meter
	inFlight int
	// duration is how long an answer holds its slot, and handling our own time before a first attempt.
	duration, handling time.Duration
	// spent is what hedges and repeats have drawn from the budget.
	spent float64

	// overflowedAt is when a request last found every usable target busy.
	overflowedAt time.Time

	firstUsedAt, usedAt time.Time
	// model and api were last answered, and so are what a probe asks for.
	model, api string
	// cost is what the class takes beyond a probe, by metric.
	cost [len(metrics)]time.Duration

	// leader is the first-choice target, and leaderRank its placement.
	leader     string
	leaderRank int
	// shiftedAt is when traffic left home; it is cleared once traffic has been home for a while.
	shiftedAt, awayAt time.Time
}

func (f *flow) usedFor(span time.Duration, now time.Time) bool {
	return !f.firstUsedAt.IsZero() && now.Sub(f.firstUsedAt) >= span
}

// demand is the number of slots that the flow occupies on average.
func (f *flow) demand(now time.Time) float64 {
	if f.duration == 0 {
		return float64(f.inFlight)
	}
	return f.attempts.perSecond(now) * f.duration.Seconds()
}

// withMargin adds three standard deviations of Poisson arrivals.
func withMargin(demand float64) float64 { return demand + 3*math.Sqrt(demand) }

func (f *flow) burst(objective time.Duration, now time.Time) float64 {
	return max(leastBurst, 2*f.attempts.perSecond(now)*objective.Seconds())
}

// refill credits a new request. Quiet traffic earns by the clock instead: a
// handful of backups a minute can overload nothing.
func (f *flow) refill(now time.Time) {
	f.spent = max(0, f.spent-max(budgetShare, leastBurst*now.Sub(f.usedAt).Minutes()))
}

// draw takes one extra attempt from the budget, if there is one.
func (f *flow) draw(objective time.Duration, now time.Time) bool {
	if f.spent+1 > f.burst(objective, now) {
		return false
	}
	f.spent++
	return true
}

// noteAway starts a transition, unless one began since traffic was last settled at home.
func (f *flow) noteAway(transition time.Duration, now time.Time) {
	if !within(f.awayAt, now, max(transition, time.Minute)) {
		f.shiftedAt = now
	}
	f.awayAt = now
}

// inTransition reports whether admission is looser for the class just now.
func (f *flow) inTransition(c *class, now time.Time) bool {
	return c.Transition > 0 && within(f.shiftedAt, now, c.Transition)
}

// noteLeader records a shift when the first choice moves to another placement,
// or away from a target that is out.
func (s seat) noteLeader(now time.Time) {
	f := s.flow()
	if f.leader == s.Name {
		return
	}
	from, moved := f.leader, f.leaderRank != s.rank
	for _, o := range s.route.options {
		if o.Name == from && o.lanes[s.class.index].excluded {
			moved = true
		}
	}
	if from != "" && !moved {
		return
	}
	f.leader, f.leaderRank = s.Name, s.rank
	if from != "" {
		s.decide(Decision{
			Kind: "shifted", From: from, Predicted: s.lane().forecast.predicted,
			Reason: fmt.Sprintf("the first choice moved from %s to %s", from, s.Name),
		}, now)
	}
}

// reserved counts the slots here that higher priorities are expected to need and do not yet hold.
func (s seat) reserved(sameModelOnly bool, now time.Time) (slots int) {
	for _, rival := range s.router.classes {
		if rival.Priority <= s.class.Priority {
			continue
		}
		for _, o := range s.options {
			if sameModelOnly && o.deployment != s.deployment {
				continue
			}
			s.router.project(o.route, rival, now)
			slots += max(0, o.projected[rival.index]-o.lanes[rival.index].inFlight)
		}
	}
	return slots
}

// project spreads a class's demand over the targets that it would use now, best
// placed first. Load that an outage redirects thus claims its room at once.
func (r *Router) project(rt *route, c *class, now time.Time) {
	if within(rt.projectedAt[c.index], now, projectionAge) {
		return
	}
	rt.projectedAt[c.index] = now
	left := withMargin(rt.flows[c.index].demand(now))
	for start, end := 0, 0; start < len(rt.options); start = end {
		room := 0.0
		for end = start; end < len(rt.options) && rt.options[end].rank == rt.options[start].rank; end++ {
			room += seat{r, rt.options[end], c}.usableSlots(now)
		}
		taken := min(left, room)
		for _, o := range rt.options[start:end] {
			o.projected[c.index] = 0
			if room > 0 && !math.IsInf(room, 1) {
				o.projected[c.index] = int(math.Round(taken * seat{r, o, c}.usableSlots(now) / room))
			}
		}
		// A recovering target's conversations are still elsewhere, so they keep their claim there too.
		if !rt.options[start].lanes[c.index].recovering {
			left -= taken
		}
	}
}

// usableSlots is 0 for a target that the class cannot use, and infinite for one with no known limit.
func (s seat) usableSlots(now time.Time) float64 {
	d := s.deployment
	if s.lane().excluded || s.node.dependency != "" || d.stalled() || d.quotas.find(s.upstreamName(s.flow().model)).cooling(now) ||
		s.rank > 0 && !s.carrying(now) && s.judgeTail(s.class.Objectives, 1, now).code != "" {
		return 0
	}
	slots := math.Inf(1)
	for _, limit := range [...]int{s.Capacity, s.model.Capacity, d.crowding.slots(now)} {
		if limit > 0 {
			slots = min(slots, float64(limit))
		}
	}
	return slots
}

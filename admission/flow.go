package admission

import (
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	// budgetShare is the share of requests that may be hedged or repeated.
	budgetShare = 0.1
	leastBurst  = 10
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

	// loosest is the first-token limit to which a request was relaxed at relaxedAt.
	loosest   time.Duration
	relaxedAt time.Time
	// refusedOffer is the last offer of a slot that none of its waiters can take.
	refusedOffer uint64

	firstUsedAt, usedAt time.Time
	// model and api were last answered, and so are what a probe asks for.
	model, api string
	// asked is the latest model requested while none has been answered.
	asked string
	// cost is what the class takes beyond a probe, by metric.
	cost [len(metrics)]time.Duration
	// revision changes with cost.
	revision uint64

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

// refill credits a new live request. Quiet traffic earns by the clock instead: a
// handful of backups a minute can overload nothing.
func (f *flow) refill(background bool, now time.Time) {
	credit := f.earnedByClock(now)
	if !background {
		credit = max(credit, budgetShare)
	}
	f.spent = max(0, f.spent-credit)
}

func (f *flow) earnedByClock(now time.Time) float64 {
	return leastBurst * max(0, now.Sub(f.usedAt)).Minutes()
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
func (r *Race) noteLeader(s seat, standings []standing, now time.Time) {
	f := r.flow
	if f.leader == s.target.Name {
		return
	}
	from, moved := f.leader, f.leaderRank != s.rank
	if old := s.router.sites[from]; old != nil && !moved {
		moved = *old.drained || slices.ContainsFunc(old.options, func(o *option) bool {
			return o.route == s.route && o.lanes[s.class.index].excluded
		})
	}
	if from != "" && !moved {
		return
	}
	if f.leader, f.leaderRank = s.target.Name, s.rank; from == "" {
		return
	}
	// A fallback that still counts as carrying from an earlier shift is checked afresh too.
	if !s.lane().forecast.pending {
		s.makeForecast(now)
	}
	decision := Decision{
		Kind: "shifted", From: from, Predicted: s.lane().forecast.predicted,
		Reason: fmt.Sprintf("the first choice moved from %s to %s, at %.1f requests a second", from, s.target.Name, f.attempts.perSecond(now)),
	}
	if at := slices.IndexFunc(standings, func(left standing) bool { return left.target.Name == from }); at >= 0 {
		decision.Gate = r.settle(&standings[at]).failedGate()
	}
	if objective := s.class.headline(); decision.Predicted > 0 && objective != nil {
		decision.Objective, decision.Threshold = objective.String(), s.class.limit(objective)
	}
	s.decide(decision, now)
}

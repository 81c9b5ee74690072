package admission

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/hedge"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// trafficWeight smooths a route's times over about twenty requests.
	trafficWeight = 0.05
	// demandDeviations of Poisson arrivals are kept free beyond the mean demand.
	demandDeviations = 3
	// settledAfter is the least time at home after which leaving starts a new transition.
	settledAfter = time.Minute
)

// traffic is the state of one route, across all targets.
type traffic struct {
	// attempts meters what the targets are sent, retries included.
	attempts stats.Meter
	inFlight int
	budget   hedge.Budget
	// duration is how long an answer holds its slot, and handling our own time before a first attempt.
	duration, handling time.Duration
	// cost is what the class takes beyond a probe, by metric.
	cost   [len(metrics)]time.Duration
	costAt [len(metrics)]time.Time
	// outputs is the usual number of events in an answer.
	outputs             float64
	firstUsedAt, usedAt time.Time
	// streamedAt and plainAt are the last live requests that were streamed, and that were not.
	streamedAt, plainAt time.Time
	// kind is that of the last stream under an Auto objective, and autoLimit what it was allowed.
	kind      kind
	autoLimit time.Duration
	// explorer is the last first attempt to get a backup while nothing was learned. vainRun counts the backups, up to vainAt, that did not help.
	explorer *Attempt
	vainRun  int
	vainAt   time.Time
	// overflowedAt is when a request last found every usable target busy.
	overflowedAt time.Time
	// loosest is the first-token limit to which a request was relaxed at relaxedAt.
	loosest   time.Duration
	relaxedAt time.Time
	// A probe asks for the model and API last answered. Until there is an answer, model is the last one requested.
	model, api string
	// leader is the first-choice target, and leaderRank its placement.
	leader     string
	leaderRank int
	// shiftedAt is when traffic left home, and awayAt when it was last away.
	shiftedAt, awayAt time.Time
}

func (t *traffic) noteUse(q *query, now time.Time) {
	t.firstUsedAt, t.usedAt = stats.Earliest(t.firstUsedAt, now), now
	if q.Stream {
		t.streamedAt = now
	} else if !q.Untimed && !q.Background {
		t.plainAt = now
	}
}

// onlyPlain reports a route whose calls, such as embeddings, are not streamed.
func (t *traffic) onlyPlain(now time.Time) bool {
	return t.plainAt.After(t.streamedAt) && !stats.Within(t.streamedAt, now, recentUse)
}

// demand is the number of slots that the traffic occupies on average.
func (t *traffic) demand(now time.Time) float64 {
	if t.duration == 0 {
		return float64(t.inFlight)
	}
	return t.attempts.PerSecond(now) * t.duration.Seconds()
}

func withMargin(demand float64) float64 { return demand + demandDeviations*math.Sqrt(demand) }

func (t *traffic) burst(objective time.Duration, now time.Time) float64 {
	return hedge.Burst(t.attempts.PerSecond(now), objective)
}

// transitionStart is when the transition began, or would begin, for a request that leaves home now.
func (rt *route) transitionStart(now time.Time) time.Time {
	if stats.Within(rt.traffic.awayAt, now, max(rt.class.Transition, settledAfter)) {
		return rt.traffic.shiftedAt
	}
	return now
}

// projections holds, for each route asked about, the slots that it is expected to need at each of its backends.
type projections map[*route][]int

// reserved counts the slots that higher priorities are expected to need and do not yet hold, at
// the backend's target and at its model. For a job, all live traffic has the higher priority.
func (p *projections) reserved(b *backend, job bool, now time.Time) (atTarget, atModel int) {
	for _, rival := range b.target.backends {
		if rival.route.class.Priority <= b.route.class.Priority && !job || !stats.Within(rival.route.traffic.usedAt, now, recentUse) {
			continue
		}
		if *p == nil {
			*p = make(projections)
		}
		if (*p)[rival.route] == nil {
			(*p)[rival.route] = rival.route.project(now)
		}
		needed := max(0, (*p)[rival.route][rival.position]-rival.inFlight)
		atTarget += needed
		if rival.pool == b.pool {
			atModel += needed
		}
	}
	return atTarget, atModel
}

// project spreads the route's demand over the targets that it would use now, best
// placed first. Load that an outage redirects thus claims its room at once.
func (rt *route) project(now time.Time) []int {
	slots, left := make([]int, len(rt.backends)), withMargin(rt.traffic.demand(now))
	for start, end := 0, 0; start < len(rt.backends) && left > 0; start = end {
		room := 0.0
		for ; end < len(rt.backends) && rt.backends[end].rank == rt.backends[start].rank; end++ {
			slots[end] = rt.backends[end].room(now)
			room += float64(slots[end])
		}
		taken := min(left, room)
		for i := start; i < end && room > 0; i++ {
			// Where a peer has no limit, it can take everything.
			slots[i] = int(math.Round(taken * float64(slots[i]) / room))
		}
		// A recovering target's conversations are still elsewhere, so they keep their claim there too.
		if !rt.backends[start].breakerStatus(now).Recovering {
			left -= taken
		}
	}
	return slots
}

// room is the number of slots that the class could use here.
func (b *backend) room(now time.Time) int {
	d := b.deployment
	if b.out(now) || *b.target.drained || d.stalled() ||
		b.rank > 0 && !b.carries(now) && b.measureFit(b.route.class.objectives, allowances{leeway: 1, auto: b.route.traffic.autoLimit}, now).slack < 0 {
		return 0
	}
	if learned := d.learned.Limit(now); learned > 0 {
		return min(learned, b.usableSlots(now))
	}
	return b.usableSlots(now)
}

// noteLeader records a shift when the first choice moves to another placement, or away from a target that is out.
func (rt *route) noteLeader(chosen *candidate, all candidates, now time.Time) {
	t := rt.traffic
	if t.leader == chosen.target.Name {
		return
	}
	d := Decision{Kind: "shifted", Class: rt.class.Name, From: t.leader}
	if at := slices.IndexFunc(all, func(c candidate) bool { return c.target.Name == t.leader }); at >= 0 {
		if old := &all[at]; t.leaderRank == chosen.rank && !old.drained && old.funds != Spent && !old.status.Excluded {
			return
		}
		d.Gate = all[at].failedGate()
	}
	t.leader, t.leaderRank = chosen.target.Name, chosen.rank
	if d.From == "" {
		return
	}
	// A fallback that still carries the class from an earlier shift is checked afresh too.
	if chosen.predicted == 0 {
		chosen.forecast(now)
	}
	d.Reason = fmt.Sprintf("the first choice moved from %s to %s, at %.1f requests a second", d.From, t.leader, t.attempts.PerSecond(now))
	if o := rt.class.headline(); chosen.predicted > 0 && o != nil {
		d.Predicted, d.Objective, d.Threshold = chosen.predicted, o.String(), o.limit
	}
	chosen.decide(d, now)
}

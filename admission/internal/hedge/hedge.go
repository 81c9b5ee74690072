// Package hedge says when a slow attempt gets a backup, and how many backups can be afforded.
package hedge

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// TimerSlack is kept in hand for our own timers and scheduling.
	TimerSlack = 10 * time.Millisecond
	// quietShare of the objective passes before any backup, and between two looks at one: most answers come sooner.
	quietShare = 1.0 / 32
	// troubleMargin multiplies the time allowed to a backup that is likely to be the answer, whose tail must not be cut fine.
	troubleMargin = 1.5
	// A backup stays likely to be the answer for beatenMemory objectives after one was.
	beatenMemory = 10
	// backoffShare of an attempt's wait passes between looks, so that a long wait costs few.
	backoffShare = 1.0 / 16
	// shortestHalving is the share of the objective below which the wait for a backup's time is no longer halved.
	shortestHalving = 1.0 / 8
)

// Timing describes the attempt that a backup would join.
type Timing struct {
	// Received starts the request's clock, and Started the attempt's.
	Received, Started time.Time
	// Objective is the time that the request may take.
	Objective time.Duration
	// P95 and P99 are the target's normal times for the request.
	P95, P99 time.Duration
	// First marks the request's first attempt. Troubled says that its target shows signs of trouble.
	First, Troubled bool
	// BeatenAt is when a backup last answered before this target.
	BeatenAt time.Time
}

// Earliest is the time before which no backup is worth looking for.
func (t Timing) Earliest() time.Time {
	return t.Started.Add(max(t.P95, stats.Scale(t.Objective, quietShare)))
}

// Due is the last moment at which a backup that needs so long can meet the objective,
// but no earlier than the target's p99, or its p95 once it shows trouble.
func (t Timing) Due(needed time.Duration) time.Time {
	floor := t.Started.Add(t.P99)
	if t.Troubled {
		floor = t.Started.Add(t.P95)
	}
	if last := t.lastMoment(needed); last.After(floor) {
		return last
	}
	return floor
}

func (t Timing) lastMoment(needed time.Duration) time.Time {
	lead := t.Objective - needed - TimerSlack
	if t.Troubled || lead > 0 && stats.Within(t.BeatenAt, t.Started, beatenMemory*t.Objective) {
		lead = t.Objective - stats.Scale(needed, troubleMargin) - TimerSlack
		if !t.Troubled {
			lead = max(0, lead)
		}
	}
	switch {
	case lead < 0 && !t.Troubled:
		// The backup is too slow to save the objective, so it waits until that is lost.
		return t.Started.Add(t.Objective)
	case !t.First && t.Received.Add(lead).Before(t.Started):
		// The objective is lost already. This attempt gets a clock of its own.
		return t.Started.Add(lead)
	}
	return t.Received.Add(lead)
}

// Poll is when to look again for a backup: room, budget and trouble change unannounced.
func (t Timing) Poll(now time.Time) time.Time {
	return now.Add(max(stats.Scale(t.Objective, quietShare), stats.Scale(now.Sub(t.Started), backoffShare), TimerSlack))
}

// NextLook is when to look again at a backup that is not yet due. Its target may slow meanwhile, so each wait is half of what is left.
func (t Timing) NextLook(needed time.Duration, now time.Time) time.Time {
	if last := t.lastMoment(needed); now.Before(last) {
		return stats.Earliest(last, now.Add(max(last.Sub(now)/2, stats.Scale(t.Objective, shortestHalving))))
	}
	return stats.Earliest(t.Due(needed), t.Poll(now))
}

const (
	// budgetShare of requests may be hedged or repeated. Without a budget, a short slowdown becomes a lasting overload.
	budgetShare = 0.1
	// leastBurst is also what quiet traffic earns in a minute: so few backups can overload nothing.
	leastBurst = 10
)

// Burst is the most that a budget holds: enough for twice the requests that a stall catches.
func Burst(perSecond float64, objective time.Duration) float64 {
	return max(leastBurst, 2*perSecond*objective.Seconds())
}

// Budget bounds hedges and repeats. Its zero value is full.
type Budget struct {
	spent    float64
	earnedAt time.Time
}

// Earn credits a new request. A job earns only what time does.
func (b *Budget) Earn(live bool, now time.Time) {
	credit := b.byClock(now)
	if live {
		credit = max(credit, budgetShare)
	}
	b.spent, b.earnedAt = max(0, b.spent-credit), now
}

// Draw takes one extra attempt, if there is one.
func (b *Budget) Draw(burst float64) bool {
	if b.spent+1 > burst {
		return false
	}
	b.spent++
	return true
}

// Left is what a request that came now could draw.
func (b *Budget) Left(burst float64, now time.Time) float64 {
	return min(burst, max(0, burst-b.spent+b.byClock(now)))
}

func (b *Budget) byClock(now time.Time) float64 {
	return leastBurst * max(0, now.Sub(b.earnedAt)).Minutes()
}

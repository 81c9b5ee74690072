package breaker

import (
	"fmt"
	"math"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// leaveChance is the significance at which too many bad observations exclude a target.
	leaveChance = 1e-4
	// troubleChance is the weaker one that counts as a sign of trouble.
	troubleChance = 1e-2
	// rampChance sends a recovering target back: two bad out of two suffice at p95.
	rampChance = 3e-3
	// plainBadShare is the share of bad observations up to which a streak of Enter is taken at face value.
	plainBadShare = 0.01
	// rareShare is the largest allowed share at which one bad observation is still a surprise.
	rareShare = 0.1
	// tallyMemory is the silence after which a tally starts again.
	tallyMemory = 30 * time.Minute
)

// The horizons find both a sharp rise and a mild excess that only shows over time.
const (
	short = iota
	medium
	long
)

// A horizon's period closes once it has this many observations and this age.
var horizons = [...]struct {
	count int
	age   time.Duration
}{short: {10, 3 * time.Second}, medium: {60, 15 * time.Second}, long: {500, time.Minute}}

// tally counts the good and bad observations of one check.
type tally struct {
	streak                int
	streakSince, newestAt time.Time
	previous, open        [len(horizons)]period
	troubled              bool
}

type period struct {
	count, bad         int
	openedAt, firstBad time.Time
}

// observe returns the reason if this observation should exclude the target.
func (t *tally) observe(check Check, bad bool, enter int, ramping bool, now time.Time) (why string) {
	t.count(bad, now)
	if !bad {
		t.streak, t.troubled = 0, t.troubled && t.chance(medium, check) < troubleChance
		return ""
	}
	t.streak++
	if t.streak == 1 {
		t.streakSince = now
	}
	t.troubled = t.chance(short, check) < troubleChance || t.chance(medium, check) < troubleChance
	if t.streak >= t.streakNeeded(check, enter) && now.Sub(t.streakSince) >= check.Span {
		return fmt.Sprintf("%d of the last %[1]d %s", t.streak, check.What)
	}
	for i := range horizons {
		sum, chance := t.sum(i), t.chance(i, check)
		relapse := ramping && i == long && sum.count <= horizons[medium].count && chance < rampChance
		if relapse || chance < leaveChance && now.Sub(sum.firstBad) >= check.Span {
			return fmt.Sprintf("%d of the last %d %s", sum.bad, sum.count, check.What)
		}
	}
	return ""
}

func (t *tally) count(bad bool, now time.Time) {
	t.newestAt = now
	for i, horizon := range horizons {
		open := &t.open[i]
		if open.count >= horizon.count && now.Sub(open.openedAt) >= horizon.age {
			t.previous[i], *open = *open, period{}
		}
		open.count, open.openedAt = open.count+1, stats.Earliest(open.openedAt, now)
		if bad {
			open.bad, open.firstBad = open.bad+1, stats.Earliest(open.firstBad, now)
		}
	}
}

func (t *tally) retract() {
	t.streak = max(0, t.streak-1)
	for i := range horizons {
		p := &t.open[i]
		if p.bad == 0 {
			p = &t.previous[i]
		}
		if p.bad > 0 {
			p.count, p.bad = p.count-1, p.bad-1
		}
		if p.bad == 0 {
			p.firstBad = time.Time{}
		}
	}
}

func (t *tally) sum(horizon int) period {
	previous, open := t.previous[horizon], t.open[horizon]
	return period{count: previous.count + open.count, bad: previous.bad + open.bad, firstBad: stats.Earliest(previous.firstBad, open.firstBad)}
}

func (t *tally) chance(horizon int, check Check) float64 {
	sum := t.sum(horizon)
	return stats.ChanceOfAtLeast(sum.bad, sum.count, check.Allowed)
}

// streakNeeded lengthens the streak for a target that is often, yet allowably,
// late: for it, Enter in a row would come by chance every hour or so.
func (t *tally) streakNeeded(check Check, enter int) int {
	history, share := t.sum(long), check.Allowed
	if share <= rareShare {
		share = min(share, float64(history.bad-t.streak)/float64(max(1, history.count-t.streak)))
	}
	if share <= plainBadShare {
		return enter
	}
	return int(math.Ceil(float64(enter) * math.Log(plainBadShare) / math.Log(share)))
}

package admission

import (
	"math"
	"time"
)

const (
	// leaveChance is the significance at which too many bad observations exclude a target.
	leaveChance = 1e-4
	// troubleChance is the weaker one that counts as a sign of trouble.
	troubleChance = 1e-2
	// rampChance sends a recovering target back: two bad out of two suffice at p95.
	rampChance = 3e-3
	// plainBadShare is the share of bad observations up to which a streak of
	// Hysteresis.Enter is taken at face value.
	plainBadShare = 0.01
	// rareShare is the largest allowed share at which one bad observation is still a surprise.
	rareShare = 0.1
	// tallyMemory is the silence after which a tally starts again.
	tallyMemory = 30 * time.Minute
)

// horizons find both a sharp rise and a mild excess that only shows over time.
// Each period closes once it has this many observations and this age.
var horizons = [...]struct {
	count int
	age   time.Duration
}{{10, 3 * time.Second}, {60, 15 * time.Second}, {500, time.Minute}}

// tally counts the good and bad observations of one kind.
type tally struct {
	streak      int
	streakSince time.Time
	newestAt    time.Time
	// periods holds the previous and the open period of each horizon.
	periods [len(horizons)][2]period
	// troubled says that the bad share is suspiciously high.
	troubled bool
}

type period struct {
	count, bad         int
	openedAt, firstBad time.Time
}

// leaveRule is when a tally excludes its target.
type leaveRule struct {
	enter int
	// span is the least time that the bad observations must cover, so that one blip is not an incident.
	span         time.Duration
	allowedShare float64
	// recovering makes the rule quicker to send a target back.
	recovering bool
}

// excess describes the observations that exclude a target.
type excess struct{ bad, of int }

// observe returns the excess if this observation should exclude the target.
func (t *tally) observe(bad bool, rule leaveRule, now time.Time) (excess, bool) {
	if !within(t.newestAt, now, tallyMemory) {
		*t = tally{}
	}
	t.newestAt = now
	for i, horizon := range horizons {
		open := &t.periods[i][1]
		if open.count >= horizon.count && now.Sub(open.openedAt) >= horizon.age {
			t.periods[i] = [2]period{*open, {}}
		}
		if open.count++; open.count == 1 {
			open.openedAt = now
		}
		if bad {
			open.bad++
			open.firstBad = earliest(open.firstBad, now)
		}
	}
	if !bad {
		t.streak = 0
		t.troubled = t.troubled && t.chance(1, rule) < troubleChance
		return excess{}, false
	}
	if t.streak++; t.streak == 1 {
		t.streakSince = now
	}
	t.troubled = t.chance(0, rule) < troubleChance || t.chance(1, rule) < troubleChance
	if t.streak >= t.streakNeeded(rule) && now.Sub(t.streakSince) >= rule.span {
		return excess{t.streak, t.streak}, true
	}
	for i := range horizons {
		sum, chance := t.sum(i), t.chance(i, rule)
		young := sum.count <= horizons[1].count
		if chance < leaveChance && now.Sub(sum.firstBad) >= rule.span || rule.recovering && young && i == len(horizons)-1 && chance < rampChance {
			return excess{sum.bad, sum.count}, true
		}
	}
	return excess{}, false
}

// retract takes back one recent bad observation.
func (t *tally) retract() {
	t.streak = max(0, t.streak-1)
	for i := range t.periods {
		p := &t.periods[i][1]
		if p.bad == 0 {
			p = &t.periods[i][0]
		}
		if p.bad == 0 {
			continue
		}
		if p.count, p.bad = p.count-1, p.bad-1; p.bad == 0 {
			p.firstBad = time.Time{}
		}
	}
}

func (t *tally) sum(horizon int) period {
	previous, open := t.periods[horizon][0], t.periods[horizon][1]
	return period{count: previous.count + open.count, bad: previous.bad + open.bad, firstBad: earliest(previous.firstBad, open.firstBad)}
}

func (t *tally) chance(horizon int, rule leaveRule) float64 {
	sum := t.sum(horizon)
	return chanceOfAtLeast(sum.bad, sum.count, rule.allowedShare)
}

// streakNeeded lengthens the streak for a target that is often, yet allowably,
// late: for it, Enter in a row would come by chance every hour or so.
func (t *tally) streakNeeded(rule leaveRule) int {
	history := t.sum(len(horizons) - 1)
	share := min(rule.allowedShare, float64(history.bad-t.streak)/float64(max(1, history.count-t.streak)))
	if rule.allowedShare > rareShare {
		share = rule.allowedShare
	}
	if share <= plainBadShare {
		return rule.enter
	}
	return int(math.Ceil(float64(rule.enter) * math.Log(plainBadShare) / math.Log(share)))
}

// record holds the tallies of one source of observations. Live traffic and
// probes each have their own, so that passing probes cannot hide failing traffic.
type record struct {
	// failures counts attempts that gave no answer, and breaks those that gave part of one.
	failures, breaks tally
	objectives       []*objectiveTally
}

type objectiveTally struct {
	Objective
	tally
}

// of keys tallies by the objective's value: what was late under another limit says nothing of this one.
func (r *record) of(objective *Objective, now time.Time) *tally {
	var unused *objectiveTally
	for _, t := range r.objectives {
		if t.Objective == *objective {
			return &t.tally
		}
		if !within(t.newestAt, now, tallyMemory) {
			unused = t
		}
	}
	if unused == nil {
		unused = new(objectiveTally)
		r.objectives = append(r.objectives, unused)
	}
	*unused = objectiveTally{Objective: *objective, tally: tally{newestAt: now}}
	return &unused.tally
}

// troubled reports a suspicious share of late observations under today's objectives.
func (r *record) troubled(c *class) bool {
	for _, t := range r.objectives {
		if tightest := c.tightest[t.Metric.index()]; t.troubled && tightest != nil && *tightest == t.Objective {
			return true
		}
	}
	return false
}

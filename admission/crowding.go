package admission

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	crowdingSamples = 48
	// limitCut is the share of the crowded level that a learned limit keeps.
	limitCut = 0.9
	// limitRaise is added to the limit for each prompt answer given while full.
	// It grows, up to fastestRaise, once the limit has passed the level that was crowded.
	limitRaise, fastestRaise = 0.02, 0.25
	// limitMemory is how long a limit is kept without being reached.
	limitMemory = 5 * time.Minute
	// overdueShare is how often a healthy target is overdue at most: the mark lies at or above an estimate of its p99.
	overdueShare = 0.025
)

// crowding learns how many requests a target can hold, from whether lateness
// follows the in-flight count.
type crowding struct {
	// limit is 0 while none is learned.
	limit float64
	// crowded is the level that the limit was last cut from.
	crowded   int
	reachedAt time.Time
	samples   []loadSample
}

// loadSample says whether an attempt that found level others in flight became overdue.
type loadSample struct {
	level   int
	overdue bool
}

// slots is the learned limit, or 0.
func (c *crowding) slots(now time.Time) int {
	if c.limit == 0 || now.Sub(c.reachedAt) > limitMemory {
		return 0
	}
	return int(c.limit)
}

func (c *crowding) add(sample loadSample) {
	if len(c.samples) == 2*crowdingSamples {
		c.samples = slices.Delete(c.samples, 0, crowdingSamples)
	}
	c.samples = append(c.samples, sample)
}

// notePrompt takes an attempt that was answered before it became overdue.
func (c *crowding) notePrompt(level int, now time.Time) {
	c.add(loadSample{level: level})
	slots := c.slots(now)
	if slots == 0 || level < slots-1 {
		return
	}
	raise := limitRaise * max(1, 2*(c.limit-float64(c.crowded)))
	if level > max(slots, c.crowded) {
		// Overflow was answered promptly, so the limit is probably wrong.
		raise = fastestRaise
	}
	c.limit, c.reachedAt = c.limit+min(raise, fastestRaise), now
}

// noteOverdue cuts the limit if the overdue attempts are the ones that met a crowd.
func (s seat) noteOverdue(level int, now time.Time) {
	const endsWithoutAnswer = 3
	d := s.deployment
	c := &d.crowding
	slots := c.slots(now)
	if slots > 0 && level >= slots {
		return
	}
	c.add(loadSample{level: level, overdue: true})
	// A busy server starts an answer for each one that ends. One that does not is stalled.
	if d.endedRun >= endsWithoutAnswer {
		return
	}
	// The more often the test runs, the more it must demand. A target that has been full before is given less benefit of the doubt.
	significance := 1e-3 / max(1, s.flow().attempts.perSecond(now))
	if slots > 0 {
		significance = troubleChance
	}
	crowded, chance := c.crowdedLevel()
	if chance >= significance {
		return
	}
	c.limit, c.reachedAt, c.samples = max(1, math.Round(limitCut*float64(crowded))), now, c.samples[:0]
	if c.crowded = crowded; slots == 0 {
		s.router.decide(s.option, Decision{
			Kind:   "limited",
			Gate:   GateCapacity,
			Reason: fmt.Sprintf("answers start late from %d requests in flight, so traffic above %.0f spills over", crowded, c.limit),
		}, now)
	}
}

// crowdedLevel finds the level that best divides overdue attempts from prompt
// ones, and the probability of so clear a division by chance.
func (c *crowding) crowdedLevel() (level int, chance float64) {
	samples := slices.Clone(c.samples[max(0, len(c.samples)-crowdingSamples):])
	slices.SortFunc(samples, func(a, b loadSample) int { return cmp.Compare(b.level, a.level) })
	allOverdue := 0
	for _, sample := range samples {
		if sample.overdue {
			allOverdue++
		}
	}
	chance = 1
	for i, overdue := 0, 0; i < len(samples)-1; i++ {
		if samples[i].overdue {
			overdue++
		}
		if samples[i].level == samples[i+1].level {
			continue
		}
		shareBelow := float64(allOverdue-overdue) / float64(len(samples)-1-i)
		if p := chanceOfAtLeast(overdue, i+1, max(overdueShare, shareBelow)); p < chance {
			level, chance = samples[i].level, p
		}
	}
	return level, chance
}

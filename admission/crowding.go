package admission

import (
	"fmt"
	"math"
	"time"
)

const (
	// limitCut is the share of the crowded level that a learned limit keeps.
	limitCut = 0.9
	// limitRaise is added to the limit for each prompt answer given while full.
	// It grows, up to fastestRaise, once the limit has passed the level that was crowded.
	limitRaise, fastestRaise = 0.02, 0.25
	// limitEase is taken off for each answer that is slow, though not overdue.
	limitEase = 0.1
	// limitMemory is how long a limit is kept without being reached.
	limitMemory = 5 * time.Minute
	// overdueShare is how often a healthy target is overdue at most: the mark lies at or above an estimate of its p99.
	overdueShare = 0.025
	// crowdedChance is the significance at which overdue attempts cut the limit.
	crowdedChance = 1e-3
	// limitProof is the age from which a limit outlives an exclusion.
	limitProof = 10 * time.Second
)

// crowding learns how many requests a target can hold, from whether lateness
// follows the in-flight count.
type crowding struct {
	// limit is 0 while none is learned.
	limit float64
	// normal is the first-token time of a short prompt when the limit was first learned.
	normal time.Duration
	// crowded is the level that the limit was last cut from.
	crowded              int
	learnedAt, reachedAt time.Time
	// promptAt is when live traffic was last answered promptly.
	promptAt time.Time
	levels   levels
}

// slots is the learned limit, or 0.
func (c *crowding) slots(now time.Time) int {
	if c.limit == 0 || now.Sub(c.reachedAt) > limitMemory {
		return 0
	}
	return int(c.limit)
}

// forgetIncident drops what looked like crowding and was an incident beginning.
func (c *crowding) forgetIncident(now time.Time) {
	if c.levels = (levels{}); within(c.learnedAt, now, limitProof) {
		c.limit = 0
	}
}

// near reports whether a level is close enough to the learned limit to have queued.
func (c *crowding) near(level int, now time.Time) bool {
	slots := c.slots(now)
	return slots > 0 && float64(level+1) >= limitCut*float64(slots)
}

// notePrompt takes an attempt that was answered before it became overdue.
func (a *Attempt) notePrompt(now time.Time) {
	c := &a.deployment.crowding
	c.levels.add(a.level, false, a.race.limit, now)
	c.promptAt = now
	slots := c.slots(now)
	if slots == 0 || a.level < slots-1 {
		return
	}
	c.reachedAt = now
	// Normal is held at what it was, or each longer queue would justify the next.
	quick := max(a.race.limit/2, c.normal+a.deployment.firstToken.costOf(a.promptTokens))
	if a.streamed && a.firstTokenTime() > quick {
		if a.level < slots {
			c.limit = max(c.limit-limitEase, min(c.limit, limitCut*float64(a.deployment.roomShown)))
		}
		return
	}
	raise := limitRaise * max(1, 2*(c.limit-float64(c.crowded)))
	if a.level > max(slots, c.crowded) {
		// Overflow was answered promptly, so the limit is probably wrong.
		raise = fastestRaise
	}
	c.limit += min(raise, fastestRaise)
}

// noteOverdue cuts the limit if the overdue attempts are the ones that met a crowd.
func (a *Attempt) noteOverdue(now time.Time) {
	const endsWithoutAnswer = 3
	d := a.deployment
	c := &d.crowding
	slots := c.slots(now)
	if slots > 0 && a.level >= slots || a.inBacklog(now) {
		return
	}
	c.levels.add(a.level, true, a.race.limit, now)
	// A busy server starts an answer for each one that ends. One that does not is
	// stalled, as is one whose prompt answers are too old to be filling it.
	if d.endedRun >= endsWithoutAnswer || !within(c.promptAt, now, a.flow().duration+2*a.race.limit) {
		return
	}
	// A target whose p99 lies beyond the objective is overdue as often as that allows.
	usual := overdueShare
	if a.pace.p99 >= a.race.limit {
		usual = max(usual, a.race.objective.lateShare())
	}
	crowded, chance := c.levels.divide(usual)
	// The more often the test runs, the more it must demand, unless the target has been full at this level before.
	significance := crowdedChance / max(1, a.flow().attempts.perSecond(now))
	if slots > 0 && crowded >= int(limitCut*float64(c.crowded)) && slots >= c.crowded {
		significance = crowdedChance
	}
	if chance >= significance {
		return
	}
	// Work that we cancelled may still fill the server, so that it seems full at any level.
	crowded = max(crowded, slots/2)
	c.limit, c.crowded, c.reachedAt, c.levels = max(1, math.Round(limitCut*float64(crowded))), crowded, now, levels{}
	if slots == 0 {
		c.learnedAt, c.normal = now, d.firstToken.at(0)
		a.router.decide(a.option, Decision{
			Kind:   "limited",
			Gate:   GateCapacity,
			Reason: fmt.Sprintf("answers start late from %d requests in flight, so traffic above %.0f spills over", crowded, c.limit),
		}, now)
	}
}

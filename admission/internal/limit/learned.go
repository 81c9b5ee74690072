package limit

import (
	"math"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// limitCut is the share of the crowded level that a learned limit keeps.
	limitCut = 0.9
	// slowestRaise is added to the limit for each prompt answer given while full.
	// It grows, up to fastestRaise, once the limit has passed the level that was crowded.
	slowestRaise, fastestRaise = 0.02, 0.25
	// limitEase is taken off for each answer that is slow, though not overdue.
	limitEase = 0.1
	// limitMemory is how long a limit is kept without being reached.
	limitMemory = 5 * time.Minute
	// A limit in doubt lapses after doubtObjectives times the objective, within these bounds.
	doubtObjectives, shortestDoubt, longestDoubt = 10, 15 * time.Second, time.Minute
	// crowdedChance is the significance at which overdue attempts cut the limit.
	crowdedChance = 1e-3
	// Behind a full server, at least crowdedShare is overdue: far more than a tail.
	crowdedShare = 1.0 / 3
	// generationSize is the least number of attempts that can show a crowd.
	generationSize = 24
)

// Learned finds how many requests a target can hold, from whether lateness follows the in-flight count.
type Learned struct {
	estimate
	// lapsesAt is set while the limit is in doubt: it may be the mark of an incident, and not the target's size.
	// It then gives way to trusted, the last one that had stood for a time. standsSince is when it left doubt.
	lapsesAt, standsSince time.Time
	trusted               estimate
	// normal is the first-token time of a short prompt when the limit was first learned.
	// It is held there, or each longer queue would justify the next.
	normal    time.Duration
	reachedAt time.Time
	// mostAnswering is the most answers that the target has had under way at once.
	mostAnswering int
	levels        levels
}

type estimate struct {
	limit float64
	// crowded is the level that the limit was last cut from.
	crowded int
}

// Sample is one attempt.
type Sample struct {
	// Level is how many others it found in flight.
	Level     int
	Objective time.Duration
}

// Limit is 0 while none is learned.
func (l *Learned) Limit(now time.Time) int {
	switch {
	case l.limit == 0 || now.Sub(l.reachedAt) > limitMemory:
		return 0
	case l.lapsed(now):
		return int(l.trusted.limit)
	}
	return int(l.limit)
}

func (l *Learned) lapsed(now time.Time) bool { return !l.lapsesAt.IsZero() && now.After(l.lapsesAt) }

// update lets a limit in doubt lapse, and trusts one that has stood. It comes before every change.
func (l *Learned) update(now time.Time) {
	switch {
	case l.Limit(now) == 0:
		l.estimate, l.trusted, l.lapsesAt, l.standsSince = estimate{}, estimate{}, time.Time{}, now
	case l.lapsed(now):
		l.estimate, l.lapsesAt = l.trusted, time.Time{}
	case !l.lapsesAt.IsZero():
		l.standsSince = now
	case now.Sub(l.standsSince) >= shortestDoubt:
		l.trusted = l.estimate
	}
}

func doubtEnds(objective time.Duration, now time.Time) time.Time {
	return now.Add(min(max(doubtObjectives*objective, shortestDoubt), longestDoubt))
}

// Over reports whether the limit would turn away a request that finds so many in flight.
func (l *Learned) Over(level int, now time.Time) bool {
	limit := l.Limit(now)
	return limit > 0 && level >= limit
}

// Prompt takes an attempt that was answered before it became overdue. took is its wait for a first token, or 0 without
// one, and prefill the part owed to its size. answering counts the answers under way.
func (l *Learned) Prompt(s Sample, took, prefill time.Duration, answering int, now time.Time) {
	l.update(now)
	l.mostAnswering = max(l.mostAnswering, answering)
	l.levels.add(s, false, now)
	limit := l.Limit(now)
	if limit == 0 || s.Level < limit-1 {
		return
	}
	l.reachedAt = now
	switch slow := took > max(s.Objective/2, l.normal+prefill); {
	case slow && s.Level < limit:
		l.limit = max(l.limit-limitEase, min(l.limit, limitCut*float64(l.mostAnswering)))
	case slow:
	case s.Level > max(limit, l.crowded):
		// Overflow was answered promptly, so the limit is probably wrong.
		l.limit += fastestRaise
	default:
		l.limit += min(fastestRaise, slowestRaise*max(1, 2*(l.limit-float64(l.crowded))))
	}
}

// MostAnswering is the most answers that the target has had under way at once.
func (l *Learned) MostAnswering() int { return l.mostAnswering }

// Doubt follows an exclusion. What was overdue then shows no crowd, and a new limit must be learned again to last.
func (l *Learned) Doubt(now time.Time) {
	l.update(now)
	l.levels, l.lapsesAt = levels{}, stats.Earliest(l.lapsesAt, now.Add(shortestDoubt))
}

// Drop forgets the limit.
func (l *Learned) Drop() { *l = Learned{mostAnswering: l.mostAnswering} }

// Overflowed takes an overdue attempt that was sent above the limit. That bears the limit out, so it does not lapse yet.
func (l *Learned) Overflowed(s Sample, now time.Time) {
	if l.update(now); !l.lapsesAt.IsZero() {
		l.lapsesAt = doubtEnds(s.Objective, now)
	}
}

// Overdue takes an attempt that has waited abnormally long.
func (l *Learned) Overdue(s Sample, now time.Time) { l.levels.add(s, true, now) }

// Cut lowers the limit if the overdue attempts are those that met a crowd. usual is the share that is overdue when all is well,
// and normal a short prompt's time. It returns the crowded level if the limit is a new one, and otherwise 0.
func (l *Learned) Cut(usual, perSecond float64, normal, objective time.Duration, now time.Time) int {
	l.update(now)
	limit := l.Limit(now)
	crowded, chance := l.levels.divide(usual, l.leastSize())
	// The more often the test runs, the more it must demand, unless the target has been full at this level before.
	significance := crowdedChance / max(1, perSecond)
	if limit > 0 && crowded >= int(limitCut*float64(l.crowded)) && limit >= l.crowded {
		significance = crowdedChance
	}
	if chance >= significance {
		return 0
	}
	l.crowded, l.lapsesAt = crowded, time.Time{}
	if crowded < l.leastSize() {
		l.lapsesAt = doubtEnds(objective, now)
	}
	l.limit, l.reachedAt, l.levels = max(1, math.Round(limitCut*float64(l.crowded))), now, levels{}
	if limit > 0 {
		return 0
	}
	l.normal = normal
	return l.crowded
}

// leastSize is the level below which the target is known to have had room, so that a crowd there has a passing cause.
func (l *Learned) leastSize() int { return int(limitCut * float64(l.mostAnswering)) }

// levels counts the attempts of two generations by their level.
type levels struct {
	both, open []count
	size       int
	openedAt   time.Time
}

type count struct{ all, overdue int }

// add keeps a generation open for twice the objective, since an overdue attempt is known later than the prompt ones that began with it.
func (l *levels) add(s Sample, overdue bool, now time.Time) {
	if l.size >= generationSize && now.Sub(l.openedAt) >= 2*s.Objective {
		*l = levels{both: l.open, open: make([]count, len(l.open))}
	}
	l.size, l.openedAt = l.size+1, stats.Earliest(l.openedAt, now)
	for len(l.open) <= s.Level {
		l.both, l.open = append(l.both, count{}), append(l.open, count{})
	}
	for _, c := range [...]*count{&l.both[s.Level], &l.open[s.Level]} {
		c.all++
		if overdue {
			c.overdue++
		}
	}
}

// divide finds the level that best parts overdue attempts from prompt ones, and
// the probability of so clear a division if the usual share were overdue at any level.
func (l *levels) divide(usual float64, leastSize int) (level int, chance float64) {
	var above, below count
	for _, c := range l.both {
		above = count{above.all + c.all, above.overdue + c.overdue}
	}
	chance = 1
	for i, c := range l.both {
		if c.overdue > 0 && below.all > 0 && float64(above.overdue) >= crowdedShare*float64(above.all) {
			share := float64(below.overdue) / float64(below.all)
			if i < leastSize {
				// Against what the target has shown, a few lucky attempts do not prove that lower levels are prompt.
				share = float64(below.overdue+1) / float64(below.all+1)
			}
			if p := stats.ChanceOfAtLeast(above.overdue, above.all, max(usual, share)); p < chance {
				level, chance = i, p
			}
		}
		above, below = count{above.all - c.all, above.overdue - c.overdue}, count{below.all + c.all, below.overdue + c.overdue}
	}
	return level, chance
}

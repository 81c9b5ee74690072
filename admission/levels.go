package admission

import (
	"math"
	"time"
)

const (
	// Levels below exactLevels have a bucket each. Above it, each bucket is 2% wider than the last.
	exactLevels = 50
	levelGrowth = 1.02
	// levelSamples is the least that a generation holds.
	levelSamples = 24
)

// levels counts recent attempts by how many others they found in flight.
type levels struct {
	// buckets holds the previous generation and the open one.
	buckets  [][2]levelCount
	open     int
	openedAt time.Time
}

type levelCount struct{ all, overdue int }

func bucketOf(level int) int {
	if level < exactLevels {
		return level
	}
	return exactLevels + int(math.Log(float64(level)/exactLevels)/math.Log(levelGrowth))
}

func lowestLevel(bucket int) int {
	if bucket < exactLevels {
		return bucket
	}
	return int(math.Ceil(exactLevels * math.Pow(levelGrowth, float64(bucket-exactLevels))))
}

// add counts one attempt. An overdue one is known later than the prompt ones
// that began with it, so a generation outlasts the objective to hold both.
func (l *levels) add(level int, overdue bool, objective time.Duration, now time.Time) {
	if l.open >= levelSamples && now.Sub(l.openedAt) >= 2*objective {
		for i, bucket := range l.buckets {
			l.buckets[i] = [2]levelCount{bucket[1], {}}
		}
		l.open = 0
	}
	if l.open++; l.open == 1 {
		l.openedAt = now
	}
	bucket := bucketOf(level)
	for len(l.buckets) <= bucket {
		l.buckets = append(l.buckets, [2]levelCount{})
	}
	count := &l.buckets[bucket][1]
	if count.all++; overdue {
		count.overdue++
	}
}

// divide finds the level that best parts overdue attempts from prompt ones, and
// the probability of so clear a division if the usual share were overdue at any level.
func (l *levels) divide(usual float64) (level int, chance float64) {
	var above, below levelCount
	for _, bucket := range l.buckets {
		above.all += bucket[0].all + bucket[1].all
		above.overdue += bucket[0].overdue + bucket[1].overdue
	}
	chance = 1
	for i, bucket := range l.buckets {
		all, overdue := bucket[0].all+bucket[1].all, bucket[0].overdue+bucket[1].overdue
		// Behind a full server, far more than a tail is overdue.
		if overdue > 0 && below.all > 0 && 3*above.overdue >= above.all {
			if p := chanceOfAtLeast(above.overdue, above.all, max(usual, float64(below.overdue)/float64(below.all))); p < chance {
				level, chance = lowestLevel(i), p
			}
		}
		above, below = levelCount{above.all - all, above.overdue - overdue}, levelCount{below.all + all, below.overdue + overdue}
	}
	return level, chance
}

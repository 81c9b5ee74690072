package latency

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// A call is unusual at unusualP95 times the 95th percentile, or unusualP99 times the 99th if that is later.
	unusualP95, unusualP99 = 2, 1.25
	// No call is unusual before leastUnusual: no caller gains from a backup sooner.
	leastUnusual = time.Second
	// limitFactor times that is the limit, which leaves a backup as long again.
	limitFactor = 2
	// anchorSamples is the evidence from which a baseline stops following upwards.
	anchorSamples = 60
	// A slowness that has lasted for newNormal is no incident any more.
	newNormal = 6 * time.Hour
)

// Baseline is the healthy past of one kind of call at one target. Once it has settled, it learns
// nothing that was unusual then, so neither a sudden incident nor a creeping one can become normal.
type Baseline struct {
	line, anchor     Line
	settled          bool
	slowest          time.Duration
	since, learnedAt time.Time
	lastSize         int
}

// Norm is what a baseline expects of one call.
type Norm struct{ P95, Unusual time.Duration }

// NormAt derives the norm from a line.
func NormAt(l *Line, size int) Norm { return Norm{l.P95(size), max(leastUnusual, unusualAt(l, size))} }

func unusualAt(l *Line, size int) time.Duration {
	return max(unusualP95*l.P95(size), stats.Scale(l.P99(size), unusualP99))
}

// Limit is the objective that the norm gives.
func (n Norm) Limit() time.Duration { return limitFactor * n.Unusual }

// Norm is false until the baseline has settled, and for a size that it has not seen.
func (b *Baseline) Norm(size int) (Norm, bool) {
	return NormAt(&b.line, size), b.settled && b.line.Covers(size)
}

// Settled reports whether the baseline speaks for the sizes that it has seen.
func (b *Baseline) Settled() bool { return b.settled }

// Slowest is the longest time learned before it settled.
func (b *Baseline) Slowest() time.Duration { return b.slowest }

// Reach is the largest size that the samples speak for.
func (b *Baseline) Reach() int { return b.line.Reach() }

// Add takes a sample from a target that seems well. vouched says that another target was no quicker at the same call.
func (b *Baseline) Add(size int, took time.Duration, flat int, vouched bool, now time.Time) {
	if !stats.Within(b.learnedAt, now, newNormal) {
		*b = Baseline{since: now}
	}
	unusual := b.anchor.Covers(size) && took > unusualAt(&b.anchor, size)
	if b.settled && unusual && !vouched {
		return
	}
	b.line.Add(size, took, flat)
	b.learnedAt, b.lastSize = now, size
	if unusual {
		// The other target's wait is a second sample, so the line cannot dismiss this one as an outlier.
		if vouched {
			b.line.Add(size, took, flat)
		}
		b.line.fit(flat)
	}
	if !b.settled {
		b.slowest = max(b.slowest, took)
	}
	if !b.settled || unusual || b.anchor.samples < anchorSamples || !b.anchor.Covers(size) || unusualP95*b.line.P95(size) < b.anchor.P95(size) {
		b.anchor = b.line
	}
}

// Settle begins to trust the samples, unless they may only be those that ended first.
// longestWait is the age of the oldest call of this kind that has no answer.
func (b *Baseline) Settle(longestWait time.Duration, now time.Time) {
	limit := NormAt(&b.line, b.lastSize).Limit()
	b.settled = b.settled || b.line.samples >= MinSamples && longestWait <= limit && now.Sub(b.since) >= limit
}

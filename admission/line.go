package admission

import (
	"math/bits"
	"time"
)

const (
	lineQuantile = 0.95
	// Samples are kept by size, so that rare long prompts outlive common short ones.
	sizeBands      = 6
	samplesPerBand = 128
	// longSize is the size, in tokens, from which a request can be excused for its length.
	longSize = 512
	// longOutputSize is the same for an answer.
	longOutputSize = 128
)

// flatSize is the size up to which a metric hardly grows. Each output token takes time; a short prompt takes next to none.
func (m Metric) flatSize() int {
	if m == FirstToken {
		return 128
	}
	return 24
}

// line learns a target's normal time by size: a 95th-percentile regression
// line. A least-squares line would leave long requests above it far too often.
type line struct {
	bands   [sizeBands][]point
	next    [sizeBands]int
	samples int
	unfit   int

	// base is in seconds, and slope in seconds a token.
	base, slope float64
	// spread is the ratio of the 99th percentile to the line.
	spread float64
	// reach is the largest size that the samples speak for.
	reach int
}

type point struct{ size, seconds float64 }

// add takes a sample. Up to the size flat, time is taken not to depend on size.
func (l *line) add(size int, took time.Duration, flat int) {
	band := min(sizeBands-1, (bits.Len(uint(size)>>7)+1)/2)
	p := point{float64(size), took.Seconds()}
	if len(l.bands[band]) < samplesPerBand {
		l.bands[band] = append(l.bands[band], p)
		l.samples++
	} else {
		l.bands[band][l.next[band]] = p
		l.next[band] = (l.next[band] + 1) % samplesPerBand
	}
	if l.unfit++; l.unfit >= l.samples/2 || len(l.bands[band]) <= 2*minSamples {
		l.fit(flat)
	}
}

// plausible trims an outlier, so that a few queued requests cannot redefine
// normal while a real change is still followed, step by step.
func (l *line) plausible(size int, took time.Duration) time.Duration {
	const step = 1.25
	if !l.covers(size) {
		return took
	}
	return min(took, scale(l.at(size), l.spread*step))
}

func (l *line) known() bool { return l.samples > 0 }

func (l *line) covers(size int) bool { return l.samples >= minSamples && size <= l.reach }

func (l *line) at(size int) time.Duration { return seconds(l.base) + l.costOf(size) }

// costOf is the part of the time that is owed to size.
func (l *line) costOf(size int) time.Duration { return seconds(l.slope * float64(size)) }

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (l *line) fit(flat int) {
	points, steepest := make([]point, 0, l.samples), 0.0
	for _, band := range l.bands {
		points = append(points, band...)
	}
	values := make([]float64, len(points))
	for i, p := range points {
		values[i] = p.size
	}
	const samplesAtReach = 4
	wellSampled := nthSmallest(values, max(0, len(values)-samplesAtReach))
	l.unfit, l.reach = 0, max(flat, 2*int(wellSampled))
	shortest, longest := nthSmallest(values, 0), nthSmallest(values, len(values)-1)
	// Sizes that hardly differ cannot show a slope.
	if longest >= float64(flat) && longest > 2*shortest {
		for _, p := range points {
			if p.size >= longest/4 {
				steepest = max(steepest, p.seconds/p.size)
			}
		}
	}
	l.slope = convexMinimum(steepest, func(slope float64) float64 {
		_, loss := fitBase(points, values, slope)
		return loss
	})
	l.base, _ = fitBase(points, values, l.slope)

	for i, p := range points {
		values[i] = p.seconds / max(l.base+l.slope*p.size, 1e-6)
	}
	// Few samples understate a 99th percentile.
	l.spread = max(1, nthSmallest(values, robustIndex(len(values), 0.99))) * (1 + 4/float64(len(values)+3))
}

// robustIndex never picks the slowest sample of several: one cold start must not define normal.
func robustIndex(n int, quantile float64) int { return max(0, min(n-2, int(float64(n)*quantile))) }

// fitBase returns the best base for a slope, and the quantile loss of that line.
func fitBase(points []point, scratch []float64, slope float64) (base, loss float64) {
	for i, p := range points {
		scratch[i] = p.seconds - slope*p.size
	}
	base = max(0, nthSmallest(scratch, robustIndex(len(scratch), lineQuantile)))
	for _, residual := range scratch {
		loss += max(lineQuantile*(residual-base), (lineQuantile-1)*(residual-base))
	}
	return base, loss
}

// convexMinimum searches [0, high] by golden section.
func convexMinimum(high float64, f func(float64) float64) float64 {
	const golden, rounds = 0.6180339887, 10
	if high == 0 {
		return 0
	}
	low, left, right := 0.0, high*(1-golden), high*golden
	atLeft, atRight := f(left), f(right)
	for range rounds {
		if atLeft <= atRight {
			high, right, atRight = right, left, atLeft
			left = high - golden*(high-low)
			atLeft = f(left)
		} else {
			low, left, atLeft = left, right, atRight
			right = low + golden*(high-low)
			atRight = f(right)
		}
	}
	if low == 0 {
		return 0
	}
	return (low + high) / 2
}

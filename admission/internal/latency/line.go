package latency

import (
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	lineQuantile, spreadQuantile = 0.95, 0.99
	// Samples are kept in bands of size, each four times the last from smallestBand
	// tokens, so that rare long prompts outlive common short ones.
	sizeBands, smallestBand, samplesPerBand = 6, 128, 128
	// A line speaks for up to twice the size that this many samples have reached.
	samplesAtReach = 4
	// searchRounds finds the slope to within 1%.
	searchRounds = 10
)

// Line learns normal time by size: a 95th-percentile regression line. A
// least-squares line would leave long requests above it far too often.
type Line struct {
	bands [sizeBands][]point
	// unfit counts the samples since the last fit.
	samples, unfit int
	// base is in nanoseconds, and slope in nanoseconds a token. spread is the ratio of the 99th percentile to the line.
	base, slope, spread float64
	reach               int
}

type point struct{ size, took float64 }

// Add takes a sample. Up to the size flat, time is taken not to depend on size.
func (l *Line) Add(size int, took time.Duration, flat int) {
	band := &l.bands[min(sizeBands-1, (bits.Len(uint(size)/smallestBand)+1)/2)]
	if len(*band) == samplesPerBand {
		*band, l.samples = (*band)[1:], l.samples-1
	}
	*band = append(*band, point{float64(size), float64(took)})
	l.samples, l.unfit = l.samples+1, l.unfit+1
	if l.unfit >= l.samples/2 || len(*band) <= 2*MinSamples {
		l.fit(flat)
	}
}

// Samples counts the samples held.
func (l *Line) Samples() int { return l.samples }

// Reach is the largest size that the samples speak for.
func (l *Line) Reach() int { return l.reach }

// Covers reports whether there is enough evidence for a size.
func (l *Line) Covers(size int) bool { return l.samples >= MinSamples && size <= l.reach }

// P95 is the normal time at a size.
func (l *Line) P95(size int) time.Duration { return time.Duration(l.base) + l.CostOf(size) }

// P99 is the time at a size from which a request is unusual.
func (l *Line) P99(size int) time.Duration { return stats.Scale(l.P95(size), l.spread) }

// CostOf is the part of the time that is owed to size.
func (l *Line) CostOf(size int) time.Duration { return time.Duration(l.slope * float64(size)) }

func (l *Line) fit(flat int) {
	points := slices.Concat(l.bands[:]...)
	values := make([]float64, len(points))
	sorted := func(of func(point) float64) []float64 {
		for i, p := range points {
			values[i] = of(p)
		}
		slices.Sort(values)
		return values
	}
	sizes := sorted(func(p point) float64 { return p.size })
	l.unfit, l.reach = 0, max(flat, 2*int(sizes[max(0, len(sizes)-samplesAtReach)]))
	shortest, longest, steepest := sizes[0], sizes[len(sizes)-1], 0.0
	for _, p := range points {
		// Sizes that hardly differ cannot show a slope, and only the longer ones bound it.
		if longest >= float64(flat) && longest > 2*shortest && p.size >= longest/4 {
			steepest = max(steepest, p.took/p.size)
		}
	}
	// loss sets the best base for a slope, and gives the quantile loss of that line.
	loss := func(slope float64) (sum float64) {
		residuals := sorted(func(p point) float64 { return p.took - slope*p.size })
		l.base = max(0, robustQuantile(residuals, lineQuantile))
		for _, residual := range residuals {
			sum += max(lineQuantile*(residual-l.base), (lineQuantile-1)*(residual-l.base))
		}
		return sum
	}
	l.slope = convexMinimum(steepest, loss)
	loss(l.slope)
	ratios := sorted(func(p point) float64 { return p.took / max(l.base+l.slope*p.size, 1) })
	// Few samples understate a 99th percentile: the margin doubles a single one, and fades.
	l.spread = max(1, robustQuantile(ratios, spreadQuantile)) * (1 + 4/float64(len(ratios)+3))
}

// robustQuantile never picks the slowest sample of several: one cold start must not define normal.
func robustQuantile(sorted []float64, quantile float64) float64 {
	return sorted[max(0, min(len(sorted)-2, int(float64(len(sorted))*quantile)))]
}

// convexMinimum searches [0, high] by golden section.
func convexMinimum(high float64, f func(float64) float64) float64 {
	const golden = math.Phi - 1
	if high == 0 {
		return 0
	}
	low, left, right := 0.0, high*(1-golden), high*golden
	atLeft, atRight := f(left), f(right)
	for range searchRounds {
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

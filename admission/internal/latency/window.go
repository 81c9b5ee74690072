// Package latency measures a target's times: a [Window] gives a percentile and
// its reserve, and a [Line] the normal time by size. Zero values are ready to use.
package latency

import (
	"math"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// MinSamples is the least evidence that proves anything.
	MinSamples = 8
	// A period closes once it has its samples and has been open this long, so that a blip at a high rate does not fill it.
	periodSpan = 10 * time.Second
	// periodsKept is how many closed periods show the drift of a percentile.
	periodsKept = 5
	// longestRecorded bounds the histograms' size.
	longestRecorded = 2 * time.Hour
)

// rungs are the percentiles remembered of a closed period.
var rungs = [...]float64{50, 75, 90, 95, 99, 99.9}

// SamplesFor is the size of a period that can show a percentile: three samples are expected beyond it.
func SamplesFor(percentile float64) int {
	const beyond, lowest = 3, 95
	return int(math.Round(100 * beyond / (100 - max(percentile, lowest))))
}

// Window holds the recent samples of one metric.
type Window struct {
	// recent covers the previous period and the open one, in milliseconds.
	recent, open       *hdrhistogram.Histogram
	openedAt, newestAt time.Time
	closed             [][len(rungs)]time.Duration
	// memo holds the estimates made since the last sample.
	memo []Estimate
}

// Estimate is a measured percentile, and the reserve by which it may be off.
type Estimate struct {
	Tail, Reserve time.Duration
	Samples       int
	percentile    float64
}

// Bound is the time that the percentile is unlikely to exceed.
func (e Estimate) Bound() time.Duration { return e.Tail + e.Reserve }

// Add takes a sample. A period holds at least size of them.
func (w *Window) Add(value time.Duration, size int, now time.Time) {
	if w.recent == nil {
		w.recent = hdrhistogram.New(1, longestRecorded.Milliseconds(), 2)
		w.open = hdrhistogram.New(1, longestRecorded.Milliseconds(), 2)
	}
	if int(w.open.TotalCount()) >= size && now.Sub(w.openedAt) >= periodSpan {
		var summary [len(rungs)]time.Duration
		for i, percentile := range rungs {
			summary[i] = time.Duration(w.open.ValueAtQuantile(percentile)) * time.Millisecond
		}
		w.closed = append(w.closed[max(0, len(w.closed)+1-periodsKept):], summary)
		w.recent, w.open = w.open, w.recent
		w.open.Reset()
	}
	if w.open.TotalCount() == 0 {
		w.openedAt = now
	}
	milliseconds := (min(max(value, 1), longestRecorded) + time.Millisecond - 1).Milliseconds()
	// The value was clamped into range, which is all that recording can object to.
	_, _ = w.recent.RecordValue(milliseconds), w.open.RecordValue(milliseconds)
	w.newestAt, w.memo = now, w.memo[:0]
}

// Samples counts the samples held.
func (w *Window) Samples() int {
	if w.recent == nil {
		return 0
	}
	return int(w.recent.TotalCount())
}

// Fresh reports whether the last sample is younger than maxAge.
func (w *Window) Fresh(now time.Time, maxAge time.Duration) bool {
	return stats.Within(w.newestAt, now, maxAge)
}

// Proves reports whether the window is fresh, and has enough samples for an estimate.
func (w *Window) Proves(now time.Time, maxAge time.Duration) bool {
	return w.Samples() >= MinSamples && w.Fresh(now, maxAge)
}

// Slowest is 0 without samples.
func (w *Window) Slowest() time.Duration {
	if w.recent == nil {
		return 0
	}
	return w.atRank(w.Samples())
}

// atRank counts from 1.
func (w *Window) atRank(rank int) time.Duration {
	return time.Duration(w.recent.ValueAtQuantile(100*float64(rank)/float64(w.Samples()))) * time.Millisecond
}

// Estimate needs MinSamples. The reserve is the larger of the percentile's uncertainty and its drift.
func (w *Window) Estimate(percentile float64) Estimate {
	for _, e := range w.memo {
		if e.percentile == percentile {
			return e
		}
	}
	const roundingError = 1e-9
	n, quantile := w.Samples(), percentile/100
	e := Estimate{percentile: percentile, Samples: n, Tail: w.atRank(int(math.Ceil(float64(n)*quantile - roundingError)))}
	if rank := confidentRank(n, quantile); rank <= n {
		e.Reserve = w.atRank(rank) - e.Tail
	} else {
		e.Reserve = w.extrapolatedReserve(quantile)
	}
	e.Reserve = max(e.Reserve, w.drift(percentile))
	w.memo = append(w.memo, e)
	return e
}

// confidentRank is the lowest rank, among n sorted samples, that lies at or
// above the true quantile with 90% confidence. It exceeds n when none does.
func confidentRank(n int, quantile float64) int {
	// From a mean of normalFrom, the normal distribution stands in for the binomial.
	const risk, riskDeviations, normalFrom = 0.1, 1.2816, 30
	late := 1 - quantile
	if mean := float64(n) * late; mean > normalFrom {
		return min(n, n+1-int(mean+0.5-riskDeviations*math.Sqrt(mean*quantile)))
	}
	above, term := 0, math.Pow(quantile, float64(n))
	for sum := term; sum <= risk; sum += term {
		term *= float64(n-above) / float64(above+1) * late / quantile
		above++
	}
	return n + 1 - above
}

// extrapolatedReserve serves while no sample is likely to lie beyond the
// percentile. It fits an exponential tail to the slowest quarter: normal and
// log-normal bounds admit providers that then miss the objective.
func (w *Window) extrapolatedReserve(quantile float64) time.Duration {
	const deviations = 1.3 // 90% confidence
	n := w.Samples()
	top := max(MinSamples/2, n/4)
	threshold, excess := w.atRank(n-top), time.Duration(0)
	for rank := n - top + 1; rank <= n; rank++ {
		excess += w.atRank(rank) - threshold
	}
	beyond := float64(n) * (1 - quantile)
	return stats.Scale(excess/time.Duration(top), deviations/math.Sqrt(max(beyond, 1))+max(0, -math.Log(beyond)))
}

// drift is the standard deviation of a percentile across the closed periods.
func (w *Window) drift(percentile float64) time.Duration {
	if len(w.closed) < 2 {
		return 0
	}
	rung, _ := slices.BinarySearch(rungs[:len(rungs)-1], percentile)
	var sum, squares float64
	for _, summary := range w.closed {
		value := float64(summary[rung])
		sum, squares = sum+value, squares+value*value
	}
	count := float64(len(w.closed))
	return time.Duration(math.Sqrt(max(0, squares-sum*sum/count) / (count - 1)))
}

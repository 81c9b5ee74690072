package admission

import (
	"math"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	// minSamples is the least evidence that proves anything.
	minSamples = 8
	minWindow  = 60
	// A window closes once it has its samples and has been open this long.
	windowSpan = 10 * time.Second
	// windowsKept is how many closed windows show the drift of a percentile.
	windowsKept     = 5
	longestRecorded = 2 * time.Hour
)

// rungs are the percentiles remembered of a closed window.
var rungs = [...]float64{50, 75, 90, 95, 99, 99.9}

// windowSize expects three samples beyond the percentile.
func windowSize(percentile float64) int {
	return max(minWindow, int(math.Round(300/(100-percentile))))
}

// window holds the recent samples of one metric, in milliseconds.
type window struct {
	// recent covers the previous window and the open one.
	recent, open *hdrhistogram.Histogram
	openedAt     time.Time
	newestAt     time.Time
	closed       [][len(rungs)]time.Duration
	// estimates caches answers until the next sample.
	estimates []estimate
}

// estimate is a measured percentile and how far it may be off.
type estimate struct {
	percentile    float64
	tail, reserve time.Duration
	samples       int
}

func (e estimate) bound() time.Duration { return e.tail + e.reserve }

func (w *window) record(value time.Duration, size int, now time.Time) {
	if w.recent == nil {
		w.recent = hdrhistogram.New(1, longestRecorded.Milliseconds(), 2)
		w.open = hdrhistogram.New(1, longestRecorded.Milliseconds(), 2)
	}
	if int(w.open.TotalCount()) >= size && now.Sub(w.openedAt) >= windowSpan {
		w.rotate()
	}
	if w.open.TotalCount() == 0 {
		w.openedAt = now
	}
	milliseconds := (min(max(value, 1), longestRecorded) + time.Millisecond - 1).Milliseconds()
	// The value was clamped into range, which is all that recording can object to.
	_, _ = w.recent.RecordValue(milliseconds), w.open.RecordValue(milliseconds)
	w.newestAt, w.estimates = now, w.estimates[:0]
}

func (w *window) rotate() {
	var summary [len(rungs)]time.Duration
	for i, percentile := range rungs {
		summary[i] = time.Duration(w.open.ValueAtQuantile(percentile)) * time.Millisecond
	}
	if w.closed = append(w.closed, summary); len(w.closed) > windowsKept {
		w.closed = slices.Delete(w.closed, 0, 1)
	}
	w.recent, w.open = w.open, w.recent
	w.open.Reset()
}

func (w *window) samples() int {
	if w.recent == nil {
		return 0
	}
	return int(w.recent.TotalCount())
}

// proves reports whether the window has enough evidence, no older than maxAge.
func (w *window) proves(now time.Time, maxAge time.Duration) bool {
	return w.samples() >= minSamples && within(w.newestAt, now, maxAge)
}

// atRank counts from 1.
func (w *window) atRank(rank int) time.Duration {
	return time.Duration(w.recent.ValueAtQuantile(100*float64(rank)/float64(w.samples()))) * time.Millisecond
}

// estimate needs at least minSamples.
func (w *window) estimate(percentile float64) estimate {
	for _, e := range w.estimates {
		if e.percentile == percentile {
			return e
		}
	}
	n, quantile := w.samples(), percentile/100
	e := estimate{percentile: percentile, samples: n, tail: w.atRank(int(math.Ceil(float64(n)*quantile - 1e-9)))}
	if rank, ok := confidentRank(n, quantile); ok {
		e.reserve = w.atRank(rank) - e.tail
	} else {
		e.reserve = w.extrapolatedReserve(quantile)
	}
	e.reserve = max(e.reserve, w.drift(percentile))
	w.estimates = append(w.estimates, e)
	return e
}

// extrapolatedReserve serves while no sample is likely to lie beyond the
// percentile. It fits an exponential tail to the slowest samples: normal and
// log-normal bounds admit providers that then miss the objective.
func (w *window) extrapolatedReserve(quantile float64) time.Duration {
	n := w.samples()
	top := max(4, n/4)
	threshold, excess := w.atRank(n-top), time.Duration(0)
	for rank := n - top + 1; rank <= n; rank++ {
		excess += w.atRank(rank) - threshold
	}
	beyond := float64(n) * (1 - quantile)
	return scale(excess/time.Duration(top), 1.3/math.Sqrt(max(beyond, 1))+max(0, -math.Log(beyond)))
}

// drift is the standard deviation of a percentile across the closed windows.
func (w *window) drift(percentile float64) time.Duration {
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

func (w *window) clear() { *w = window{} }

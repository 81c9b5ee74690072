// Package stats holds the arithmetic on chances, rates and times that admission's parts share.
package stats

import (
	"math"
	"time"
)

// ChanceOfAtLeast is the probability of k or more hits in n tries, each with
// probability p. At or below the mean it answers 1: only surprises matter here.
func ChanceOfAtLeast(k, n int, p float64) float64 {
	const negligible = 1e-6
	if float64(k) <= float64(n)*p {
		return 1
	}
	term := math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) + float64(k)*math.Log(p) + float64(n-k)*math.Log1p(-p))
	sum := term
	for ; k < n && term > sum*negligible; k++ {
		term *= float64(n-k) / float64(k+1) * p / (1 - p)
		sum += term
	}
	return sum
}

func logFactorial(x int) float64 {
	value, _ := math.Lgamma(float64(x + 1))
	return value
}

// meterMemory is short enough to follow a surge, and long enough to smooth Poisson arrivals.
const meterMemory = 4 * time.Second

// Meter estimates events per second.
type Meter struct {
	rate float64
	at   time.Time
}

// Add counts events.
func (m *Meter) Add(amount float64, now time.Time) {
	m.rate, m.at = m.PerSecond(now)+amount/meterMemory.Seconds(), now
}

// PerSecond is the recent rate.
func (m *Meter) PerSecond(now time.Time) float64 {
	return m.rate * math.Exp(-max(now.Sub(m.at), 0).Seconds()/meterMemory.Seconds())
}

// Active reports whether Add was called lately.
func (m *Meter) Active(now time.Time) bool { return Within(m.at, now, meterMemory) }

// Scale multiplies a duration.
func Scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

// Smooth moves an average towards a sample. The first sample sets it.
func Smooth[T time.Duration | float64](average, sample T, weight float64) T {
	if average == 0 {
		return sample
	}
	return average + T(float64(sample-average)*weight)
}

// Round shortens a duration for a sentence.
func Round(d time.Duration) time.Duration {
	if d >= 10*time.Second {
		return d.Round(time.Second)
	}
	return d.Round(time.Millisecond)
}

// Within reports whether then is set and less than span before now.
func Within(then, now time.Time, span time.Duration) bool {
	return !then.IsZero() && now.Sub(then) < span
}

// Earliest ignores a time that is not set.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// UnitHash maps a pair of numbers evenly into (0, 1), by the finaliser of SplitMix64.
func UnitHash(a, b uint64) float64 { return (float64(mix(mix(a)^b)>>12) + 0.5) / (1 << 52) }

func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

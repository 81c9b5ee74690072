package admission

import (
	"math"
	"time"
)

// chanceOfAtLeast is the probability of k or more hits in n tries, each with
// probability p. At or below the mean it answers 1: only surprises matter here.
func chanceOfAtLeast(k, n int, p float64) float64 {
	if float64(k) <= float64(n)*p {
		return 1
	}
	logFactorial := func(x int) float64 {
		value, _ := math.Lgamma(float64(x + 1))
		return value
	}
	term := math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) +
		float64(k)*math.Log(p) + float64(n-k)*math.Log1p(-p))
	sum := term
	for ; k < n && term > sum*1e-6; k++ {
		term *= float64(n-k) / float64(k+1) * p / (1 - p)
		sum += term
	}
	return sum
}

// confidentRank is the lowest rank, among n sorted samples, that lies at or
// above the true quantile with 90% confidence. It is false when none does.
func confidentRank(n int, quantile float64) (int, bool) {
	const risk, riskDeviations = 0.1, 1.2816
	late := 1 - quantile
	if mean := float64(n) * late; mean > 30 {
		return min(n, n+1-int(mean+0.5-riskDeviations*math.Sqrt(mean*quantile))), true
	}
	// above counts the samples that are very likely to exceed the quantile.
	above, term := 0, math.Pow(quantile, float64(n))
	for sum := term; sum <= risk; sum += term {
		term *= float64(n-above) / float64(above+1) * late / quantile
		above++
	}
	return n + 1 - above, above > 0
}

// nthSmallest reorders values and returns the one that sorting would put at index n.
func nthSmallest(values []float64, n int) float64 {
	for low, high := 0, len(values)-1; low < high; {
		pivot, i, j := values[(low+high)/2], low, high
		for i <= j {
			for values[i] < pivot {
				i++
			}
			for values[j] > pivot {
				j--
			}
			if i <= j {
				values[i], values[j] = values[j], values[i]
				i, j = i+1, j-1
			}
		}
		if n <= j {
			high = j
		} else if low = i; n < i {
			break
		}
	}
	return values[n]
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

// smooth moves an average towards a sample. The first sample sets it.
func smooth(average, sample time.Duration, weight float64) time.Duration {
	if average == 0 {
		return sample
	}
	return average + scale(sample-average, weight)
}

// mix scatters the bits of a number (the finaliser of SplitMix64).
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// unitHash maps a pair of numbers evenly into (0, 1).
func unitHash(a, b uint64) float64 { return unit(mix(mix(a) ^ b)) }

func unit(hash uint64) float64 { return (float64(int64(hash>>12)) + 0.5) / (1 << 52) }

// meter estimates events per second.
type meter struct {
	weight float64
	at     time.Time
}

const meterMemory = 4 * time.Second

func (m *meter) perSecond(now time.Time) float64 {
	return m.weight * math.Exp(-max(now.Sub(m.at), 0).Seconds()/meterMemory.Seconds())
}

func (m *meter) add(amount float64, now time.Time) {
	m.weight, m.at = m.perSecond(now)+amount/meterMemory.Seconds(), now
}

// within reports whether then is set and less than span before now.
func within(then, now time.Time, span time.Duration) bool {
	return !then.IsZero() && now.Sub(then) < span
}

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

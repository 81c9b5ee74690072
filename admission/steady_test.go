package admission_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func uniform(low, high time.Duration) shape {
	return func(r *rand.Rand) time.Duration { return low + scale(high-low, r.Float64()) }
}

// marginalShapes all have a p95 of 740ms.
var marginalShapes = []struct {
	name string
	draw shape
}{
	{"narrow", logNormal(scale(740*ms, math.Exp(-1.645*0.15)), 0.15)},
	{"wide", logNormal(scale(740*ms, math.Exp(-1.645*0.6)), 0.6)},
	{"pareto", func(r *rand.Rand) time.Duration { return scale(740*ms, math.Pow(20*(1-r.Float64()), -1/2.5)) }},
	{"two-humps", sometimes(0.1, uniform(680*ms, 800*ms), logNormal(150*ms, 0.25))},
}

func TestMarginalTargetIsExcludedLessThanOnceInFiveHours(t *testing.T) {
	t.Parallel()
	const allowedEvery = 5 * time.Hour
	for _, rate := range []float64{1, 40, 1000} {
		// Chance streaks are likeliest at a low rate, and there a longer run is cheap.
		length := max(allowedEvery, seconds(54_000/rate))
		switch {
		case quick():
			length = max(10*sec, seconds(3000/rate))
		case !*full:
			length = seconds(54_000 / rate)
		}
		for _, shape := range marginalShapes {
			t.Run(fmt.Sprintf("rate=%g/%s", rate, shape.name), func(t *testing.T) {
				t.Parallel()
				local, near, far := threeRegions()
				class := chatClass(800 * ms)
				useDefaults(&class, local, near, far)
				local.firstToken, local.prefill = shape.draw, 0
				w := newWorld(1, []Class{class}, local, near, far)
				s := w.score(0, length, 800*ms)
				w.load(rate, length)
				w.runUntil(length + 10*sec)
				out := w.exclusions("local")
				t.Logf("%s: %s, %.2f%% local, %d exclusions", length, s, 100*s.share("local"), len(out))
				if time.Duration(len(out))*allowedEvery >= length {
					t.Errorf("excluded %d times, first at %s: %s", len(out), out[0].At.Sub(epoch), out[0].Reason)
				}
				// A short run is a small sample of a target that misses over 4% by itself.
				noise := math.Sqrt(0.05 * 0.95 / float64(s.calls))
				if s.share("local") < 0.9 || s.missedShare() > 0.05+noise || s.attemptsEach() > 1.1 {
					t.Errorf("%.3f stayed local, with %s", s.share("local"), s)
				}
			})
		}
	}
}

func TestBusyTargetSpillsOnlyItsExcess(t *testing.T) {
	t.Parallel()
	const length = time.Minute
	sizes := []int{39, 200}
	if quick() {
		sizes = sizes[:1]
	}
	for _, slots := range sizes {
		for _, gauges := range []bool{false, true} {
			t.Run(fmt.Sprintf("slots=%d,gauges=%t", slots, gauges), func(t *testing.T) {
				t.Parallel()
				for seed := range seeds(2) {
					local, near, far := threeRegions()
					local.slots, local.gauges = slots, gauges
					w := newWorld(seed, []Class{chatClass(800 * ms)}, local, near, far)
					s := w.score(0, length, 800*ms)
					w.load(1.2*float64(slots)/slotSeconds, length)
					w.runUntil(length + 10*sec)
					t.Logf("%s, %.1f%% local", s, 100*s.share("local"))
					if s.share("local") < 0.7 || len(w.exclusions("local")) > 0 || s.missedShare() > 0.01 {
						t.Errorf("seed %d: %.3f stayed local, with %s and exclusions %v", seed, s.share("local"), s, w.exclusions("local"))
					}
				}
			})
		}
	}
}

// With eight slots and no queue, random arrivals alone turn a third of this load away.
func TestSmallBusyTargetKeepsMostOfItsTraffic(t *testing.T) {
	t.Parallel()
	const slots, length = 8, 10 * time.Minute
	for _, gauges := range []bool{false, true} {
		local, near, far := threeRegions()
		local.slots, local.gauges = slots, gauges
		w := newWorld(1, []Class{chatClass(800 * ms)}, local, near, far)
		s := w.score(0, length, 800*ms)
		w.load(1.2*slots/slotSeconds, length)
		w.runUntil(length + 10*sec)
		t.Logf("gauges %t: %s, %.1f%% local, %d exclusions", gauges, s, 100*s.share("local"), len(w.exclusions("local")))
		if s.share("local") < 0.6 || s.missedShare() > 0.05 {
			t.Errorf("gauges %t: %.3f stayed local, with %s", gauges, s.share("local"), s)
		}
	}
}

// slotSeconds is how long the usual call holds a slot.
const slotSeconds = 1.174

func TestSlowdownLeavesNoLastingOverload(t *testing.T) {
	t.Parallel()
	// The backlog of a slowdown everywhere takes the spare 14% about half a minute to clear.
	const slowFrom, slowTo, settled, end = 30 * sec, 35 * sec, 80 * sec, 110 * sec
	for _, slowed := range []int{1, 3} {
		for _, capacity := range []int{0, 40} {
			t.Run(fmt.Sprintf("slowed=%d,capacity=%d", slowed, capacity), func(t *testing.T) {
				t.Parallel()
				var before, after score
				for seed := range seeds(2) {
					local, near, far := threeRegions()
					servers := []*server{local, near, far}
					for i, s := range servers {
						if s.slots, s.Capacity, s.ignoresCancel = 40, capacity, true; i < slowed {
							s.failBetween(slowFrom, slowTo, fault{delay: 2 * sec})
						}
					}
					w := newWorld(seed, []Class{chatClass(800 * ms)}, servers...)
					calm, later := w.score(10*sec, slowFrom-sec, 800*ms), w.score(settled, end, 800*ms)
					w.load(0.86*120/slotSeconds, end)
					w.runUntil(end + 10*sec)
					before.add(calm)
					after.add(later)
					// An overload that feeds itself misses most requests.
					if later.missedShare() > 0.1 {
						t.Errorf("seed %d: still overloaded: %s", seed, later)
					}
				}
				t.Logf("before: %s; after: %s", &before, &after)
				if after.missedShare() > 0.05 || after.attemptsEach() > 1.1 {
					t.Errorf("the objective is not met again: %s", &after)
				}
			})
		}
	}
}

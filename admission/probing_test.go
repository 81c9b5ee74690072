package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// probesIn counts each server's probes over the coming span.
func (w *world) probesIn(span time.Duration) map[string]int {
	counts := map[string]int{}
	for _, s := range w.servers {
		counts[s.Name] = -s.probes
	}
	w.runFor(span)
	for _, s := range w.servers {
		counts[s.Name] += s.probes
	}
	return counts
}

func TestProbeCost(t *testing.T) {
	local, near, far := threeRegions()
	class := chatClass(800 * ms)
	useDefaults(&class, local, near, far)
	far.ProbeOnlySuspect = true
	w := newWorld(1, []Class{class}, local, near, far)
	w.load(1, 2*time.Hour)
	wantBetween(t, "probes at the start", w.probesIn(20 * sec)["near"], MinSamples, MinSamples)

	calm := w.probesIn(time.Hour)
	wantBetween(t, "probes an hour under live traffic", calm["local"], 0, 0)
	wantBetween(t, "probes an hour of an idle fallback", calm["near"], 112, 125)
	wantBetween(t, "probes an hour of a target that is not suspect", calm["far"], 0, 0)

	local.fail(fault{result: Failed})
	wantBetween(t, "probes in ten minutes of an excluded target", w.probesIn(10 * time.Minute)["local"], 110, 125)

	w.runUntil(2*time.Hour + RecentUse)
	for name, probes := range w.probesIn(time.Hour) {
		wantBetween(t, "probes of an unused model at "+name, probes, 0, 0)
	}
}

func TestWildcardIsProbedOnceAModelIsNamed(t *testing.T) {
	local, near, _ := threeRegions()
	local.Models[0].Pattern, near.Models[0].Pattern = "*", "*"
	var asked string
	near.fault = func(j *job) fault {
		asked = j.attempt.Model()
		return fault{}
	}
	w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
	wantBetween(t, "probes before any request", w.probesIn(5 * sec)["near"], 0, 0)
	if w.ask(); asked != testModel {
		t.Errorf("the probe asked for %q", asked)
	}
}

func TestRejectedProbeIsNoMarkAgainstTheTarget(t *testing.T) {
	local, near, _ := threeRegions()
	near.fault = func(j *job) fault {
		if j.probe {
			return fault{result: Rejected}
		}
		return fault{}
	}
	w := warmWorld(chatClass(800*ms), local, near)
	wantBetween(t, "probes", near.probes, 1, 1)
	local.fail(fault{result: Failed})
	wantBetween(t, "degraded calls", w.next(5*sec, 800*ms).degraded, 0, 0)
}

func TestProbesOfASmallServerNeverOverlap(t *testing.T) {
	local := region("local", 0)
	local.slots = 1
	w := newWorld(1, []Class{chatClass(800 * ms)}, local)
	w.runFor(time.Minute)
	wantBetween(t, "probes at once", local.maxHeld, 1, 1)
}

func TestWarmConnectionsCoverAShift(t *testing.T) {
	local, near, far := threeRegions()
	far.Capacity = 10
	w := warmWorld(chatClass(800*ms), local, near, far)
	wantBetween(t, "connections for 23 calls in flight", w.monitor("near").ReportLink(Link{}, w.now()), 35, 65)
	wantBetween(t, "connections to a target of 10 slots", w.monitor("far").ReportLink(Link{}, w.now()), 10, 10)
}

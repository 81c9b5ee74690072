package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestTierOutranksRegion(t *testing.T) {
	local, near, far := threeRegions()
	local.Tier, near.Tier = 1, 1
	w := quietWorld(chatClass(800*ms), local, near, far)
	if e := w.explain(); e.Choice != "far" || e.Targets[1].Target != "local" {
		t.Errorf("got %+v", e)
	}
}

func TestClearlyMoreHeadroomWins(t *testing.T) {
	local, near, far := threeRegions()
	far.roundTrip = 300 * ms
	w := warmWorld(chatClass(800*ms), local, near, far)
	local.fail(fault{result: Failed})
	wantBetween(t, "the nearer share", w.next(20*sec, 800*ms).share("near"), 0.97, 1)
}

func TestWeightsAndAffinity(t *testing.T) {
	a, b, c := region("a", 0), region("b", 0), region("c", 0)
	a.Region, b.Region, c.Region, a.Weight = "", "", "", 2
	w := newWorld(1, []Class{chatClass(800 * ms)}, a, b, c)
	const conversations = 4000
	choices := func() (chosen []string) {
		for id := range uint64(conversations) {
			chosen = append(chosen, w.explain(func(c *call) { c.Conversation = id }).Choice)
		}
		return chosen
	}
	before := choices()
	w.monitor("c").ReportDependency("cache", w.now())
	counts := map[string]int{}
	for id, after := range choices() {
		if counts[before[id]]++; after == "c" || before[id] != "c" && after != before[id] {
			t.Fatalf("conversation %d moved from %s to %s", id, before[id], after)
		}
	}
	wantBetween(t, "a's conversations", counts["a"], 1900, 2100)
	wantBetween(t, "b's conversations", counts["b"], 900, 1100)
}

func TestEqualFallbacksShareByWeight(t *testing.T) {
	local, a, b := region("local", 0), region("a", 80*ms), region("b", 80*ms)
	a.Weight = 3
	w := warmWorld(chatClass(800*ms), local, a, b)
	local.fail(fault{result: Failed})
	wantBetween(t, "the heavier share", w.next(2*time.Minute, 800*ms).share("a"), 0.68, 0.82)
}

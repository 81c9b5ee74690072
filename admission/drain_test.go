package admission_test

import (
	"slices"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestDrainMovesTrafficAsAFailureDoes(t *testing.T) {
	local, paid, _ := threeRegions()
	paid.UseOn = OnFailure
	w := warmWorld(chatClass(800*ms), local, paid)
	w.router.Drain("local", true, w.now())
	w.router.Drain("local", true, w.now())
	wantVerdict(t, w.assess("local"), GatePolicy, "drained", "an operator has drained it")
	wantBetween(t, "the paid share", w.next(5*sec, 800*ms).share("near"), 1, 1)
	if shifts := w.decided("shifted", "near"); len(shifts) != 1 || shifts[0].From != "local" || shifts[0].Gate != GatePolicy {
		t.Errorf("shifts: %+v", shifts)
	}
	w.router.Drain("local", false, w.now())
	wantBetween(t, "the local share afterwards", w.next(5*sec, 800*ms).share("local"), 0.99, 1)
	wantBetween(t, "drains announced", len(w.decided("drained", "local")), 1, 1)
	wantBetween(t, "their ends announced", len(w.decided("undrained", "local")), 1, 1)
}

func TestDrainIsNeverRelaxedAndWidensNothing(t *testing.T) {
	for _, localRegion := range []string{"local", ""} {
		local, near, _ := threeRegions()
		near.Tier = 1
		w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
		w.router.Drain("local", true, w.now())
		local.Address = "moved"
		w.router = w.routerFor(Policy{LocalRegion: localRegion, Targets: []Target{local.Target, near.Target}, Classes: w.classes})
		for _, edit := range []func(*call){
			func(c *call) { c.NoFailover = true },
			func(c *call) { c.SameRegion = true },
			func(c *call) { c.Only = []string{"local"} },
		} {
			c := w.ask(edit, relaxedTo(time.Minute))
			wantShortage(t, c, AllDrained)
			wantPath(t, c)
		}
		near.fail(fault{result: Failed})
		if c := w.ask(); slices.Contains(c.path(), "local") {
			t.Errorf("tried %v", c.path())
		}
	}
}

func TestDrainedTrafficClaimsItsRoomElsewhere(t *testing.T) {
	local, near, _ := threeRegions()
	near.Capacity = 30
	w := newWorld(1, []Class{chatClass(800 * ms), batchClass()}, local, near)
	w.load(20, 15*sec)
	w.runFor(15 * sec)
	wantVerdict(t, w.assess("near", asBatch), GateCapacity, "", "it has room")
	w.router.Drain("local", true, w.now())
	wantVerdict(t, w.assess("near", asBatch), GateCapacity, "reserved", "higher priorities")
}

func TestHome(t *testing.T) {
	b, a, far := region("b", 0), region("a", 0), region("far", 0)
	a.Region, b.Region = "local", "local"
	w := newWorld(1, []Class{chatClass(800 * ms)}, b, a, far)
	w.router.Drain("a", true, w.now())
	w.monitor("a").ReportDependency("cache", w.now())
	for want, request := range map[string]Request{
		"a":   {Model: testModel},
		"b":   {Model: testModel, Only: []string{"far", "b"}},
		"far": {Model: testModel, Requirements: []Requirement{{"region", []string{"far"}}}},
		"":    {Model: testModel, API: "messages"},
	} {
		if got := w.router.Home(request); got != want {
			t.Errorf("the home of %+v is %q; want %q", request, got, want)
		}
	}
}

func TestADrainGoesWithItsTarget(t *testing.T) {
	local, near, _ := threeRegions()
	w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
	w.router.Drain("local", true, w.now())
	for _, targets := range [][]Target{{near.Target}, {local.Target, near.Target}} {
		old := w.router
		w.router = w.routerFor(Policy{LocalRegion: "local", Targets: targets, Classes: w.classes})
		old.Close()
	}
	wantPath(t, w.ask(), "local")
}

package admission_test

import (
	"slices"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestShareBoundsSlotsUntilItLapses(t *testing.T) {
	for _, model := range []string{"", testModel} {
		local := region("local", 0)
		if local.Capacity, local.ProbeInterval = 5, 0; model != "" {
			local.Capacity, local.Models[0].Capacity = 0, 5
		}
		local.fail(fault{pause: time.Minute})
		w := newWorld(1, []Class{batchClass()}, local)
		w.router.Share("local", model, 0, w.now().Add(sec), w.now())
		for range 8 {
			w.send(asBatch)
		}
		wantVerdict(t, w.assess("local", asBatch), GateCapacity, "full", "share of 0 slots")
		w.router.Share("local", model, 3, w.now().Add(sec), w.now())
		if got, want := w.router.Loads(w.now()), []Load{{"local", model, 5, 3, 8}}; !slices.Equal(got, want) {
			t.Errorf("got %+v; want %+v", got, want)
		}
		w.runFor(900 * ms)
		wantBetween(t, "in flight under the share", local.held, 3, 3)
		w.runFor(sec)
		wantBetween(t, "in flight afterwards", local.held, 5, 5)
	}
}

func TestWantedCountsWhatSpilled(t *testing.T) {
	local, near, _ := threeRegions()
	local.Capacity, near.Capacity = 100, 100
	w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
	w.router.Share("local", "", 0, w.now().Add(time.Hour), w.now())
	w.load(20, 30*sec)
	w.runFor(30 * sec)
	wantBetween(t, "slots wanted at home", w.router.Loads(w.now())[0].Wanted, 17, 33)
	w.router.Share("local", "", 100, w.now().Add(time.Hour), w.now())
	w.runFor(30 * sec)
	wantBetween(t, "slots wanted once traffic has ended", w.router.Loads(w.now())[0].Wanted, 0, 1)
}

func TestProbeAsksForAShare(t *testing.T) {
	local := region("local", 0)
	local.Capacity = 4
	w := newWorld(1, []Class{chatClass(800 * ms)}, local)
	w.router.Share("local", "", 0, w.now().Add(time.Hour), w.now())
	w.runFor(10 * sec)
	wantBetween(t, "probes", local.probes, 0, 0)
	wantBetween(t, "slots wanted", w.router.Loads(w.now())[0].Wanted, 1, 1)
}

func TestReservationsUseTheShare(t *testing.T) {
	local := region("local", 0)
	local.Capacity = 1000
	w := newWorld(1, []Class{chatClass(800 * ms), batchClass()}, local)
	w.load(20, 15*sec)
	w.runFor(16500 * ms)
	wantVerdict(t, w.assess("local", asBatch), GateCapacity, "", "it has room")
	w.router.Share("local", "", 20, w.now().Add(sec), w.now())
	wantVerdict(t, w.assess("local", asBatch), GateCapacity, "reserved", "higher priorities")
}

func TestCooldownsTravel(t *testing.T) {
	stage := func() (*world, *server) {
		local, near, _ := threeRegions()
		unprobed(local)
		return quietWorld(chatClass(800*ms), local, near), local
	}
	here, limited := stage()
	limited.fail(fault{result: RateLimited, retryAfter: 20 * sec})
	for range 5 {
		here.send()
	}
	here.runFor(sec)
	if len(here.cooldowns) != 1 {
		t.Fatalf("told %+v", here.cooldowns)
	}
	there, _ := stage()
	for range 2 {
		there.router.ReportCooldown(here.cooldowns[0], there.now())
	}
	there.router.ReportCooldown(Cooldown{Target: "unknown", Until: there.now().Add(sec)}, there.now())
	wantPath(t, there.ask(), "near")
	wantBetween(t, "cooldowns announced", len(there.decided("cooldown", "")), 1, 1)
	wantBetween(t, "cooldowns passed on", len(there.cooldowns), 0, 0)
	there.runFor(20 * sec)
	wantPath(t, there.ask(), "local")
}

package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestBackupStartsAtTheLastMomentThatMeetsTheObjective(t *testing.T) {
	for _, limit := range []time.Duration{800 * ms, 3 * sec} {
		local, near, far := threeRegions()
		w := quietWorld(chatClass(limit), local, near, far)
		e := w.explain()
		if e.Choice != "local" || e.Backup == "" {
			t.Fatalf("got %+v", e)
		}
		backup := w.assess(e.Backup).Budget
		wantBetween(t, "the planned hedge", e.HedgeAfter+backup.Tail+backup.Reserve, limit-50*ms, limit)
		local.failLive(fault{stall: true})
		// The backup is timed for its p95, which one draw in twenty would miss.
		w.server(e.Backup).firstToken = constant(200 * ms)
		c := w.ask(func(c *call) { c.Conversation = 1 })
		wantPath(t, c, "local", e.Backup)
		wantBetween(t, "the backup's start", c.startedAt[1], e.HedgeAfter-60*ms, e.HedgeAfter+60*ms)
		wantBetween(t, "the wait", c.waited, 0, limit)
	}
}

func TestHedgeModes(t *testing.T) {
	for _, c := range []struct {
		hedge            Hedge
		stream           bool
		attempts, atOnce int
	}{
		{HedgeStreams, true, 2, 2}, {HedgeStreams, false, 1, 1}, {"", true, 2, 2},
		{HedgeAll, false, 2, 2}, {HedgeReplace, true, 2, 1}, {HedgeOff, true, 1, 1},
	} {
		local, near, _ := threeRegions()
		class := chatClass(800 * ms)
		class.Hedge, class.Objectives = c.hedge, append(class.Objectives, Objective{Metric: Total, Percentile: 95, Limit: 4 * sec})
		w := quietWorld(class, local, near)
		local.failLive(fault{delay: 6 * sec})
		atOnce := 0
		w.onStart = func(call *call, _ *Attempt) {
			if atOnce = 1; len(call.jobs) > 0 && !call.jobs[0].ended {
				atOnce++
			}
		}
		got := w.ask(func(call *call) { call.Stream = c.stream })
		if len(got.jobs) != c.attempts || atOnce != c.atOnce || got.result != Completed {
			t.Errorf("%+v: tried %v, %d at once, and ended %s", c, got.path(), atOnce, got.result)
		}
	}
}

func TestOnlyAttemptIsNeverCancelled(t *testing.T) {
	local := region("local", 0)
	class := chatClass(800 * ms)
	class.Hedge = HedgeReplace
	w := quietWorld(class, local)
	local.fail(fault{delay: 5 * sec})
	if c := w.ask(); c.result != Completed || len(c.jobs) != 1 {
		t.Errorf("tried %v and ended %s", c.path(), c.result)
	}
}

func TestSlowUnstreamedCallIsServedOnce(t *testing.T) {
	local, near, _ := threeRegions()
	w := warmWorld(chatClass(800*ms), local, near)
	for range 5 {
		wantPath(t, w.ask(unstreamed, func(c *call) { c.output, c.MaxOutput = 150, 150 }), "local")
	}
}

func TestExclusionStartsTheBackupOfAllThatWaits(t *testing.T) {
	local, near, _ := threeRegions()
	w := warmWorld(chatClass(800*ms), local, near)
	local.fail(fault{stall: true})
	c := w.ask(unstreamed)
	wantPath(t, c, "local", "near")
	if c.servedBy != "near" {
		t.Errorf("served by %q", c.servedBy)
	}
}

func TestBackupPrefersTheSameRegionAndNeedsASlot(t *testing.T) {
	local, near, _ := threeRegions()
	second := region("second", 0)
	second.Region, second.Tier, second.Capacity = "local", 1, 1
	unprobed(second)
	w := quietWorld(chatClass(800*ms), local, near, second)
	local.failLive(fault{stall: true})
	first := w.send()
	w.runFor(20 * ms)
	other := w.send()
	w.runFor(3 * sec)
	wantPath(t, first, "local", "second")
	wantPath(t, other, "local", "near")
}

func TestHedgesKeepToTheirBudget(t *testing.T) {
	local, near, _ := threeRegions()
	class := chatClass(800 * ms)
	// At p50, the target may be late this often and stay admitted.
	class.Objectives[0].Percentile = 50
	w := warmWorld(class, local, near)
	local.firstToken = sometimes(0.25, constant(3*sec), local.firstToken)
	w.runFor(20 * sec)
	s := w.next(2*time.Minute, forever)
	t.Log(s, s.servedBy, len(w.exclusions("")))
	wantBetween(t, "attempts", s.attemptsEach(), 1.05, 1.11)
}

func TestColdModelIsWaitedFor(t *testing.T) {
	local, near, _ := threeRegions()
	local.ColdStart, local.ProbeOnlySuspect = 8*sec, true
	const loadedAt = 6 * sec
	local.fault = func(*job) fault { return fault{delay: max(0, loadedAt-local.world.clock)} }
	w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
	w.load(5, forever)
	s := w.next(10*sec, forever)
	wantBetween(t, "attempts", s.attemptsEach(), 1, 1)
	wantBetween(t, "the local share", s.share("local"), 1, 1)

	local.fail(fault{stall: true})
	wantBetween(t, "the wait once it is loaded", w.ask().waited, 0, 800*ms)
}

func TestHangUps(t *testing.T) {
	for patience, exclusions := range map[time.Duration]int{100 * ms: 0, sec: 1} {
		local := region("local", 0)
		class := chatClass(800 * ms)
		class.Hysteresis.Dwell = time.Hour
		w := quietWorld(class, local)
		local.failLive(fault{stall: true})
		w.load(10, forever, func(c *call) { c.patience = patience })
		w.runFor(10 * sec)
		wantBetween(t, "exclusions after hang-ups at "+patience.String(), len(w.exclusions("local")), exclusions, exclusions)
	}
}

package admission_test

import (
	"slices"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestConfiguredCapacitySpills(t *testing.T) {
	for _, perModel := range []bool{false, true} {
		local, near, _ := threeRegions()
		unprobed(local)
		if local.Capacity = 2; perModel {
			local.Capacity, local.Models[0].Capacity = 0, 2
		}
		w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
		wantPath(t, w.send(), "local")
		wantPath(t, w.send(), "local")
		wantVerdict(t, w.assess("local"), GateCapacity, "full", "with 2 in flight")
		wantPath(t, w.send(), "near")
	}
}

func TestTwoSlotsAndAnEndlessQueue(t *testing.T) {
	for _, gauges := range []bool{false, true} {
		local, near, _ := threeRegions()
		local.slots, local.gauges = 2, gauges
		w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
		w.load(10, forever)
		w.runFor(30 * sec)
		s := w.next(2*time.Minute, 800*ms)
		t.Logf("gauges %t: %s, %.1f%% local, %d exclusions", gauges, s, 100*s.share("local"), len(w.exclusions("local")))
		wantBetween(t, "the share missed", s.missedShare(), 0, 0.01)
		wantBetween(t, "attempts", s.attemptsEach(), 1, 1.1)
		// Two slots can serve 17% of this load.
		wantBetween(t, "the local share", s.share("local"), 0.07, 0.17)
	}
}

func TestLearnedLimitRedirectsButNeverRefuses(t *testing.T) {
	local := region("local", 0)
	local.slots = 20
	w := newWorld(1, []Class{chatClass(800 * ms)}, local)
	w.load(10, forever)
	w.runFor(20 * sec)
	w.load(15, 24*sec)
	s := w.score(w.clock, forever, forever)
	w.runFor(4 * sec)
	wantVerdict(t, w.assess("local"), GateCapacity, "crowded", "it has shown room for")
	w.runFor(20 * sec)
	wantBetween(t, "degraded calls", s.degraded, 0, 0)
	wantBetween(t, "the limit", w.assess("local").Slots, 18, 30)
}

func TestLearnedLimitFollowsAddedCapacity(t *testing.T) {
	local, near, _ := threeRegions()
	local.slots = 12
	w := warmWorld(chatClass(800*ms), local, near)
	wantBetween(t, "the local share", w.next(20*sec, 800*ms).share("local"), 0.35, 0.55)
	local.slots = 100
	w.runFor(time.Minute)
	wantBetween(t, "the local share a minute after", w.next(20*sec, 800*ms).share("local"), 0.95, 1)
}

func TestQueueOfOtherClients(t *testing.T) {
	local, near, _ := threeRegions()
	unprobed(local)
	w := quietWorld(chatClass(800*ms), local, near)
	report := func(readings ...int) {
		for _, waiting := range readings {
			w.monitor("local").ReportQueue(waiting, 16, w.now())
			w.runFor(500 * ms)
		}
	}
	report(9, 4)
	wantVerdict(t, w.assess("local"), GateCapacity, "", "it has room")
	report(12)
	wantVerdict(t, w.assess("local"), GateCapacity, "queueing", "12 wait in its queue")
	w.runFor(5 * sec)
	wantVerdict(t, w.assess("local"), GateCapacity, "", "it has room")
	report(12, 12, 0, 0, 0, 0, 0, 0, 0, 0)
	wantBetween(t, "the local share once the queue is gone", func() float64 {
		local.gauges = true
		w.load(20, forever)
		w.runFor(10 * sec)
		return w.next(5*sec, 800*ms).share("local")
	}(), 0.99, 1)
}

func TestRateLimitAllowances(t *testing.T) {
	local, near, _ := threeRegions()
	unprobed(local)
	w := quietWorld(chatClass(800*ms), local, near)
	prompt := func(tokens int) func(*call) { return func(c *call) { c.PromptTokens = tokens } }

	w.send().jobs[0].attempt.Allow(Allowance{Known: true, Remaining: 1, Limit: 10, Reset: 20 * sec}, Allowance{}, w.now())
	wantPath(t, w.send(), "local")
	wantVerdict(t, w.assess("local"), GateCapacity, "rate_limit", "rate limits leave no room")
	wantPath(t, w.send(), "near")
	w.runFor(3 * sec)
	refilled := w.send()
	wantPath(t, refilled, "local")

	refilled.jobs[0].attempt.Allow(Allowance{}, Allowance{Known: true, Remaining: 200, Limit: 1000, Reset: time.Minute}, w.now())
	wantPath(t, w.send(prompt(400)), "near")
	wantPath(t, w.send(prompt(100)), "local")
}

func batchClass() Class {
	c := chatClass(0)
	c.Name, c.Priority, c.Objectives = "batch", -1, []Objective{{Metric: Total, Percentile: 95, Limit: time.Minute}}
	return c
}

func asBatch(c *call) { c.Class, c.patience = "batch", forever }

func isBatch(c *call) bool { return c.Class == "batch" }

func isChat(c *call) bool { return c.Class == testClass }

func TestBatchLeavesRoomAndGoesElsewhere(t *testing.T) {
	local, near, _ := threeRegions()
	local.Capacity = 36
	w := newWorld(1, []Class{chatClass(800 * ms), batchClass()}, local, near)
	w.load(20, forever)
	w.runFor(20 * sec)
	wantVerdict(t, w.assess("local", asBatch), GateCapacity, "reserved", "kept for higher priorities")
	w.load(30, forever, asBatch)
	batch := w.score(w.clock, forever, forever, isBatch)
	wantBetween(t, "chat's local share", w.next(30*sec, 800*ms, isChat).share("local"), 0.97, 1)
	wantBetween(t, "batch's remote share", batch.share("near"), 0.85, 1)
	wantBetween(t, "degraded batch calls", batch.degraded, 0, 0)
}

func TestRedirectedLoadClaimsItsRoom(t *testing.T) {
	local, near, _ := threeRegions()
	near.Capacity = 40
	w := newWorld(1, []Class{chatClass(800 * ms), batchClass()}, local, near)
	w.load(20, forever)
	w.load(25, forever, asBatch, func(c *call) { c.Requirements = []Requirement{{"region", []string{"near"}}} })
	w.runFor(20 * sec)
	local.fail(fault{result: Failed})
	w.runFor(2 * sec)
	wantBetween(t, "chat missed", w.next(15*sec, 800*ms, isChat).missedShare(), 0, 0.01)
}

func TestWaitingIsByPriorityAndEndsWithTheObjective(t *testing.T) {
	local := region("local", 0)
	local.Capacity, local.ProbeInterval = 1, 0
	w := newWorld(1, []Class{chatClass(3 * sec), batchClass()}, local)
	var order []string
	w.onStart = func(c *call, _ *Attempt) { order = append(order, c.Class) }
	w.send(asBatch)
	waiting := w.send(asBatch)
	w.runFor(100 * ms)
	w.send()
	w.send()
	late := w.send()
	w.runFor(time.Minute)
	if want := []string{"batch", testClass, testClass, "batch"}; !slices.Equal(order, want) {
		t.Errorf("started %v; want %v", order, want)
	}
	wantShortage(t, late, AllFull)
	wantShortage(t, waiting, "")
}

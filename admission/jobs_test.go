package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func asJob(c *call) { c.Class, c.Background, c.Stream, c.patience = "batch", true, false, forever }

// backlog stands for the job workers, who always have more to do.
type backlog struct{ running, most, completed int }

func (w *world) backlog(workers int, edits ...func(*call)) *backlog {
	b, earlier := &backlog{}, w.onDone
	edits = append([]func(*call){asJob}, edits...)
	w.onDone = func(c *call) {
		if earlier != nil {
			earlier(c)
		}
		if c.Background {
			if b.running--; c.result == Completed {
				b.completed++
			}
		}
	}
	terms := &call{Request: Request{Model: testModel, API: testAPI}}
	for _, edit := range edits {
		edit(terms)
	}
	w.every(50*ms, func() {
		for range workers - b.running {
			if !w.router.HasRoom(terms.Request, w.now()) {
				return
			}
			b.running++
			w.send(edits...)
			b.most = max(b.most, b.running)
		}
	})
	return b
}

func TestJobNeverWaitsHedgesOrHasALastResort(t *testing.T) {
	local, near, _ := threeRegions()
	local.Capacity, near.Capacity = 1, 1
	unprobed(local, near)
	batch := batchClass()
	batch.Hedge, batch.Objectives[0].Limit = HedgeAll, 2*sec
	w := newWorld(1, []Class{batch}, local, near)
	local.fail(fault{delay: 5 * sec})
	wantPath(t, w.ask(asJob), "local")
	w.send(asJob)
	w.send(asJob)
	third := w.send(asJob)
	if wantShortage(t, third, AllFull); !third.done {
		t.Error("a job waits for a slot")
	}
	w.runFor(10 * sec)
	w.monitor("local").ReportDependency("cache", w.now())
	w.monitor("near").ReportDependency("cache", w.now())
	wantPath(t, w.ask(asJob))
}

func TestJobsLeaveRoomForLiveTraffic(t *testing.T) {
	for _, class := range []string{"batch", testClass} {
		local, near, _ := threeRegions()
		local.Capacity, near.Capacity = 50, 50
		w := newWorld(1, []Class{chatClass(800 * ms), batchClass()}, local, near)
		w.load(20, forever)
		w.runFor(15 * sec)
		jobs := w.backlog(200, func(c *call) { c.Class, c.output = class, 100 })
		live := func(c *call) bool { return !c.Background }
		wantBetween(t, "the live local share", w.next(20*sec, 800*ms, live).share("local"), 0.97, 1)
		local.fail(fault{result: Failed})
		w.runFor(5 * sec)
		before := jobs.completed
		wantBetween(t, "live misses in an outage", w.next(30*sec, 800*ms, live).missedShare(), 0, 0.01)
		wantBetween(t, "jobs completed in it", jobs.completed-before, 30, 200)
	}
}

func TestJobLeavesASlotThatALiveRequestWaitsFor(t *testing.T) {
	local := region("local", 0)
	local.Capacity, local.ProbeInterval = 4, 0
	w := newWorld(1, []Class{chatClass(5 * sec), batchClass()}, local)
	// A share that lapses frees slots unannounced.
	w.router.Share("local", "", 0, w.now().Add(100*ms), w.now())
	waiter := w.send()
	w.runFor(101 * ms)
	wantVerdict(t, w.assess("local", asJob), GateCapacity, "yielding", "1 live requests wait")
	w.runFor(SlotPoll)
	wantPath(t, waiter, "local")
}

func TestJobsAloneUseEverySlot(t *testing.T) {
	for _, capacity := range []int{1, 10} {
		local := region("local", 0)
		local.Capacity, local.ProbeInterval = capacity, 0
		w := newWorld(1, []Class{batchClass()}, local)
		w.ask(asBatch)
		// Days in the store are not lateness.
		jobs := w.backlog(50, func(c *call) { c.Received = epoch.Add(-48 * time.Hour) })
		w.runFor(2 * time.Minute)
		wantBetween(t, "jobs for each slot", jobs.completed/capacity, 80, 105)
		wantBetween(t, "exclusions", len(w.exclusions("")), 0, 0)
	}
}

func TestJobsStartSlowlyAndFindAnUnknownCapacity(t *testing.T) {
	local := region("local", 0)
	local.slots, local.ProbeInterval = 8, 0
	w := newWorld(1, []Class{batchClass()}, local)
	jobs := w.backlog(200)
	w.runFor(sec)
	wantBetween(t, "jobs at once at first", jobs.most, 1, 1)
	wantVerdict(t, w.assess("local", asJob), GateCapacity, "yielding", "has shown room for 1")
	w.runFor(5 * time.Minute)
	wantBetween(t, "jobs at once", jobs.most, 8, 32)
	// Eight slots can complete 2,050.
	wantBetween(t, "jobs completed", jobs.completed, 1700, 2100)
}

func TestJobsBackOffWhenFirstTokensSlow(t *testing.T) {
	local := region("local", 0)
	local.slots = 40
	w := newWorld(1, []Class{chatClass(800 * ms), batchClass()}, local)
	w.load(10, forever)
	w.runFor(15 * sec)
	jobs := w.backlog(200, func(c *call) { c.output = 100 })
	s := w.next(5*time.Minute, 800*ms, isChat)
	t.Logf("%s; %+v", s, jobs)
	wantBetween(t, "chat missed", s.missedShare(), 0, 0.01)
	wantBetween(t, "exclusions", len(w.exclusions("")), 0, 0)
	wantBetween(t, "jobs completed", jobs.completed, 500, 1700)
}

func TestJobsAloneBringATargetBackByItsRamp(t *testing.T) {
	for name, c := range map[string]struct{ probes, outage time.Duration }{
		"without probes":           {0, 20 * sec},
		"with probes":              {30 * sec, 20 * sec},
		"after probes have lapsed": {30 * sec, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			local, class := region("local", 0), batchClass()
			useDefaults(&class)
			local.Capacity, local.ProbeInterval = 40, c.probes
			w := newWorld(1, []Class{class}, local)
			local.failBetween(5*sec, 5*sec+c.outage, fault{result: Failed})
			jobs := w.backlog(100)
			w.runFor(5*sec + c.outage)
			for end := w.clock + 10*time.Minute; w.assess("local", asJob).State == Excluded && w.clock < end; {
				w.runFor(sec)
			}
			wantBetween(t, "returns", len(w.decided(string(Recovering), "local")), 1, 1)
			jobs.most = 0
			w.runFor(class.Hysteresis.Ramp / 4)
			wantBetween(t, "jobs at once, a quarter up the ramp", jobs.most, 5, 11)
			w.runFor(class.Hysteresis.Ramp)
			wantBetween(t, "jobs at once after it", jobs.most, 39, 40)
			wantBetween(t, "ramps ended", len(w.decided(string(Admitted), "local")), 1, 1)
		})
	}
}

func TestJobsLeavePartOfARateLimit(t *testing.T) {
	local := region("local", 0)
	local.ProbeInterval = 0
	w := newWorld(1, []Class{chatClass(800 * ms), batchClass()}, local)
	w.send().jobs[0].attempt.Allow(Allowance{Known: true, Remaining: 10, Limit: 100, Reset: time.Minute}, Allowance{}, w.now())
	wantVerdict(t, w.assess("local", asJob), GateCapacity, "rate_limit", "no room")
	wantVerdict(t, w.assess("local"), GateCapacity, "", "it has room")
}

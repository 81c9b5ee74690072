package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestIdleGaugesDoNotMakeATargetReady(t *testing.T) {
	local, near, _ := threeRegions()
	local.gauges = true
	local.fail(fault{stall: true})
	w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
	w.runFor(10 * sec)
	wantVerdict(t, w.assess("local"), GateReadiness, "stalled", "3 of the last 3 probes failed")
	wantPath(t, w.ask(), "near")
}

func TestStallPausesNewTrafficBeforeAnyIsLate(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	local.fail(fault{stall: true})
	for range StallRun {
		w.send()
	}
	w.runFor(400 * ms)
	wantVerdict(t, w.assess("local"), GateReadiness, "stalled", "3 attempts are overdue")
	wantPath(t, w.ask(), "near")
}

func TestErrorRates(t *testing.T) {
	for _, c := range []struct {
		share float64
		fault fault
		words string
	}{
		{0.01, fault{result: Failed}, ""},
		{0.25, fault{result: Failed}, "attempts failed"},
		{0.1, fault{result: Failed, midstream: true}, "answers broke off"},
	} {
		local, near, _ := threeRegions()
		class := chatClass(800 * ms)
		class.Hysteresis.Dwell = time.Hour
		w := warmWorld(class, local, near)
		local.fault = func(j *job) fault {
			if !j.probe && w.random.Float64() < c.share {
				return c.fault
			}
			return fault{}
		}
		s := w.next(time.Minute, 800*ms)
		if c.words != "" {
			wantVerdict(t, w.assess("local"), GateReadiness, "failing", c.words)
			continue
		}
		wantBetween(t, "the local share, with one-off failures repeated there", s.share("local"), 0.995, 1)
		wantBetween(t, "misses", s.missed, 0, 0)
	}
}

func TestDependency(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	w.monitor("local").ReportDependency("vectors", w.now())
	wantVerdict(t, w.assess("local"), GateReadiness, "dependency", "vectors does not answer")
	wantPath(t, w.ask(), "near")
	w.monitor("local").ReportDependency("", w.now())
	wantPath(t, w.ask(), "local")
	wantBetween(t, "holds announced", len(w.decided("held", "local")), 1, 1)
}

func TestCooldowns(t *testing.T) {
	for _, c := range []struct {
		fault fault
		lasts time.Duration
		words string
	}{
		{fault{result: RateLimited}, 5 * sec, "cooling down"},
		{fault{result: RateLimited, retryAfter: 20 * sec}, 20 * sec, "cooling down"},
		{fault{result: NotServed}, 5 * sec, "cooling down"},
		{fault{result: KeyRefused}, time.Minute, "held out"},
		{fault{result: OutOfCredit}, time.Minute, "held out"},
	} {
		local, near, _ := threeRegions()
		unprobed(local)
		w := quietWorld(chatClass(800*ms), local, near)
		local.failBetween(w.clock, w.clock+ms, c.fault)
		end := w.clock + c.lasts
		wantPath(t, w.ask(), "local", "near")
		w.runUntil(end - 10*ms)
		wantVerdict(t, w.assess("local"), GateReadiness, "cooling", c.words)
		w.runUntil(end + 10*ms)
		wantPath(t, w.ask(), "local")
	}
}

func TestProbeFindsAKeyMended(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	local.failBetween(w.clock, w.clock+ms, fault{result: KeyRefused})
	wantPath(t, w.ask(), "local", "near")
	wantPath(t, w.ask(), "local")
}

func TestEveryTargetCooling(t *testing.T) {
	stage := func(limit time.Duration) *call {
		a, b, _ := threeRegions()
		unprobed(a, b)
		w := quietWorld(chatClass(limit), a, b)
		a.failBetween(w.clock, w.clock+sec, fault{result: RateLimited, retryAfter: 2 * sec})
		b.fail(fault{result: RateLimited, retryAfter: 20 * sec})
		w.send(func(c *call) { c.Requirements = []Requirement{{"region", []string{"near"}}} })
		return w.ask()
	}
	patient := stage(10 * sec)
	if patient.servedBy != "local" || patient.degraded() {
		t.Errorf("a class with time tried %v and was served by %q", patient.path(), patient.servedBy)
	}
	wantBetween(t, "its wait", patient.waited, 2*sec, 2500*ms)

	hurried := stage(800 * ms)
	wantShortage(t, hurried, AllCooling)
	wantBetween(t, "Retry-After", hurried.shortage.RetryAfter, 1900*ms, 2*sec)
	wantPath(t, hurried, "local", "near")
}

func TestShortPauseIsWaitedOutBeforeCrossingARegion(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(2*sec), local, near)
	local.failBetween(w.clock, w.clock+ms, fault{result: RateLimited, retryAfter: 500 * ms})
	c := w.ask()
	wantPath(t, c, "local", "local")
	wantBetween(t, "the wait", c.waited, 500*ms, sec)
}

func TestOneModelsQuotaLeavesTheOthersAlone(t *testing.T) {
	for _, patterns := range [][]string{{"*"}, {testModel, "spent"}} {
		local, near, _ := threeRegions()
		local.Models = nil
		for _, pattern := range patterns {
			local.Models = append(local.Models, Model{Pattern: pattern, APIs: []string{testAPI}})
		}
		near.Models = local.Models
		local.fault = func(j *job) fault {
			if j.attempt.Model() == "spent" {
				return fault{result: RateLimited}
			}
			return fault{}
		}
		w := warmWorld(chatClass(800*ms), local, near)
		w.load(5, forever, func(c *call) { c.Model = "spent" })
		spent := w.score(w.clock, forever, 800*ms, func(c *call) bool { return c.Model == "spent" })
		others := w.next(time.Minute, 800*ms, func(c *call) bool { return c.Model == testModel })
		wantBetween(t, "the other model's local share", others.share("local"), 0.99, 1)
		wantBetween(t, "the spent model's misses", spent.missedShare(), 0, 0.01)
	}
}

func TestNextRequestIsServedOnceAnOutageEverywhereEnds(t *testing.T) {
	for _, result := range []Result{Failed, RateLimited, KeyRefused} {
		local, near, far := threeRegions()
		class := chatClass(800 * ms)
		useDefaults(&class, local, near, far)
		w := warmWorld(class, local, near, far)
		for _, s := range w.servers {
			s.failBetween(w.clock, w.clock+3*sec, fault{result: result})
		}
		w.runFor(3 * sec)
		wantBetween(t, string(result)+": misses", w.next(5*sec, 800*ms).missed, 0, 0)
	}
}

func TestBodiesThatFailEverywhereExcludeNothing(t *testing.T) {
	for _, count := range []int{2, 3} {
		local, near, far := threeRegions()
		w := quietWorld(chatClass(800*ms), []*server{local, near, far}[:count]...)
		for _, s := range w.servers {
			s.failLive(fault{result: Failed})
		}
		for range 8 {
			w.ask()
			w.runFor(300 * ms)
		}
		wantBetween(t, "exclusions", len(w.exclusions("")), 0, 0)
	}
}

func TestFailuresAreNotExcusedForEver(t *testing.T) {
	local, near, _ := threeRegions()
	unprobed(local, near)
	w := warmWorld(chatClass(800*ms), local, near)
	local.fail(fault{result: Failed})
	near.fail(fault{result: Failed})
	w.runFor(2500 * ms)
	wantBetween(t, "exclusions", len(w.exclusions("")), 2, 2)
}

func TestFailuresAreNotExcusedWhileATargetGoesUntried(t *testing.T) {
	var servers []*server
	for i, name := range []string{"a", "b", "c", "d"} {
		s := region(name, 0)
		if s.Tier, s.ProbeInterval = i, 0; name != "d" {
			s.fail(fault{result: Failed})
		}
		servers = append(servers, s)
	}
	w := newWorld(1, []Class{chatClass(800 * ms)}, servers...)
	for range 3 {
		w.ask()
		w.runFor(300 * ms)
	}
	if c := w.ask(); c.servedBy != "d" {
		t.Errorf("tried %v", c.path())
	}
}

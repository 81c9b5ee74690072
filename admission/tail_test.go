package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestTailDecidesAndNotTheMedian(t *testing.T) {
	for seed := range seeds(5) {
		a, b := region("local", 0), region("b", 0)
		a.firstToken, b.firstToken = sometimes(0.1, constant(1500*ms), constant(100*ms)), constant(300*ms)
		a.prefill, b.prefill = 0, 0
		class := chatClass(500 * ms)
		useDefaults(&class, a, b)
		w := newWorld(seed, []Class{class}, a, b)
		w.load(40, forever)
		w.runFor(30 * sec)
		s := w.next(10*time.Minute, 500*ms)
		t.Logf("%s, %.1f%% on b, %d exclusions", s, 100*s.share("b"), len(w.exclusions("local")))
		wantBetween(t, "the steady target's share", s.share("b"), 0.8, 1)
		wantBetween(t, "the share missed", s.missedShare(), 0, 0.025)
	}
}

func TestBudgetAddsUp(t *testing.T) {
	local, near, _ := threeRegions()
	near.firstToken, near.prefill, local.prefill = constant(120*ms), 0, 0
	local.firstToken = near.firstToken
	class := chatClass(800 * ms)
	class.ClientNetwork = 100 * ms
	a := warmWorld(class, local, near).assess("near")
	wantVerdict(t, a, GateTail, "", "ttft p95 200ms + reserve 0s + client network 100ms fits 800ms")
	want := Budget{Objective: class.Objectives[0], Samples: a.Budget.Samples, Tail: 200 * ms, Network: 80 * ms, QueueAndPrefill: 120 * ms, Headroom: 580 * ms}
	if a.Budget != want || !a.Proven {
		t.Errorf("got %+v; want %+v", a.Budget, want)
	}
}

func TestClientNetworkCountsAgainstTheObjective(t *testing.T) {
	local, near, far := threeRegions()
	class := chatClass(800 * ms)
	class.ClientNetwork = 380 * ms
	near.firstToken = constant(150 * ms)
	w := warmWorld(class, local, near, far)
	wantVerdict(t, w.assess("near"), GateTail, "", "client network 380ms fits 800ms")
	wantVerdict(t, w.assess("far"), GateTail, "too_slow", "client network 380ms exceeds 800ms")
}

func TestReserveNeverTakesTrafficAway(t *testing.T) {
	local, near, _ := threeRegions()
	local.firstToken, local.prefill = sometimes(0.03, constant(1500*ms), uniform(600*ms, 790*ms)), 0
	w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
	w.runFor(15 * sec)
	wantVerdict(t, w.assess("local"), GateTail, "", "keeps its traffic until it is measurably late")
}

func TestTransition(t *testing.T) {
	local, slow, _ := threeRegions()
	// The class costs more than a probe at home, so its forecast abroad is too slow.
	slow.firstToken, local.prefill = constant(650*ms), 400*time.Microsecond
	class := chatClass(800 * ms)
	class.Transition, class.TransitionFactor = 20*sec, 1.5
	w := warmWorld(class, local, slow)
	wantVerdict(t, w.assess("near"), GateTail, "too_slow", "exceeds 800ms")
	local.fail(fault{result: Failed})
	w.runFor(sec)
	during := w.next(10*sec, 800*ms)
	wantBetween(t, "degraded calls in the transition", during.degraded, 0, 0)
	wantBetween(t, "what is left of it", w.explain().Transition, 4*sec, 5*sec)
	w.runFor(time.Minute)
	wantBetween(t, "what is left while traffic stays away", w.explain().Transition, 0, 0)
}

func TestUnproven(t *testing.T) {
	t.Run("keeps its rank", func(t *testing.T) {
		local, near, _ := threeRegions()
		unprobed(local)
		w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
		w.runFor(15 * sec)
		wantVerdict(t, w.assess("local"), GateTail, "", "unproven")
		wantPath(t, w.ask(), "local")
	})
	t.Run("follows proven fallbacks", func(t *testing.T) {
		local, near, far := threeRegions()
		unprobed(near)
		w := warmWorld(chatClass(800*ms), local, near, far)
		local.fail(fault{result: Failed})
		wantBetween(t, "the proven share", w.next(5*sec, forever).share("far"), 0.95, 1)
	})
	for _, deny := range []bool{false, true} {
		local, near, _ := threeRegions()
		unprobed(near)
		class := chatClass(800 * ms)
		class.DenyUnproven = deny
		w := quietWorld(class, local, near)
		local.fail(fault{result: Failed})
		if deny {
			wantVerdict(t, w.assess("near"), GateTail, "unproven", "the class demands proof")
		}
		if c := w.ask(); c.degraded() != deny {
			t.Errorf("with deny %t, the shortage is %q", deny, c.shortage.Shortage)
		}
	}
}

func TestOtherMetrics(t *testing.T) {
	for _, c := range []struct {
		objective Objective
		fault     fault
		stream    bool
	}{
		{Objective{Metric: Total, Percentile: 95, Limit: 2 * sec}, fault{pause: 1500 * ms}, true},
		{Objective{Metric: Total, Percentile: 95, Limit: 2 * sec}, fault{delay: 1500 * ms}, false},
		{Objective{Metric: TokenGap, Percentile: 99, Limit: 300 * ms}, fault{pause: 500 * ms}, true},
	} {
		local, near, _ := threeRegions()
		class := chatClass(800 * ms)
		class.Objectives, class.Hysteresis.Dwell = append(class.Objectives, c.objective), time.Hour
		w := newWorld(1, []Class{class}, local, near)
		w.load(20, forever, func(call *call) { call.Stream = c.stream })
		wantBetween(t, "the calm local share", w.next(15*sec, forever).share("local"), 0.99, 1)
		local.failLive(c.fault)
		w.runFor(5 * sec)
		wantVerdict(t, w.assess("local"), GateTail, "late", "requests were too slow for "+c.objective.String())
		wantBetween(t, "the fallback's share", w.next(5*sec, forever).share("near"), 1, 1)
	}
}

func TestLongAnswersAreNoIncident(t *testing.T) {
	for _, stream := range []bool{true, false} {
		local, near, _ := threeRegions()
		class := chatClass(0)
		class.Objectives = []Objective{{Metric: Total, Percentile: 95, Limit: 10 * sec}}
		w := newWorld(1, []Class{class}, local, near)
		w.load(10, forever, func(c *call) {
			c.output = pick(w.arrivals, 20, 50, 100, 400)
			c.Stream, c.MaxOutput, c.patience = stream, pick(w.arrivals, 0, c.output), forever
		})
		s := w.next(5*time.Minute, forever)
		wantBetween(t, "exclusions", len(w.exclusions("")), 0, 0)
		wantBetween(t, "the local share", s.share("local"), 0.98, 1)
		wantBetween(t, "attempts", s.attemptsEach(), 1, 1.02)
	}
}

func TestLongPromptsNeverExcuseShortOnes(t *testing.T) {
	local, near, _ := threeRegions()
	w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
	w.load(20, forever, func(c *call) { c.PromptTokens = pick(w.arrivals, 300, 30_000) })
	w.runFor(30 * sec)
	local.failLive(fault{delay: sec})
	short := w.next(10*sec, 800*ms, func(c *call) bool { return c.PromptTokens == 300 })
	wantBetween(t, "exclusions", len(w.exclusions("local")), 1, 3)
	wantBetween(t, "short prompts missed", short.missedShare(), 0, 0.02)
}

func TestForecastIsChecked(t *testing.T) {
	local, near, _ := threeRegions()
	near.failLive(fault{delay: 200 * ms})
	w := warmWorld(chatClass(800*ms), local, near)
	local.failBetween(w.clock, w.clock+10*sec, fault{result: Failed})
	w.runFor(4 * time.Minute)
	checks := w.decided("checked", "near")
	if len(checks) != 1 {
		t.Fatalf("got %v", checks)
	}
	wantBetween(t, "the forecast's error", checks[0].Measured-checks[0].Predicted, 120*ms, 280*ms)
}

func TestNewConnectionsAreNotLateness(t *testing.T) {
	local, near, _ := threeRegions()
	near.connectCost, near.neverWarm = 700*ms, true
	w := warmWorld(chatClass(800*ms), local, near)
	local.fail(fault{result: Failed})
	w.runFor(5 * sec)
	wantBetween(t, "misses once connected", w.next(10*sec, 800*ms).missedShare(), 0, 0.05)
	wantBetween(t, "exclusions", len(w.exclusions("near")), 0, 0)
	wantBetween(t, "the tail", w.assess("near").Budget.Tail, 250*ms, 400*ms)
}

func TestFailoverGate(t *testing.T) {
	t.Run("new connection", func(t *testing.T) {
		local, near, _ := threeRegions()
		near.neverWarm = true
		w := quietWorld(chatClass(800*ms), local, near)
		w.monitor("near").ReportLink(Link{Setup: 600 * ms}, w.now())
		wantVerdict(t, w.assess("near"), GateFailover, "move_too_slow", "new connection 600ms")
		w.monitor("near").ReportLink(Link{Open: 1, Multiplexed: true}, w.now())
		wantVerdict(t, w.assess("near"), GateFailover, "", "new connection 0s")
	})
	t.Run("cold prompt", func(t *testing.T) {
		local, _, far := threeRegions()
		w := newWorld(1, []Class{chatClass(800 * ms)}, local, far)
		w.load(20, forever, func(c *call) { c.PromptTokens = pick(w.arrivals, 100, 200, 300, 400, 500, 600, 9000) })
		w.runFor(30 * sec)
		wantVerdict(t, w.assess("far"), GateFailover, "", "fits")
		wantVerdict(t, w.assess("far", func(c *call) { c.PromptTokens = 9000 }), GateFailover, "move_too_slow", "exceeds")
	})
	t.Run("cold model", func(t *testing.T) {
		local, near, _ := threeRegions()
		near.ColdStart, near.ProbeInterval = time.Minute, 0
		wantVerdict(t, quietWorld(chatClass(800*ms), local, near).assess("near"), GateFailover, "move_too_slow", "cold model 1m0s")
	})
}

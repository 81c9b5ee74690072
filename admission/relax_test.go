package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func relaxedTo(limit time.Duration) func(*call) {
	return func(c *call) {
		c.onShortage = func(r *Race) { r.Relax([]Objective{{Metric: FirstToken, Percentile: 95, Limit: limit}}) }
	}
}

func reduced(c *call) { c.Reduced = true }

func TestRelaxAdmitsWhatIsOnlySlow(t *testing.T) {
	for name, c := range map[string]struct {
		home, fallback fault
		want           string
	}{
		"an excluded home":     {fault{delay: sec}, fault{result: Failed}, "local"},
		"a refused fallback":   {fault{result: Failed}, fault{delay: sec}, "near"},
		"the one that fits":    {fault{delay: 5 * sec}, fault{delay: sec}, "near"},
		"none that is failing": {fault{result: Failed}, fault{result: Failed}, ""},
		"none that is slower":  {fault{delay: 5 * sec}, fault{delay: 5 * sec}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			local, near, _ := threeRegions()
			w := quietWorld(chatClass(800*ms), local, near)
			near.fail(c.fallback)
			w.runFor(time.Minute)
			local.fail(c.home)
			w.runFor(time.Minute)
			w.load(10, forever, relaxedTo(3*sec))
			s := w.next(30*sec, 3*sec)
			if c.want == "" {
				wantBetween(t, "last resorts", s.degraded, s.calls*9/10, s.calls)
				return
			}
			wantBetween(t, "the share served", s.share(c.want), 1, 1)
			wantBetween(t, "last resorts", s.degraded, 0, 0)
			wantBetween(t, "attempts", s.attemptsEach(), 1, 1)
			if w.assess(c.want).Admitted {
				t.Error("relaxed traffic has proved the real objective")
			}
		})
	}
}

func TestRelaxNeedsNoProbesAndOutwaitsTheirTimeout(t *testing.T) {
	for _, probes := range []time.Duration{0, 500 * ms} {
		local := region("local", 0)
		local.ProbeInterval = probes
		w := quietWorld(chatClass(800*ms), local)
		local.fail(fault{delay: 3 * sec})
		w.runFor(20 * sec)
		// A ladder that ends in a refusal leaves no last resort to gather evidence.
		w.load(10, forever, relaxedTo(5*sec), func(c *call) { c.shortage.Action = Exhausted })
		w.runFor(time.Minute)
		wantBetween(t, "the share that missed the looser objective", w.next(20*sec, 5*sec).missedShare(), 0, 0)
		wantVerdict(t, w.assess("local"), GateReadiness, "", "")
	}
}

func TestRelaxLearnsThatLiveTrafficIsSlowerThanProbes(t *testing.T) {
	for _, reduce := range []bool{false, true} {
		local, class := region("local", 0), chatClass(800*ms)
		class.Hysteresis.Dwell, class.Hysteresis.Recover = time.Hour, 1000
		w := quietWorld(class, local)
		local.failLive(fault{delay: 3 * sec})
		w.load(10, forever, relaxedTo(2*sec), func(c *call) { c.Reduced = reduce })
		w.runFor(15 * sec)
		s := w.next(10*sec, 2*sec)
		wantBetween(t, "last resorts", s.degraded, s.calls, s.calls)
	}
}

func TestRelaxedRaceWaitsLongerForASlot(t *testing.T) {
	local := region("local", 0)
	local.Capacity, local.ProbeInterval = 1, 0
	w := newWorld(1, []Class{chatClass(800 * ms)}, local)
	w.send()
	strict, relaxed := w.send(), w.send(relaxedTo(3*sec))
	bounded := w.send(relaxedTo(time.Minute), func(c *call) { c.WaitUntil = w.now().Add(300 * ms) })
	w.runFor(301 * ms)
	wantShortage(t, bounded, AllFull)
	w.runFor(5 * sec)
	wantPath(t, strict)
	wantPath(t, bounded)
	wantPath(t, relaxed, "local")
}

func TestRelaxedRaceHedgesLaterAndStillCountsLateness(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	race := w.router.Begin(w.request(), w.now())
	race.Relax([]Objective{{Metric: FirstToken, Percentile: 95, Limit: 3 * sec}})
	first, began := race.Next(w.now()).Attempt, w.clock
	step := race.Next(w.now())
	for ; step.Action == Wait; step = race.Next(w.now()) {
		w.runUntil(step.Until.Sub(epoch))
	}
	wantBetween(t, "the hedge time", w.clock-began, 2*sec, 2800*ms)
	if !step.Hedge || !first.IsLate() {
		t.Errorf("got %+v, and late is %t for the first attempt", step, first.IsLate())
	}
}

func TestReducedRequestsProveNothing(t *testing.T) {
	local := region("local", 0)
	local.ProbeInterval = 0
	w := newWorld(1, []Class{chatClass(800 * ms)}, local)
	local.fail(fault{})
	w.load(20, 20*sec, reduced)
	w.runFor(10 * sec)
	if w.assess("local").Proven || w.router.KnowsNormalTime(testModel) {
		t.Error("reduced requests were taken as proof, or as normal")
	}
	local.failBetween(w.clock, w.clock+2*sec, fault{delay: sec})
	s := w.score(w.clock+7*sec, forever, 800*ms)
	w.runFor(15 * sec)
	wantVerdict(t, w.assess("local", reduced), GateTail, "", "")
	wantBetween(t, "reduced requests refused after their trial", s.degraded, 0, 0)
	if w.assess("local").Proven {
		t.Error("reduced requests have proved the objective")
	}
}

func TestReduceLetsATrimmedPromptFit(t *testing.T) {
	local := region("local", 0)
	local.Models[0].ContextWindow = 1000
	w := newWorld(1, []Class{chatClass(800 * ms)}, local)
	c := w.ask(func(c *call) { c.PromptTokens, c.onShortage = 5000, func(r *Race) { r.Reduce(500, 10) } })
	if wantPath(t, c, "local"); !c.jobs[0].attempt.IsReduced() {
		t.Error("the attempt is not reduced")
	}
}

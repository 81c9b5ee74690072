package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestBlipDoesNotExclude(t *testing.T) {
	local, near, _ := threeRegions()
	w := warmWorld(chatClass(800*ms), local, near)
	local.failBetween(w.clock, w.clock+100*ms, fault{result: Failed})
	for range 4 {
		w.send()
	}
	wantBetween(t, "misses", w.next(5*sec, 800*ms).missed, 0, 0)
	wantBetween(t, "exclusions", len(w.exclusions("")), 0, 0)
}

func TestBadRampDoublesTheDwellUntilAStableTime(t *testing.T) {
	local, near, _ := threeRegions()
	w := warmWorld(chatClass(800*ms), local, near)
	lastDwell := func(i int) time.Duration {
		return w.decided(string(Recovering), "local")[i].At.Sub(w.exclusions("local")[i].At)
	}
	local.failLive(fault{delay: 2 * sec})
	w.runFor(160 * sec)
	for i, dwell := range []time.Duration{3 * sec, 6 * sec, 12 * sec, 24 * sec, 48 * sec, 48 * sec} {
		wantBetween(t, "the time out", lastDwell(i), dwell, dwell+sec)
	}
	local.fail(fault{})
	w.runFor(2 * time.Minute)
	local.failLive(fault{delay: 2 * sec})
	earlier := len(w.exclusions("local"))
	w.runFor(10 * sec)
	wantBetween(t, "the time out after a stable time", lastDwell(earlier), 3*sec, 4*sec)
}

func TestLittleMarginNeedsALongerRun(t *testing.T) {
	local, near, _ := threeRegions()
	w := warmWorld(chatClass(800*ms), local, near)
	local.failBetween(w.clock, w.clock+sec, fault{result: Failed})
	local.firstToken = constant(700 * ms)
	w.runFor(30 * sec)
	returns := w.decided(string(Recovering), "local")
	if len(returns) != 1 || returns[0].Reason[:11] != "20 in a row" {
		t.Errorf("got %v", returns)
	}
}

func TestRampReturnsEachConversationOnce(t *testing.T) {
	const conversations = 100
	local, near, _ := threeRegions()
	class := chatClass(800 * ms)
	class.Hysteresis.Ramp = 40 * sec
	w := newWorld(1, []Class{class}, local, near)
	w.load(40, forever, func(c *call) { c.Conversation = w.arrivals.Uint64N(conversations) })
	local.failBetween(10*sec, 12*sec, fault{result: Failed})
	for w.assess("local").State != Recovering {
		w.runFor(100 * ms)
	}
	home := map[uint64]bool{}
	w.onStart = func(c *call, a *Attempt) {
		if len(c.jobs) > 0 {
			return
		}
		if home[c.Conversation] && a.Target() != "local" {
			t.Errorf("conversation %d left again at %s", c.Conversation, w.clock)
		}
		home[c.Conversation] = a.Target() == "local"
	}
	w.runFor(15 * sec)
	wantBetween(t, "the local share halfway", w.next(10*sec, 800*ms).share("local"), 0.35, 0.65)
	ramping := func(c *call) {
		for w.router.RampPosition("local", c.Conversation) < 0.9 {
			c.Conversation++
		}
	}
	wantVerdict(t, w.assess("local", ramping), GateReadiness, "ramping", "takes 75% of conversations")
	w.runFor(10 * sec)
	wantBetween(t, "the local share afterwards", w.next(5*sec, 800*ms).share("local"), 0.98, 1)
}

func TestDwellIsSkippedWhenNoOtherTargetHasRoom(t *testing.T) {
	local, near, _ := threeRegions()
	near.Capacity = 5
	class := chatClass(800 * ms)
	class.Hysteresis.Dwell, class.Hysteresis.Ramp = time.Hour, time.Hour
	w := warmWorld(class, local, near)
	local.failBetween(w.clock, w.clock+2*sec, fault{result: Failed})
	w.runFor(8 * sec)
	if state := w.assess("local").State; state != Admitted || len(w.exclusions("local")) != 1 {
		t.Errorf("it is %s after %v", state, w.decisions)
	}
}

func TestLiveTrialsStandInForProbes(t *testing.T) {
	for _, f := range []fault{{result: Failed}, {stall: true}, {result: RateLimited}} {
		local, near, _ := threeRegions()
		unprobed(local)
		w := warmWorld(chatClass(800*ms), local, near)
		local.fail(f)
		w.runFor(20 * sec)
		trials := 0
		w.onStart = func(_ *call, a *Attempt) {
			if a.Target() == "local" {
				trials++
			}
		}
		wantBetween(t, "misses", w.next(time.Minute, 800*ms).missed, 0, 0)
		wantBetween(t, "trials", trials, 1, 4)
		local.fail(fault{})
		w.runFor(time.Minute)
		wantBetween(t, "the local share once mended", w.next(5*sec, 800*ms).share("local"), 0.98, 1)
	}
}

func TestStateSurvivesAReloadButNotANewAddress(t *testing.T) {
	local, near, _ := threeRegions()
	class := chatClass(800 * ms)
	class.Hysteresis.Dwell = time.Minute
	w := warmWorld(class, local, near)
	local.failBetween(w.clock, w.clock+2*sec, fault{result: Failed})
	w.runFor(10 * sec)
	streaming, before := w.send(), w.explain()
	w.bind()
	for i, after := range w.explain().Targets {
		if was := before.Targets[i]; after.State != was.State || after.Budget != was.Budget || after.InFlight != was.InFlight || after.Verdicts[1] != was.Verdicts[1] {
			t.Errorf("a reload changed %+v to %+v", was, after)
		}
	}
	wantVerdict(t, w.assess("local"), GateReadiness, "failing", "of at least 1m0s")

	local.Address = "elsewhere"
	w.bind()
	if a := w.assess("local"); !a.Admitted || a.Proven {
		t.Errorf("a new address starts as %+v", a)
	}
	if w.runFor(2 * sec); streaming.result != Completed {
		t.Errorf("the call in flight ended %q", streaming.result)
	}
	w.router.Close()
	wantBetween(t, "state kept after the last router", w.ledger.StateKept(), 0, 0)
}

func TestTighterObjectiveAppliesToEvidenceAlreadyHeld(t *testing.T) {
	local, _, far := threeRegions()
	w := warmWorld(chatClass(800*ms), local, far)
	w.classes = []Class{chatClass(400 * ms)}
	w.bind()
	wantVerdict(t, w.assess("far"), GateTail, "too_slow", "exceeds 400ms")
}

func TestQuietTrafficIsRescuedThroughALongIncidentThatProbesMiss(t *testing.T) {
	local, near, far := threeRegions()
	w := warmWorld(chatClass(800*ms), local, near, far)
	local.failLive(fault{delay: 2 * sec})
	s := w.score(w.clock, w.clock+10*time.Minute, 800*ms)
	w.load(0.2, w.clock+10*time.Minute)
	w.runFor(11 * time.Minute)
	wantBetween(t, "the share missed", s.missedShare(), 0, 0.01)
	wantBetween(t, "attempts for each request", s.attemptsEach(), 1, 1.2)
}

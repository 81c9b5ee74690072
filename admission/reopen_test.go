package admission_test

import (
	"testing"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func reopening(c *call) { c.reopens = true }

var breaks = fault{result: Failed, midstream: true}

func TestReopenGoesElsewhereWithAFreshClock(t *testing.T) {
	local, near, far := threeRegions()
	far.Tier = 1
	w := quietWorld(chatClass(800*ms), local, near, far)
	local.failLive(breaks)
	c := w.ask(reopening)
	if wantPath(t, c, "local", "near"); c.result != Completed || c.degraded() {
		t.Errorf("it ended %s, with shortage %q", c.result, c.shortage.Shortage)
	}
}

func TestReopenStaysWithinMaxAttempts(t *testing.T) {
	local := region("local", 0)
	w := quietWorld(chatClass(800*ms), local)
	local.failBetween(w.clock, w.clock+ms, breaks)
	wantPath(t, w.ask(reopening), "local", "local")
	local.failLive(breaks)
	c := w.ask(reopening)
	wantPath(t, c, "local", "local", "local")
	wantShortage(t, c, AttemptsAllUsed)
}

func TestReopenRetriesATargetThatOnlyLost(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	local.failBetween(w.clock, w.clock+ms, fault{stall: true})
	near.failLive(breaks)
	c := w.ask(reopening)
	wantPath(t, c, "local", "near", "local")
	wantBetween(t, "hedges", c.hedges, 1, 1)
}

func TestLoserCannotWinAReopenedRace(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	race := w.router.Begin(w.request(), w.now())
	first := race.Next(w.now()).Attempt
	w.runFor(700 * ms)
	backup := race.Next(w.now()).Attempt
	first.FirstToken(w.now())
	first.Finish(Outcome{Result: Failed}, w.now())
	if race.Reopen(nil, w.now()); backup.FirstToken(w.now()) {
		t.Error("an attempt that was to be cancelled has won")
	}
}

func TestReopenOnlyNarrows(t *testing.T) {
	for _, c := range []struct {
		before, only []string
		want         string
	}{
		{nil, []string{"far"}, "far"},
		{[]string{"local", "far"}, []string{"near", "far"}, "far"},
		{[]string{"local", "far"}, []string{"near"}, ""},
		{nil, []string{}, ""},
	} {
		local, near, far := threeRegions()
		w := quietWorld(chatClass(800*ms), local, near, far)
		request := w.request()
		request.Only = c.before
		race := w.router.Begin(request, w.now())
		first := race.Next(w.now()).Attempt
		first.FirstToken(w.now())
		first.Finish(Outcome{Result: Failed}, w.now())
		race.Reopen(c.only, w.now())
		race.LastResort()
		if step := race.Next(w.now()); (step.Action == Start) != (c.want != "") || step.Action == Start && step.Attempt.Target() != c.want {
			t.Errorf("%v narrowed to %v gives %+v", c.before, c.only, step)
		}
	}
}

func TestReopenThenRelaxOrLastResort(t *testing.T) {
	for _, relax := range []bool{true, false} {
		local, near, _ := threeRegions()
		near.fail(fault{delay: sec})
		w := quietWorld(chatClass(800*ms), local, near)
		local.failLive(breaks)
		c := w.send(reopening, relaxedTo(3*sec))
		if !relax {
			c.onShortage = nil
		}
		w.runFor(500 * ms)
		w.router.Drain("local", true, w.now())
		w.runFor(5 * sec)
		if wantPath(t, c, "local", "near"); c.result != Completed || c.degraded() == relax {
			t.Errorf("relax %t: it ended %s, with shortage %q", relax, c.result, c.shortage.Shortage)
		}
	}
}

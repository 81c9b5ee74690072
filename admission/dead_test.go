package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// settled has default settings and a history of short calls of one kind, and is idle.
func settled(edit func(*call), servers ...*server) *world {
	class := chatClass(10 * sec)
	useDefaults(&class, servers...)
	for _, s := range servers {
		s.tick = 50 * ms
	}
	w := newWorld(1, []Class{class}, servers...)
	w.runFor(15 * sec)
	for range 10 {
		w.ask(edit)
	}
	return w
}

func patient(c *call) { c.patience = time.Hour }

func paced(c *call) { c.paced, c.output = true, 200 }

func (s *server) freeze() { s.outage = outage{from: s.world.clock, to: forever} }

func TestALongCallThatFillsASmallServerIsLeftAlone(t *testing.T) {
	local, near, _ := threeRegions()
	local.slots = 1
	w := settled(unstreamed, local, near)
	long := w.send(unstreamed, patient, func(c *call) { c.MaxOutput, c.output = 4000, 3000 })
	w.runFor(3 * time.Minute)
	wantPath(t, long, "local")
	wantBetween(t, "exclusions", len(w.exclusions("")), 0, 0)
}

func TestALongCallIsLeftAloneWhileProbesAnswer(t *testing.T) {
	local, near, _ := threeRegions()
	w := settled(unstreamed, local, near)
	local.failLive(fault{delay: 10 * time.Minute})
	before := local.probes
	wantPath(t, w.ask(unstreamed, patient), "local")
	wantBetween(t, "probes in ten minutes", local.probes-before, 1, 60)
}

func TestAnAnswerThatCannotBeRescuedEndsOnlyAfterALongSilence(t *testing.T) {
	for thawAfter, want := range map[time.Duration]Result{25 * sec: Completed, time.Hour: TimedOut} {
		local, near, _ := threeRegions()
		w := settled(paced, local, near)
		c := w.send(paced, patient)
		w.runFor(sec)
		local.outage = outage{from: w.clock, to: w.clock + thawAfter}
		w.runFor(24 * sec)
		wantVerdict(t, w.assess("local"), GateReadiness, "stalled", "silent")
		w.runFor(15 * sec)
		if c.result != want || want == TimedOut && c.took > 31*sec {
			t.Errorf("with a thaw after %s the call was %q after %s; want %q", thawAfter, c.result, c.took, want)
		}
	}
}

func TestACallLeavesADeadTargetOnlyForSomethingBetter(t *testing.T) {
	for _, recourse := range []bool{false, true} {
		local := region("local", 0)
		w := settled(unstreamed, local)
		local.freeze()
		c := w.send(unstreamed, patient, func(c *call) { c.Recourse = recourse })
		w.runFor(15 * sec)
		if c.degraded() != recourse {
			t.Errorf("with recourse %t, the race's being exhausted is %t", recourse, c.degraded())
		}
	}
}

func TestWithoutProbesARunOfSilentCallsTells(t *testing.T) {
	local, near, _ := threeRegions()
	w := settled(unstreamed, local, near)
	local.ProbeInterval = 0
	w.bind()
	local.freeze()
	first := w.send(unstreamed, patient)
	w.runFor(time.Minute)
	wantPath(t, first, "local")
	w.send(unstreamed, patient)
	w.send(unstreamed, patient)
	w.runFor(5 * sec)
	wantPath(t, first, "local", "near")

	local.outage = outage{}
	w.load(2, forever, unstreamed)
	w.runFor(5 * time.Minute)
	wantBetween(t, "the share back home", w.next(10*sec, forever).share("local"), 1, 1)
}

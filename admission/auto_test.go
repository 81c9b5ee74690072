package admission_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// autoWorld has default settings, no written objective, and a paid fallback.
func autoWorld(seed uint64) (w *world, local, paid *server) {
	local, paid, _ = threeRegions()
	paid.Tier = 1
	class := chatClass(10 * sec)
	class.Objectives[0].Auto = true
	useDefaults(&class, local, paid)
	return newWorld(seed, []Class{class}, local, paid), local, paid
}

func withEffort(effort string) func(*call) { return func(c *call) { c.Effort = effort } }

func (w *world) learned(edits ...func(*call)) time.Duration {
	return w.explain(edits...).Objectives[0].Limit
}

func TestAutoIsLearnedAndMetInAStall(t *testing.T) {
	for _, c := range []struct{ median, least, most time.Duration }{{150 * ms, 2 * sec, 2 * sec}, {sec, 4 * sec, 8 * sec}, {20 * sec, 80 * sec, 160 * sec}} {
		for _, rate := range []float64{0.5, 20} {
			w, local, paid := autoWorld(1)
			local.firstToken, paid.firstToken = logNormal(c.median, 0.25), logNormal(c.median, 0.25)
			w.load(rate, forever, patient)
			w.runFor(40*sec + 2*c.most)
			limit, name := w.learned(), fmt.Sprintf("%s at %g/s: ", c.median, rate)
			wantBetween(t, name+"the limit", limit, c.least, c.most)
			local.failLive(fault{stall: true})
			s := w.score(w.clock, w.clock+time.Minute, limit)
			w.runFor(time.Minute + 3*limit)
			wantBetween(t, name+"the share missed", s.missedShare(), 0, 0.05)
			wantBetween(t, name+"the limit afterwards", w.learned(), limit*3/4, limit*5/4)
		}
	}
}

func TestAutoLearnsNothingFromAnIncident(t *testing.T) {
	for name, delay := range map[string]func(elapsed time.Duration) time.Duration{
		"sudden":   func(time.Duration) time.Duration { return 3 * sec },
		"creeping": func(elapsed time.Duration) time.Duration { return elapsed / 100 },
	} {
		w, local, _ := autoWorld(1)
		w.load(5, forever, patient)
		w.runFor(time.Minute)
		onset := w.clock
		local.fault = func(*job) fault { return fault{delay: delay(w.clock - onset)} }
		s := w.next(15*time.Minute, 2*sec)
		wantBetween(t, name+": the limit", w.learned(), 2*sec, 2500*ms)
		wantBetween(t, name+": the share missed", s.missedShare(), 0, 0.05)
	}
}

func TestCalmTrafficOfAnyShapeIsLeftAlone(t *testing.T) {
	for name, draw := range map[string]shape{
		"wide":             logNormal(700*ms, 0.6),
		"very wide":        logNormal(10*sec, 1),
		"some think":       sometimes(0.15, logNormal(25*sec, 0.5), logNormal(300*ms, 0.3)),
		"a very few think": sometimes(0.01, logNormal(25*sec, 0.5), logNormal(300*ms, 0.3)),
	} {
		for _, rate := range []float64{0.3, 10} {
			w, local, paid := autoWorld(2)
			local.fault = func(j *job) fault {
				if j.probe {
					return fault{}
				}
				return fault{delay: draw(w.random)}
			}
			paid.fault = local.fault
			length := seconds(3000 / rate)
			s := w.score(0, length, forever)
			w.load(rate, length, patient)
			w.runFor(length + 10*time.Minute)
			name := fmt.Sprintf("%s at %g/s: ", name, rate)
			t.Log(name, s, s.servedBy)
			wantBetween(t, name+"attempts", s.attemptsEach(), 1, 1.02)
			wantBetween(t, name+"the local share", s.share("local"), 0.97, 1)
			wantBetween(t, name+"exclusions", len(w.exclusions("")), 0, 0)
		}
	}
}

func TestSlowEverywhereIsNoIncident(t *testing.T) {
	for name, effort := range map[string]string{"with an effort named": "high", "unannounced": ""} {
		for _, rate := range []float64{0.5, 10} {
			w, local, paid := autoWorld(1)
			w.load(rate, time.Minute, patient)
			w.runFor(time.Minute + 2*sec)
			local.failLive(fault{delay: 20 * sec})
			paid.failLive(fault{delay: 20 * sec})
			w.load(rate, forever, patient, withEffort(effort))
			s := w.score(w.clock, w.clock+3*time.Minute, forever)
			w.runFor(4 * time.Minute)
			name := fmt.Sprintf("%s at %g/s: ", name, rate)
			t.Log(name, s, s.servedBy)
			wantBetween(t, name+"attempts", s.attemptsEach(), 1, 1.1)
			wantBetween(t, name+"the local share", s.share("local"), 0.9, 1)
			wantBetween(t, name+"exclusions", len(w.exclusions("")), 0, 0)
			wantBetween(t, name+"the limit", w.learned(withEffort(effort)), time.Minute, 2*time.Minute)
			if effort != "" {
				wantBetween(t, name+"the limit without effort", w.learned(), 2*sec, 2*sec)
			}
		}
	}
}

func TestOpenedThinkingIsTheModelAtWork(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	local.failLive(fault{delay: 8 * sec})
	w.onStart = func(_ *call, a *Attempt) {
		w.after(200*ms, func() { a.Progress().Advance(0, true, w.now()) })
	}
	w.load(10, forever)
	s := w.score(w.clock, w.clock+20*sec, forever)
	w.runFor(30 * sec)
	wantBetween(t, "attempts", s.attemptsEach(), 1, 1)
	wantBetween(t, "the local share", s.share("local"), 1, 1)
	wantBetween(t, "the tail", w.assess("local").Budget.Tail, 190*ms, 300*ms)
}

func TestSlowPlainCallsLeaveOnlyForSomethingQuicker(t *testing.T) {
	for everywhere, localShare := range map[bool]float64{false: 0, true: 1} {
		w, local, paid := autoWorld(1)
		w.load(5, forever, patient, unstreamed)
		w.runFor(time.Minute)
		local.failLive(fault{delay: 8 * sec})
		if everywhere {
			paid.failLive(fault{delay: 8 * sec})
		}
		w.runFor(3 * time.Minute)
		s := w.score(w.clock, w.clock+time.Minute, forever)
		w.runFor(90 * sec)
		wantBetween(t, fmt.Sprint("the local share, with slowness everywhere ", everywhere), s.share("local"), localShare-0.1, localShare+0.1)
	}
}

func TestOneBrokenModelUnderAWildcardLeavesAlone(t *testing.T) {
	named := func(name string) func(*call) { return func(c *call) { c.Model = name } }
	is := func(name string) func(*call) bool { return func(c *call) bool { return c.Model == name } }
	for _, f := range []fault{{result: Failed}, {stall: true}, {result: Failed, midstream: true}} {
		local, near, _ := threeRegions()
		local.Models[0].Pattern, near.Models[0].Pattern = "*", "*"
		class := chatClass(800 * ms)
		useDefaults(&class, local, near)
		w := warmWorld(class, local, near)
		w.load(10, forever, named("broken"))
		w.runFor(5 * sec)
		local.fault = func(j *job) fault {
			if j.attempt.Model() == "broken" {
				return f
			}
			return fault{}
		}
		w.runFor(5 * sec)
		w.bind()
		broken := w.score(w.clock, forever, 800*ms, is("broken"))
		wantBetween(t, "the other model's local share", w.next(15*sec, 800*ms, is(testModel)).share("local"), 0.99, 1)
		wantBetween(t, "the broken model's attempts", broken.attemptsEach(), 1, 1.02)
		wantBetween(t, "the broken model's misses", broken.missedShare(), 0, 0.01)
	}
}

func TestMadeUpNamesNeitherGrowStateNorPushOutAModel(t *testing.T) {
	local := region("local", 0)
	local.Models[0].Pattern = "*"
	local.fault = func(j *job) fault {
		if j.attempt.Model() != testModel {
			return fault{result: NotServed}
		}
		return fault{}
	}
	w := quietWorld(chatClass(800*ms), local)
	w.runFor(time.Minute)
	probes := local.probes
	for i := range 1000 {
		w.ask(func(c *call) { c.Model = fmt.Sprint("model", i) })
	}
	wantBetween(t, "the state kept", w.ledger.StateKept(), 2, 40)
	wantBetween(t, "probes meanwhile", local.probes-probes, 0, 5)
	if !w.assess("local").Proven {
		t.Error("the real model's evidence is gone")
	}
	w.router.Close()
	wantBetween(t, "the state kept at the end", w.ledger.StateKept(), 0, 0)
}

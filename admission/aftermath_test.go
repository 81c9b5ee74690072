package admission_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestALimitLearnedInAnIncidentDoesNotOutlastIt(t *testing.T) {
	t.Parallel()
	job := Request{Class: testClass, Model: testModel, API: testAPI, PromptTokens: 300, MaxOutput: 20, Background: true, SameRegion: true}
	for _, rate := range []float64{2, 8, 30} {
		for _, slow := range []fault{{delay: 400 * ms}, {delay: 2 * sec}, {delay: 2 * sec, drag: 100 * ms}} {
			for seed := range seeds(4) {
				local, near, far := threeRegions()
				w := newWorld(seed, []Class{chatClass(800 * ms)}, local, near, far)
				w.load(rate, forever)
				for _, phase := range []struct {
					fault  fault
					length time.Duration
				}{{fault{}, 20 * sec}, {slow, 10 * sec}, {fault{}, 10 * sec}, {hanging, 12 * sec}, {fault{}, 20 * sec}} {
					local.fail(phase.fault)
					w.runFor(phase.length)
				}
				for w.assess("local").State != Admitted {
					w.runFor(sec)
				}
				name := fmt.Sprintf("%g/s, %+v, seed %d: ", rate, slow, seed)
				if !w.router.HasRoom(job, w.now()) {
					t.Error(name, "a job has no room: ", w.router.Explain(job, w.now()).Targets[0].Verdicts)
				}
				wantBetween(t, name+"the local share", w.next(15*sec, 800*ms).share("local"), 0.97, 1)
			}
		}
	}
}

func TestAFrozenServerIsStalledAndNeverCrowded(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string][]func(*stage){
		"streams": steps(longAnswers), "streams, auto": steps(noClass, longAnswers), "plain": steps(totalObjective, plainCalls),
		"plain, auto": steps(noClass, plainCalls), "embeddings": steps(noClass, embeddings),
	} {
		for _, rate := range []float64{1, 7, 40} {
			for seed := range seeds(3) {
				// Once backups have taken its calls, it is only late until a probe has timed out.
				st := newStage(setting{rate: rate, objective: 2 * sec, answer: sec, defaults: true, calm: 30 * sec, length: 45 * sec})
				for _, step := range arrange {
					step(st)
				}
				st.freezeLocal()
				w := newWorld(seed, st.classes, st.servers()...)
				w.load(rate, forever, st.edit, patient)
				for w.runUntil(st.from); w.clock < st.to-sec; w.runFor(250 * ms) {
					if v := w.assess("local").Verdicts; v[1].Code == "" && v[2].Code == "" && v[3].Code != "" {
						t.Fatalf("%s at %g/s, seed %d, %s: %v", name, rate, seed, w.clock, v[3])
					}
				}
				if v := w.assess("local").Verdicts; v[1].Code != "stalled" {
					t.Errorf("%s at %g/s, seed %d, at the end: %v", name, rate, seed, v)
				}
			}
		}
	}
}

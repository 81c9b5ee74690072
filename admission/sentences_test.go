package admission_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// answerAtOnce ends a call's first attempt as the server would, and lets no time pass.
func (w *world) answerAtOnce(outcome Outcome) {
	race := w.router.Begin(w.request(), w.now())
	defer race.Close(w.now())
	attempt := race.Next(w.now()).Attempt
	attempt.Finish(outcome, w.now())
}

func TestRefusedConnectionsExcludeAtOnceAndOtherFailuresMustLast(t *testing.T) {
	for outcome, fourth := range map[Outcome]string{
		{Result: Failed, Cause: "connection refused", Refused: true}: "near",
		{Result: Failed, Cause: "503"}:                               "local",
	} {
		local, near, _ := threeRegions()
		w := quietWorld(chatClass(2*sec), local, near)
		for range 3 {
			w.answerAtOnce(outcome)
		}
		if got := w.explain().Choice; got != fourth {
			t.Errorf("after three times %s, the choice is %s; want %s", outcome.Cause, got, fourth)
		}
	}
}

func TestSentencesSayWhatTheFailuresWere(t *testing.T) {
	local, near, _ := threeRegions()
	local.ProbeInterval = time.Hour
	w := quietWorld(chatClass(800*ms), local, near)
	w.answerAtOnce(Outcome{Result: Failed, Cause: "503"})
	wantVerdict(t, w.assess("local"), GateReadiness, "", "(503)")
	w.runFor(300 * ms)
	w.answerAtOnce(Outcome{Result: TimedOut, Cause: "stalled"})
	w.answerAtOnce(Outcome{Result: Failed, Cause: "503"})
	wantVerdict(t, w.assess("local"), GateReadiness, "failing", "3 of the last 3 attempts failed (503, stalled); out for")
	wantVerdict(t, w.assess("local"), GateTail, "", "out for failing")
}

func TestNoFigureContradictsItsVerdict(t *testing.T) {
	forEachHistory(t, func(t *testing.T, seed uint64) {
		if seed >= 10 && !*full {
			return
		}
		w := randomHistory(seed)
		w.every(250*ms, func() {
			for _, a := range w.explain().Targets {
				for _, v := range a.Verdicts {
					if v.Code == "" && strings.Contains(v.Reason, "exceeds") || v.Code != "" && strings.Contains(v.Reason, " fits ") {
						t.Fatalf("at %s: %+v", w.clock, v)
					}
					if b := a.Budget; v.Code == "late" && b.Samples > 0 && b.Headroom >= b.Network {
						t.Fatalf("at %s, it is late beside %+v", w.clock, b)
					}
				}
			}
		})
		w.runUntil(historyLength)
		for _, d := range w.exclusions("") {
			if d.Measured < d.Threshold {
				t.Errorf("%+v", d)
			}
		}
	})
}

func TestStatusPromisesNoBackupToCallsThatGetNone(t *testing.T) {
	w, _, _ := autoWorld(1)
	if o := w.router.Status(w.now())[0].Objectives[0]; !o.Learning {
		t.Errorf("before any call, the objective is %+v", o)
	}
	w.load(5, forever, unstreamed)
	w.runFor(30 * sec)
	status := w.router.Status(w.now())[0]
	if o := status.Objectives[0]; status.Backup != "" || o.Metric != Total || o.Learning {
		t.Errorf("without streams, the backup is %q and the objective %+v", status.Backup, o)
	}
	w.ask()
	if backup := w.router.Status(w.now())[0].Backup; backup != "near" {
		t.Errorf("with streams, the backup is %q", backup)
	}
}

package incident

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/boltstore"
)

var (
	epoch    = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	homeDown = []admission.Trouble{{Target: "home", Model: "llama*", Class: "chat"}}
)

// stage plays one request and one review each second.
type stage struct {
	Tracker
	now time.Time
}

func newStage() *stage { return &stage{Tracker{History: new(history.History), Instance: "pod"}, epoch} }

// play sends each request to the targets in turn. Only "home" fails, and only when another follows it or the outcome says so.
func (s *stage) play(seconds int, troubles []admission.Trouble, outcome telemetry.Outcome, targets ...string) {
	for range seconds {
		r := telemetry.Request{Received: s.now, Total: 100, Model: "llama*", Class: "chat", Outcome: outcome}
		for _, target := range targets {
			r.Attempts = append(r.Attempts, telemetry.Attempt{Target: target, Result: admission.Failed})
		}
		if outcome == telemetry.Answered {
			r.Target, r.Attempts[len(targets)-1].Result = targets[len(targets)-1], admission.Completed
		}
		if r.Target == "paid" {
			r.ExtraCost = money.Unit / 4
		}
		s.History.AddRequest(&r)
		s.Add(&r)
		s.now = s.now.Add(time.Second)
		s.Review(troubles, func(string) []string { return []string{"ttft p95 800ms"} }, s.now)
	}
}

func (s *stage) outage() {
	s.play(560, nil, telemetry.Answered, "home")
	s.play(1, nil, telemetry.Answered, "home", "paid") // a blip, which is no part of it
	s.play(39, nil, telemetry.Answered, "home")
	s.play(3, nil, telemetry.Answered, "home", "paid")
	s.History.AddDecision(admission.Decision{At: s.now, Kind: "excluded", Target: "home", Model: "llama*", Reason: "3 attempts failed <503>"})
	s.play(50, homeDown, telemetry.Answered, "paid")
	s.play(2, homeDown, telemetry.Failed, "paid")
	s.play(1, nil, telemetry.Answered, "home")
}

func TestAReportCountsFromTheFirstRequestThatMetTheTrouble(t *testing.T) {
	s := newStage()
	s.outage()
	s.play(100, nil, telemetry.Answered, "home")
	reports := s.Since(time.Time{})
	want := "Incident " + reports[0].ID + ` on pod
  When       2030-01-02 03:10:00 to 2030-01-02 03:10:56 UTC, 56s
  Models     llama*
  Why        home: 3 attempts failed <503>
  Answered   1 by home, 53 by paid
  Objective  class chat (ttft p95 800ms): 100% of 300 met before, 96.4% of 56 met during
  Requests   56 in all, 3 rescued, 0 degraded, 2 lost
  Cost       13.25 beyond staying home
  03:10:03   home excluded: 3 attempts failed <503>
`
	if got := Text(reports); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if got := Markdown(reports); !strings.Contains(got, "- **Models:** llama\\*\n") || !strings.Contains(got, `\<503\>`) {
		t.Errorf("markup is not escaped in\n%s", got)
	}
}

func TestARelapseIsTheSameIncidentAndCountsNothingTwice(t *testing.T) {
	s := newStage()
	s.outage()
	s.play(20, nil, telemetry.Answered, "home")
	s.play(2, nil, telemetry.Answered, "home", "paid")
	s.play(10, homeDown, telemetry.Answered, "paid")
	reports := s.Since(time.Time{})
	if r := reports[0]; len(reports) != 1 || r.State != Ongoing || r.Rescued != 5 || !slices.Contains(r.Answered, Share{"paid", 65}) || r.Classes[0].Before.Requests != 300 {
		t.Errorf("got %+v", reports)
	}
}

func TestReportsAreBoundedAndOutliveTheirProcess(t *testing.T) {
	file := boltstore.New(filepath.Join(t.TempDir(), "store.db"))
	defer file.Close()
	s := newStage()
	for range Kept + 5 {
		s.play(90, nil, telemetry.Answered, "home")
		for range 3 * keptDecisions {
			s.History.AddDecision(admission.Decision{At: s.now, Kind: "cooldown", Target: "home"})
		}
		s.play(2, homeDown, telemetry.Answered, "paid")
	}
	if err := s.Save(t.Context(), file, time.Time{}); err != nil {
		t.Fatal(err)
	}
	reports, err := newStage().List(t.Context(), file, s.now.Add(time.Hour))
	if err != nil || len(reports) != Kept {
		t.Fatalf("got %d reports and %v, want %d", len(reports), err, Kept)
	}
	if newest := reports[0]; newest.State != Interrupted || reports[1].State != Over || len(newest.Decisions) != 2*keptDecisions || newest.ExtraCost == 0 {
		t.Errorf("the newest are %+v", reports[:2])
	}
}

package history

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

var start = time.Date(2026, 3, 1, 3, 0, 0, 0, time.UTC)

// answered is a streamed request of the class "chat" that ends at the given time.
func answered(id, target string, firstToken telemetry.Millis, end time.Time) *telemetry.Request {
	total := firstToken + 1000
	return &telemetry.Request{
		ID: id, Received: end.Add(-total.Duration()), Model: "m", Class: "chat", Outcome: telemetry.Answered, Target: target,
		FirstToken: firstToken, Total: total, Attempts: []telemetry.Attempt{{Target: target}},
		Objectives: []telemetry.Attainment{
			{Metric: admission.Total, Percentile: "p99", Limit: 60000, Met: total <= 60000},
			{Metric: admission.FirstToken, Percentile: "p99", Limit: 2000, Met: firstToken <= 2000},
			{Metric: admission.FirstToken, Percentile: "p95", Limit: 800, Met: firstToken <= 800},
		},
	}
}

func failure(id string, after telemetry.Millis, end time.Time) *telemetry.Request {
	r := answered(id, "", math.MaxInt32, end)
	r.Outcome, r.FirstToken, r.Total, r.Received = telemetry.Failed, 0, after, end.Add(-after.Duration())
	return r
}

func ids(requests []telemetry.Request) (ids []string) {
	for _, r := range requests {
		ids = append(ids, r.ID)
	}
	return ids
}

func TestFailuresOutliveFloodsOfLesserRequests(t *testing.T) {
	var h History
	h.AddRequest(failure("failed", 5, start))
	h.AddRequest(answered("late", "a", 900, start.Add(time.Second)))
	h.AddRequest(answered("fine", "a", 100, start))
	kept := func(id string) bool { _, ok := h.Request(id); return ok }
	for i := range KeptRequests {
		refused := answered(fmt.Sprint(i), "", 100, start)
		refused.Outcome = telemetry.Refused
		h.AddRequest(refused)
	}
	if kept("fine") || !kept("0") || !slices.Equal(ids(h.Troubles(5)), []string{"late", "failed"}) {
		t.Errorf("after refusals: fine %t, the first refusal %t, troubles %v", kept("fine"), kept("0"), ids(h.Troubles(5)))
	}
	for range KeptRequests {
		retried := answered("retried", "b", 100, start)
		retried.Attempts = make([]telemetry.Attempt, 2)
		h.AddRequest(retried)
	}
	if kept("late") || !kept("failed") || !slices.Equal(ids(h.Failures(5)), []string{"failed"}) || len(h.Troubles(7)) != 7 {
		t.Errorf("after failovers: late %t, failures %v", kept("late"), ids(h.Failures(5)))
	}
}

func TestRecordsShareNoMemoryWithCallers(t *testing.T) {
	var h History
	given := answered("x", "a", 100, start)
	h.AddRequest(given)
	given.Attempts[0].Target = "changed"
	got, _ := h.Request("x")
	for range KeptRequests {
		h.AddRequest(answered("y", "b", 100, start))
	}
	if got.Attempts[0].Target != "a" {
		t.Errorf("got %+v", got.Attempts)
	}
}

func TestCheckCompletesItsOwnShift(t *testing.T) {
	var h History
	shift := admission.Decision{Kind: "shifted", Target: "b", From: "a", Model: "m", Class: "chat", Predicted: 400 * time.Millisecond}
	other, check := shift, shift
	other.Class = "batch"
	check.Kind, check.Measured = "checked", 520*time.Millisecond
	later := check
	later.Measured = time.Second
	for _, d := range []admission.Decision{shift, shift, other, check, later} {
		h.AddDecision(d)
	}
	var measured []telemetry.Millis
	for _, d := range h.Decisions(10) {
		measured = append(measured, d.Measured)
	}
	if want := []telemetry.Millis{1000, 520, 0, 520, 0}; !slices.Equal(measured, want) {
		t.Errorf("got %v, want %v", measured, want)
	}
}

func TestDecisionsAreBounded(t *testing.T) {
	var h History
	for range KeptDecisions + 7 {
		h.AddDecision(admission.Decision{Kind: "held"})
	}
	all := h.Decisions(math.MaxInt)
	if len(all) != KeptDecisions || all[0].ID != KeptDecisions+7 || all[len(all)-1].ID != 8 || all[0].Level != "error" {
		t.Errorf("got %d, from %+v to %+v", len(all), all[0], all[len(all)-1])
	}
}

func TestSeriesFollowsAShift(t *testing.T) {
	var h History
	now := start.Add(2*stepLength + time.Second)
	h.AddRequest(answered("1", "b", 100, start))
	h.AddRequest(failure("quick", 5, start))
	h.AddRequest(failure("stalled", 3000, start.Add(stepLength)))
	capped := answered("2", "a", 900, now)
	capped.Degraded = []string{"objective"}
	capped.Objectives = append(capped.Objectives, telemetry.Attainment{Metric: admission.FirstToken, Percentile: "p50", Limit: 500, Degraded: true})
	h.AddRequest(capped)
	refused := answered("3", "a", 1, now)
	refused.Outcome = telemetry.Refused
	h.AddRequest(refused)

	s, from := h.Series("chat", now), keptSteps-3
	got := fmt.Sprintln(s.Requests[from:], s.Failed[from:], s.Missed[from:], s.Degraded[from:], s.Metric, s.Percentile, s.Samples[from:], s.Tail[from:], s.Limit[from:])
	for _, target := range s.Targets {
		got += fmt.Sprint(target.Target, target.Requests[from:])
	}
	if want := "[2 1 1] [1 1 0] [1 1 1] [0 0 1] ttft p95 [1 1 1] [100 3000 900] [800 800 800]\na[0 0 1]b[1 0 0]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if at := s.Start.Add(time.Duration(from) * s.Step.Duration()); !at.Equal(start) {
		t.Errorf("the first request's step starts at %v", at)
	}
	if traffic := h.Traffic("chat", now)["m"]; traffic.Counts != (Counts{Requests: 4, Degraded: 1, Failed: 2, Missed: 3}) || len(traffic.Answered) != 2 {
		t.Errorf("got %+v", traffic)
	}
	if traffic := h.Traffic("chat", start.Add(TrafficWindow))["m"]; traffic.Requests != 2 || traffic.Answered["b"] != 0 {
		t.Errorf("a minute on: got %+v", traffic)
	}
}

func TestTailIsCloseAndOnTheRightSideOfTheLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var h History
		times := make([]telemetry.Millis, 1+random.IntN(300))
		centre := []float64{20, 600, 600, 5000}[random.IntN(4)]
		for i := range times {
			// Whole tens, so that some fall on the limit itself.
			times[i] = telemetry.Millis(10 * math.Ceil(centre*math.Exp(random.NormFloat64()/5)/10))
			h.AddRequest(answered("", "a", times[i], start))
		}
		slices.Sort(times)
		exact, got := times[(len(times)*95+99)/100-1], h.Series("chat", start).Tail[keptSteps-1]
		if got < exact || got > exact*17/16 || (got > 800) != (exact > 800) {
			t.Fatalf("got %v for %v, of %d", got, exact, len(times))
		}
	}
}

func TestSeriesTakesTotalWhereNothingStreams(t *testing.T) {
	var h History
	r := answered("", "a", 100, start)
	r.Objectives, r.FirstToken = r.Objectives[:1], 0
	h.AddRequest(r)
	if s := h.Series("chat", start); s.Metric != admission.Total || s.Tail[keptSteps-1] != 1100 {
		t.Errorf("got %s, %v", s.Metric, s.Tail[keptSteps-1])
	}
}

func TestNamesThatAreNoLongerUsedAgeOut(t *testing.T) {
	var h History
	var now time.Time
	for i := range 3 * keptSteps {
		now = start.Add(time.Duration(i) * stepLength)
		r := answered("", fmt.Sprint("target", i), 100, now)
		h.AddRequest(r)
		if i < keptSteps {
			r.Class = fmt.Sprint("class", i%3)
			h.AddRequest(r)
		}
	}
	if targets := len(h.Series("chat", now).Targets); len(h.classes) != 1 || int64(targets) != keptSteps {
		t.Errorf("%d classes and %d targets remain", len(h.classes), targets)
	}
	if s := h.Series("chat", now.Add(15*time.Minute)); len(s.Targets) != 0 || slices.Max(s.Requests) != 0 {
		t.Errorf("after a quiet time: got %+v", s.Targets)
	}
}

func TestConcurrentUseLosesNothing(t *testing.T) {
	var h History
	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			for range 50 {
				h.AddRequest(failure("x", 5, start))
				h.AddDecision(admission.Decision{})
				h.Series("chat", start)
				h.Troubles(3)
			}
		})
	}
	users.Wait()
	if requests, decisions := h.Traffic("chat", start)["m"].Requests, h.Decisions(1)[0].ID; requests != 200 || decisions != 200 {
		t.Errorf("got %d requests and %d decisions", requests, decisions)
	}
}

// adder adds one request 10 ms after another, to a history that has been through all its slots.
func adder() func() {
	h, r := new(History), answered("0123456789abcdef", "a", 100, start)
	add := func() {
		r.Received = r.Received.Add(10 * time.Millisecond)
		h.AddRequest(r)
	}
	for range 15*time.Minute/(10*time.Millisecond) + 1000 {
		add()
	}
	return add
}

func TestAddRequestDoesNotAllocateOnceWarm(t *testing.T) {
	add := adder()
	allocations := testing.AllocsPerRun(3, func() {
		for range 2000 {
			add()
		}
	})
	if allocations != 0 {
		t.Errorf("got %v allocations in 2000 requests", allocations)
	}
}

func BenchmarkAddRequest(b *testing.B) {
	add := adder()
	b.ReportAllocs()
	for b.Loop() {
		add()
	}
}

func TestAJobsTryIsNoRequest(t *testing.T) {
	var h History
	try := failure("try", 5, start)
	try.Job = true
	h.AddRequest(try)
	if traffic := h.Traffic("chat", start); len(traffic) > 0 || slices.Max(h.Series("chat", start).Failed) > 0 {
		t.Errorf("it counts: %+v", traffic)
	}
	if _, kept := h.Request("try"); !kept {
		t.Error("its record is lost")
	}
}

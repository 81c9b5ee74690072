package status

import (
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

func TestSuggestion(t *testing.T) {
	// seat fails the gate of this index, or none for -1. Its objective is 1s.
	seat := func(name string, requests int, tail telemetry.Millis, fails int) Seat {
		s := Seat{Requests: requests, Assessment: Assessment{Target: name, Admitted: fails < 0}}
		for gate := range 5 {
			s.Verdicts = append(s.Verdicts, Verdict{Pass: gate != fails})
		}
		s.Budget = &Budget{Objective: Objective{Metric: admission.FirstToken, Percentile: "p95", Limit: 1000}, Tail: tail}
		return s
	}
	const none, readiness, tail = -1, 1, 2
	for name, c := range map[string]struct {
		seats   []Seat
		streams int
		want    string
	}{
		"far too loose":         {[]Seat{seat("a", 50, 100, none)}, 50, "ttft p95 200ms"},
		"near enough":           {[]Seat{seat("a", 50, 400, none)}, 50, ""},
		"a slow backup":         {[]Seat{seat("a", 50, 400, none), seat("b", 0, 1500, tail)}, 50, "ttft p95 2s"},
		"a backup that is down": {[]Seat{seat("a", 50, 100, none), seat("b", 0, 1500, readiness)}, 50, "ttft p95 200ms"},
		"too tight for all":     {[]Seat{seat("a", 50, 3000, tail), seat("b", 0, 3000, tail)}, 50, "ttft p95 6s"},
		"one target in trouble": {[]Seat{seat("a", 50, 3000, tail), seat("b", 20, 400, none)}, 70, ""},
		"only probes are timed": {[]Seat{seat("a", 50, 100, none)}, 0, ""},
		"too little traffic":    {[]Seat{seat("a", 9, 100, none), seat("b", 9, 100, none)}, 18, ""},
	} {
		got := ""
		if s := suggestion(c.seats, history.Traffic{Streams: c.streams}); s != nil {
			got = s.Objective.String()
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

package drill

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

func named(t *testing.T, name string) Incident {
	t.Helper()
	incidents, err := Select([]string{name})
	if err != nil {
		t.Fatal(err)
	}
	return incidents[0]
}

func workloadOf(t *testing.T, s Settings) workload {
	t.Helper()
	load, err := newWorkload(s, Incident{})
	if err != nil {
		t.Fatal(err)
	}
	return load
}

func TestWorkloadIsSeededWithDistinctPrompts(t *testing.T) {
	s := DefaultSettings()
	load := workloadOf(t, s)
	want(t, "same seed repeats", reflect.DeepEqual(load, workloadOf(t, s)), true)
	s.Seed++
	want(t, "other seed repeats", reflect.DeepEqual(load, workloadOf(t, s)), false)
	if math.Abs(load.rate-s.Rate) > s.Rate/10 {
		t.Errorf("rate is %v, want about %v", load.rate, s.Rate)
	}

	openings := map[string]bool{}
	for number, call := range load.calls {
		prompt := call.prompt(s.Seed, number)
		if len(prompt) < 1024 || len(prompt) > 2048 {
			t.Fatalf("prompt %d has %d bytes", number, len(prompt))
		}
		openings[prompt[:64]] = true
	}
	want(t, "distinct openings", len(openings), len(load.calls))
}

func TestEqualBlocksShareAPrefix(t *testing.T) {
	const block = blockTokens * sim.BytesPerToken
	a := Call{PromptTokens: 2 * blockTokens, Blocks: []uint64{1, 2}}.prompt(1, 0)
	b := Call{PromptTokens: 2 * blockTokens, Blocks: []uint64{1, 3}}.prompt(1, 1)
	want(t, "first block equal", a[:block] == b[:block], true)
	want(t, "second block equal", a[block:] == b[block:], false)
}

func TestScripts(t *testing.T) {
	s := DefaultSettings()
	late := sim.Fault{Kind: sim.Late, SpareTiny: true, Delay: 2 * time.Second}
	if got := named(t, "late-but-probes-pass").script(s); !slices.Equal(got, []faultChange{{s.Calm, late}, {at: s.incidentEnd()}}) {
		t.Errorf("late: %+v", got)
	}

	s.Calm, s.Incident = 0, 4*time.Second
	stall := sim.Fault{Kind: sim.Stall}
	flaps := []faultChange{{0, stall}, {at: 1500 * time.Millisecond}, {3 * time.Second, stall}, {at: 4 * time.Second}}
	if got := named(t, "flapping").script(s); !slices.Equal(got, flaps) {
		t.Errorf("flapping: %+v", got)
	}
}

func TestSmallFallbackHoldsHalfTheLoad(t *testing.T) {
	s := DefaultSettings()
	s.FirstToken, s.Answer = 500*time.Millisecond, 1500*time.Millisecond
	regions := regionOptions(s, workload{rate: 40}, named(t, "small-fallback"), nil)
	want(t, "slots of the nearer fallback", regions[1].Slots, 40)
	want(t, "slots of the farther", regions[2].Slots, regions[0].Slots)
}

func TestPluginConfigFollowsTheSettings(t *testing.T) {
	region, err := sim.Start(sim.Options{Name: NearRegion})
	if err != nil {
		t.Fatal(err)
	}
	defer region.Close()
	s := DefaultSettings()
	s.PluginDefaults = false
	standard := pluginConfig(s, Incident{}, []*sim.Region{region}, nil).Global
	s.Gauges, s.PluginDefaults, s.Objective = true, true, 2*time.Second
	changed := pluginConfig(s, Incident{}, []*sim.Region{region}, nil).Global

	for line, present := range map[string][2]bool{
		"target eu-west " + region.URL(): {true, true},
		"interval 500ms":                 {true, false},
		"dwell 3s\nramp 3s":              {true, false},
		"ttft p95 800ms":                 {true, false},
		"ttft p95 2s":                    {false, true},
		"metrics " + region.MetricsURL(): {false, true},
		"capacity":                       {false, false},
	} {
		want(t, line, [2]bool{strings.Contains(standard, line), strings.Contains(changed, line)}, present)
	}
}

// The objective is out of reach of a slow machine, so only failures can miss.
func TestStockRetriesAStatusButNotAnErrorInTheStream(t *testing.T) {
	s := Settings{Metric: FirstToken, Rate: 100, Speedup: 1, Objective: time.Minute, Incident: 200 * time.Millisecond}
	for name, fails := range map[string]bool{"503": false, "error-in-stream": true} {
		got, err := Run(t.Context(), s, named(t, name), Stock, func(Progress) {})
		if err != nil {
			t.Fatal(err)
		}
		want(t, name+" requests", got.Requests, len(workloadOf(t, s).calls))
		want(t, name+" has misses", got.Missed > 0, fails)
	}
}

func TestRunStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := DefaultSettings()
	s.Calm, s.Objective = 0, time.Hour
	_, err := Run(ctx, s, named(t, "stall"), Stock, func(Progress) { cancel() })
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestFlagsOverrideAnIncidentsOwnSettings(t *testing.T) {
	flags := DefaultSettings()
	flags.Rate, flags.Objective = 3, time.Second
	adapt := func(name string, given ...string) Settings {
		return named(t, name).Adapt(flags, func(flag string) bool { return slices.Contains(given, flag) })
	}
	want(t, "its own rate", adapt("freeze").Rate, 10)
	want(t, "its own metric", adapt("freeze").Metric, NoMetric)
	want(t, "the given rate", adapt("freeze", "rate").Rate, 3)
	want(t, "its answer beside the given rate", adapt("freeze", "rate").Answer, 6*time.Second)
	want(t, "a stream's objective", adapt("freeze", "objective").Metric, FirstToken)
	want(t, "a plain call's objective", adapt("plain-freeze", "objective").Metric, Total)
}

func TestIncidentWithNoObjectiveWritesNoClass(t *testing.T) {
	incident := named(t, "freeze")
	want(t, "a class", strings.Contains(pluginConfig(*incident.usual, incident, nil, nil).Global, "class"), false)
}

// With no fault, a proxy that only relays shows that each client reads its API rightly.
func TestEveryKindOfCallIsRead(t *testing.T) {
	s := Settings{Metric: NoMetric, Rate: 50, Speedup: 1, Objective: time.Minute, Incident: 200 * time.Millisecond}
	for _, incident := range []Incident{{calls: plainChat}, {calls: embedding}, {calls: streamedMessages, signs: true}, {badEvery: 2}} {
		got, err := Run(t.Context(), s, incident, Stock, func(Progress) {})
		if err != nil || got.Requests == 0 || got.Lost > 0 {
			t.Errorf("%+v: lost %d of %d, with error %v", incident, got.Lost, got.Requests, err)
		}
	}
}

func TestIdleHopDropsASilentCall(t *testing.T) {
	s := Settings{Metric: NoMetric, Rate: 1, Speedup: 1, Objective: time.Minute, Incident: time.Millisecond}
	got, err := Run(t.Context(), s, Incident{onlyCall: atOnset, think: time.Second, idleLimit: 50 * time.Millisecond}, Stock, func(Progress) {})
	want(t, "error", err, nil)
	want(t, "lost", got.Lost, 1)
}

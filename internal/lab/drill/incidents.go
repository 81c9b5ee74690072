package drill

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// Incident is one way for the regions to go wrong.
type Incident struct {
	Name    string
	Summary string

	local     sim.Fault     // during the incident; Late takes its delay from the settings
	flap      time.Duration // when set, local is bad and good for this long in turn
	nearLate  float64       // share of the nearer fallback's requests that are late, from the start
	nearHolds float64       // when set, the share of the load that it has slots for
	// batchHolds, when set, adds batch requests. Each fallback then has slots for
	// this share of the chats, and the plugin is told so.
	batchHolds float64

	// usual, when set, replaces the standard settings. Answers then have a realistic number of tokens.
	usual *Settings

	// The load.
	calls       callKind
	onlyCall    timing
	otherModels []string      // take turns with Model, under a wildcard
	badEvery    int           // when set, one in so many requests is invalid
	idleLimit   time.Duration // when set, a connection that is idle for this long is dropped

	// The regions. See sim.Options.
	spread       float64
	think        time.Duration
	signs        bool
	nearRestarts bool

	// The plugin's configuration: a line for all targets, for the fallbacks, and for the default class.
	targetLine, fallbackLine, classLine string
	smallerFallbacks                    bool
}

// timing says when a run's only call is sent. The zero value is a steady load instead.
type timing int

const (
	atOnset timing = iota + 1
	underWay
)

// Incidents returns every incident, in the order they are played.
func Incidents() []Incident { return append(firstTokenIncidents(), callIncidents()...) }

// firstTokenIncidents strike short streamed chats that have an objective.
func firstTokenIncidents() []Incident {
	down := sim.Fault{Kind: sim.Status, Status: http.StatusServiceUnavailable}
	stall := sim.Fault{Kind: sim.Stall}
	return []Incident{
		{Name: "none", Summary: "nothing goes wrong"},
		{Name: "503", Summary: "local answers 503", local: down},
		{Name: "429", Summary: "local answers 429, with no Retry-After",
			local: sim.Fault{Kind: sim.Status, Status: http.StatusTooManyRequests}},
		{Name: "refused", Summary: "local drops its connections and refuses new ones", local: sim.Fault{Kind: sim.Refuse}},
		{Name: "stall", Summary: "local sends 200, then only pings", local: stall},
		{Name: "error-in-stream", Summary: "local sends 200, then an error event", local: sim.Fault{Kind: sim.StreamError}},
		{Name: "late-but-probes-pass", Summary: "local is late by 2.5 times the objective, except for tiny prompts",
			local: sim.Fault{Kind: sim.Late, SpareTiny: true}},
		{Name: "flaky-fallback", Summary: "local answers 503; the nearer fallback is late one time in four",
			local: down, nearLate: 0.25},
		{Name: "small-fallback", Summary: "local answers 503; the nearer fallback has slots for half the load",
			local: down, nearHolds: 0.5},
		{Name: "flapping", Summary: "local stalls and works in turn, 1.5s each", local: stall, flap: 1500 * time.Millisecond},
		{Name: "batch-overflow", Summary: "local answers 503; the fallbacks hold the chats, but not the batch requests too",
			local: down, batchHolds: 0.75},
	}
}

// Select returns the named incidents, or all of them when given no name.
func Select(names []string) ([]Incident, error) {
	all := Incidents()
	if len(names) == 0 {
		return all, nil
	}
	known := make([]string, len(all))
	for i, incident := range all {
		known[i] = incident.Name
	}
	var chosen []Incident
	for _, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("unknown incident %q; choose from %s", name, strings.Join(known, ", "))
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

// Adapt puts the incident's own settings in place of those whose flags were not given.
func (i Incident) Adapt(s Settings, given func(flag string) bool) Settings {
	if i.usual == nil {
		return s
	}
	for flag, take := range map[string]func(){
		"rate":        func() { s.Rate = i.usual.Rate },
		"metric":      func() { s.Metric = i.usual.Metric },
		"objective":   func() { s.Objective = i.usual.Objective },
		"first-token": func() { s.FirstToken = i.usual.FirstToken },
		"answer":      func() { s.Answer = i.usual.Answer },
		"calm":        func() { s.Calm = i.usual.Calm },
		"incident":    func() { s.Incident = i.usual.Incident },
		"recovery":    func() { s.Recovery = i.usual.Recovery },
	} {
		if !given(flag) {
			take()
		}
	}
	// An objective that was asked for must bound something.
	if s.Metric == NoMetric && given("objective") && !given("metric") {
		s.Metric = Total
		if i.calls == streamedChat || i.calls == streamedMessages {
			s.Metric = FirstToken
		}
	}
	return s
}

func (i Incident) models() []string { return append([]string{Model}, i.otherModels...) }

func (i Incident) modelOf(call int) string { return i.models()[call%len(i.models())] }

func (i Incident) isBad(call int) bool { return i.badEvery > 0 && call%i.badEvery == 0 }

func (i Incident) hasBatch() bool { return i.batchHolds > 0 }

// faultChange gives the local region a fault at a time into the run.
type faultChange struct {
	at    time.Duration
	fault sim.Fault
}

func (i Incident) script(s Settings) []faultChange {
	bad := i.local
	if bad.Kind == sim.Late {
		bad.Delay = s.lateness()
	}
	period := s.Incident
	if i.flap > 0 {
		period = i.flap
	}
	var changes []faultChange
	for at := s.Calm; at < s.incidentEnd(); at += 2 * period {
		changes = append(changes, faultChange{at, bad}, faultChange{at: min(at+period, s.incidentEnd())})
	}
	return changes
}

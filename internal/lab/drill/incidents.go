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
}

// Incidents returns every incident, in the order they are played.
func Incidents() []Incident {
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

package drill

import (
	"slices"
	"time"
)

// Result scores one incident through one proxy. Apart from RouteChanges and
// HomeSeconds, it covers the requests that were due during the incident.
type Result struct {
	Incident string `json:"incident"`
	Proxy    Proxy  `json:"proxy"`
	Requests int    `json:"requests"`
	// Missed counts late first tokens and incomplete answers.
	Missed        int     `json:"missed"`
	MissedPercent float64 `json:"missed_percent"`
	// The first-token percentiles rank a request that got no token last, and
	// are nil when they fall on one.
	P50Millis *float64 `json:"p50_ms"`
	P95Millis *float64 `json:"p95_ms"`
	P99Millis *float64 `json:"p99_ms"`
	// AttemptsPerRequest leaves out probes. No region sees a refused
	// connection, so those count only if the proxy reports them.
	AttemptsPerRequest float64 `json:"attempts_per_request"`
	// LocalPercent is the share answered in full by the local region.
	LocalPercent float64 `json:"local_percent"`
	// RouteChanges counts changes of first choice over the whole run.
	RouteChanges int `json:"route_changes"`
	// HomeSeconds runs from the incident's end until the local region had two
	// thirds of first attempts again. It is nil if that was not seen.
	HomeSeconds *float64 `json:"home_seconds"`
	// LagMillis is the longest that the drill's own timer was late before the
	// incident ended. Regions, proxy and clients share the machine, so a large
	// lag means that the figures measure the machine.
	LagMillis float64 `json:"lag_ms"`
	// Batch is set for an incident with batch requests, which the rest leaves out.
	Batch *BatchResult `json:"batch,omitempty"`
}

func score(s Settings, entries []entry, routes *routeWatch) Result {
	result := Result{RouteChanges: routes.changes}
	if after, _, ok := routes.homeAfter(s.incidentEnd()); ok {
		result.HomeSeconds = new(float64(after.Milliseconds()) / 1000)
	}

	var attempts, local int
	var firstTokens []time.Duration
	for _, e := range entries {
		if !s.duringIncident(e.due) {
			continue
		}
		result.Requests++
		attempts += max(e.arrived, e.Attempts)
		if e.Missed(s.Objective) {
			result.Missed++
		}
		if e.Answered {
			firstTokens = append(firstTokens, e.FirstToken)
		}
		if e.Complete && e.Region == LocalRegion {
			local++
		}
	}
	if result.Requests == 0 {
		return result
	}

	requests := float64(result.Requests)
	result.MissedPercent = 100 * float64(result.Missed) / requests
	result.LocalPercent = 100 * float64(local) / requests
	result.AttemptsPerRequest = float64(attempts) / requests
	slices.Sort(firstTokens)
	result.P50Millis = percentile(firstTokens, result.Requests, 50)
	result.P95Millis = percentile(firstTokens, result.Requests, 95)
	result.P99Millis = percentile(firstTokens, result.Requests, 99)
	return result
}

// percentile takes the nearest rank among total requests, of which only those
// in sorted got a token.
func percentile(sorted []time.Duration, total, percent int) *float64 {
	rank := (total*percent + 99) / 100
	if rank > len(sorted) {
		return nil
	}
	return new(float64(sorted[rank-1].Microseconds()) / 1000)
}

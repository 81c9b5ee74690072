package drill

import (
	"slices"
	"time"
)

// Result scores one incident through one proxy. Apart from RouteChanges and
// HomeSeconds, it covers the requests that were due during the incident or under
// way at its onset.
type Result struct {
	Incident string `json:"incident"`
	Proxy    Proxy  `json:"proxy"`
	// Settings are those under which it was played.
	Settings Settings `json:"-"`
	Requests int      `json:"requests"`
	// UnderWay counts those of them that began before the onset.
	UnderWay int `json:"under_way"`
	// Missed counts the answers that broke the objective or were lost.
	Missed        int     `json:"missed"`
	MissedPercent float64 `json:"missed_percent"`
	// Lost counts the requests that got no whole answer, and Garbled those of
	// them in which text was repeated, left out or silently cut.
	Lost    int `json:"lost"`
	Garbled int `json:"garbled"`
	// Degraded counts the answers that the proxy marked so.
	Degraded int `json:"degraded"`
	// LongestWaitSeconds is the longest wait for an answer to begin, and
	// LongestPauseSeconds the longest within one. An error ends either.
	LongestWaitSeconds  float64 `json:"longest_wait_seconds"`
	LongestPauseSeconds float64 `json:"longest_pause_seconds"`
	// The first-token percentiles rank a request that got no token last, and
	// are nil when they fall on one.
	P50Millis *float64 `json:"p50_ms"`
	P95Millis *float64 `json:"p95_ms"`
	P99Millis *float64 `json:"p99_ms"`
	// AttemptsPerRequest leaves out probes. No region sees a refused
	// connection, so those count only if the proxy reports them.
	AttemptsPerRequest float64 `json:"attempts_per_request"`
	// EarlyRepeats counts those among the first 20 requests that were sent more than once.
	EarlyRepeats int `json:"early_repeats"`
	// LocalPercent is the share of whole answers that the local region began.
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

const earlyRequests = 20

func score(s Settings, entries []entry, routes *routeWatch) Result {
	result := Result{Settings: s, RouteChanges: routes.changes}
	if after, _, ok := routes.homeAfter(s.incidentEnd()); ok {
		result.HomeSeconds = new(inSeconds(after))
	}

	var attempts, local int
	var firstTokens []time.Duration
	for _, e := range entries {
		wasUnderWay := e.due < s.Calm && e.due+e.Took > s.Calm
		if !s.duringIncident(e.due) && !wasUnderWay {
			continue
		}
		result.Requests++
		result.UnderWay += count(wasUnderWay)
		result.Missed += count(s.missed(e.Outcome))
		result.Lost += count(!e.Complete)
		result.Garbled += count(e.Garbled)
		result.Degraded += count(e.Degraded != "")
		result.EarlyRepeats += count(result.Requests <= earlyRequests && max(e.arrived, e.Attempts) > 1)
		result.LongestWaitSeconds = max(result.LongestWaitSeconds, inSeconds(e.wait()))
		result.LongestPauseSeconds = max(result.LongestPauseSeconds, inSeconds(e.LongestPause))
		attempts += max(e.arrived, e.Attempts)
		if e.Answered {
			firstTokens = append(firstTokens, e.FirstToken)
		}
		local += count(e.Complete && e.Region == LocalRegion)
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

func count(it bool) int {
	if it {
		return 1
	}
	return 0
}

func inSeconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// percentile takes the nearest rank among total requests, of which only those
// in sorted got a token.
func percentile(sorted []time.Duration, total, percent int) *float64 {
	rank := (total*percent + 99) / 100
	if rank > len(sorted) {
		return nil
	}
	return new(float64(sorted[rank-1].Microseconds()) / 1000)
}

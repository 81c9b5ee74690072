package status

import (
	"cmp"
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/suggest"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

const (
	// leastRequests is the traffic that a suggestion needs. With less, a tail may be that of the probes alone.
	leastRequests = 10
	// A configured limit between these multiples of the suggested one is left alone.
	tightest, loosest = 0.75, 2
)

// Suggestion is an objective that the targets, as they are measured now, could keep through an outage.
type Suggestion struct {
	Objective Objective `json:"objective"`
	// Target answers most of the requests, and Tail is its measured percentile.
	Target string           `json:"target"`
	Tail   telemetry.Millis `json:"tail_ms"`
}

// suggestion is nil without enough evidence, and where the configured objective is near enough.
func suggestion(seats []Seat, traffic history.Traffic) *Suggestion {
	if len(seats) == 0 {
		return nil
	}
	busiest := slices.MaxFunc(seats, func(a, b Seat) int { return cmp.Compare(a.Requests, b.Requests) })
	own := busiest.Budget
	// An objective that fits a target in trouble would hide the trouble. One that no target fits may itself be the cause.
	ailing := !busiest.Admitted && (!busiest.canAnswer() || slices.ContainsFunc(seats, func(s Seat) bool { return s.Admitted }))
	if own == nil || ailing || busiest.Requests < leastRequests || own.Objective.Metric != admission.Total && traffic.Streams < leastRequests {
		return nil
	}
	var backup telemetry.Millis
	for _, seat := range seats {
		if b := seat.Budget; seat.Target != busiest.Target && b != nil && b.Objective.Metric == own.Objective.Metric && seat.canAnswer() {
			backup = b.Tail + b.Reserve + b.Connection
			break // the best-placed one is the backup
		}
	}
	limit := telemetry.InMillis(suggest.Limit((own.Tail + own.Reserve).Duration(), (max(backup, own.Tail+own.Reserve) + own.Handling + own.ClientNetwork).Duration()))
	if configured := own.Objective; configured.Limit >= tightest*limit && configured.Limit <= loosest*limit {
		return nil
	}
	return &Suggestion{Objective{Metric: own.Objective.Metric, Percentile: own.Objective.Percentile, Limit: limit}, busiest.Target, own.Tail}
}

// canAnswer reports whether policy and readiness both pass.
func (a Assessment) canAnswer() bool { return a.Verdicts[0].Pass && a.Verdicts[1].Pass }

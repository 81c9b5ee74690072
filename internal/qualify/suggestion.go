package qualify

import (
	"fmt"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/suggest"
)

// Suggestion is an objective that leaves a backup as much time as this target takes.
type Suggestion struct {
	// Objective is written as in a class, such as "ttft p95 1.5s".
	Objective string `json:"objective"`
	// Measured is the p95 that it rests on, in the step of this Concurrency.
	Measured    Millis `json:"measured_ms"`
	Concurrency int    `json:"concurrency"`
}

// suggestions go by the busiest step within the capacity. Without one, a later step may have had a queue, so they go by the first.
func suggestions(whole []*step, capacity int, streams bool) (all []Suggestion) {
	busiest := whole[0]
	for _, s := range whole {
		if s.level <= capacity {
			busiest = s
		}
	}
	add := func(metric admission.Metric, measure func(sample) time.Duration) {
		// A request that fails over brings a prompt that the target has not seen.
		if tail := percentile(busiest.times(measure, moved), 95); tail > 0 {
			all = append(all, Suggestion{fmt.Sprintf("%s p95 %s", metric, suggest.Limit(tail, tail)), millis(tail), busiest.level})
		}
	}
	if streams {
		add(admission.FirstToken, sample.wait)
	}
	add(admission.Total, sample.total)
	return all
}

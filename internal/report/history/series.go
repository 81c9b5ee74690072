package history

import (
	"maps"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// Series is one class's last 15 minutes. Each array of numbers has an entry for
// every step, oldest first; the last step is still under way. A request counts
// in the step in which it ended, unless it was refused as its own fault or is a job's try.
type Series struct {
	Class string           `json:"class"`
	Start time.Time        `json:"start"`
	Step  telemetry.Millis `json:"step_ms"`

	Requests []int `json:"requests"`
	Degraded []int `json:"degraded"`
	Failed   []int `json:"failed"`
	Missed   []int `json:"missed"`
	// Targets holds, by name, those that answered in this time.
	Targets []TargetSeries `json:"targets"`

	// Metric and Percentile name the tightest ttft or total objective that was measured. They are empty if none was.
	Metric     admission.Metric `json:"metric"`
	Percentile string           `json:"percentile"`
	// Tail is that percentile of the step's Samples, and Limit the objective's at the time. Both are 0 with no samples.
	Samples []int              `json:"samples"`
	Tail    []telemetry.Millis `json:"tail_ms"`
	Limit   []telemetry.Millis `json:"limit_ms"`
}

// TargetSeries counts the requests that one target answered in each step.
type TargetSeries struct {
	Target   string `json:"target"`
	Requests []int  `json:"requests"`
}

// Series returns a class's steps up to now. They are all zero for a class with no requests.
func (h *History) Series(class string, now time.Time) Series {
	first := stepOf(now) - keptSteps + 1
	column := func() []int { return make([]int, keptSteps) }
	series := Series{
		Class: class, Start: time.UnixMilli(first * stepLength.Milliseconds()).In(now.Location()), Step: telemetry.InMillis(stepLength),
		Requests: column(), Degraded: column(), Failed: column(), Missed: column(), Targets: []TargetSeries{},
		Samples: column(), Tail: make([]telemetry.Millis, keptSteps), Limit: make([]telemetry.Millis, keptSteps),
	}
	answered := map[string][]int{}
	var readings [len(timedMetrics)][]reading
	for i := range keptSteps {
		h.read(class, first+i, func(s *step) {
			var sum Counts
			for _, t := range s.tallies {
				sum.Add(t.Counts)
				if t.target != "" {
					if answered[t.target] == nil {
						answered[t.target] = column()
					}
					answered[t.target][i] += t.Requests
				}
			}
			series.Requests[i], series.Degraded[i], series.Failed[i], series.Missed[i] = sum.Requests, sum.Degraded, sum.Failed, sum.Missed
			for m := range s.times {
				if times := &s.times[m]; times.samples > 0 {
					readings[m] = append(readings[m], reading{i, times.percentile, times.samples, times.tail(), times.limit})
				}
			}
		})
	}
	for _, target := range slices.Sorted(maps.Keys(answered)) {
		series.Targets = append(series.Targets, TargetSeries{target, answered[target]})
	}
	series.setTail(readings)
	return series
}

// read visits a step if any request ended in it. It locks for one step only, since requests wait meanwhile.
func (h *History) read(class string, number int64, visit func(*step)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if line := h.classes[class]; line != nil {
		if s := line.at(number); s != nil {
			visit(s)
		}
	}
}

// reading is one step's tail for one metric.
type reading struct {
	index       int64
	percentile  string
	samples     int
	tail, limit telemetry.Millis
}

// setTail takes the metric whose latest limit is the lowest.
func (s *Series) setTail(byMetric [len(timedMetrics)][]reading) {
	var chosen []reading
	for m, readings := range byMetric {
		if last := len(readings) - 1; last >= 0 && (chosen == nil || readings[last].limit < chosen[len(chosen)-1].limit) {
			chosen, s.Metric, s.Percentile = readings, timedMetrics[m], readings[last].percentile
		}
	}
	for _, r := range chosen {
		if r.percentile == s.Percentile {
			s.Samples[r.index], s.Tail[r.index], s.Limit[r.index] = r.samples, r.tail, r.limit
		}
	}
}

// TrafficWindow is the time that Traffic covers, less what is left of the current step.
const TrafficWindow = time.Minute

// Traffic describes the requests for one model pattern that ended lately.
type Traffic struct {
	Counts
	// Streams counts those that were streamed.
	Streams int
	// Answered counts them by the target that answered.
	Answered map[string]int
}

// Traffic returns a class's recent requests, by model pattern.
func (h *History) Traffic(class string, now time.Time) map[string]Traffic {
	byModel := map[string]Traffic{}
	for age := range int64(TrafficWindow / stepLength) {
		h.read(class, stepOf(now)-age, func(s *step) {
			for _, t := range s.tallies {
				traffic := byModel[t.model]
				traffic.Add(t.Counts)
				traffic.Streams += t.streams
				if t.target != "" {
					if traffic.Answered == nil {
						traffic.Answered = map[string]int{}
					}
					traffic.Answered[t.target] += t.Requests
				}
				byModel[t.model] = traffic
			}
		})
	}
	return byModel
}

// CountsBefore sums the requests of a model pattern and class over the whole steps of a span that ends at a time.
func (h *History) CountsBefore(model, class string, end time.Time, span time.Duration) (sum Counts) {
	for number := stepOf(end.Add(-span)); number < stepOf(end); number++ {
		h.read(class, number, func(s *step) {
			for _, t := range s.tallies {
				if t.model == model {
					sum.Add(t.Counts)
				}
			}
		})
	}
	return sum
}

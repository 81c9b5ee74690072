package history

import (
	"maps"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

const (
	stepLength = 5 * time.Second
	keptSteps  = int64(15 * time.Minute / stepLength)
)

// stepOf numbers the steps from the Unix epoch.
func stepOf(t time.Time) int64 { return max(0, t.UnixMilli()/stepLength.Milliseconds()) }

// timedMetrics are those whose value is in a request's record.
var timedMetrics = [...]admission.Metric{admission.FirstToken, admission.Total}

// timeline is one class's steps. A request counts in the step in which it
// ended, so a step that is over never changes.
type timeline struct {
	steps  [keptSteps]step
	latest int64
}

type step struct {
	number int64
	// places gives each route's index in tallies.
	places  map[route]int
	tallies []tally
	times   [len(timedMetrics)]histogram
}

// route is a model pattern and the target that answered, if one did.
type route struct{ model, target string }

type tally struct {
	route
	Counts
	streams int
}

// Counts says how many requests ended, and how many of those were degraded,
// failed or missed a normal objective. One request may be all three.
type Counts struct {
	Requests int `json:"requests"`
	Degraded int `json:"degraded"`
	Failed   int `json:"failed"`
	Missed   int `json:"missed"`
}

// CountsOf counts one request.
func CountsOf(r *telemetry.Request) Counts {
	counts := Counts{Requests: 1}
	if len(r.Degraded) > 0 {
		counts.Degraded++
	}
	if hasFailed(r) {
		counts.Failed++
	}
	if hasFailed(r) || hasMissed(r) {
		counts.Missed++
	}
	return counts
}

// Add counts in those of other.
func (c *Counts) Add(other Counts) {
	c.Requests += other.Requests
	c.Degraded += other.Degraded
	c.Failed += other.Failed
	c.Missed += other.Missed
}

// count needs the lock.
func (h *History) count(r *telemetry.Request, number int64) {
	h.sweep(number)
	// A refusal is the request's own fault, and says nothing about the service.
	// A job was counted when it was queued, and a try that fails is repeated.
	if r.Class == "" || r.Outcome == telemetry.Refused || r.Job {
		return
	}
	line := h.classes[r.Class]
	if line == nil {
		if h.classes == nil {
			h.classes = make(map[string]*timeline)
		}
		line = new(timeline)
		h.classes[r.Class] = line
	}
	line.latest = max(line.latest, number)
	s := &line.steps[number%keptSteps]
	if s.number != number {
		clear(s.places)
		*s = step{number: number, places: s.places, tallies: s.tallies[:0]}
	}
	s.add(r)
}

// sweep drops, once a step, the classes that have had no request in all the time kept.
func (h *History) sweep(number int64) {
	if number != h.sweptIn {
		h.sweptIn = number
		maps.DeleteFunc(h.classes, func(_ string, line *timeline) bool { return number-line.latest >= keptSteps })
	}
}

// at returns nil for a step in which no request ended.
func (t *timeline) at(number int64) *step {
	if number >= 0 && t.steps[number%keptSteps].number == number {
		return &t.steps[number%keptSteps]
	}
	return nil
}

func (s *step) add(r *telemetry.Request) {
	counts := s.tallyOf(route{r.Model, r.Target})
	counts.Add(CountsOf(r))
	if r.Stream {
		counts.streams++
	}
	for i, metric := range timedMetrics {
		if objective := tightest(r.Objectives, metric); objective != nil {
			if taken, known := timeTaken(r, objective); known {
				s.times[i].add(taken, objective)
			}
		}
	}
}

func (s *step) tallyOf(key route) *tally {
	place, ok := s.places[key]
	if !ok {
		if s.places == nil {
			s.places = make(map[route]int)
		}
		place = len(s.tallies)
		s.places[key], s.tallies = place, append(s.tallies, tally{route: key})
	}
	return &s.tallies[place]
}

func tightest(objectives []telemetry.Attainment, metric admission.Metric) (found *telemetry.Attainment) {
	for i := range objectives {
		if o := &objectives[i]; o.Metric == metric && !o.Degraded && o.Limit > 0 && (found == nil || o.Limit < found.Limit) {
			found = o
		}
	}
	return found
}

// timeTaken counts a request that never got so far only if it waited past the
// limit: quick errors would flatter the tail, and leaving out stalls would too.
func timeTaken(r *telemetry.Request, objective *telemetry.Attainment) (taken telemetry.Millis, known bool) {
	if objective.Metric == admission.FirstToken && r.FirstToken > 0 {
		return r.FirstToken, true
	}
	return r.Total, r.Outcome == telemetry.Answered || r.Total > objective.Limit
}

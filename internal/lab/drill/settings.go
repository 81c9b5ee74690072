// Package drill plays incidents through a real proxy in front of simulated
// regions, and scores them from outside: only by what the clients and the
// regions saw.
package drill

import (
	"fmt"
	"time"
)

// Metric is what a drill's objective bounds.
type Metric string

// The metrics, as the configuration names them.
const (
	FirstToken Metric = "ttft"
	Total      Metric = "total"
	// NoMetric leaves the plugin its default objective. Only a lost answer is then a miss.
	NoMetric Metric = "none"
)

// Settings shape a drill. Start from DefaultSettings.
type Settings struct {
	// Rate is the mean of the Poisson arrivals, in requests a second.
	Rate float64
	// Trace, when set, replaces those arrivals and their sizes.
	Trace Trace
	// Speedup divides the trace's times.
	Speedup float64
	// Seed fixes the arrivals, the prompts and the regions' random draws.
	Seed uint64

	// Objective bounds the p95 of Metric.
	Metric    Metric
	Objective time.Duration
	// FirstToken is every region's median first-token time, without network
	// and prefill.
	FirstToken time.Duration
	// Answer is how long an answer of average length takes to stream.
	Answer time.Duration

	// Calm and Incident are the lengths of the first two phases.
	Calm, Incident time.Duration
	// Recovery limits the third, which ends sooner if traffic is home again.
	Recovery time.Duration

	// Gauges lets the plugin read the regions' queue gauges.
	Gauges bool
	// PluginDefaults leaves probes and hysteresis as the plugin ships them,
	// rather than scaled down to the length of a drill.
	PluginDefaults bool
}

// DefaultSettings returns the standard drill.
func DefaultSettings() Settings {
	return Settings{
		Rate: 40, Speedup: 1, Seed: 1,
		Metric: FirstToken, Objective: 800 * time.Millisecond, FirstToken: 150 * time.Millisecond, Answer: time.Second,
		Calm: 10 * time.Second, Incident: 15 * time.Second,
		// This leaves time for the plugin's own dwell and ramp, and for a dwell that has doubled.
		Recovery: 4 * time.Minute, PluginDefaults: true,
	}
}

const (
	maxRate     = 10_000
	maxRequests = 1_000_000
	maxDuration = 24 * time.Hour
)

// Validate names the first setting that is out of range, as its flag does.
func (s Settings) Validate() error {
	if usable := s.Rate > 0 && s.Rate <= maxRate; !usable {
		return fmt.Errorf("--rate is %v; use a value above 0 and up to %d", s.Rate, maxRate)
	}
	if usable := s.Speedup >= 0.001 && s.Speedup <= 1e6; !usable {
		return fmt.Errorf("--speedup is %v; use a value from 0.001 to 1000000", s.Speedup)
	}
	if s.Metric != FirstToken && s.Metric != Total && s.Metric != NoMetric {
		return fmt.Errorf("--metric is %q; use ttft, total or none", s.Metric)
	}
	for _, d := range []struct {
		flag         string
		value, least time.Duration
	}{
		{"objective", s.Objective, time.Millisecond},
		{"first-token", s.FirstToken, 0},
		{"answer", s.Answer, 0},
		{"calm", s.Calm, 0},
		{"incident", s.Incident, time.Millisecond},
		{"recovery", s.Recovery, 0},
	} {
		if d.value < d.least || d.value > maxDuration {
			return fmt.Errorf("--%s is %v; use a duration from %v to 24h", d.flag, d.value, d.least)
		}
	}
	return nil
}

func (s Settings) incidentEnd() time.Duration { return s.Calm + s.Incident }

func (s Settings) duringIncident(at time.Duration) bool { return at >= s.Calm && at < s.incidentEnd() }

func (s Settings) longestRun() time.Duration { return s.incidentEnd() + s.Recovery }

// lateness is what a late region adds: 2s at the standard objective.
func (s Settings) lateness() time.Duration { return s.Objective * 5 / 2 }

// Patience is how long a client waits for its next token before hanging up.
// With no objective it outwaits the incident, so that a hang shows its length.
func (s Settings) Patience() time.Duration {
	const least = 10 * time.Second
	if s.Metric == NoMetric {
		return s.Incident + s.Answer + least
	}
	return max(least, 5*s.Objective)
}

// missed reports an incomplete answer, or one that broke the objective.
func (s Settings) missed(o Outcome) bool {
	switch s.Metric {
	case FirstToken:
		return o.Missed(s.Objective)
	case Total:
		return !o.Complete || o.Took > s.Objective
	}
	return !o.Complete
}

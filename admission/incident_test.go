package admission_test

import (
	"fmt"
	"math"
	"testing"
	"time"
)

// bounds are the most that an incident may cost.
type bounds struct{ missed, attempts float64 }

// bounds also lists where the usual ones are out of reach, and what is held instead.
// Noticing an incident takes a few requests at any rate, and a small fallback queues before its limit is learned.
func (i incident) bounds(s setting) bounds {
	switch {
	case i.name == "none":
		return bounds{0, 1.02}
	case s.rate < 1 && i.name == "small-fallback":
		// It has one slot, and the incident ends before that can be learned.
		return bounds{0.15, 2}
	case s.rate < 1:
		return bounds{0.05, 2}
	case s.rate < 10 && i.name == "small-fallback":
		return bounds{0.03, 1.16}
	case s.rate < 10 && i.name == "late-but-probes-pass":
		return bounds{0.01, 1.18}
	case s.objective < 500*ms && i.name == "small-fallback":
		return bounds{0.035, 1.10}
	case s.defaults && i.name == "small-fallback":
		return bounds{0.01, 1.11}
	}
	return bounds{0.01, 1.10}
}

// check holds the standard setting to its bounds on every seed, and the others on the seeds together.
func (i incident) check(t *testing.T, s setting) {
	t.Helper()
	standard := s.rate == 40 && s.objective == 800*ms && s.answer == sec
	runs := seeds(min(30, int(math.Ceil(120/s.rate))))
	limits := i.bounds(s)
	var sum score
	var away time.Duration
	hold := func(what string, got *score) {
		if got.missedShare() > limits.missed || got.attemptsEach() > limits.attempts {
			t.Errorf("%s: %s; want at most %+v", what, got, limits)
		}
	}
	for seed := range runs {
		p := i.play(s, seed)
		sum.add(p.during)
		if away = max(away, p.away); standard {
			hold(fmt.Sprint("seed ", seed), p.during)
		}
		if p.shiftsDuring > 2 && (standard || i.name == "flapping") {
			t.Errorf("seed %d: %g route changes", seed, p.shiftsDuring)
		}
		if p.after.share("local") < 0.9 {
			t.Errorf("seed %d: %s after the incident, traffic is at %v", seed, p.away, p.after.servedBy)
		}
		if i.name == "none" && standard && p.during.share("local") < 0.99 {
			t.Errorf("seed %d: calm traffic went to %v", seed, p.during.servedBy)
		}
	}
	hold("all seeds", &sum)
	t.Logf("%s, home within %s", &sum, away)
}

func TestIncidents(t *testing.T) {
	t.Parallel()
	var settings []setting
	for _, s := range []setting{
		{rate: 40, objective: 800 * ms, answer: sec},
		{rate: 40, objective: 800 * ms, answer: sec, defaults: true},
		{rate: 0.2, objective: 800 * ms, answer: sec},
		{rate: 5, objective: 800 * ms, answer: sec},
		{rate: 200, objective: 800 * ms, answer: sec},
		{rate: 40, objective: 400 * ms, answer: sec},
		{rate: 40, objective: 2 * sec, answer: sec},
		{rate: 40, objective: 800 * ms, answer: 200 * ms},
		{rate: 40, objective: 800 * ms, answer: 5 * sec},
	} {
		gauged := s
		gauged.gauges = true
		settings = append(settings, s, gauged)
	}
	if quick() {
		settings = settings[:2]
	}
	for _, s := range settings {
		for _, i := range drilledIncidents {
			// Gauges read zero unless there is a queue, so the other incidents would mostly repeat.
			if s.gauges && s != settings[1] && i.name != "small-fallback" && !*full {
				continue
			}
			t.Run(s.String()+"/"+i.name, func(t *testing.T) {
				t.Parallel()
				i.check(t, s)
			})
		}
	}
}

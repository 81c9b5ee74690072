package admission_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const (
	incidentStart = 10 * sec
	incidentEnd   = 25 * sec
)

// setting is the load under which an incident is played.
type setting struct {
	rate              float64
	objective, answer time.Duration
	gauges, defaults  bool
}

func (s setting) String() string {
	return fmt.Sprintf("rate=%g,objective=%s,answer=%s,gauges=%t,defaults=%t", s.rate, s.objective, s.answer, s.gauges, s.defaults)
}

type incident struct {
	name  string
	stage func(s setting, local, near *server)
}

func localFault(f fault) func(setting, *server, *server) {
	return func(_ setting, local, _ *server) { local.failBetween(incidentStart, incidentEnd, f) }
}

func during(w *world) bool { return w.clock >= incidentStart && w.clock < incidentEnd }

var incidents = []incident{
	{"none", func(setting, *server, *server) {}},
	{"503", localFault(fault{result: Failed})},
	{"429", localFault(fault{result: RateLimited})},
	{"stall", localFault(fault{stall: true})},
	{"late-but-probes-pass", func(s setting, local, _ *server) {
		local.fault = func(j *job) fault {
			if j.probe || !during(local.world) {
				return fault{}
			}
			return fault{delay: s.objective * 5 / 2}
		}
	}},
	{"flaky-fallback", func(s setting, local, near *server) {
		local.failBetween(incidentStart, incidentEnd, fault{result: Failed})
		near.firstToken = sometimes(0.25, logNormal(s.objective*5/2, 0.05), near.firstToken)
	}},
	{"small-fallback", func(s setting, local, near *server) {
		local.failBetween(incidentStart, incidentEnd, fault{result: Failed})
		near.slots = int(math.Round(s.rate / 2 * (s.answer + 170*ms).Seconds()))
	}},
	{"flapping", func(_ setting, local, _ *server) {
		local.fault = func(*job) fault {
			return fault{stall: during(local.world) && (local.world.clock-incidentStart)/(1500*ms)%2 == 0}
		}
	}},
}

type played struct {
	during, after *score
	shifts        int
	// away is how long after the incident the local target was admitted again.
	away time.Duration
}

func (i incident) play(s setting, seed uint64) played {
	const longestAway = 5 * time.Minute
	local, near, far := threeRegions()
	class := chatClass(s.objective)
	for _, r := range []*server{local, near, far} {
		r.gauges, r.tokenGap = s.gauges, s.answer/20
		// An objective must leave the farthest region room to meet it.
		r.firstToken = logNormal(min(150*ms, s.objective*3/16), 0.25)
	}
	if s.defaults {
		useDefaults(&class, local, near, far)
	}
	i.stage(s, local, near)
	w := newWorld(seed, []Class{class}, local, near, far)
	p := played{during: w.score(incidentStart, incidentEnd, s.objective)}
	w.load(s.rate, time.Hour)
	w.runUntil(incidentEnd)
	p.shifts = len(w.decided("shifted", ""))
	// The last calls of the incident have yet to be judged.
	p.away = s.objective.Truncate(sec) + sec
	for w.runFor(p.away); p.away < longestAway; p.away += sec {
		if a := w.assess("local"); a.State == Admitted && a.Admitted {
			break
		}
		w.runFor(sec)
	}
	watched := max(2*sec, seconds(20/s.rate))
	p.after = w.score(w.clock, w.clock+watched, s.objective)
	w.runFor(watched + s.answer + 3*s.objective)
	return p
}

// bounds are the most that an incident may cost.
type bounds struct{ missed, attempts float64 }

// bounds also lists where the usual ones are out of reach, and what is held instead.
// docs/admission.md gives the reasons.
func (i incident) bounds(s setting) bounds {
	switch {
	case i.name == "none":
		return bounds{0, 1.02}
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
		if p.shifts > 2 && (standard || i.name == "flapping") {
			t.Errorf("seed %d: %d route changes", seed, p.shifts)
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
		for _, i := range incidents {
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

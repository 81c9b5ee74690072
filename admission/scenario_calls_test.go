package admission_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// stallTimeout is how long the proxy waits in silence by default.
const stallTimeout = 5 * time.Minute

// noClass gives the class that applies when none is written.
func noClass(st *stage) {
	st.classes[0].Objectives = []Objective{{Metric: FirstToken, Percentile: 95, Limit: 10 * sec, Auto: true}}
}

func totalObjective(st *stage) {
	st.classes[0].Objectives = []Objective{{Metric: Total, Percentile: 95, Limit: st.objective}}
}

func (st *stage) freezeLocal() { st.local.outage = outage{from: st.from, to: st.to} }

func (st *stage) killLocal() { st.local.outage = outage{from: st.from, to: st.to, dies: true} }

func (st *stage) hangAllButProbes() {
	st.afflict(st.local, func(j *job) fault { return fault{stall: !j.probe} })
}

// longAnswers streams 30 tokens a second, and continues an answer that breaks.
func longAnswers(st *stage) {
	const gap = sec / 30
	for _, s := range st.servers() {
		s.tokenGap = gap
	}
	st.edit = func(c *call) {
		c.output, c.paced, c.reopens = int(st.answer/gap), true, true
		c.MaxOutput = c.output
	}
}

func plainCalls(st *stage) { st.edit = unstreamed }

func embeddings(st *stage) {
	st.edit = func(c *call) { c.Stream, c.output, c.MaxOutput = false, 0, 0 }
}

// thinking makes every answer begin after 13s or more, and the fallbacks a paid tier.
func thinking(probesToo bool) func(*stage) {
	return func(st *stage) {
		st.from, st.to = 0, st.to-st.from
		st.near.Tier, st.far.Tier = 1, 1
		for _, s := range st.servers() {
			s.fault = func(j *job) fault {
				if j.probe && !probesToo {
					return fault{}
				}
				return fault{delay: 13*sec + seconds(3*s.world.random.ExpFloat64())}
			}
		}
	}
}

// heard is every call of some runs that was sent, or under way, during the incident.
type heard struct {
	setting
	runs       [][]*call
	exclusions float64
}

func (h heard) percentOf(is func(*call) bool) float64 {
	calls := slices.Concat(h.runs...)
	all := len(calls)
	return percent(all-len(slices.DeleteFunc(calls, is)), all)
}

func (h heard) longest(of func(*call) time.Duration) float64 {
	var longest time.Duration
	for _, c := range slices.Concat(h.runs...) {
		longest = max(longest, of(c))
	}
	return longest.Seconds()
}

// aim bounds one figure of an incident.
type aim struct {
	name string
	of   func(heard) float64
	most float64
}

func lost(most float64) aim {
	return aim{"lost%", func(h heard) float64 { return h.percentOf(func(c *call) bool { return c.result != Completed }) }, most}
}

func missedTotal(most float64) aim {
	return aim{"missed%", func(h heard) float64 {
		return h.percentOf(func(c *call) bool { return c.result != Completed || c.took > h.objective })
	}, most}
}

func missedFirstToken(most float64) aim {
	return aim{"missed%", func(h heard) float64 {
		return h.percentOf(func(c *call) bool { return c.result != Completed || c.waited > h.objective })
	}, most}
}

func longestPause(most time.Duration) aim {
	return aim{"longest-pause-s", func(h heard) float64 { return h.longest(func(c *call) time.Duration { return c.longestPause }) }, most.Seconds()}
}

// movedWithin bounds the wait of a call before the attempt that answered it began.
func movedWithin(most time.Duration) aim {
	return aim{"moved-within-s", func(h heard) float64 {
		return h.longest(func(c *call) time.Duration {
			won := slices.IndexFunc(c.jobs, func(j *job) bool { return j.answered })
			if won < 0 || c.servedBy == "local" {
				return c.took
			}
			return c.startedAt[won]
		})
	}, most.Seconds()}
}

func sentTwice(most float64) aim {
	return aim{"sent-twice%", func(h heard) float64 { return h.percentOf(func(c *call) bool { return len(c.jobs) > 1 }) }, most}
}

func sentTwiceAtFirst(most float64) aim {
	const first = 20
	return aim{"first-20-sent-twice%", func(h heard) (worst float64) {
		for _, run := range h.runs {
			worst = max(worst, sentTwice(0).of(heard{runs: [][]*call{run[:min(first, len(run))]}}))
		}
		return worst
	}, most}
}

func sentAway(most float64) aim {
	return aim{"away%", func(h heard) float64 { return h.percentOf(func(c *call) bool { return c.servedBy != "local" }) }, most}
}

var noExclusion = aim{"exclusions", func(h heard) float64 { return h.exclusions }, 0}

// callIncident is an incident for some kind of call, under default settings.
type callIncident struct {
	name              string
	steps             []func(*stage)
	objective, answer time.Duration
	// aims gives the aims at each rate.
	aims map[float64][]aim
}

func steps(all ...func(*stage)) []func(*stage) { return all }

func atRates(rates []float64, aims ...aim) map[float64][]aim {
	all := map[float64][]aim{}
	for _, rate := range rates {
		all[rate] = aims
	}
	return all
}

func callIncidents() []callIncident {
	anyRate, busy := []float64{0.5, 4, 40}, []float64{10, 40}
	moved := map[float64][]aim{40: {lost(0), movedWithin(5 * sec)}, 4: {lost(0), movedWithin(15 * sec)}, 0.5: {lost(0), movedWithin(15 * sec)}}
	continued := map[float64][]aim{40: {lost(1), longestPause(3 * sec)}, 10: {lost(1), longestPause(3 * sec)}, 0.5: {lost(1), longestPause(30 * sec)}}
	calm := atRates(anyRate, lost(0), sentTwice(2), noExclusion)
	thoughtful := atRates([]float64{0.2, 2, 10}, lost(0), noExclusion, sentTwice(10), sentTwiceAtFirst(10), sentAway(10))
	onFailure := func(st *stage) { st.near.UseOn, st.far.UseOn = OnFailure, OnFailure }
	mixedLengths := func(st *stage) {
		// The longest answer ends before its simulated caller gives up.
		const longest = 1200
		st.edit = func(c *call) {
			c.Stream, c.MaxOutput, c.output = false, 0, min(int(logNormal(20, 1.2)(c.world.arrivals))+1, longest)
		}
	}
	onePause := func(st *stage) {
		paused := false
		st.afflict(st.local, func(j *job) (f fault) {
			if !j.probe && !paused {
				paused, f.pause = true, 25*sec
			}
			return f
		})
	}
	slowTokens := func(st *stage) {
		st.edit = func(c *call) { c.paced = true }
		st.failLocal(fault{drag: 200*ms - st.local.tokenGap})
	}
	stall := func(st *stage) { st.failLocal(hanging) }
	freeze, kill, hangLive := (*stage).freezeLocal, (*stage).killLocal, (*stage).hangAllButProbes
	const usual, plain = 800 * ms, 350 * ms
	return []callIncident{
		{"streams-calm", steps(noClass, longAnswers), usual, 6 * sec, calm},
		{"streams-stall", steps(noClass, stall), usual, sec, moved},
		{"streams-freeze", steps(noClass, longAnswers, freeze), usual, 6 * sec, continued},
		{"streams-die", steps(noClass, longAnswers, kill), usual, 6 * sec, continued},
		{"one-long-pause", steps(noClass, longAnswers, onePause), usual, 6 * sec, atRates([]float64{0.1, 4}, lost(0), sentTwice(2), noExclusion)},
		{"plain-calm", steps(noClass, plainCalls), usual, plain, calm},
		{"plain-mixed-lengths-calm", steps(noClass, mixedLengths), usual, 4 * sec, atRates(anyRate, lost(0), sentTwice(0), noExclusion)},
		{"plain-freeze-total-objective", steps(totalObjective, plainCalls, freeze), 2 * sec, plain, atRates(busy, missedTotal(1))},
		{"plain-freeze", steps(noClass, plainCalls, freeze), usual, plain, moved},
		{"plain-hang-probes-pass", steps(noClass, plainCalls, hangLive), usual, plain, atRates(anyRate, lost(0), movedWithin(time.Minute))},
		{"embeddings-freeze", steps(noClass, embeddings, freeze), usual, plain, moved},
		{"freeze-use-on-failure", steps(noClass, longAnswers, onFailure, freeze), usual, sec, atRates(anyRate, lost(0), movedWithin(30*sec))},
		{"slow-tokens", steps(totalObjective, slowTokens), 2 * sec, sec, atRates(busy, missedTotal(5))},
		{"wide-tails-stall", steps(wideTails, stall), usual, sec, atRates(busy, missedFirstToken(5))},
		{"thinking-in-silence", steps(noClass, thinking(false)), usual, sec, thoughtful},
		{"thinking-probes-too", steps(noClass, thinking(true)), usual, sec, thoughtful},
	}
}

// play gives the calls that met the incident, in the order in which they were sent.
func (i callIncident) play(s setting, seed uint64) (calls []*call, exclusions int) {
	st := newStage(s)
	for _, step := range i.steps {
		step(st)
	}
	for _, server := range st.servers() {
		server.tick = 50 * ms
	}
	w := newWorld(seed, st.classes, st.servers()...)
	w.onDone = func(c *call) {
		if w.clock >= st.from {
			calls = append(calls, c)
		}
	}
	w.load(st.rate, st.to, st.edit, func(c *call) { c.patience = stallTimeout })
	w.runUntil(st.to + 2*stallTimeout)
	slices.SortFunc(calls, func(a, b *call) int { return int(a.sentAt - b.sentAt) })
	return calls, len(w.exclusions(""))
}

// TestEveryKindOfCall holds long answers, plain calls, embeddings and reasoning to their aims under default settings.
func TestEveryKindOfCall(t *testing.T) {
	t.Parallel()
	for _, i := range callIncidents() {
		for rate, bounds := range i.aims {
			if quick() && rate > 10 {
				continue
			}
			t.Run(fmt.Sprintf("%s/%g", i.name, rate), func(t *testing.T) {
				t.Parallel()
				// An incident is short where that makes the misses at its onset count for more.
				s := setting{rate: rate, objective: i.objective, answer: i.answer, defaults: true, calm: max(20*sec, seconds(30/rate)), length: 90 * sec}
				if bounds[0].name == "missed%" {
					s.length = seconds(600 / rate)
				}
				h := heard{setting: s}
				for seed := range seeds(min(6, int(1+40/rate))) {
					calls, exclusions := i.play(s, seed)
					h.runs, h.exclusions = append(h.runs, calls), h.exclusions+float64(exclusions)
				}
				line, met := "", true
				for _, bound := range bounds {
					got := bound.of(h)
					line, met = line+fmt.Sprintf(" %s %.2f (at most %g)", bound.name, got, bound.most), met && got <= bound.most
				}
				if !met {
					t.Error(line)
				} else {
					t.Log(i.name, rate, line)
				}
			})
		}
	}
}

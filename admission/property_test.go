package admission_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const historyLength = 90 * sec

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

// randomHistory stages random targets, classes, faults, requests and reloads.
func randomHistory(seed uint64) *world { return randomHistoryOf(seed, 2) }

func randomHistoryOf(seed uint64, leastTargets int) *world {
	r := rand.New(rand.NewPCG(seed, 3))
	var servers []*server
	for i := range leastTargets + r.IntN(4) {
		s := region(fmt.Sprint("t", i), pick(r, 0, 80*ms, 200*ms))
		s.Region, s.Labels = pick(r, "local", "local", "east", "west"), map[string]string{"residency": pick(r, "eu", "us")}
		s.Tier, s.Weight, s.UseOn = r.IntN(2), r.IntN(3), pick(r, 0, 0, 0, OnFailure, OnFull|OnSlow)
		s.Capacity, s.Models[0].Capacity, s.slots = pick(r, 0, 0, 2, 12), pick(r, 0, 0, 8), pick(r, 0, 0, 10)
		s.Models[0].APIs = pick(r, []string{testAPI}, []string{testAPI, "messages"})
		s.ProbeInterval, s.ColdStart = pick(r, 0, 500*ms, 500*ms), pick(r, 0, 0, 0, 2*sec)
		s.gauges, s.ignoresCancel, s.neverWarm = r.IntN(2) == 0, r.IntN(4) == 0 && s.slots == 0, r.IntN(4) == 0
		s.Passthrough = r.IntN(8) == 0
		servers = append(servers, s)
	}
	chat, batch := chatClass(800*ms), chatClass(0)
	chat.Priority, chat.Hedge = 10, pick(r, HedgeStreams, HedgeAll, HedgeReplace, HedgeOff)
	chat.Transition, chat.TransitionFactor = pick(r, 0, 5*sec), 1.5
	batch.Name, batch.Objectives = "batch", pick(r, nil, []Objective{{Metric: Total, Percentile: 95, Limit: 5 * sec}, {Metric: TokenGap, Percentile: 99, Limit: sec}})
	w := newWorld(seed, []Class{chat, batch}, servers...)
	w.every(2*sec, func() {
		s, share := pick(r, servers...), pick(r, 0.1, 1, 1)
		f := pick(r, fault{}, fault{}, fault{}, fault{}, fault{}, fault{stall: true}, fault{delay: 2 * sec}, fault{pause: 2 * sec},
			fault{result: Failed}, fault{result: Failed, midstream: true}, fault{result: RateLimited, retryAfter: pick(r, 0, 300*ms, 4*sec)},
			fault{result: pick(r, Rejected, Skipped, TooLong, NotServed, KeyRefused, TimedOut)})
		s.fault = func(*job) fault {
			if r.Float64() < share {
				return f
			}
			return fault{}
		}
		if r.IntN(8) == 0 {
			w.bind()
		}
		if r.IntN(4) == 0 {
			w.router.Drain(s.Name, r.IntN(3) == 0, w.now())
			w.router.Share(s.Name, pick(r, "", testModel), r.IntN(10), w.now().Add(3*sec), w.now())
		}
	})
	w.load(pick(r, 3.0, 30), historyLength, func(c *call) {
		c.Class, c.API, c.Stream = pick(r, testClass, testClass, "batch"), pick(r, testAPI, testAPI, "messages"), r.IntN(5) > 0
		c.SameRegion, c.NoFailover, c.Untimed = r.IntN(8) == 0, r.IntN(8) == 0, r.IntN(30) == 0
		c.PromptTokens, c.patience = pick(r, 10, 300, 300, 8000), pick(r, 100*ms, 10*sec, 10*sec, 10*sec)
		c.Reduced, c.reopens, c.Credential = r.IntN(10) == 0, r.IntN(4) == 0, r.Uint64N(4)
		if c.Background = r.IntN(8) == 0; c.Background {
			c.Stream = false
		}
		if r.IntN(3) == 0 {
			relaxedTo(3 * sec)(c)
		}
		if r.IntN(10) == 0 {
			c.Only = []string{"t0", "t2"}
		}
		if r.IntN(4) == 0 {
			c.Requirements = []Requirement{{"residency", []string{"eu"}}}
		}
	})
	return w
}

func forEachHistory(t *testing.T, check func(t *testing.T, seed uint64)) {
	t.Helper()
	t.Parallel()
	count := seeds(40)
	if quick() {
		count = 4
	}
	for seed := range count {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { check(t, seed) })
	}
}

func TestPolicyIsNeverViolated(t *testing.T) {
	forEachHistory(t, func(t *testing.T, seed uint64) {
		w := randomHistory(seed)
		w.onStart = func(c *call, a *Attempt) {
			s := w.server(a.Target())
			for rule, broken := range map[string]bool{
				"api":          !slices.Contains(s.Models[0].APIs, c.API),
				"requirement":  c.Requirements != nil && s.Labels["residency"] != "eu",
				"same region":  c.SameRegion && s.Region != "local",
				"no failover":  c.NoFailover && len(c.jobs) > 0 && c.jobs[0].server != s,
				"drain":        w.router.IsDrained(s.Name),
				"state":        c.Only != nil && !slices.Contains(c.Only, s.Name),
				"credential":   s.Passthrough && (c.Credential == 0 || c.Background),
				"max attempts": len(c.jobs) >= 3,
			} {
				if broken {
					t.Fatalf("at %s, %v then %s breaks the rule %q", w.clock, c.path(), s.Name, rule)
				}
			}
		}
		w.runUntil(historyLength)
	})
}

func TestCapacityHoldsAndEverySlotIsReleasedOnce(t *testing.T) {
	forEachHistory(t, func(t *testing.T, seed uint64) {
		w := randomHistory(seed)
		w.onDone = func(c *call) {
			for _, j := range c.jobs {
				j.attempt.Finish(Outcome{Result: Failed}, w.now())
			}
			c.race.Close(w.now())
		}
		w.runUntil(historyLength + 20*sec)
		for _, s := range w.servers {
			for _, capacity := range []int{s.Capacity, s.Models[0].Capacity} {
				if capacity > 0 && s.maxHeld > capacity {
					t.Errorf("%s held %d with a capacity of %d", s.Name, s.maxHeld, capacity)
				}
			}
			if waiters, jobs := w.router.WaitersAndJobs(s.Name); waiters != 0 || jobs != 0 {
				t.Errorf("%s still counts %d waiters and %d jobs", s.Name, waiters, jobs)
			}
			// Only probes can still be running.
			if counted := w.assess(s.Name).InFlight; counted != s.held || s.held > MostProbes {
				t.Errorf("%s holds %d, and %d are counted", s.Name, s.held, counted)
			}
		}
		if waiting := w.ledger.Waiters(); waiting > 0 {
			t.Errorf("%d requests still wait for a slot", waiting)
		}
	})
}

func TestNoReturnBeforeDwellWhileAnotherTargetHasRoom(t *testing.T) {
	forEachHistory(t, func(t *testing.T, seed uint64) {
		w := randomHistory(seed)
		excludedAt, read := map[[2]string]time.Time{}, 0
		// catchUp returns the targets that have come back early since the last look.
		catchUp := func() (early []Decision) {
			for ; read < len(w.decisions); read++ {
				d := w.decisions[read]
				key := [2]string{d.Target, d.Class}
				switch State(d.Kind) {
				case Excluded:
					excludedAt[key] = d.At
				case Recovering, Admitted:
					if since, ok := excludedAt[key]; ok && d.At.Sub(since) < 3*sec {
						early = append(early, d)
					}
				}
			}
			return early
		}
		var before Explanation
		w.onNext = func(c *call) {
			if len(c.jobs) == 0 {
				before = w.router.Explain(c.Request, w.now())
			}
		}
		w.onStart = func(c *call, a *Attempt) {
			for _, d := range catchUp() {
				// A first attempt sees the targets as Explain does. A later one also has its own failures to go by.
				if d.Target != a.Target() || !d.At.Equal(w.now()) || len(c.jobs) == 0 && before.Choice != "" {
					t.Fatalf("%s returned at %s, inside its dwell: %s", d.Target, d.At.Sub(epoch), d.Reason)
				}
			}
		}
		w.runUntil(historyLength)
	})
}

func TestSameEvidenceGivesSameVerdict(t *testing.T) {
	forEachHistory(t, func(t *testing.T, seed uint64) {
		var paths [2][]string
		var explanations [2]Explanation
		var decisions [2][]Decision
		for i := range 2 {
			w := randomHistory(seed)
			w.onDone = func(c *call) { paths[i] = append(paths[i], fmt.Sprint(c.sentAt, c.path(), c.startedAt)) }
			// Asking for explanations must change nothing.
			w.every(133*ms, func() {
				if i == 1 {
					w.explain(asBatch)
					w.router.Status(w.now())
					w.router.Loads(w.now())
					w.router.HasRoom(Request{Class: "batch", Model: testModel, Background: true}, w.now())
				}
			})
			w.runUntil(historyLength / 2)
			decisions[i], explanations[i] = w.decisions, w.explain()
		}
		if !slices.Equal(paths[0], paths[1]) || !reflect.DeepEqual(explanations[0], explanations[1]) {
			t.Error("one history gave two routings")
		}
		if !slices.Equal(decisions[0], decisions[1]) {
			t.Error("one history gave two lists of decisions")
		}
	})
}

func TestHasRoomForetellsTheFirstStep(t *testing.T) {
	forEachHistory(t, func(t *testing.T, seed uint64) {
		w := randomHistory(seed)
		w.every(170*ms, func() {
			request := w.request()
			request.Background = w.arrivals.IntN(2) == 0
			room, race := w.router.HasRoom(request, w.now()), w.router.Begin(request, w.now())
			step := race.Next(w.now())
			if room != (step.Action == Start) {
				t.Fatalf("at %s, HasRoom said %t before %+v", w.clock, room, step)
			}
			if race.Close(w.now()); room {
				step.Attempt.Finish(Outcome{Result: Cancelled}, w.now())
			}
		})
		w.runUntil(historyLength / 2)
	})
}

func TestExplanationForetellsTheChoice(t *testing.T) {
	forEachHistory(t, func(t *testing.T, seed uint64) {
		w, want, compared := randomHistoryOf(seed, 15), map[*call]string{}, 0
		w.onNext = func(c *call) {
			if len(c.jobs) == 0 && c.race.IsPlain() {
				want[c] = w.router.Explain(c.Request, w.now()).Choice
			} else {
				delete(want, c)
			}
		}
		w.onStart = func(c *call, a *Attempt) {
			if want[c] == "" {
				return
			}
			if compared++; a.Target() != want[c] {
				t.Fatalf("at %s, %s was chosen in place of %s", w.clock, a.Target(), want[c])
			}
		}
		w.runUntil(historyLength / 4)
		wantBetween(t, "choices compared", compared, 10, 10_000)
	})
}

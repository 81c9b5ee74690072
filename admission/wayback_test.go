package admission_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// A lone target whose class rejects has no last resort, so only admission itself can bring it back.
func TestEveryStateHasAWayBack(t *testing.T) {
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 4))
		s := region("local", 0)
		s.Models[0].Pattern, s.ProbeOnlySuspect = pick(r, testModel, "*", "*"), r.IntN(4) == 0
		s.ProbeInterval, s.Capacity = pick(r, 0, 5*sec, 30*sec), pick(r, 0, 0, 3)
		w := newWorld(seed, []Class{chatClass(800 * ms)}, s)
		model, served := testModel, 0
		w.every(sec, func() {
			request := w.request()
			request.Model = model
			if w.router.HasRoom(request, w.now()) {
				served++
				w.send(func(c *call) { c.Model = model })
			} else {
				w.router.Begin(request, w.now()).Close(w.now())
			}
		})
		for range 1 + r.IntN(3) {
			s.fail(pick(r, fault{}, fault{result: Failed}, fault{result: Failed}, fault{stall: true}, fault{delay: 2 * sec},
				fault{result: Failed, midstream: true}, fault{result: RateLimited, retryAfter: 20 * sec}, fault{result: pick(r, NotServed, KeyRefused, TimedOut)}))
			w.runFor(pick(r, 10*sec, time.Minute))
			if r.IntN(2) == 0 {
				w.bind()
			}
		}
		// The server may come back with another model than the one that was last answered.
		if s.Models[0].Pattern == "*" {
			model = pick(r, testModel, "successor")
		}
		s.fault = func(j *job) fault {
			if j.attempt.Model() != model {
				return fault{result: NotServed}
			}
			return fault{}
		}
		w.runFor(4 * time.Minute)
		served = 0
		w.runFor(20 * sec)
		wantBetween(t, fmt.Sprintf("seed %d: requests served of 20", seed), served, 15, 20)
	}
}

func TestLaterPauseNeverShortensACooldown(t *testing.T) {
	for name, begin := range map[string]func(*world, *Attempt){
		"own": func(w *world, a *Attempt) { a.Finish(Outcome{Result: RateLimited, RetryAfter: 20 * sec}, w.now()) },
		"fleet": func(w *world, _ *Attempt) {
			w.router.ReportCooldown(Cooldown{Target: "local", Pattern: testModel, Model: testModel, Until: w.now().Add(20 * sec)}, w.now())
		},
	} {
		t.Run(name, func(t *testing.T) {
			local := region("local", 0)
			unprobed(local)
			w := newWorld(1, []Class{chatClass(800 * ms)}, local)
			start := func() *Attempt { return w.router.Begin(w.request(), w.now()).Next(w.now()).Attempt }
			first, second := start(), start()
			begin(w, first)
			second.Finish(Outcome{Result: RateLimited, RetryAfter: sec}, w.now())
			w.router.ReportCooldown(Cooldown{Target: "local", Pattern: testModel, Model: testModel, Until: w.now().Add(sec)}, w.now())
			w.runFor(19 * sec)
			wantVerdict(t, w.assess("local"), GateReadiness, "cooling", "another 1s")
		})
	}
}

func TestTooLongGoesToAnUnknownWindow(t *testing.T) {
	for _, window := range []int{0, 4096} {
		local, near, far := threeRegions()
		local.Models[0].ContextWindow, near.Models[0].ContextWindow = window, 200
		w := quietWorld(chatClass(800*ms), local, near, far)
		local.failLive(fault{result: TooLong})
		wantPath(t, w.ask(), "local", "far")
		far.failLive(fault{result: TooLong})
		wantPath(t, w.ask(), "local", "far")
	}
}

func TestNoBackupIsNeverHedgedButFailsOver(t *testing.T) {
	local, near, _ := threeRegions()
	noBackup := func(c *call) { c.NoBackup = true }
	w := quietWorld(chatClass(800*ms), local, near)
	local.failLive(fault{result: RateLimited, retryAfter: 3 * sec})
	wantPath(t, w.ask(noBackup), "local", "near")
	w.runFor(5 * sec)
	local.fail(fault{stall: true})
	wantPath(t, w.ask(noBackup), "local")
}

func TestServiceTiersLimitBindsOnlyThatTier(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	tier := func(name string) func(*call) { return func(c *call) { c.ServiceTier = name } }
	local.failLive(fault{result: RateLimited, retryAfter: time.Hour})
	for i := range 600 {
		w.send(tier(fmt.Sprint("tier-", i)))
		w.runFor(100 * ms)
	}
	local.fail(fault{})
	wantPath(t, w.ask(tier("tier-0")), "near")
	wantPath(t, w.ask(), "local")
	wantBetween(t, "exclusions, shifts and shared cooldowns", len(w.exclusions(""))+len(w.decided("shifted", ""))+len(w.cooldowns), 0, 0)

	w.send(tier("tier-0")).jobs[0].attempt.Allow(Allowance{Known: true, Reset: time.Minute}, Allowance{}, w.now())
	wantVerdict(t, w.assess("near", tier("tier-0")), GateCapacity, "rate_limit", "")
	wantVerdict(t, w.assess("near"), GateCapacity, "", "")

	local.failLive(fault{result: RateLimited, retryAfter: time.Minute})
	wantPath(t, w.ask(), "local", "near")
	wantVerdict(t, w.assess("local"), GateReadiness, "cooling", "")
}

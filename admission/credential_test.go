package admission_test

import (
	"fmt"
	"testing"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func withKey(credential uint64) func(*call) { return func(c *call) { c.Credential = credential } }

func TestOneCallersKeySaysNothingOfTheTarget(t *testing.T) {
	for _, result := range []Result{KeyRefused, OutOfCredit, RateLimited, NotServed} {
		local, near, _ := threeRegions()
		local.Passthrough = true
		local.fault = func(j *job) fault {
			if j.credential != 1 {
				return fault{result: result}
			}
			return fault{}
		}
		w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
		w.load(2, forever, withKey(1))
		w.load(20, forever, func(c *call) { c.Credential = 2 + w.arrivals.Uint64N(50) })
		good := w.next(20*sec, 800*ms, func(c *call) bool { return c.Credential == 1 })
		wantBetween(t, "the good key's local share", good.share("local"), 1, 1)
		w.ask(withKey(99))
		wantVerdict(t, w.assess("local", withKey(99)), GateReadiness, "cooling", "")
		wantVerdict(t, w.assess("local"), GatePolicy, "credential", "the caller's own key")
		if rate := w.assess("local").ErrorRate; rate > 0 || local.probes > 0 || len(w.decisions) > 0 || len(w.cooldowns) > 0 {
			t.Errorf("%s: error rate %g, %d probes, news %+v %+v", result, rate, local.probes, w.decisions, w.cooldowns)
		}
	}
}

func TestNamesAndKeysLeaveNoLastingMemory(t *testing.T) {
	for _, passthrough := range []bool{false, true} {
		local := region("local", 0)
		local.Models[0].Pattern, local.Passthrough, local.ProbeInterval = "*", passthrough, 0
		w := newWorld(1, []Class{chatClass(800 * ms)}, local)
		for i := range 10_000 {
			request := w.request()
			request.Model, request.Credential = fmt.Sprint("model", i), uint64(i+1)
			race := w.router.Begin(request, w.now())
			a := race.Next(w.now()).Attempt
			a.Allow(Allowance{Known: true}, Allowance{}, w.now())
			a.Finish(Outcome{Result: RateLimited}, w.now())
			race.Close(w.now())
		}
		wantBetween(t, "quotas at the peak", w.router.QuotasKept(), 1, MostQuotas)
		wantBetween(t, "cooldowns told to the fleet", len(w.cooldowns), 0, MostQuotas)
		w.runFor(3 * HoldTime)
		w.ask(withKey(1))
		wantBetween(t, "quotas afterwards", w.router.QuotasKept(), 0, 0)
	}
}

func TestOneCallersPausesLeaveTheHedgeBudget(t *testing.T) {
	local := region("local", 0)
	local.Passthrough = true
	local.fail(fault{result: RateLimited, retryAfter: 100 * ms})
	w := newWorld(1, []Class{chatClass(5 * sec)}, local)
	wantPath(t, w.ask(withKey(1)), "local", "local", "local")
	if l := w.router.Status(w.now())[0]; l.HedgeBudget != l.HedgeBurst {
		t.Errorf("%g of %g are left", l.HedgeBudget, l.HedgeBurst)
	}
}

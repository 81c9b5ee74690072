package spend

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
)

const step = 10 * time.Millisecond

// play passes a time in steps. Each instance exchanges at moments of its own.
func (r *rig) play(fleet *[]*instance, length time.Duration, each func(elapsed time.Duration)) {
	for elapsed := time.Duration(0); elapsed < length; elapsed += step {
		each(elapsed)
		for n, i := range *fleet {
			if (elapsed+time.Duration(7*n)*step)%ExchangeInterval == 0 {
				i.exchange()
			}
		}
		r.now = r.now.Add(step)
	}
}

func (r *rig) startFleet(plan Plan) []*instance {
	return []*instance{r.start(plan, true), r.start(plan, true), r.start(plan, true)}
}

// mishaps strike a fleet some seconds into a run.
var mishaps = map[string]func(r *rig, fleet *[]*instance, plan Plan, elapsed time.Duration){
	"none": func(*rig, *[]*instance, Plan, time.Duration) {},
	"one is killed, and another joins": func(r *rig, fleet *[]*instance, plan Plan, elapsed time.Duration) {
		switch elapsed {
		case 3 * time.Second:
			*fleet = (*fleet)[1:]
		case 5 * time.Second:
			*fleet = append(*fleet, r.start(plan, true))
		}
	},
	"the store is down for long": func(r *rig, _ *[]*instance, _ Plan, elapsed time.Duration) {
		r.store.down = elapsed > 3*time.Second && elapsed < 40*time.Second
	},
	"the store comes back empty": func(r *rig, _ *[]*instance, _ Plan, elapsed time.Duration) {
		if r.store.down = elapsed > 3*time.Second && elapsed < 9*time.Second; r.store.down {
			r.store.wipe()
		}
	},
}

// pick sends most of the load to one instance, and changes which.
func pick(random *rand.Rand, fleet []*instance, elapsed time.Duration) *instance {
	if random.IntN(4) > 0 {
		return fleet[int(elapsed/(4*time.Second))%len(fleet)]
	}
	return fleet[random.IntN(len(fleet))]
}

func within5Percent(t *testing.T, what string, got, limit int) {
	t.Helper()
	if t.Logf("%s: %d of %d", what, got, limit); got < limit*95/100 || got > limit*105/100 {
		t.Error("that is more than 5% off")
	}
}

func TestAFleetKeepsABudgetAndARateLimit(t *testing.T) {
	const limit, requests, longest = 20_000, 1000, 40
	for name, mishap := range mishaps {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint(name, seed), func(t *testing.T) {
				r, random := newRig(t, noon), rand.New(rand.NewPCG(seed, 0))
				plan := planOf(budget(limit, Hour))
				plan.Tenants["acme"] = TenantPlan{Rates: []Rate{{requests, Requests, Minute}}}
				fleet := r.startFleet(plan)
				first := fleet[0]
				var spent, served int
				ends := map[time.Duration][]func(){}
				r.play(&fleet, time.Minute, func(elapsed time.Duration) {
					mishap(r, &fleet, plan, elapsed)
					i := pick(random, fleet, elapsed)
					if i.ask(1) == nil {
						served++
					}
					if end := i.begin(longest); end != nil {
						at, used := elapsed+step*time.Duration(1+random.IntN(50)), 1+random.IntN(longest)
						spent, ends[at] = spent+used, append(ends[at], func() { end(used) })
					}
					for _, end := range ends[elapsed] {
						end()
					}
				})
				within5Percent(t, "served", served, requests)
				// What a killed instance had under way, or had yet to store, is lost.
				unsaved := int(first.Target("paid").totals[0].unposted / int64(money.Unit))
				if t.Logf("spent: %d of %d, of which %d was never stored", spent, limit, unsaved); spent < limit || spent-unsaved > limit+3*longest {
					t.Error("that is under the budget, or more than one request over it for each instance")
				}
			})
		}
	}
}

func TestAFleetKeepsARateInEveryPeriod(t *testing.T) {
	for _, rate := range []Rate{{20, Requests, Second}, {1200, Requests, Minute}} {
		r, random := newRig(t, noon), rand.New(rand.NewPCG(1, 0))
		fleet := r.startFleet(planOf(nil, rate))
		for range 3 {
			served := 0
			r.play(&fleet, time.Minute, func(elapsed time.Duration) {
				if pick(random, fleet, elapsed).ask(1) == nil {
					served++
				}
			})
			within5Percent(t, fmt.Sprint(rate), served, 1200)
		}
	}
}

func TestAFleetRefusesNothingWellWithinALimit(t *testing.T) {
	r, random := newRig(t, noon), rand.New(rand.NewPCG(1, 0))
	fleet := r.startFleet(planOf(budget(12_000, Hour), Rate{4000, Requests, Minute}))
	r.play(&fleet, 3*time.Minute, func(elapsed time.Duration) {
		if elapsed%(2*step) == 0 {
			if refusal := pick(random, fleet, elapsed).ask(1); refusal != nil {
				t.Fatalf("after %s: %s", elapsed, refusal.Message)
			}
		}
	})
}

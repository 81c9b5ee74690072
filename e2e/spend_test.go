//go:build unix

package e2e

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// pricedModel makes a token of input cost a thousandth, and one of output a hundredth.
const pricedModel = "model tiny {\nprice 1000 10000\n}"

// billOf is what a region would charge at those prices, by its own count.
func billOf(region *sim.Region) float64 {
	counted := region.Counters()
	return float64(counted.InputTokens)/1000 + float64(counted.OutputTokens)/100
}

// clearOfMidnight keeps a test inside one day's budget.
func clearOfMidnight() {
	if left := time.Until(time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)); left < patience {
		time.Sleep(left)
	}
}

func (i *instance) report(route, path string) gjson.Result {
	return gjson.Get(i.do(http.MethodGet, i.admin+"/llm_failover/"+route, "", "").body, path)
}

func TestAnOutagesBillStopsAtTheBudgetAndIsReported(t *testing.T) {
	clearOfMidnight()
	const budget, clients = 100.0, 6
	home := startRegion(t, "", sim.Fault{})
	paid, err := sim.Start(sim.Options{FirstToken: 30 * time.Millisecond, Spread: 0.25, TokenGap: time.Millisecond})
	must(t, err)
	t.Cleanup(paid.Close)
	app := fmt.Sprintf("store file %s\ntarget home %s {\nmodel tiny {\nprice 0 0\n}\n}\ntarget paid %s {\ntier 1\nbudget %g per day\nprobe {\nwhen always\n}\n%s\n}\n",
		filepath.Join(t.TempDir(), "store.db"), home.URL(), paid.URL(), budget, pricedModel)
	host, _ := startHost(t, "", app)
	must(t, host.recite(recitalTokens))

	must(t, home.SetFault(sim.Fault{Kind: sim.Refuse}))
	var answered atomic.Int64
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for host.recite(recitalTokens) == nil {
				answered.Add(1)
			}
		})
	}
	running.Wait()
	host.until(t, "the last probe's end", func(context.Context) bool { return host.report("status", "targets.#(in_flight>0)#|#").Int() == 0 })
	counted, billed := host.report("status", `spend.targets.#(name=="paid").day`).Float(), billOf(paid)
	t.Logf("%d answers: the proxy counts %.3f and the simulator bills %.3f, of a budget of %g", answered.Load(), counted, billed, budget)
	if math.Abs(counted-billed) > billed/100 || billed > budget*1.005 || billed < budget*0.95 {
		t.Error("they must agree within 1%, and end at the budget")
	}

	var incident gjson.Result
	host.until(t, "the incident's report", func(context.Context) bool {
		incident = host.report("incidents", "incidents.0")
		return incident.Get("classes.0.during.failed").Int() == clients
	})
	if extra := incident.Get("extra_cost").Float(); incident.Get(`answered.#(target=="paid").requests`).Int() != answered.Load() || extra > billed || extra < 0.9*billed {
		t.Errorf("the report is %s", incident.Raw)
	}

	host.signal(t, os.Interrupt)
	must(t, host.wait(t))
	host, _ = startHost(t, "", app)
	command := start(t, nil, caddy, "llm-failover", "incidents", "--address", host.admin)
	must(t, command.wait(t))
	t.Log(command.output(t))
	for _, want := range []string{incident.Get("id").Str, fmt.Sprintf("%d by paid", answered.Load()), "connection refused", fmt.Sprintf("%d lost", clients)} {
		if !strings.Contains(command.output(t), want) {
			t.Errorf("after a restart, the report lacks %q", want)
		}
	}
}

// flood asks each instance as the test's tenant, until ctx ends. It counts the answers and the refusals.
func flood(ctx context.Context, instances []*instance, answered, refused *atomic.Int64) (wait func()) {
	var running sync.WaitGroup
	for _, i := range slices.Repeat(instances, 2) {
		running.Go(func() {
			for ticks := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-ticks {
				switch _, err := streamChat(ctx, i.origin, question{limit: recitalTokens}); {
				case err == nil:
					answered.Add(1)
				case strings.Contains(err.Error(), " 429 "), strings.Contains(err.Error(), " 503 "):
					refused.Add(1)
				}
			}
		})
	}
	return running.Wait
}

func TestAFleetKeepsItsLimitsThoughOneInstanceIsKilled(t *testing.T) {
	const limit = 1500
	for name, c := range map[string]struct {
		target, tenant string
		used           func(*sim.Region) float64
	}{
		"a target's budget":     {target: "budget 450 per day", used: func(r *sim.Region) float64 { return billOf(r) / 450 }},
		"a tenant's rate limit": {tenant: fmt.Sprintf("rate_limit %d requests per day", limit), used: func(r *sim.Region) float64 { return float64(r.Counters().Requests) / limit }},
	} {
		t.Run(name, func(t *testing.T) {
			clearOfMidnight()
			region := startRegion(t, "", sim.Fault{})
			app := fmt.Sprintf("store redis %s\ntarget paid %s {\n%s\n%s\n}\ntenant team {\nkey %s\n%s\n}\nprobe {\nwhen never\n}",
				testenv.StartRedis(t).URL(), region.URL(), pricedModel, c.target, clientKey, c.tenant)
			instances := []*instance{startBalanced(t, "", app), startBalanced(t, "", app), startBalanced(t, "", app)}
			ctx, stop := context.WithCancel(t.Context())
			var answered, refused atomic.Int64
			wait := flood(ctx, instances, &answered, &refused)
			defer wait()
			defer stop()

			instances[0].until(t, "a third of the limit", func(context.Context) bool { return c.used(region) > 1.0/3 })
			if early := refused.Load(); early > 0 {
				t.Errorf("%d were refused while most of the limit was left", early)
			}
			instances[2].kill(t)
			// The others must get the dead one's share too.
			instances[0].until(t, "nearly all of the limit", func(context.Context) bool { return c.used(region) > 0.95 })
			for last := int64(-1); last != answered.Load(); time.Sleep(2 * time.Second) {
				last = answered.Load()
			}
			if t.Logf("%.1f%% of the limit was used, by %d answers", 100*c.used(region), answered.Load()); c.used(region) > 1.05 || refused.Load() == 0 {
				t.Errorf("want at most 105%%, and then refusals; there were %d", refused.Load())
			}
		})
	}
}

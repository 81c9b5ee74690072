package admission_test

import (
	"fmt"
	"sync"
	"testing"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestOnlyTheFirstTokenWins(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	race := w.router.Begin(w.request(), w.now())
	first := race.Next(w.now()).Attempt
	w.runFor(700 * ms)
	backup := race.Next(w.now()).Attempt
	if !backup.FirstToken(w.now()) || first.FirstToken(w.now()) || first.Claim(w.now()) || !backup.FirstToken(w.now()) {
		t.Error("the backup answered first, and must be the only winner")
	}
	if step := race.Next(w.now()); step.Action != Won || step.Attempt != backup {
		t.Errorf("got %+v", step)
	}
}

func TestClientThatLeavesGivesBackTheSlotItWaitedFor(t *testing.T) {
	local := region("local", 0)
	local.Capacity, local.ProbeInterval = 1, 0
	w := newWorld(1, []Class{chatClass(5 * sec)}, local)
	holder := w.router.Begin(w.request(), w.now()).Next(w.now()).Attempt
	leaver := w.router.Begin(w.request(), w.now())
	if step := leaver.Next(w.now()); step.Action != Wait {
		t.Fatalf("got %+v", step)
	}
	next := w.send()
	holder.Finish(Outcome{Result: Cancelled}, w.now())
	leaver.Close(w.now())
	w.runFor(ms)
	wantPath(t, next, "local")
}

func TestClientChosenNamesCannotGrowStateWithoutBound(t *testing.T) {
	local := region("local", 0)
	local.Models[0].Pattern = "*"
	local.fail(fault{result: RateLimited})
	w := newWorld(1, []Class{chatClass(800 * ms)}, local)
	for i := range 3 * MostQuotas {
		w.ask(func(c *call) { c.Model = fmt.Sprint("model", i) })
	}
	wantBetween(t, "quotas kept", w.router.QuotasKept(), 1, MostQuotas)
}

func TestConcurrentRacesKeepToCapacity(t *testing.T) {
	const capacity = 3
	local := region("local", 0)
	local.Capacity = capacity
	var ledger Ledger
	router := must(ledger.Bind(Policy{Targets: []Target{local.Target}, Classes: []Class{chatClass(800 * ms)}}, Listener{}))
	request := Request{Class: testClass, Model: testModel, Stream: true}
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for range 200 {
				race := router.Begin(request, epoch)
				if step := race.Next(epoch); step.Action == Start {
					step.Attempt.FirstToken(epoch)
					wantBetween(t, "in flight", router.Explain(request, epoch).Targets[0].InFlight, 1, capacity)
					step.Attempt.Finish(Outcome{Result: Completed}, epoch)
				}
				race.Close(epoch)
			}
		})
	}
	clients.Wait()
	wantBetween(t, "in flight at the end", router.Explain(request, epoch).Targets[0].InFlight, 0, 0)
}

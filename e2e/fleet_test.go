//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// The lease of a job takes most of this test's time, so it runs beside the next.
func TestFleetFinishesTheJobOfAKilledInstance(t *testing.T) {
	t.Parallel()
	f := startFleet(t)
	must(t, f.first.SetFault(sim.Fault{Kind: sim.Late, Delay: time.Hour}))
	a := f.startInstance(t)
	a.drain(t, http.MethodPost, "first", "second")
	job := a.chat(model, "respond-async").want(t, http.StatusAccepted, "queued").header.Get("Location")
	a.drain(t, http.MethodDelete, "first")
	a.until(t, "the job to run", func(context.Context) bool { return f.first.Counters().Running == 1 })

	b := f.startInstance(t)
	b.get(job).want(t, http.StatusOK, `"running"`)
	must(t, f.first.SetFault(sim.Fault{}))
	a.kill(t)
	killed := time.Now()
	b.until(t, "the job to complete", func(context.Context) bool { return strings.Contains(b.get(job).body, `"completed"`) })
	t.Logf("the job was complete %s after the kill", time.Since(killed).Round(time.Millisecond))

	f.startInstance(t).get(job).want(t, http.StatusOK, sim.Recite(26))
	if got := f.first.Counters(); got.Requests != 2 || got.Completed != 1 {
		t.Errorf("the target saw %+v; want two tries and one answer", got)
	}
}

func TestFleet(t *testing.T) {
	t.Parallel()
	f := startFleet(t)
	instances := []*instance{f.startInstance(t), f.startInstance(t), f.startInstance(t)}
	// Each step starts from the state that the last one left.
	_ = t.Run("drains and pins", func(t *testing.T) { f.testDrainsAndPins(t, instances) }) &&
		t.Run("capacity", func(t *testing.T) { f.testCapacity(t, instances) }) &&
		t.Run("outage", func(t *testing.T) { f.testOutage(t, instances) }) &&
		t.Run("cooldown", func(t *testing.T) { f.testCooldown(t, instances) })
}

func (*fleet) testDrainsAndPins(t *testing.T, instances []*instance) {
	a, b := instances[0], instances[1]
	untilAllUse(t, instances, "first")
	a.drain(t, http.MethodPost, "first")
	took := untilAllUse(t, instances, "second")
	if t.Logf("the drain reached all in %s", took.Round(time.Millisecond)); took > 20*time.Second {
		t.Error("that is too long")
	}

	var issued struct{ ID string }
	must(t, json.Unmarshal([]byte(a.respond("").want(t, http.StatusOK, "").body), &issued))
	b.drain(t, http.MethodDelete, "first")
	untilAllUse(t, instances, "first")
	for _, i := range instances {
		// A pin is written behind its response.
		i.until(t, "the pin", func(context.Context) bool { return i.respond(issued.ID).status != http.StatusNotFound })
		if got := i.respond(issued.ID).want(t, http.StatusOK, "").target(); got != "second" {
			t.Errorf("the conversation went to %s", got)
		}
	}
}

func (f *fleet) testCapacity(t *testing.T, instances []*instance) {
	for _, clients := range [][]int{{10, 10, 10}, {0, 0, 20}, {16, 4, 0}} {
		load := startLoad(t, instances, clients...)
		time.Sleep(time.Second)
		const samples = 200
		running := 0
		for range samples {
			time.Sleep(10 * time.Millisecond)
			running += f.limited.Counters().Running
		}
		load.stop()
		used := float64(running) / samples / fleetCapacity
		// Shares that did not follow the load would give one instance a third.
		if t.Logf("with %v clients, %.0f%% of the capacity was in use", clients, 100*used); used < 0.5 {
			t.Error("that is too little")
		}
	}
	peak := f.limited.Counters().PeakRunning
	if t.Logf("the target had at most %d requests, for a capacity of %d", peak, fleetCapacity); peak > fleetCapacity*11/10 {
		t.Error("that is too many")
	}
}

func (f *fleet) testOutage(t *testing.T, instances []*instance) {
	a, b := instances[0], instances[1]
	// With these drained, a request for their model that prefers a job becomes one.
	a.drain(t, http.MethodPost, "first", "second")
	job := a.chat(model, "respond-async").want(t, http.StatusAccepted, "").header.Get("Location")
	load := startLoad(t, instances, 2, 2, 2)
	time.Sleep(1500 * time.Millisecond)
	before := load.median(t, "before")

	for _, outage := range []struct {
		name  string
		begin func()
	}{{"frozen", f.redis.Freeze}, {"killed", f.redis.Kill}} {
		outage.begin()
		// Long enough for every lease on a share to lapse.
		over := time.After(3500 * time.Millisecond)
		a.chat(model, "respond-async").want(t, http.StatusServiceUnavailable, "store_unavailable")
		b.get(job).want(t, http.StatusServiceUnavailable, "store_unavailable")
		b.respond("resp_from_elsewhere").want(t, http.StatusServiceUnavailable, "store_unavailable")
		<-over
		// The shortest wait on Redis is longer than this.
		if load.median(t, outage.name) > before+400*time.Millisecond {
			t.Errorf("requests waited while Redis was %s", outage.name)
		}
	}

	f.redis.Restart()
	returned := time.Now()
	for _, i := range instances {
		// It has returned empty.
		i.until(t, "the store", func(context.Context) bool { return i.get(job).status == http.StatusNotFound })
	}
	t.Logf("all had healed %s after Redis returned", time.Since(returned).Round(time.Millisecond))
	a.drain(t, http.MethodPost, "first", "second")
	job = a.chat(model, "respond-async").want(t, http.StatusAccepted, "").header.Get("Location")
	a.drain(t, http.MethodDelete, "first", "second")
	b.until(t, "the job to complete", func(context.Context) bool { return strings.Contains(b.get(job).body, `"completed"`) })
	untilAllUse(t, instances, "first")
	time.Sleep(2 * time.Second)
	load.median(t, "afterwards")
}

func (f *fleet) testCooldown(t *testing.T, instances []*instance) {
	must(t, f.first.SetFault(sim.Fault{Kind: sim.Status, Status: http.StatusTooManyRequests, RetryAfter: "60"}))
	instances[0].chat(model, "").want(t, http.StatusOK, "")
	began := time.Now()
	// The others can now learn of the pause only from the first.
	must(t, f.first.SetFault(sim.Fault{}))
	untilAllUse(t, instances, "second")
	t.Logf("the cooldown reached all in %s", time.Since(began).Round(time.Millisecond))
}

package admission_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// largePolicy has targets in tiers of their own, each with every model.
func largePolicy() (p Policy) {
	for i := range 30 {
		target := Target{Name: fmt.Sprint("t", i), Tier: i}
		for m := range 10 {
			target.Models = append(target.Models, Model{Pattern: fmt.Sprint("m", m), APIs: []string{"chat"}})
		}
		p.Targets = append(p.Targets, target)
	}
	for i := range 10 {
		p.Classes = append(p.Classes, Class{Name: fmt.Sprint("c", i), MaxAttempts: 1, Hysteresis: Hysteresis{Enter: 3, Recover: 5, Dwell: time.Hour}})
	}
	return p
}

func bindLarge(t *testing.T, ledger *Ledger) *Router {
	router, err := ledger.Bind(largePolicy(), Listener{})
	if err != nil {
		t.Fatal(err)
	}
	return router
}

// refuse fails a request's first attempt, and returns its target.
func refuse(router *Router, class string, now time.Time) string {
	race := router.Begin(Request{Class: class, Model: "m3", API: "chat", Stream: true}, now)
	defer race.Close(now)
	attempt := race.Next(now).Attempt
	attempt.Finish(Outcome{Result: Failed, Refused: true}, now)
	return attempt.Target()
}

func TestALargePolicyKeepsWhatIsInUseThroughAReload(t *testing.T) {
	var ledger Ledger
	old, now := bindLarge(t, &ledger), time.Unix(1e9, 0)
	if routes := old.Status(now); len(routes) != 0 {
		t.Fatalf("before any request, the status has %d routes", len(routes))
	}
	for _, class := range []string{"c7", "c2", "c7"} {
		refuse(old, class, now)
	}
	router := bindLarge(t, &ledger)
	old.Close()

	routes := router.Status(now)
	if len(routes) != 2 {
		t.Fatalf("the status has %d routes, want the 2 in use", len(routes))
	}
	for _, rt := range routes {
		if rt.Choice != "t1" || rt.Targets[0].State != Excluded || rt.Serving != 30 || rt.Admitted != 29 || len(rt.Targets) > 10 {
			t.Errorf("class %s has the choice %s, and lists %d of %d targets, with %d admitted", rt.Class, rt.Choice, len(rt.Targets), rt.Serving, rt.Admitted)
		}
	}
	if got := refuse(old, "c9", now); got == "" {
		t.Error("a request that outlived its configuration had no target")
	}
}

func TestTroubleIsWhatKeepsTrafficFromItsPlace(t *testing.T) {
	router, now := bindLarge(t, new(Ledger)), time.Unix(1e9, 0)
	want := func(when string, now time.Time, targets ...string) {
		t.Helper()
		var got []string
		for _, trouble := range router.Troubles(now) {
			got = append(got, trouble.Target)
		}
		if !slices.Equal(got, targets) {
			t.Errorf("%s, the troubles are %q, want %q", when, got, targets)
		}
	}
	router.Drain("t0", true, now)
	for range 3 {
		want("with a drain and too few failures", now)
		refuse(router, "c1", now)
	}
	want("with the next target out", now, "t1")
	want("when the route has long been idle", now.Add(20*time.Minute))
	router.Drain("t0", false, now)
	want("with only a fallback out", now)
}

func TestARouteThatIsNotInUseHearsTheFleetAndIsNotProbed(t *testing.T) {
	policy, now := largePolicy(), time.Unix(1e9, 0)
	policy.Targets[0].ProbeInterval = time.Second
	router, err := new(Ledger).Bind(policy, Listener{})
	if err != nil {
		t.Fatal(err)
	}
	router.ReportCooldown(Cooldown{Target: "t0", Pattern: "m3", Model: "m3", Until: now.Add(time.Minute)}, now)
	if got := refuse(router, "c1", now); got != "t1" {
		t.Errorf("the first request went to %s, though t0 had asked another instance for a pause", got)
	}
	router.Explain(Request{Class: "c1", Model: "m0"}, now)
	monitor, err := router.Monitor("t0")
	if err != nil {
		t.Fatal(err)
	}
	if probe, due := monitor.NextProbe(now); due {
		t.Errorf("%s is probed", probe.Model())
	}
}

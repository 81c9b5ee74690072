package admission_test

import (
	"strings"
	"testing"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestUnjudgedTargetIsRefused(t *testing.T) {
	if UnjudgedPasses() {
		t.Error("a verdict's zero value lets a request through")
	}
}

func TestUnfitTargetIsNoHomeAndNoDisplacement(t *testing.T) {
	local, near, _ := threeRegions()
	near.UseOn = OnFull
	w := quietWorld(chatClass(800*ms), local, near)
	unfit := func(targets ...string) func(*call) {
		return func(c *call) {
			c.Unfit = map[string]string{}
			for _, name := range targets {
				c.Unfit[name] = "it cannot read PDFs"
			}
		}
	}
	wantVerdict(t, w.assess("local", unfit("local")), GatePolicy, "unsupported", "it cannot read PDFs")
	wantPath(t, w.ask(unfit("local")), "near")
	wantShortage(t, w.ask(unfit("local", "near")), Unsupported)
	wantBetween(t, "shifts", len(w.decided("shifted", "")), 0, 0)
}

func TestMissingCredentialHoldsATargetOut(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	w.monitor("local").ReportCredential("its token has expired", w.now())
	wantVerdict(t, w.assess("local"), GateReadiness, "no_credential", "its token has expired")
	wantPath(t, w.ask(), "near")
	w.monitor("local").ReportCredential("", w.now())
	wantPath(t, w.ask(), "local")
}

func TestEmptyAnswerCountsOnlyIfAnotherTargetHasOne(t *testing.T) {
	for _, everywhere := range []bool{false, true} {
		local, near, _ := threeRegions()
		w := quietWorld(chatClass(800*ms), local, near)
		local.failLive(fault{result: Empty})
		exclusions := 1
		if everywhere {
			near.failLive(fault{result: Empty})
			exclusions = 0
		}
		for range 3 {
			wantPath(t, w.ask(), "local", "near")
			w.runFor(300 * ms)
		}
		wantBetween(t, "exclusions", len(w.exclusions("")), exclusions, exclusions)
	}
}

func TestMisuseGivesErrors(t *testing.T) {
	local, class := region("local", 0).Target, chatClass(800*ms)
	for words, policy := range map[string]Policy{
		"no class":    {},
		"MaxAttempts": {Classes: []Class{{}}},
		"percentile":  {Classes: []Class{{MaxAttempts: 1, Objectives: []Objective{{Metric: FirstToken, Percentile: 100, Limit: sec}}}}},
		"twice":       {Classes: []Class{class}, Targets: []Target{local, local}},
		"no API":      {Classes: []Class{class}, Targets: []Target{{Models: []Model{{Pattern: "m"}}}}},
	} {
		if _, err := new(Ledger).Bind(policy, Listener{}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v; want an error with %q", err, words)
		}
	}
	w := newWorld(1, []Class{class}, region("local", 0))
	if _, err := w.router.Monitor("other"); err == nil {
		t.Error("an unknown target has a monitor")
	}
	wantShortage(t, w.ask(func(c *call) { c.Class = "other" }), UnknownClass)
}

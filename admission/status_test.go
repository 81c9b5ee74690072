package admission_test

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestStatusListsEveryPatternAndClass(t *testing.T) {
	local, near, _ := threeRegions()
	near.Models, near.Passthrough = []Model{{Pattern: "*", APIs: []string{"messages"}}}, true
	w := newWorld(1, []Class{chatClass(800 * ms), batchClass()}, local, near)
	w.ask()
	var got []string
	for _, l := range w.router.Status(w.now()) {
		got = append(got, fmt.Sprintln(l.Model, l.Class, l.Choice, l.Backup, l.InUse, l.HedgeBudget == l.HedgeBurst))
	}
	want := []string{"* chat near  false true\n", "* batch near  false true\n", "llama chat local near true true\n", "llama batch local near false true\n"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if pattern, ok := w.router.Pattern("other"); pattern != "*" || !ok {
		t.Errorf("the pattern is %q", pattern)
	}
}

func TestDecisionsTellTheIncident(t *testing.T) {
	for _, objective := range []Objective{{Metric: FirstToken, Percentile: 95, Limit: 800 * ms}, {Metric: Total, Percentile: 95, Limit: 2 * sec}} {
		local, near, _ := threeRegions()
		class := chatClass(0)
		class.Objectives, class.Hedge = []Objective{objective}, HedgeOff
		w := warmWorld(class, local, near)
		local.fail(fault{delay: 1500 * ms})
		w.runFor(20 * sec)
		if d := w.exclusions("local")[0]; d.Gate != GateTail || d.Objective != objective.String() || d.Threshold != objective.Limit || d.Measured < d.Threshold {
			t.Errorf("got %+v", d)
		}
		// Traffic that spilled before the shift may have had a check of its own.
		shift := w.decided("shifted", "near")[0]
		check := slices.DeleteFunc(w.decided("checked", "near"), func(d Decision) bool { return d.At.Before(shift.At) })[0]
		if shift.From != "local" || shift.Gate != GateTail || shift.Predicted == 0 || check.Predicted != shift.Predicted || check.Objective != objective.String() {
			t.Errorf("got %+v, then %+v", shift, check)
		}
		wantBetween(t, "the real tail", check.Measured, check.Predicted*3/4, check.Predicted*5/4)
	}
}

package pipeline_test

import (
	"fmt"
	"net/http"
	"testing"
)

func TestAPromptThatAReplicaReadInVainIsPaidForByTheTarget(t *testing.T) {
	clearOfMidnight()
	for name, c := range map[string]struct {
		script http.HandlerFunc
		backup string
	}{
		// The prompt is estimated from 71 bytes.
		"cut after reading it": {streams(roleChunk), "17.00"},
		"refused":              {answers(503, ""), "0.00"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, nil), newTarget(t, nil)
			firstFails := func(w http.ResponseWriter, r *http.Request) {
				if len(a.seen())+len(b.seen()) == 1 {
					c.script(w, r)
				} else {
					send(w, billedStream("sibling"))
				}
			}
			a.set(firstFails)
			b.set(firstFails)
			p := startProxy(t, targetBlock("pool", poolURL, listOf(a, b), dear), tenantBlock("acme"))
			p.chat(as("acme")...).from("pool", 2)
			p.spent("targets.0.purposes.[answer,backup]", `["62.00","`+c.backup+`"]`)
			p.spent("tenants.0.day", "62.00")
		})
	}
}

func TestProbesOfReplicasArePaidForAndStopAtTheBudget(t *testing.T) {
	clearOfMidnight()
	var paid, free []*target
	for range 8 {
		paid, free = append(paid, newTarget(t, streams(billedStream("a")))), append(free, newTarget(t, streams(billedStream("free"))))
	}
	often := "probe {\nwhen always\ninterval 20ms\n}"
	p := startProxy(t, targetBlock("pool", poolURL, listOf(paid...), byOutput, "budget 20 per day", often), targetBlock("free", poolURL, listOf(free...), often))
	probes := func(servers []*target) (count int) {
		for _, s := range servers {
			count += s.posts()
		}
		return count
	}
	p.spent(`targets.#(name=="pool").budgets.0.state`, "spent")
	before := probes(free)
	eventually(t, "the other target's replicas are probed on", func() bool { return probes(free) > before+3*len(free) })
	// Each costs 5, and a budget may be overshot by one request.
	got := probes(paid)
	if got > 5 {
		t.Errorf("the replicas got %d probes, want 4 or 5", got)
	}
	p.spent(`targets.#(name=="pool").purposes.probe`, fmt.Sprintf("%d.00", 5*got))
}

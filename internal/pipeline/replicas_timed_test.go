//go:build timed

package pipeline_test

import (
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// A tight objective needs a quiet machine, so this runs only with -tags timed.
func TestOneOfThreeReplicasFailsUnderATightObjective(t *testing.T) {
	for name, fault := range map[string]sim.FaultKind{"freeze": sim.Freeze, "kill": sim.Refuse, "hang": sim.Hang, "late": sim.Late} {
		t.Run(name, func(t *testing.T) { playIncident(t, fault, 600, 800*time.Millisecond).check(t) })
	}
}

package llmfailover

import (
	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/replica"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/probes"
)

// replicasOf is nil for a target that is one server.
func (a *App) replicasOf(client probes.Upstream) *probes.Replicas {
	if client.Replicas == nil {
		return nil
	}
	return &probes.Replicas{Upstream: client, OnChange: func(change replica.Change) {
		decision := admission.Decision{At: change.At, Target: client.Name, Kind: telemetry.KindReplicaBack, Reason: "replica " + change.Address + ": " + change.Reason}
		if change.Aside {
			decision.Kind = telemetry.KindReplicaAside
		}
		a.decided(decision)
	}}
}

// Package telemetry tells operators what the plugin does. Its labels and
// fields hold configured names and fixed words only.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// The collectors belong to the process, so that they count on across reloads.
var (
	probes        = newCounter("probes_total", "Probes sent, by how they ended.", "target", "result")
	probeTokens   = newCounter("probe_tokens_total", "Tokens spent on probes; estimated where the target reports none.", "target", "type")
	droppedEvents = newCounter("dropped_events_total", "Stream events dropped because they were not valid JSON.", "target")
)

func newCounter(name, help string, labels ...string) *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "caddy", Subsystem: "llm_failover", Name: name, Help: help}, labels)
}

// Register adds the metrics to one configuration's registry.
func Register(registry prometheus.Registerer) error {
	for _, collector := range []prometheus.Collector{probes, probeTokens, droppedEvents} {
		if err := registry.Register(collector); err != nil {
			return err
		}
	}
	return nil
}

// CountProbe records one probe and its spend.
func CountProbe(target string, result admission.Result, usage wire.Usage) {
	probes.WithLabelValues(target, string(result)).Inc()
	probeTokens.WithLabelValues(target, "input").Add(float64(max(usage.Input, 0)))
	probeTokens.WithLabelValues(target, "output").Add(float64(max(usage.Output, 0)))
}

// CountDroppedEvents records the malformed events of one answer.
func CountDroppedEvents(target string, count int) {
	if count > 0 {
		droppedEvents.WithLabelValues(target).Add(float64(count))
	}
}

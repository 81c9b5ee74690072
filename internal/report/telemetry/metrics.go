// Package telemetry tells operators what the plugin does. Its labels and
// fields hold configured names and fixed words only.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"strconv"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// MetricPrefix starts the name of every metric. Names and labels are kept for ever.
const MetricPrefix = "caddy_llm_failover_"

// OpenTelemetry's GenAI buckets. The first two go on further, since a class may allow minutes.
var (
	durationBuckets   = prometheus.ExponentialBuckets(0.01, 2, 18)
	firstTokenBuckets = []float64{0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80}
	perTokenBuckets   = []float64{0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5}
)

// The series belong to the process, so that they count on across reloads.
var (
	requests      = newCounter("requests_total", "Requests, by what the client got.", "class", "model", "outcome")
	requestErrors = newCounter("request_errors_total", "Error responses, by the code of the proxy or as upstream_error.", "class", "model", "code")
	degradedSteps = newCounter("degraded_steps_total", "Steps of degraded service that were applied to requests.", "class", "model", "step")
	attainment    = newCounter("objective_requests_total", "Requests that met or missed the normal or the degraded objective.",
		"class", "model", "metric", "percentile", "objective", "result")

	durations = newHistogram("request_duration_seconds", "Time from a request's arrival to the end of its response.", durationBuckets,
		"class", "model", "target", "gen_ai_operation_name", "gen_ai_provider_name", "error_type")
	firstTokens = newHistogram("time_to_first_token_seconds", "Time from a streamed request's arrival to its first token, over all attempts.", firstTokenBuckets,
		"class", "model", "target", "gen_ai_operation_name", "gen_ai_provider_name")
	perToken = newHistogram("time_per_output_token_seconds", "A whole stream's mean time for each token after the first.", perTokenBuckets,
		"class", "model", "target", "gen_ai_operation_name", "gen_ai_provider_name")

	attempts        = newCounter("attempts_total", "Attempts, by why they began and how they ended.", "target", "model", "kind", "result")
	hedges          = newCounter("hedges_total", "Hedges sent to a target, by whether the client got their answer.", "class", "target", "result")
	connectionUses  = newCounter("connection_uses_total", "Attempts that got a connection, by whether it was already open.", "target", "reused")
	tokens          = newCounter("tokens_total", "Tokens of the attempts that clients got; estimated where the target reports none.", "target", "model", "tenant", "type")
	abandonedTokens = newCounter("abandoned_tokens_total", "Tokens of the attempts that no client got; mostly estimated.", "target", "model", "tenant", "type")
	cacheTokens     = newCounter("cache_tokens_total", "The input tokens, of all attempts, that were read from a prompt cache or written to one.", "target", "model", "tenant", "type")
	costs           = newCounter("cost_total", "What this instance's attempts and probes cost at the configured prices.", "target", "tenant", "purpose", "estimated")

	decisions     = newCounter("decisions_total", "Changes of state.", "target", "kind")
	probes        = newCounter("probes_total", "Probes sent, by how they ended.", "target", "result")
	probeTokens   = newCounter("probe_tokens_total", "Tokens spent on probes; estimated where the target reports none.", "target", "type")
	droppedEvents = newCounter("dropped_events_total", "Stream events dropped because they were not valid JSON.", "target")
)

// CountDecision records one change of state.
func CountDecision(decision admission.Decision) {
	decisions.with(labels{decision.Target, decision.Kind}).Inc()
}

// CountProbe records one probe and its spend.
func CountProbe(target string, result admission.Result, usage wire.Usage) {
	probes.with(labels{target, string(result)}).Inc()
	probeTokens.with(labels{target, "input"}).Add(float64(max(usage.Input, 0)))
	probeTokens.with(labels{target, "output"}).Add(float64(max(usage.Output, 0)))
}

// CountSpend records what one attempt or probe cost.
func CountSpend(target, tenant string, purpose spend.Purpose, cost money.Amount, estimated bool) {
	if cost > 0 {
		costs.with(labels{target, tenant, string(purpose), strconv.FormatBool(estimated)}).Add(cost.Float())
	}
}

// CountDroppedEvents records the malformed events of one answer.
func CountDroppedEvents(target string, count int) {
	if count > 0 {
		droppedEvents.with(labels{target}).Add(float64(count))
	}
}

package drill

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// Proxy is what stands between the clients and the regions.
type Proxy string

const (
	// Plugin is llm_proxy. The program must have the plugin's modules linked in.
	Plugin Proxy = "plugin"
	// Stock is Caddy's own reverse_proxy.
	Stock Proxy = "stock"
)

const batchMatcher = "@batch header " + batchHeader + " " + batchClass + "\n"

// config is given capacities only for an incident with batch requests.
func (p Proxy) config(s Settings, incident Incident, regions []*sim.Region, capacities map[string]int) embedded.Config {
	if p == Stock {
		return stockConfig(s, regions, capacities != nil)
	}
	return pluginConfig(s, incident, regions, capacities)
}

// pluginConfig sets only what the incident is about. Mostly that is no tier and
// no capacity: the plugin has to measure which fallback is fit.
func pluginConfig(s Settings, incident Incident, regions []*sim.Region, capacities map[string]int) embedded.Config {
	lines := []string{"llm_failover {", "local_region " + LocalRegion}
	if !s.PluginDefaults {
		lines = append(lines, "probe {", "interval 500ms", "}", "hysteresis {", "dwell 3s", "ramp 3s", "}")
	}
	for _, region := range regions {
		lines = append(lines, targetBlock(s, incident, region, capacities[region.Name()])...)
	}
	site := "llm_proxy"
	var class []string
	if capacities != nil {
		lines = append(lines, "class "+batchClass+" {", "total p95 "+s.batchObjective().String(), "degrade {", "async 24h", "reject", "}", "}")
		site = batchMatcher + "llm_proxy {\nclassify @batch " + batchClass + "\n}"
		class = append(class, "priority 100")
	}
	if s.Metric != NoMetric {
		class = append(class, fmt.Sprint(s.Metric, " p95 ", s.Objective))
	}
	if incident.smallerFallbacks {
		class = append(class, "degrade {", "model "+Model+" "+smallerModel, "}")
	}
	if incident.classLine != "" {
		class = append(class, incident.classLine)
	}
	if class != nil {
		lines = slices.Concat(lines, []string{"class default {"}, class, []string{"}"})
	}
	return embedded.Config{Global: strings.Join(append(lines, "}"), "\n"), Site: site}
}

func targetBlock(s Settings, incident Incident, region *sim.Region, capacity int) []string {
	lines := []string{"target " + region.Name() + " " + region.URL() + " {", "provider vllm", "region " + region.Name(), incident.targetLine}
	model, isFallback := Model, region.Name() != LocalRegion
	switch {
	case incident.otherModels != nil:
		model = "*"
	case incident.smallerFallbacks && isFallback:
		model = smallerModel
	}
	if isFallback {
		lines = append(lines, incident.fallbackLine)
	}
	if capacity > 0 {
		lines = append(lines, fmt.Sprint("capacity ", capacity))
	}
	if s.Gauges {
		lines = append(lines, "metrics "+region.MetricsURL())
	}
	return append(lines, "model "+model, "}")
}

// stockConfig gives reverse_proxy every means it has. One failure marks a
// region down, since lb_policy first would otherwise retry the same one. The
// header timeout is the objective: any shorter, and it would cut off the far
// region's new connections while they could still be on time. Batch
// requests have a handler of their own, which that timeout does not cut.
func stockConfig(s Settings, regions []*sim.Region, batch bool) embedded.Config {
	site := stockHandler("", regions, s.Objective)
	if batch {
		site = batchMatcher + stockHandler("@batch", regions, s.batchPatience()) + "\n" + site
	}
	return embedded.Config{Site: site}
}

func stockHandler(matcher string, regions []*sim.Region, headerTimeout time.Duration) string {
	addresses := make([]string, len(regions))
	for i, region := range regions {
		addresses[i] = region.Addr()
	}
	const retryWhen = "`{rp.status_code} == 429 || {rp.status_code} >= 500`"
	return fmt.Sprintf(`reverse_proxy %s %s {
		lb_policy first
		lb_retries 2
		lb_retry_match method POST
		lb_retry_match expression %s
		request_buffers 32MiB
		health_uri /health
		health_interval 500ms
		health_timeout 2s
		fail_duration 3s
		max_fails 1
		unhealthy_status 429 5xx
		transport http {
			response_header_timeout %s
			keepalive_idle_conns_per_host 1024
		}
	}`, matcher, strings.Join(addresses, " "), retryWhen, headerTimeout)
}

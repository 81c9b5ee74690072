package drill

import (
	"fmt"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/sim"
)

// Proxy is what stands between the clients and the regions.
type Proxy string

const (
	// Plugin is llm_proxy. The program must have the plugin's modules linked in.
	Plugin Proxy = "plugin"
	// Stock is Caddy's own reverse_proxy.
	Stock Proxy = "stock"
)

func (p Proxy) config(s Settings, regions []*sim.Region) embedded.Config {
	if p == Stock {
		return stockConfig(s, regions)
	}
	return pluginConfig(s, regions)
}

// pluginConfig is the same for every incident. It sets no tier and no
// capacity: the plugin has to measure which fallback is fit.
func pluginConfig(s Settings, regions []*sim.Region) embedded.Config {
	lines := []string{"llm_failover {", "local_region " + LocalRegion}
	if !s.PluginDefaults {
		lines = append(lines, "probe {", "interval 500ms", "}", "hysteresis {", "dwell 3s", "ramp 3s", "}")
	}
	for _, region := range regions {
		lines = append(lines, "target "+region.Name()+" "+region.URL()+" {", "region "+region.Name(), "model "+Model)
		if s.Gauges {
			lines = append(lines, "metrics "+region.MetricsURL())
		}
		lines = append(lines, "}")
	}
	lines = append(lines, "class default {", "ttft p95 "+s.Objective.String(), "}", "}")
	return embedded.Config{Global: strings.Join(lines, "\n"), Site: "llm_proxy"}
}

// stockConfig gives reverse_proxy every means it has. One failure marks a
// region down, since lb_policy first would otherwise retry the same one. The
// header timeout is the objective: any shorter, and it would cut off the far
// region's new connections while they could still be on time.
func stockConfig(s Settings, regions []*sim.Region) embedded.Config {
	addresses := make([]string, len(regions))
	for i, region := range regions {
		addresses[i] = region.Addr()
	}
	const retryWhen = "`{rp.status_code} == 429 || {rp.status_code} >= 500`"
	return embedded.Config{Site: fmt.Sprintf(`reverse_proxy %s {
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
	}`, strings.Join(addresses, " "), retryWhen, s.Objective)}
}

// Package llmfailover is a Caddy plugin that keeps LLM traffic inside its
// latency objective when a region or provider fails.
//
// The [App] holds targets and classes. The [Handler] races attempts through a
// stock reverse_proxy whose dynamic upstreams, selection policy and transport
// are this plugin's. The Caddyfile directive llm_proxy sets up all four.
package llmfailover

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/cli"
)

func init() {
	caddy.RegisterModule(new(App))
	caddy.RegisterModule(Handler{})
	caddy.RegisterModule(upstreamSource{})
	caddy.RegisterModule(selectionPolicy{})
	caddy.RegisterModule(transport{})
	caddy.RegisterModule(adminAPI{})
	caddy.RegisterModule(statusPage{})
	caddy.RegisterModule(healthCheck{})
	registerCaddyfile()
	cli.Register()
}

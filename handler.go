package llmfailover

import (
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/pipeline"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Handler identifies, reads and classifies an LLM request, then calls the next handler once
// for each attempt. That handler must lead to a reverse_proxy whose dynamic
// upstreams, selection policy and transport are all llm_failover.
type Handler struct {
	config.Route

	app   *App
	proxy *pipeline.Proxy
}

// CaddyModule implements caddy.Module.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: pipeline.HandlerID, New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	app, err := loadApp(ctx)
	if err != nil {
		return err
	}
	if err := config.CheckRoute(&h.Route, app.gateway.Config); err != nil {
		return err
	}
	server := serverOf(ctx)
	if err := checkProxyFollows(server); err != nil {
		return err
	}
	if err := app.checkExposure(ctx, h); err != nil {
		return err
	}
	interruptAtExit(server)
	h.app = app
	h.proxy = &pipeline.Proxy{Gateway: app.gateway, TenantFrom: h.TenantFrom, Pass: make(map[string]*wire.API), Server: server}
	app.latest[server], app.gateway.Proxies = h.proxy, append(app.gateway.Proxies, h.proxy)
	for i := range h.Classify {
		match, err := loadMatchers(ctx, &h.Classify[i])
		if err != nil {
			return err
		}
		h.proxy.Classify = append(h.proxy.Classify, pipeline.ClassRule{Match: match, Class: h.Classify[i].Class})
	}
	for i, rule := range h.Require {
		match, err := loadMatchers(ctx, &h.Require[i])
		if err != nil {
			return err
		}
		h.proxy.Require = append(h.proxy.Require, pipeline.RequireRule{Match: match, Requirement: admission.Requirement{Key: rule.Key, Values: rule.Values}})
	}
	for _, path := range h.Pass {
		path = strings.TrimSuffix(path, "/")
		h.proxy.Pass[path] = wire.Pass(strings.TrimPrefix(path, wire.Prefix))
	}
	for _, written := range h.Origins {
		origin, _ := config.ParseOrigin(written) // CheckRoute has parsed it
		h.proxy.Pages.Origins = append(h.proxy.Pages.Origins, origin)
	}
	return nil
}

func loadMatchers[Rule config.ClassifyRule | config.RequireRule](ctx caddy.Context, rule *Rule) (caddyhttp.MatcherSets, error) {
	loaded, err := ctx.LoadModule(rule, "MatchRaw")
	if err != nil {
		return nil, err
	}
	var sets caddyhttp.MatcherSets
	err = sets.FromInterface(loaded)
	return sets, err
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	h.app.ready()
	if caddy.Exiting() {
		// A caller that kept its connection would come back here, and might do so just as it is closed.
		w.Header().Set("Connection", "close")
	}
	return h.proxy.Serve(w, r, next)
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)

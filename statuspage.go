package llmfailover

import (
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/page"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

// statusPage serves the read-only status page. It checks no credentials: the handlers before it must.
type statusPage struct{ page http.Handler }

// CaddyModule implements caddy.Module.
func (statusPage) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.llm_failover_status", New: func() caddy.Module { return new(statusPage) }}
}

// Provision implements caddy.Provisioner.
func (s *statusPage) Provision(ctx caddy.Context) error {
	app, err := loadApp(ctx)
	if err != nil {
		return err
	}
	s.page = page.Handler(func() status.Detailed {
		app.ready()
		now := time.Now()
		inputs := app.statusInputs(now)
		return status.Detail(status.Build(inputs, now), inputs.History)
	})
	return nil
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (s *statusPage) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	s.page.ServeHTTP(w, r)
	return nil
}

// parseStatusDirective reads "llm_status [MATCHER]", whose matcher Caddy has already taken.
func parseStatusDirective(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	h.Next()
	if h.NextArg() {
		return nil, h.Errf("llm_status does not take %q; give it one matcher at most, such as /status or @name", h.Val())
	}
	if h.NextBlock(0) {
		return nil, h.Errf("llm_status has no options; put %s beside it, in a handle block", h.Val())
	}
	return new(statusPage), nil
}

var (
	_ caddy.Provisioner           = (*statusPage)(nil)
	_ caddyhttp.MiddlewareHandler = (*statusPage)(nil)
)

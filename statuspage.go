package llmfailover

import (
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/exposure"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/page"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

// statusPage serves the read-only status page. It checks no credentials: the handlers before it must.
type statusPage struct {
	// Serves callers that nothing has identified, on an address that is not loopback.
	AllowAnonymous bool `json:"allow_anonymous,omitempty"`

	app   *App
	pages exposure.Pages
	page  http.Handler
}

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
	s.app = app
	s.page = page.Handler(func() status.Detailed {
		now := time.Now()
		inputs := app.statusInputs(now)
		return status.Detail(status.Build(inputs, now), inputs.History)
	})
	return app.checkExposure(ctx, s)
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (s *statusPage) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	s.app.ready()
	if s.pages.Rebound(r) {
		http.Error(w, "Open this page by its IP address or as localhost, or name this host in the site's address.", http.StatusForbidden)
		return nil
	}
	s.page.ServeHTTP(w, r)
	return nil
}

// parseStatusDirective reads "llm_status [MATCHER]", whose matcher Caddy has already taken.
func parseStatusDirective(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	h.Next()
	s, err := readStatement(h.Dispenser)
	if err != nil {
		return nil, err
	}
	if len(s.args) > 0 {
		return nil, s.errorf("llm_status does not take %q; give it one matcher at most, such as /status or @name, and put options in a block", s.args[0])
	}
	handler := new(statusPage)
	return handler, parseBlock(s, place{lines: make(config.Lines)}, []blockOption{{usage: "allow_anonymous", parse: setFlag(&handler.AllowAnonymous)}})
}

var (
	_ caddy.Provisioner           = (*statusPage)(nil)
	_ caddyhttp.MiddlewareHandler = (*statusPage)(nil)
)

package llmfailover

import (
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/pipeline"
)

// defaultShutdownDelay is how long an instance goes on serving after its readiness has failed.
// Caddy's own default is none, which refuses requests before a load balancer can know.
const defaultShutdownDelay = 5 * time.Second

// healthCheck tells a load balancer whether to send requests here. The targets'
// health does not count: one provider's outage would remove every instance.
type healthCheck struct{}

// CaddyModule implements caddy.Module.
func (healthCheck) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.llm_failover_health", New: func() caddy.Module { return new(healthCheck) }}
}

// Provision implements caddy.Provisioner.
func (healthCheck) Provision(ctx caddy.Context) error {
	app, err := loadApp(ctx)
	if err != nil {
		return err
	}
	servers, err := ctx.App("http")
	if err != nil {
		return err
	}
	app.balanced = servers.(*caddyhttp.App)
	return nil
}

// delayShutdown is for Start, since Caddy would also wait out the delay for a configuration that it only validates.
func (a *App) delayShutdown() {
	if a.balanced != nil && a.balanced.ShutdownDelay == 0 {
		a.balanced.ShutdownDelay = caddy.Duration(defaultShutdownDelay)
	}
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (healthCheck) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	// With no matcher, it must not answer a caller in llm_proxy's place.
	if r.Method == http.MethodPost || pipeline.IsRoute(r.URL.Path) {
		return next.ServeHTTP(w, r)
	}
	status, state := http.StatusOK, "ready"
	if closing, _ := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).Get("http.shutting_down"); caddy.Exiting() || closing == true {
		status, state = http.StatusServiceUnavailable, "shutting down"
	} else if _, started := accepted(); !started {
		status, state = http.StatusServiceUnavailable, "starting"
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, state+"\n") // a prober that has left needs no answer
	return nil
}

// parseHealthDirective reads "llm_health [MATCHER]", whose matcher Caddy has already taken.
func parseHealthDirective(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	h.Next()
	s, err := readStatement(h.Dispenser)
	switch {
	case err != nil:
		return nil, err
	case len(s.args) > 0:
		return nil, s.errorf("llm_health does not take %q; give it one matcher at most, such as /ready or @name", s.args[0])
	case s.hasBlock:
		return nil, s.errorf("llm_health takes no block; its timing comes from the global options shutdown_delay and grace_period")
	}
	return healthCheck{}, nil
}

var (
	_ caddy.Provisioner           = healthCheck{}
	_ caddyhttp.MiddlewareHandler = healthCheck{}
)

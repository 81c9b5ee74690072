package llmfailover

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/pipeline"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/redact"
)

// upstreamSource offers reverse_proxy the target that the handler chose for an attempt.
type upstreamSource struct{}

// CaddyModule implements caddy.Module.
func (upstreamSource) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.reverse_proxy.upstreams.llm_failover", New: func() caddy.Module { return new(upstreamSource) }}
}

// Provision implements caddy.Provisioner.
func (upstreamSource) Provision(ctx caddy.Context) error { return checkTransportIsOurs(ctx) }

// UnmarshalCaddyfile reads `dynamic llm_failover`.
func (upstreamSource) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return takeNoOptions(d) }

// GetUpstreams implements reverseproxy.UpstreamSource.
func (upstreamSource) GetUpstreams(r *http.Request) ([]*reverseproxy.Upstream, error) {
	return pipeline.Upstreams(r)
}

// selectionPolicy takes an attempt's target if reverse_proxy holds it available.
// If not, the handler moves on to the best untried target.
type selectionPolicy struct{}

// CaddyModule implements caddy.Module.
func (selectionPolicy) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.reverse_proxy.selection_policies.llm_failover", New: func() caddy.Module { return new(selectionPolicy) }}
}

// Provision implements caddy.Provisioner.
func (selectionPolicy) Provision(ctx caddy.Context) error { return checkTransportIsOurs(ctx) }

// UnmarshalCaddyfile reads `lb_policy llm_failover`.
func (selectionPolicy) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return takeNoOptions(d) }

// Select implements reverseproxy.Selector.
func (selectionPolicy) Select(pool reverseproxy.UpstreamPool, r *http.Request, _ http.ResponseWriter) *reverseproxy.Upstream {
	return pipeline.Select(pool, r)
}

// transport sends an attempt with its target's URL, key and model name, and
// returns only at the first real token.
type transport struct {
	// headerUp names the headers that the operator sets, which go on to the target.
	headerUp []string
}

// CaddyModule implements caddy.Module.
func (transport) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.reverse_proxy.transport.llm_failover", New: func() caddy.Module { return new(transport) }}
}

// Provision implements caddy.Provisioner.
func (t *transport) Provision(ctx caddy.Context) error {
	app, err := loadApp(ctx)
	if err != nil {
		return err
	}
	proxy, err := checkWiring(ctx, app)
	if err != nil {
		return err
	}
	redact.Defer(proxy)
	if handler := app.latest[serverOf(ctx)]; handler.Forward == nil {
		nothing := caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })
		handler.Forward = caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error { return proxy.ServeHTTP(w, r, nothing) })
	}
	if proxy.Headers == nil || proxy.Headers.Request == nil {
		return nil
	}
	operations := proxy.Headers.Request
	for _, header := range []http.Header{operations.Set, operations.Add} {
		for name := range header {
			t.headerUp = append(t.headerUp, http.CanonicalHeaderKey(name))
		}
	}
	return nil
}

// UnmarshalCaddyfile reads `transport llm_failover`.
func (*transport) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return takeNoOptions(d) }

// RoundTrip implements http.RoundTripper.
func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	return pipeline.RoundTrip(r, t.headerUp)
}

func takeNoOptions(d *caddyfile.Dispenser) error {
	d.Next()
	if d.NextArg() || d.NextBlock(0) {
		return d.Errf("llm_failover takes no options here, but has %q: set them on a target in the llm_failover global option", d.Val())
	}
	return nil
}

var (
	_ reverseproxy.UpstreamSource = upstreamSource{}
	_ reverseproxy.Selector       = selectionPolicy{}
	_ http.RoundTripper           = (*transport)(nil)
)

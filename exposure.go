package llmfailover

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/exposure"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// exposed is a handler that strangers must not reach by accident.
type exposed interface {
	// paths is a path matcher's pattern for all that it serves.
	paths() string
	// refuseStrangers gives the error for addresses at which nothing identifies callers, or nil if that does no harm.
	refuseStrangers(resolved *config.Resolved, addresses string) error
	// trustHost sets [exposure.Pages.TrustHost].
	trustHost(bool)
}

const waysToIdentify = "put basic_auth, forward_auth or required client certificates in front of all its requests, " +
	"add `bind 127.0.0.1` to the site, or add allow_anonymous to its block if only trusted callers can reach the address"

func (*Handler) paths() string { return wire.Prefix + "/*" }

func (h *Handler) refuseStrangers(resolved *config.Resolved, addresses string) error {
	target, holdsKey := resolved.KeyHolder()
	if !holdsKey || h.AllowAnonymous || len(resolved.Tenants) > 0 {
		return nil
	}
	return fmt.Errorf("llm_proxy would let whoever reaches %s spend the credentials of target %s: add a tenant with a key, %s", addresses, target, waysToIdentify)
}

func (h *Handler) trustHost(trust bool) { h.proxy.Pages.TrustHost = trust }

func (*statusPage) paths() string { return "/*" }

func (s *statusPage) refuseStrangers(_ *config.Resolved, addresses string) error {
	if s.AllowAnonymous {
		return nil
	}
	return fmt.Errorf("llm_status would show the targets and their traffic to whoever reaches %s: %s", addresses, waysToIdentify)
}

func (s *statusPage) trustHost(trust bool) { s.pages.TrustHost = trust || s.AllowAnonymous }

// checkExposure refuses handlers that strangers could reach. Caddy calls no module once
// the routes are loaded, so the first handler of a server checks all that server's routes.
func (a *App) checkExposure(ctx caddy.Context, loading exposed) error {
	server := serverOf(ctx)
	if server == nil {
		return nil
	}
	first := !slices.Contains(a.servers, server)
	if first {
		a.servers = append(a.servers, server)
	}
	addresses := exposure.RemoteAddresses(server)
	if len(addresses) == 0 {
		return nil
	}
	http, err := ctx.App("http")
	if err != nil {
		return err
	}
	check := func(handler exposed, way exposure.Way) {
		if err == nil && !way.Authenticated(handler.paths()) && !exposure.RequiresCertificate(http.(*caddyhttp.App), server, way.Hosts) {
			err = handler.refuseStrangers(a.gateway.Config, strings.Join(addresses, " or "))
		}
	}
	if first {
		walkExposed(server, check)
	}
	if slices.ContainsFunc(ctx.Modules(), hidesItsRoutes) {
		check(loading, exposure.Way{})
	}
	return err
}

// hidesItsRoutes reports a handler around ours into which [exposure.Walk] does not look.
func hidesItsRoutes(module caddy.Module) bool {
	switch module.(type) {
	case *caddyhttp.Subroute, exposed:
		return false
	case caddyhttp.MiddlewareHandler:
		return true
	}
	return false
}

// trustHosts tells each loaded handler whether every way to it vouches for a request's Host.
func (a *App) trustHosts() {
	for _, server := range a.servers {
		doubted := make(map[exposed]bool)
		walkExposed(server, func(handler exposed, way exposure.Way) {
			doubted[handler] = doubted[handler] || way.Hosts == nil && !way.Authenticated(handler.paths())
			handler.trustHost(!doubted[handler])
		})
	}
}

func walkExposed(server *caddyhttp.Server, visit func(exposed, exposure.Way)) {
	exposure.Walk(server, func(handler caddyhttp.MiddlewareHandler, way exposure.Way) {
		if ours, ok := handler.(exposed); ok {
			visit(ours, way)
		}
	})
}

package llmfailover

import (
	"net/netip"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
)

// warnIfOpen tells the operator when strangers could spend the providers' keys.
func (a *App) warnIfOpen() {
	resolved, holdsKeys := a.gateway.Config, false
	for _, endpoint := range resolved.Endpoints {
		holdsKeys = holdsKeys || endpoint.Key != nil
	}
	if !holdsKeys || resolved.NeedsKey() {
		return
	}
	for _, proxy := range a.gateway.Proxies {
		if open := slices.DeleteFunc(slices.Clone(proxy.Server.Listen), isLocal); len(open) > 0 && proxy.TenantFrom == "" {
			a.gateway.Log.Warn("provider keys are served to whoever reaches this address: give tenants a key, use tenant_from, or bind to loopback", zap.Strings("listen", open))
		}
	}
}

func isLocal(listen string) bool {
	address, _ := caddy.ParseNetworkAddress(listen) // the HTTP app has checked it
	ip, _ := netip.ParseAddr(address.Host)
	return address.IsUnixNetwork() || address.Host == "localhost" || ip.IsLoopback()
}

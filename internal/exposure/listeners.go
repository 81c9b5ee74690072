package exposure

import (
	"cmp"
	"crypto/tls"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
)

// RemoteAddresses lists the addresses of a server that other machines may reach.
func RemoteAddresses(server *caddyhttp.Server) []string {
	return slices.DeleteFunc(slices.Clone(server.Listen), func(listen string) bool {
		address, err := caddy.ParseNetworkAddress(listen)
		return err != nil || address.IsUnixNetwork() || isLoopback(address.Host) // the HTTP app reports the error
	})
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// RequiresCertificate reports whether other machines can ask for these hosts, or
// with none for any host, only with a client certificate that the operator trusts.
// The server's TLS policies must not be loaded yet.
func RequiresCertificate(app *caddyhttp.App, server *caddyhttp.Server, hosts []string) bool {
	plainPort := uint(cmp.Or(app.HTTPPort, caddyhttp.DefaultHTTPPort))
	for _, listen := range RemoteAddresses(server) {
		address, _ := caddy.ParseNetworkAddress(listen) // RemoteAddresses has parsed it
		if address.StartPort <= plainPort && plainPort <= address.EndPort {
			return false
		}
	}
	// Without strict_sni_host, a caller may shake hands under one name and ask for another.
	if len(hosts) == 0 || server.StrictSNIHost == nil || !*server.StrictSNIHost {
		hosts = []string{anyHost}
	}
	open := func(host string) bool { return !policiesVerify(server.TLSConnPolicies, host) }
	return len(server.TLSConnPolicies) > 0 && !slices.ContainsFunc(hosts, open)
}

const anyHost = ""

// policiesVerify follows Caddy, which takes the first policy that matches, and refuses a handshake that matches none.
func policiesVerify(policies caddytls.ConnectionPolicies, host string) bool {
	for _, policy := range policies {
		names, byName := decode("tls.handshake_match.sni", policy.MatchersRaw["sni"]).(*caddytls.MatchServerName)
		whole := !byName || host != anyHost && matchesName(*names, host)
		partly := whole || host == anyHost || slices.ContainsFunc(*names, func(name string) bool { return matchesName([]string{host}, name) })
		if partly && !policy.Drop && !verifies(policy.ClientAuthentication) {
			return false
		}
		if whole && (len(policy.MatchersRaw) == 0 || byName && len(policy.MatchersRaw) == 1) {
			break
		}
	}
	return true
}

func matchesName(patterns caddytls.MatchServerName, name string) bool {
	return patterns.Match(&tls.ClientHelloInfo{ServerName: name})
}

// verifies is false where a certificate that anyone can make, or get from a public authority, will do.
func verifies(auth *caddytls.ClientAuthentication) bool {
	if auth == nil {
		return false
	}
	//nolint:staticcheck // Caddy still honours the deprecated fields.
	hasAuthority, hasVerifier := len(auth.CARaw)+len(auth.TrustedCACerts)+len(auth.TrustedCACertPEMFiles) > 0, len(auth.VerifiersRaw)+len(auth.TrustedLeafCerts) > 0
	switch auth.Mode {
	case "", "require_and_verify":
		return hasAuthority || hasVerifier
	case "require":
		return hasVerifier
	}
	return false
}

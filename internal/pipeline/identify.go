package pipeline

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

var hashSeed = maphash.MakeSeed()

// caller is who sent a request.
type caller struct {
	// tenant is nil when callers are not told apart.
	tenant *config.Tenant
	// ownKey is the caller's key for passthrough targets, or is empty.
	ownKey string
	// sentKey says that a key named the tenant.
	sentKey bool
}

// admit identifies the caller, and refuses a web page that would be served for its visitor's address or login alone.
func (p *Proxy) admit(r *http.Request, replacer *caddy.Replacer) (caller, *wire.Problem) {
	identified, problem := p.identify(r, replacer)
	if problem == nil && !identified.sentKey && p.Pages.Foreign(r) && !p.Config.OnlyPassthrough() {
		problem = wire.NewProblem(http.StatusForbidden, "origin_forbidden", "Requests from other sites' pages are refused. The operator can admit a page by listing it in origins.")
	}
	return identified, problem
}

// identify finds the tenant, before any of the body is read.
func (p *Proxy) identify(r *http.Request, replacer *caddy.Replacer) (caller, *wire.Problem) {
	ownKey := firstKey(r.Header, config.SDKKeyHeaders)
	if p.TenantFrom != "" {
		if name := replacer.ReplaceAll(p.TenantFrom, ""); name != "" {
			// Authorization may hold the login by which Caddy knew the caller, which no provider must see.
			return p.tenantCaller(name, firstKey(r.Header, config.APIKeyHeaders))
		}
	} else if len(p.Config.Tenants) == 0 {
		return caller{ownKey: ownKey}, nil
	}
	names := config.SDKKeyHeaders
	if p.Config.ClientKeyHeader != "" {
		names = []string{p.Config.ClientKeyHeader}
	}
	for _, name := range names {
		if key := keyIn(r.Header, name); key != "" {
			if tenant := p.Config.TenantByKey(key); tenant != nil {
				return caller{tenant: tenant, ownKey: ownKey, sentKey: true}, nil
			}
		}
	}
	if !p.Config.NeedsKey() {
		return caller{}, unauthorized("The request does not identify a tenant.")
	}
	return caller{}, unauthorized("The request has no valid key. Send yours in " + strings.Join(names, " or ") + ".")
}

func (g *Gateway) tenantCaller(name, ownKey string) (caller, *wire.Problem) {
	tenant := g.Config.Tenants[name]
	if tenant == nil {
		return caller{}, wire.NewProblem(http.StatusForbidden, "unknown_tenant", "No tenant is configured for this caller.")
	}
	return caller{tenant: tenant, ownKey: ownKey}, nil
}

// name is the tenant's, or is empty.
func (c caller) name() string {
	if c.tenant == nil {
		return ""
	}
	return c.tenant.Name
}

func (c caller) mayUse(model string) bool { return c.tenant == nil || c.tenant.AllowsModel(model) }

func unauthorized(message string) *wire.Problem {
	return &wire.Problem{Status: http.StatusUnauthorized, Code: "invalid_api_key", Message: message}
}

func firstKey(header http.Header, names []string) string {
	for _, name := range names {
		if key := keyIn(header, name); key != "" {
			return key
		}
	}
	return ""
}

// keyIn reads a key with or without "Bearer". In Authorization, any other scheme holds none.
func keyIn(header http.Header, name string) string {
	values := header[name]
	if len(values) == 0 {
		return ""
	}
	scheme, key, spaced := strings.Cut(values[0], " ")
	switch {
	case strings.EqualFold(scheme, "Bearer"):
		return strings.TrimSpace(key)
	case spaced && name == "Authorization":
		return ""
	}
	return values[0]
}

// anyCredential stands for a caller whose key has no history. Real ones are odd.
const anyCredential = 2

// credential tells callers' own keys apart, and is 0 for none.
func (c caller) credential() uint64 {
	if c.ownKey == "" {
		return 0
	}
	return maphash.String(hashSeed, c.ownKey) | 1
}

// hash tells callers apart. It is 0 for one that nothing identifies.
func (c caller) hash() uint64 {
	if c.tenant == nil {
		return c.credential()
	}
	return maphash.String(hashSeed, c.tenant.Name) | 1
}

// jobOwner is the tenant, or else a digest of the client's credential.
func (c caller) jobOwner(header http.Header, clientKeyHeader string) string {
	if c.tenant != nil {
		return "tenant:" + c.tenant.Name
	}
	credential := c.ownKey
	if key := keyIn(header, clientKeyHeader); key != "" {
		credential = key
	} else if credential == "" {
		credential = header.Get("Authorization")
	}
	digest := sha256.Sum256([]byte("job owner:" + credential))
	return "key:" + hex.EncodeToString(digest[:])
}

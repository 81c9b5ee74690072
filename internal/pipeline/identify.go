package pipeline

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"
	"net/http"
	"strings"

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
}

// identify finds the tenant, before any of the body is read.
func (c *call) identify() *wire.Problem {
	header := c.original.Header
	c.ownKey = firstKey(header, config.SDKKeyHeaders)
	if c.TenantFrom != "" {
		if name := c.replacer.ReplaceAll(c.TenantFrom, ""); name != "" {
			// Authorization may hold the login by which Caddy knew the caller, which no provider must see.
			c.ownKey = firstKey(header, config.APIKeyHeaders)
			return c.actAs(name)
		}
	} else if !c.Config.NeedsKey() {
		return nil
	}
	names := config.SDKKeyHeaders
	if c.Config.ClientKeyHeader != "" {
		names = []string{c.Config.ClientKeyHeader}
	}
	for _, name := range names {
		if key := keyIn(header, name); key != "" {
			if tenant := c.Config.TenantByKey(key); tenant != nil {
				return c.actAs(tenant.Name)
			}
		}
	}
	if !c.Config.NeedsKey() {
		return unauthorized("The request does not identify a tenant.")
	}
	return unauthorized("The request has no valid key. Send yours in " + strings.Join(names, " or ") + ".")
}

func (c *call) actAs(tenant string) *wire.Problem {
	if c.tenant = c.Config.Tenants[tenant]; c.tenant == nil {
		return wire.NewProblem(http.StatusForbidden, "unknown_tenant", "No tenant is configured for this caller.")
	}
	c.record.Tenant = c.tenant.Name
	return nil
}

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
func (c *caller) credential() uint64 {
	if c.ownKey == "" {
		return 0
	}
	return maphash.String(hashSeed, c.ownKey) | 1
}

// jobOwner is the tenant, or else a digest of the client's credential.
func (c *call) jobOwner() string {
	if c.tenant != nil {
		return "tenant:" + c.tenant.Name
	}
	credential := c.ownKey
	if name := c.Config.ClientKeyHeader; name != "" && keyIn(c.original.Header, name) != "" {
		credential = keyIn(c.original.Header, name)
	} else if credential == "" {
		credential = c.original.Header.Get("Authorization")
	}
	digest := sha256.Sum256([]byte("job owner:" + credential))
	return "key:" + hex.EncodeToString(digest[:])
}

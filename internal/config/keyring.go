package config

import "crypto/sha256"

// keyring finds a tenant by its key.
type keyring struct {
	fixed map[[sha256.Size]byte]*Tenant
}

// NeedsKey reports whether any tenant has a key.
func (r *Resolved) NeedsKey() bool { return len(r.keys.fixed) > 0 }

// TenantByKey returns the tenant that has the key, or nil.
func (r *Resolved) TenantByKey(key string) *Tenant { return r.keys.fixed[sha256.Sum256([]byte(key))] }

package config

import (
	"crypto/sha256"
	"sync"
	"sync/atomic"
)

// NeedsKey reports whether any tenant has a key.
func (r *Resolved) NeedsKey() bool { return r.keyring != nil }

// TenantByKey returns the tenant that has the key, or nil. It compares only
// digests, so its time says nothing of how close a wrong key came. It follows
// a rotated file within two seconds, and is safe for concurrent use.
func (r *Resolved) TenantByKey(key string) *Tenant {
	if r.keyring == nil || key == "" {
		return nil
	}
	return r.keyring.find(sha256.Sum256([]byte(key)))
}

type digest = [sha256.Size]byte

// keyring finds a tenant by its key. A known key takes no lock and checks only
// its own file. An unknown one may be new, so it has all files read, at most
// once in each rereadInterval.
type keyring struct {
	keys    []tenantKey
	rotates bool
	index   atomic.Pointer[map[digest]indexedKey]

	// scanning makes unknown keys wait for a scan that is under way.
	scanning sync.Mutex
	rescan   pace
}

type tenantKey struct {
	tenant *Tenant
	secret *Secret
}

type indexedKey struct {
	tenantKey
	// value is what the secret held when it was indexed.
	value string
}

// newKeyring returns nil when no tenant has a key.
func newKeyring(tenants map[string]*Tenant) *keyring {
	k := new(keyring)
	for _, tenant := range tenants {
		for _, secret := range tenant.Keys {
			k.keys = append(k.keys, tenantKey{tenant, secret})
			k.rotates = k.rotates || secret.rotates()
		}
	}
	if len(k.keys) == 0 {
		return nil
	}
	k.rescan.start()
	k.scan(nil)
	return k
}

func (k *keyring) find(sum digest) *Tenant {
	if tenant := k.holder(sum); tenant != nil || !k.rotates {
		return tenant
	}
	k.scanning.Lock()
	defer k.scanning.Unlock()
	if k.rescan.due() {
		k.scan(*k.index.Load())
	}
	return k.holder(sum)
}

func (k *keyring) holder(sum digest) *Tenant {
	key := (*k.index.Load())[sum]
	if key.tenant == nil || key.secret.Value() != key.value {
		return nil
	}
	return key.tenant
}

// scan indexes the keys as they are now. Where a rotation has given one key to
// two tenants, the one that had it before keeps it; if neither had, nobody gets it.
func (k *keyring) scan(before map[digest]indexedKey) {
	index := make(map[digest]indexedKey, len(k.keys))
	for _, key := range k.keys {
		value := key.secret.Value()
		sum := sha256.Sum256([]byte(value))
		rival, taken := index[sum]
		switch holder := before[sum].tenant; {
		case !taken || holder == key.tenant:
			index[sum] = indexedKey{key, value}
		case rival.tenant != key.tenant && rival.tenant != holder:
			index[sum] = indexedKey{}
		}
	}
	k.index.Store(&index)
}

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

// KeyFileChange says that a tenant's key was revoked through its file, or works again.
type KeyFileChange struct {
	Tenant string
	// Problem names the file and what is wrong with it. It is nil when the file holds a key again.
	Problem error
}

// CheckKeyFiles reads the tenants' key files, and returns what has changed since
// the call before. One goroutine calls it, about once a second.
func (r *Resolved) CheckKeyFiles() []KeyFileChange {
	if r.keyring == nil {
		return nil
	}
	var changes []KeyFileChange
	for i, key := range r.keyring.keys {
		_, problem := key.secret.unlessRevoked()
		if revoked := problem != nil; revoked != r.keyring.revoked[i] {
			r.keyring.revoked[i] = revoked
			changes = append(changes, KeyFileChange{key.tenant.Name, problem})
		}
	}
	return changes
}

type digest = [sha256.Size]byte

// keyring finds a tenant by its key. A known key takes no lock and checks only
// its own file. An unknown one may be new, so it has all files read, at most
// once in each rereadInterval.
type keyring struct {
	keys []tenantKey
	// revoked is what CheckKeyFiles last reported of each key.
	revoked []bool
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
	k.revoked = make([]bool, len(k.keys))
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
	if key.tenant == nil {
		return nil
	}
	if value, err := key.secret.unlessRevoked(); err != nil || value != key.value {
		return nil
	}
	return key.tenant
}

// scan indexes the keys as they are now. Where a rotation has given one key to
// two tenants, the one that had it before keeps it; if neither had, nobody gets it.
func (k *keyring) scan(before map[digest]indexedKey) {
	index := make(map[digest]indexedKey, len(k.keys))
	for _, key := range k.keys {
		value, err := key.secret.unlessRevoked()
		if err != nil {
			continue
		}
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

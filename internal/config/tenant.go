package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// Tenant is one caller and what it may do.
type Tenant struct {
	Name string
	// Workspace owns what the tenant stores at providers.
	Workspace    string
	Keys         []*Secret
	Requirements []admission.Requirement
	// Classes and Models are nil when all are allowed. Models may hold patterns.
	Classes, Models []string
}

// AllowsClass reports whether the tenant may send requests of a class.
func (t *Tenant) AllowsClass(name string) bool {
	return t.Classes == nil || slices.Contains(t.Classes, name)
}

// AllowsModel reports whether the tenant may ask for a model, by the name that clients send.
func (t *Tenant) AllowsModel(name string) bool {
	return t.Models == nil || slices.ContainsFunc(t.Models, func(pattern string) bool { return covers(pattern, name) })
}

// covers reports whether pattern matches a name, or every name that another pattern matches.
func covers(pattern, name string) bool {
	if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
		return strings.HasPrefix(name, prefix)
	}
	return pattern == name
}

// serves reports whether some target has a model that the name or pattern can match.
func (r *Resolved) serves(pattern string) bool {
	return slices.ContainsFunc(r.Models, func(served string) bool { return covers(served, pattern) || covers(pattern, served) })
}

// resolveTenants needs the targets and classes to be resolved.
func (o *Options) resolveTenants(c checker, r *Resolved) {
	owners := make(map[string]string)
	for _, name := range sortedKeys(o.Tenants) {
		at := c.at("tenants").key(name)
		at.called("a tenant's name").name(name)
		at = at.about("tenant", name)
		written := o.Tenants[name]
		tenant := written.resolve(at, name, r)
		for i, secret := range tenant.Keys {
			// Without the environment, keys can be compared only as they are written.
			key := cmp.Or(secret.Value(), strings.TrimSpace(written.Keys[i]))
			if owner, taken := owners[key]; taken && owner != name {
				at.at("keys").index(i).failf("key %d is also a key of tenant %s; give each tenant keys of its own", i+1, owner)
			}
			owners[key] = name
		}
		// A stored owner's name must mean the same as a tenant's and as a workspace's.
		if elsewhere := o.Tenants[tenant.Workspace].Workspace; elsewhere != "" && elsewhere != tenant.Workspace {
			at.at("workspace").failf("workspace is %s, the name of a tenant whose own workspace is %s; use %[2]s to join it, or another name", tenant.Workspace, elsewhere)
		}
		r.Tenants[name] = tenant
	}
	r.keyring = newKeyring(r.Tenants)
	r.ClientKeyHeader = c.at("client_key_header").clientKeyHeader(o.ClientKeyHeader)
	c.keepTenantKeysFromProviders(r)
}

func (t TenantOptions) resolve(c checker, name string, app *Resolved) *Tenant {
	tenant := &Tenant{
		Name:      name,
		Workspace: cmp.Or(c.at("workspace").optionalName(t.Workspace), name),
		Classes:   c.at("classes").someOf(t.Classes, nil, sortedKeys(app.Classes)),
		Models:    slices.Clone(t.Models),
	}
	for i, written := range t.Keys {
		at := c.at("keys").index(i).called("key")
		if hasBearerPrefix(written) {
			at.failf(`key starts with "Bearer", which is no part of a key; give only the key`)
		}
		tenant.Keys = append(tenant.Keys, at.secret(written))
	}
	for i, required := range t.Require {
		c.at("require").index(i).requirement(required.Key, required.Values, app)
		if slices.ContainsFunc(t.Require[:i], func(earlier Requirement) bool { return earlier.Key == required.Key }) {
			c.at("require").index(i).failf("require %s is set twice, and both would apply; list the allowed values in one", required.Key)
		}
		tenant.Requirements = append(tenant.Requirements, admission.Requirement{Key: required.Key, Values: slices.Clone(required.Values)})
	}
	if t.Models != nil && len(t.Models) == 0 {
		c.at("models").failf("models is empty; leave it out, or list some of: %s", strings.Join(app.Models, ", "))
	}
	for i, model := range t.Models {
		c.at("models").index(i).called("model").servedPattern(model, app)
	}
	return tenant
}

// servedPattern checks a name or pattern that refers to the targets' models.
func (c checker) servedPattern(pattern string, app *Resolved) {
	c.modelPattern(pattern)
	if !app.serves(pattern) {
		c.failf("%s is %q, which no target serves; use one of: %s", c.field, pattern, strings.Join(app.Models, ", "))
	}
}

// keepTenantKeysFromProviders refuses a setup in which a passthrough target would be sent a tenant's key.
func (c checker) keepTenantKeysFromProviders(r *Resolved) {
	for _, name := range sortedKeys(r.Endpoints) {
		switch {
		case !r.Endpoints[name].Passthrough || !r.NeedsKey():
		case r.ClientKeyHeader == "":
			c.at("targets").key(name).about("target", name).at("api_key").failf(
				"api_key passthrough would send tenants' keys to the provider; set client_key_header to a header for them alone, such as X-Tenant-Key")
		case slices.Contains(SDKKeyHeaders, r.ClientKeyHeader):
			c.at("client_key_header").failf(
				"client_key_header is %s, which target %s passes through to its provider; use a header for tenants' keys alone, such as X-Tenant-Key",
				r.ClientKeyHeader, name)
		}
	}
}

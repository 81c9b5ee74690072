package config

import (
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// CheckRoute reports the route's first mistake. Call it before loading the
// matchers: Caddy then clears MatchRaw, and every rule seems to match everything.
func CheckRoute(r *Route, app *Resolved) error {
	c := newChecker(false)
	for i, rule := range r.Classify {
		c.at("classify").index(i).classifyRule(rule, r.Classify[:i], app)
	}
	for i, rule := range r.Require {
		c.at("require").index(i).requireRule(rule, app)
	}
	for i, route := range r.Pass {
		c.at("pass").index(i).passPath(route, r.Pass[:i])
	}
	if r.TenantFrom != "" {
		c.at("tenant_from").tenantFrom(r.TenantFrom, app)
	}
	if r.AllowAnonymous && len(app.Tenants) > 0 {
		c.at("allow_anonymous").failf("allow_anonymous cannot be used with tenants, since every caller must then be one; remove it, and give those callers a tenant's key")
	}
	for i, origin := range r.Origins {
		c.at("origins").index(i).origin(origin)
	}
	return c.err
}

var anyPlaceholder = regexp.MustCompile(`\{[^{}\s]+\}`)

func (c checker) tenantFrom(written string, app *Resolved) {
	switch {
	case ownPlaceholder.MatchString(written):
		c.failf("tenant_from has %s, which has no value until the tenant is known; use one such as {http.auth.user.id}",
			ownPlaceholder.FindString(written))
	case !anyPlaceholder.MatchString(written):
		c.failf("tenant_from is %q; use a placeholder that gives the tenant's name, such as {http.auth.user.id}", written)
	case len(app.Tenants) == 0:
		c.failf("tenant_from has no tenants to name; add each as a tenant in the global llm_failover block")
	}
}

func (c checker) classifyRule(rule ClassifyRule, before []ClassifyRule, app *Resolved) {
	if _, ok := app.Classes[rule.Class]; !ok {
		c.failf("classify names the unknown class %q; define it, or use one of: %s", rule.Class, strings.Join(sortedKeys(app.Classes), ", "))
	}
	c.placeholders(rule.MatchRaw, requestPlaceholders)
	for _, earlier := range before {
		if matchesAll(earlier.MatchRaw) {
			c.failf("classify %s is never reached, as classify %s before it matches every request; put the rule without a matcher last",
				rule.Class, earlier.Class)
		} else if reflect.DeepEqual(earlier.MatchRaw, rule.MatchRaw) {
			c.failf("classify %s is never reached, as classify %s before it has the same matcher; remove one", rule.Class, earlier.Class)
		}
	}
}

var (
	ownPlaceholder = regexp.MustCompile(`\{llm\.[\w.-]*\}`)
	// requestPlaceholders have values once the body is read.
	requestPlaceholders = []string{"{llm.model}", "{llm.api}", "{llm.stream}", "{llm.tools}", "{llm.prompt_tokens}", "{llm.tenant}"}
	// answerPlaceholders have values only once the request has been routed.
	answerPlaceholders = []string{
		"{llm.target}", "{llm.region}", "{llm.attempts}", "{llm.degraded}", "{llm.request_id}", "{llm.ttft_ms}", "{llm.outcome}",
	}
)

// Placeholders lists the {llm.*} placeholders that matchers use.
func Placeholders(sets caddyhttp.RawMatcherSets) []string {
	var used []string
	for _, set := range sets {
		for _, name := range sortedKeys(set) {
			used = append(used, ownPlaceholder.FindAllString(string(set[name]), -1)...)
		}
	}
	return used
}

// placeholders refuses one that would be empty, since its rule would silently never apply.
func (c checker) placeholders(sets caddyhttp.RawMatcherSets, known []string) {
	for _, used := range Placeholders(sets) {
		if slices.Contains(answerPlaceholders, used) {
			c.failf("%s has a matcher with %s, which is set only after routing; use one of: %s", c.field, used, strings.Join(known, ", "))
		} else if !slices.Contains(known, used) {
			c.failf("%s has a matcher with %s, which has no value there; use one of: %s", c.field, used, strings.Join(known, ", "))
		}
	}
}

func matchesAll(sets caddyhttp.RawMatcherSets) bool {
	return len(sets) == 0 || slices.ContainsFunc(sets, func(set caddy.ModuleMap) bool { return len(set) == 0 })
}

func (c checker) requireRule(rule RequireRule, app *Resolved) {
	c.placeholders(rule.MatchRaw, append([]string{"{llm.class}"}, requestPlaceholders...))
	c.requirement(rule.Key, rule.Values, app)
}

func (c checker) requirement(key string, values []string, app *Resolved) {
	c.keepGlobalTargetsOut(key, values, app)
	known := app.labelValues(key)
	switch {
	case len(known) == 0 && key == regionKey:
		c.failf("require asks for a region, but no target has one; set region on the targets")
	case len(known) == 0:
		c.failf("require asks for the label %q, which no target has; add it to a target, or use one of: %s",
			key, strings.Join(app.labelKeys(), ", "))
	case len(values) == 0:
		c.failf("require %s has no values; list some of: %s", key, strings.Join(known, ", "))
	}
	for _, value := range values {
		if !slices.Contains(known, value) {
			c.failf("require asks for %s %q, which no target has; use some of: %s", key, value, strings.Join(known, ", "))
		}
	}
}

// labelValues lists once, sorted, the values that targets have for a require key.
func (r *Resolved) labelValues(key string) []string {
	var values []string
	for _, target := range r.Policy.Targets {
		value := target.Labels[key]
		if key == regionKey {
			value = r.Endpoints[target.Name].Region
		}
		if value != "" {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func (r *Resolved) labelKeys() []string {
	keys := []string{regionKey}
	for _, target := range r.Policy.Targets {
		keys = append(keys, sortedKeys(target.Labels)...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

var plainPath = regexp.MustCompile(`^[A-Za-z0-9/._:~-]+$`)

func (c checker) passPath(route string, before []string) {
	switch {
	case !strings.HasPrefix(route, wire.Prefix+"/") || route == wire.Prefix+"/":
		c.failf("pass is %s; use a path under /v1/, such as /v1/rerank", showURL(route))
	case strings.Contains(route, "..") || route != path.Clean(route) || !plainPath.MatchString(route):
		c.failf("pass is %s; use one exact path, with no .., *, escape, query, or doubled or trailing slash", showURL(route))
	case wire.Lookup(route) != nil || route == wire.ModelsPath || strings.HasPrefix(route, wire.ModelsPath+"/"):
		c.failf("pass is %s, which is built in; remove it", route)
	case slices.Contains(before, route):
		c.failf("pass has %s twice; remove one", route)
	}
}

package config

import "github.com/caddyserver/caddy/v2/modules/caddyhttp"

// Route is the JSON form of one llm_failover handler.
type Route struct {
	// Rules that choose a request's class. The first match wins; with none, the class is "default".
	Classify []ClassifyRule `json:"classify,omitempty"`
	// Rules that restrict the targets. Every match applies.
	Require []RequireRule `json:"require,omitempty"`
	// More JSON routes to forward, each starting with /v1/.
	Pass []string `json:"pass,omitempty"`
	// A placeholder whose value names the tenant, such as {http.auth.user.id}. Default: the tenant's key names it.
	TenantFrom string `json:"tenant_from,omitempty"`
	// Serves callers that nothing has identified, on an address that is not loopback. It cannot be set once there are tenants.
	AllowAnonymous bool `json:"allow_anonymous,omitempty"`
	// The web pages that may call, such as "https://chat.example.com", or "*" for all. Their preflights are answered.
	Origins []string `json:"origins,omitempty"`
}

// ClassifyRule gives a class to the requests that match.
type ClassifyRule struct {
	// With no matchers, every request matches.
	MatchRaw caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`
	Class    string                   `json:"class"`
}

// RequireRule restricts the requests that match to targets whose label, or "region", has one of the values.
type RequireRule struct {
	// With no matchers, every request matches.
	MatchRaw caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`
	Key      string                   `json:"key"`
	Values   []string                 `json:"values"`
}

// Package config holds the plugin's settings: their JSON form, their checks,
// the provider presets, and the resolved form that the rest of the plugin uses.
package config

import (
	"net/url"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// DefaultClass is the class of a request that no rule classifies.
const DefaultClass = "default"

// Resolved is a checked configuration with every default and preset applied.
type Resolved struct {
	// Policy lists targets and classes by name, the default class included.
	Policy    admission.Policy
	MaxBody   int64
	Endpoints map[string]*Endpoint
	Classes   map[string]ClassRules
	// Models lists every configured name and pattern once, sorted.
	Models []string
}

// Endpoint says how to talk to one target.
type Endpoint struct {
	Name string
	// Region is the target's own, or else the local one. It may be empty.
	Region string
	// URL is the base URL, with no trailing slash. It may have a query.
	URL *url.URL
	// AuthHeader is the canonical name of the key's header. "Authorization" means a bearer token.
	AuthHeader string
	// Key is nil when the target needs none.
	Key     *Secret
	Headers []Header
	// CapField names the output limit in a chat request.
	CapField    string
	ProbePrompt string
	// MetricsURL is empty when the target has no queue gauges.
	MetricsURL string
	DependsOn  []string
	// WarmLimit caps idle connections for a server on which each one holds a thread; 0 means no cap.
	WarmLimit int
	// Transport holds the stock options, unprovisioned. It is nil when none are set.
	Transport *reverseproxy.HTTPTransport
}

// Header is an extra request header. Its value is treated as a secret.
type Header struct {
	Name  string
	Value *Secret
}

// CrossRegion says whether a class may leave the local region.
type CrossRegion string

// The values of cross_region.
const (
	CrossRegionAllow CrossRegion = "allow"
	CrossRegionOptIn CrossRegion = "opt_in"
	CrossRegionDeny  CrossRegion = "deny"
)

// ClassRules holds the parts of a class that admission does not apply itself.
type ClassRules struct {
	CrossRegion           CrossRegion
	StallTimeout, Timeout time.Duration
}

// Package config holds the plugin's settings: their JSON form, their checks,
// and the resolved form that the rest of the plugin uses.
package config

import (
	"net/url"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/translate"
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

	Spend   spend.Plan
	Tenants map[string]*Tenant
	// ClientKeyHeader is the canonical name of the header with a tenant's key, or "" for the SDKs' own.
	ClientKeyHeader string
	Store           Store
	Jobs            Jobs
	PinTTL          time.Duration
	// MaxMemory bounds buffered bodies, held answers and waiting requests together. It is at least MaxBody.
	MaxMemory      int64
	FaultInjection bool

	// keyring is nil when no tenant has a key.
	keyring *keyring
}

// Store says where jobs, pins and drains are kept. Either File or RedisURL is set.
type Store struct {
	// File is an absolute path.
	File string
	// RedisURL may hold a password, so it must never be shown.
	RedisURL string
	// RedisPassword is nil when none is set apart from the URL.
	RedisPassword *Secret
	// RedisCA is the path of a PEM file, or "" for the system's roots.
	RedisCA     string
	RedisPrefix string
	Sentinel    Sentinel
	// WaitReplicas is the number that must have a job before it is accepted.
	WaitReplicas int
}

// Sentinel has no Name when the store's URL is that of the server itself.
type Sentinel struct {
	Name, Password string
	// Addresses leaves out the URL's.
	Addresses []string
}

// Shared reports whether other instances may use the store too.
func (s Store) Shared() bool { return s.RedisURL != "" }

// Jobs holds the limits on async jobs.
type Jobs struct {
	MaxCount int
	MaxBytes int64
	Keep     time.Duration
	Workers  int
}

// Endpoint says how to talk to one target.
type Endpoint struct {
	Name string
	// Provider gave the defaults of the fields below.
	Provider *provider.Provider
	// Region is the target's own, or else the local one. It may be empty.
	Region string
	// Global says that the provider may answer from anywhere, so that Region is GlobalRegion whatever was written.
	Global bool
	// URL is the base URL, with no trailing slash. It may have a query.
	URL *url.URL
	// AuthHeader is the canonical name of the key's header. "Authorization" means a bearer token.
	AuthHeader string
	// AuthWritten says that the operator chose that header.
	AuthWritten bool
	// Key is nil when the target needs none, and with Passthrough.
	Key *Secret
	// Credentials is nil unless the target gets them from its cloud.
	Credentials *Credentials
	// Passthrough sends the caller's own key.
	Passthrough bool
	Headers     []Header
	// Resume is how the target continues an answer: one of wire's ways, or "" if it cannot.
	Resume string
	// StateGroup is shared by targets that accept each other's provider-bound state. It may be empty.
	StateGroup string
	// CapField names the output limit in a chat request.
	CapField    string
	ProbePrompt string
	// MetricsURL is empty when the target has no queue gauges.
	MetricsURL string
	DependsOn  []string
	// Transport holds the stock options, unprovisioned. It is nil when none are set.
	Transport *reverseproxy.HTTPTransport
	// Replicas is nil when the URL names the only server.
	Replicas *Replicas

	writtenRegion string
	models        []admission.Model
	// translation is nil unless the target translates.
	translation *translate.Target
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

// Midstream says what follows when an answer breaks after its first token.
type Midstream string

// The values of midstream.
const (
	MidstreamError  Midstream = "error"
	MidstreamHold   Midstream = "hold"
	MidstreamResume Midstream = "resume"
)

// ClassRules holds the parts of a class that admission does not apply itself.
type ClassRules struct {
	CrossRegion           CrossRegion
	StallTimeout, Timeout time.Duration
	// Heartbeat is 0 when there are none.
	Heartbeat time.Duration
	// MoveReasoning lets signed or encrypted reasoning leave its holder, and be removed where it is refused.
	MoveReasoning bool
	Ladder        degrade.Ladder
	Midstream     Midstream
	// HoldLimit is the most bytes of one answer that MidstreamHold keeps back; otherwise it is 0.
	HoldLimit int64
	// Admission is the class as in Policy.
	Admission admission.Class
}

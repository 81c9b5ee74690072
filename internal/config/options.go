package config

import "github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

// Options is the JSON form of the llm_failover app.
type Options struct {
	// The region in which this instance stands. Without it, every target counts as local.
	LocalRegion string `json:"local_region,omitempty"`
	// How targets are probed, unless a target says otherwise.
	Probe *Probe `json:"probe,omitempty"`
	// How targets leave and return, unless a class says otherwise.
	Hysteresis *Hysteresis `json:"hysteresis,omitempty"`
	// The largest request body, after decompression. Default: 32MiB.
	MaxBody Size `json:"max_body,omitempty"`
	// The places that can answer, by name. At least one is required.
	Targets Targets `json:"targets,omitempty"`
	// The kinds of traffic, by name. The class "default" always exists; unless
	// it is given an objective, it has a ttft p95 of 10s.
	Classes Classes `json:"classes,omitempty"`
	// The callers, by name. Once any has a key, a request without a valid one gets 401.
	Tenants Tenants `json:"tenants,omitempty"`
	// The request header that carries a tenant's key. Default: those that the SDKs
	// use, which are Authorization, X-Api-Key and Api-Key.
	ClientKeyHeader string `json:"client_key_header,omitempty"`
	// Where jobs, pins and drains are kept. Default: the file llm_failover/store.db in Caddy's data directory.
	Store *StoreOptions `json:"store,omitempty"`
	// The limits on async jobs.
	Jobs *JobOptions `json:"jobs,omitempty"`
	// How long provider-bound state stays pinned to the target that issued it. Default: 720h.
	PinTTL Duration `json:"pin_ttl,omitempty"`
	// The most memory for buffered bodies, held answers and waiting requests
	// together; at least max_body. Default: 1GiB, or twice max_body if that is more.
	MaxMemory Size `json:"max_memory,omitempty"`
	// Lets the admin API inject faults into real targets, for rehearsals. Default: false.
	FaultInjection bool `json:"fault_injection,omitempty"`
}

// TenantOptions is one caller and what it may do.
type TenantOptions struct {
	// The keys that name this tenant, with the same placeholders as a target's
	// api_key. A tenant without one can be named only by a route's tenant_from.
	Keys []string `json:"keys,omitempty"`
	// Restrictions on the targets. All of them apply.
	Require []Requirement `json:"require,omitempty"`
	// The classes that it may use. Default: all.
	Classes []string `json:"classes,omitempty"`
	// The models that it may ask for: names, or prefixes followed by "*". Default: all.
	Models []string `json:"models,omitempty"`
	// Tenants of one workspace may name each other's stored items. Default: the tenant's name.
	Workspace string `json:"workspace,omitempty"`
	// Limits on what its answers may cost. Every model that it may use then needs a price. Default: none.
	Budgets []Budget `json:"budgets,omitempty"`
	// Limits on its requests and tokens. Default: none.
	RateLimits []RateLimit `json:"rate_limits,omitempty"`
}

// Requirement allows only targets whose label, or "region", has one of the values.
type Requirement struct {
	Key    string   `json:"key"`
	Values []string `json:"values"`
}

// Probe sets the small real inferences that test a target.
type Probe struct {
	// The time between probes. Default: 30s.
	Interval Duration `json:"interval,omitempty"`
	// "always", "suspect" (only after a failure) or "never", which also turns
	// off connection warming. Default: "always", or "suspect" for Ollama.
	When string `json:"when,omitempty"`
	// The text that a probe sends. Default: "Count from 1 to 5."
	Prompt string `json:"prompt,omitempty"`
}

// Hysteresis sets how a target leaves a class and returns to it.
type Hysteresis struct {
	// The number of consecutive bad observations that exclude a target. Default: 3.
	Enter *int `json:"enter,omitempty"`
	// The number of consecutive good observations that let it return. Default: 5.
	Recover *int `json:"recover,omitempty"`
	// The share of the objective inside which an observation is good. Default: 80%.
	RecoverBelow Share `json:"recover_below,omitempty"`
	// The least time for which a target stays out; may be 0s. Default: 30s.
	Dwell Duration `json:"dwell,omitempty"`
	// The time over which traffic returns; 0s returns it at once. Default: 60s.
	Ramp Duration `json:"ramp,omitempty"`
}

// Target is one place that can answer.
type Target struct {
	// The base URL that an SDK would be given, such as https://api.openai.com/v1.
	// It may have a query and {env.NAME} placeholders. Required.
	URL string `json:"url"`
	// Where the target stands. Default: the local region.
	Region string `json:"region,omitempty"`
	// A preset for apis, auth, cap_field, cold_start and resume: anthropic, azure, bedrock, bedrock_invoke,
	// foundry, gemini, generic, groq, llamacpp, ollama, openai, openrouter, sglang, tgi, vertex or vllm. Default: generic.
	Provider string `json:"provider,omitempty"`
	// The APIs spoken, among chat, completions, responses, embeddings and
	// messages. The first is probed until traffic shows another.
	APIs []string `json:"apis,omitempty"`
	// Also takes the callers' APIs that the target does not speak. Default: off.
	Translate *Translate `json:"translate,omitempty"`
	// "bearer", or the name of the header that carries the key.
	Auth string `json:"auth,omitempty"`
	// The field that limits a chat answer: max_tokens, max_completion_tokens or n_predict.
	CapField string `json:"cap_field,omitempty"`
	// How long an idle model may take to load; 0s means that it is always loaded.
	ColdStart Duration `json:"cold_start,omitempty"`
	// How the target continues a broken answer: "auto", "continue_final_message", "prefill" or "off".
	Resume string `json:"resume,omitempty"`
	// A name shared by targets that accept each other's provider-bound state. Default: none.
	StateGroup string `json:"state_group,omitempty"`
	// The target's key. Prefer {env.NAME} or {file.PATH}: a literal key shows in
	// the admin API. A file is reread while in use, so it can be rotated.
	// "passthrough" sends the caller's own key, and turns off probes.
	APIKey string `json:"api_key,omitempty"`
	// Gets short-lived credentials from the provider's cloud, in place of api_key.
	Credentials *CredentialOptions `json:"credentials,omitempty"`
	// Features that the target lacks, besides its provider's, such as "tool:web_search". A request that uses one passes it over.
	Lacks []string `json:"lacks,omitempty"`
	// Features that it has, though its provider's list says otherwise.
	Supports []string `json:"supports,omitempty"`
	// Values of anthropic-beta that are left out for this target, since they do not change the answer.
	DropBetas []string `json:"drop_betas,omitempty"`
	// Extra request headers. Values take the same placeholders as api_key.
	Headers map[string]string `json:"headers,omitempty"`
	// The servers behind the target. The URL then gives only the scheme, the Host header and the path. Default: none.
	Replicas *ReplicaOptions `json:"replicas,omitempty"`
	// The models served. At least one is required; the first is probed at start.
	Models []Model `json:"models,omitempty"`
	// Lower tiers are used first. Default: 0.
	Tier int `json:"tier,omitempty"`
	// The target's share of its tier. Default: 1.
	Weight *int `json:"weight,omitempty"`
	// Why traffic may come here from a better-placed target: any of "failure",
	// "full" and "slow". Default: all three.
	UseOn []string `json:"use_on,omitempty"`
	// The most requests at once. Default: learned from the time to first token.
	Capacity *int `json:"capacity,omitempty"`
	// Limits on what the target may cost. Each of its models then needs a price. Default: none.
	Budgets []Budget `json:"budgets,omitempty"`
	// The URL of the server's Prometheus metrics, read for queue gauges.
	Metrics string `json:"metrics,omitempty"`
	// URLs that must answer 2xx for the target to be used.
	DependsOn []string `json:"depends_on,omitempty"`
	// Facts that require rules can ask for.
	Labels map[string]string `json:"labels,omitempty"`
	// Overrides the app's probe settings, field by field.
	Probe *Probe `json:"probe,omitempty"`
	// The options of reverse_proxy's http transport: TLS trust, client certificates, timeouts.
	Transport *Transport `json:"transport,omitempty"`
}

// Model is what a target serves under one name.
type Model struct {
	// The name that clients send, or a prefix followed by "*". Exact names win.
	Name string `json:"name"`
	// The target's own name for the model. Default: the name that the client sent.
	Upstream string `json:"upstream,omitempty"`
	// The APIs spoken for this model. Default: the target's.
	APIs []string `json:"apis,omitempty"`
	// The most requests at once for this model. Default: no limit of its own.
	Capacity *int `json:"capacity,omitempty"`
	// The model's context window, in tokens. Default: unknown.
	ContextWindow *int `json:"context_window,omitempty"`
	// What a million tokens cost. Default: none, and nothing is counted.
	Price *Price `json:"price,omitempty"`
}

// Transport has the same JSON form as the transport of a stock reverse_proxy.
type Transport struct {
	// "http", which is also the default.
	Protocol string `json:"protocol,omitempty"`
	reverseproxy.HTTPTransport
}

// Class is one kind of traffic and what it is promised.
type Class struct {
	// Limits on the time to the first token, such as {"p95": "800ms"}.
	TTFT Objectives `json:"ttft,omitempty"`
	// Limits on the time to the end of the answer.
	Total Objectives `json:"total,omitempty"`
	// Limits on each answer's longest pause after its first token.
	TokenGap Objectives `json:"token_gap,omitempty"`
	// Who gets scarce slots; higher wins. Default: 0.
	Priority int `json:"priority,omitempty"`
	// The time that the network between client and proxy adds. Default: 0s.
	ClientNetwork Duration `json:"client_network,omitempty"`
	// Looser admission just after traffic shifts. Default: none.
	Transition *Transition `json:"transition,omitempty"`
	// Which slow requests get a backup: "streams", "all" (non-streamed calls too),
	// "replace" (cancels the late attempt first) or "off". Default: "streams".
	Hedge string `json:"hedge,omitempty"`
	// Whether requests may leave the local region: "allow", "opt_in" (by the
	// X-Failover request header) or "deny". Default: "allow".
	CrossRegion string `json:"cross_region,omitempty"`
	// Whether a fallback may be used before it has evidence: "allow" or "deny". Default: "allow".
	Unproven string `json:"unproven,omitempty"`
	// The most attempts for one request, backups included. Default: 3.
	MaxAttempts *int `json:"max_attempts,omitempty"`
	// The longest silence that an answer may keep. Default: 5m.
	StallTimeout Duration `json:"stall_timeout,omitempty"`
	// The longest that a request may take. Default: 30m.
	Timeout Duration `json:"timeout,omitempty"`
	// The longest that a stream's caller hears nothing, or "off". Default: 25s.
	Heartbeat Duration `json:"heartbeat,omitempty"`
	// Whether a session with signed or encrypted reasoning may leave a holder that is down: "move" or "stay". Default: "move".
	BoundReasoning string `json:"bound_reasoning,omitempty"`
	// What follows when an answer breaks after its first token: "error", "hold" (keeps
	// it back until complete) or "resume" (continues it elsewhere). Default: "resume".
	Midstream string `json:"midstream,omitempty"`
	// The most of one answer that "hold" keeps back. Default: 8MiB.
	HoldLimit Size `json:"hold_limit,omitempty"`
	// The service given when no target can meet the objectives. Default: none.
	Degrade *Degrade `json:"degrade,omitempty"`
	// Overrides the app's hysteresis, field by field.
	Hysteresis *Hysteresis `json:"hysteresis,omitempty"`
}

// Objectives maps a percentile, such as "p95" or "p99.9", to its limit.
type Objectives map[string]Duration

// Transition admits fallbacks against looser objectives just after a shift.
type Transition struct {
	// How long the looser objectives last. Required.
	Duration Duration `json:"duration"`
	// What the objectives are multiplied by; at least 1. Required.
	Factor float64 `json:"factor"`
}

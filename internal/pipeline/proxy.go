// Package pipeline takes one request all the way, in stages. Each stage takes what
// the earlier ones found and returns its own result, or the problem that ends the request:
//
//	identify  the header                 → caller   who asks
//	route     the method and path        → route    what is asked for
//	read      the body                   → payload  what is sent
//	classify  caller, request and rules  → terms    the class, and where it may go
//	bind      the state that it names    → terms    narrowed to who holds that
//	limits    the tenant and the terms   → tab      what is reserved of its budgets and rates
//	service   all these, as an input     → reply    by a contest of attempts, else down the ladder
//	record    the reply and the attempts → a record for logs, metrics and history
package pipeline

import (
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/exposure"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/pins"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// HandlerID is the Caddy module that calls a [Proxy].
const HandlerID = "http.handlers.llm_failover"

// Gateway is what all handlers of one configuration share.
type Gateway struct {
	Config  *config.Resolved
	Router  *admission.Router
	Clients map[string]*upstream.Client
	// Proxies lists the handlers.
	Proxies []*Proxy

	Memory   *memory.Budget
	Underway *Underway
	Modes    Modes
	Jobs     *jobs.Service
	Pins     *pins.Book
	// Book is nil without prices and limits.
	Book *spend.Book

	Log *zap.Logger
	// OnRequest is given each finished request, and may keep it.
	OnRequest func(*telemetry.Request)
	// OnDecision is told when degraded service begins or ends.
	OnDecision func(admission.Decision)
}

// These keep a fault that every request meets from flooding the log.
var (
	storeWarnings   = rate.Sometimes{Interval: time.Second}
	failureWarnings = rate.Sometimes{Interval: time.Second}
)

// Proxy serves the requests of one handler.
type Proxy struct {
	*Gateway
	Classify []ClassRule
	Require  []RequireRule
	// TenantFrom holds the placeholder that names the tenant, or is empty.
	TenantFrom string
	Pages      exposure.Pages
	// Pass holds the extra routes by their client path.
	Pass map[string]*wire.API

	// Name lets a job find its handler again in a later configuration.
	Name string
	// Within holds the matchers of the routes around the handler, outermost first.
	Within []caddyhttp.MatcherSets
	// Server and Forward carry jobs, which arrive on no connection. Forward is the handler's reverse_proxy.
	Server  *caddyhttp.Server
	Forward caddyhttp.Handler
	// Tracing is the nearest of Caddy's tracing handlers before this one, or nil. It gives jobs their spans.
	Tracing caddyhttp.MiddlewareHandler
}

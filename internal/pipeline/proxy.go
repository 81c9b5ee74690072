// Package pipeline takes one request all the way: it identifies, reads and
// classifies it, races attempts through reverse_proxy, degrades it when none
// can serve, and records how it went.
package pipeline

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/pins"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Gateway is what all handlers of one configuration share.
type Gateway struct {
	Config  *config.Resolved
	Router  *admission.Router
	Clients map[string]*upstream.Client
	// Proxies lists the handlers.
	Proxies []*Proxy

	Memory *memory.Budget
	Modes  Modes
	Jobs   *jobs.Service
	Pins   *pins.Book

	Log *zap.Logger
	// OnRequest is given each finished request, and may keep it.
	OnRequest func(*telemetry.Request)

	storeWarnings, failureWarnings seldom
}

// seldom keeps a fault that every request meets from flooding the log.
type seldom struct{ next atomic.Int64 }

func (s *seldom) Do(write func()) {
	const interval = 1 // seconds
	if now, next := time.Now().Unix(), s.next.Load(); now >= next && s.next.CompareAndSwap(next, now+interval) {
		write()
	}
}

// Proxy serves the requests of one handler.
type Proxy struct {
	*Gateway
	Classify []ClassRule
	Require  []RequireRule
	// TenantFrom holds the placeholder that names the tenant, or is empty.
	TenantFrom string
	// Pass holds the extra routes by their client path.
	Pass map[string]*wire.API

	// Name lets a job find its handler again in a later configuration.
	Name string
	// Within holds the matchers of the routes around the handler, outermost first.
	Within []caddyhttp.MatcherSets
	// Server and Forward carry jobs, which arrive on no connection. Forward is the handler's reverse_proxy.
	Server  *caddyhttp.Server
	Forward caddyhttp.Handler
}

// The headers that the proxy adds to a response, in canonical form.
const (
	headerTarget    = "Llm-Target"
	headerRegion    = "Llm-Region"
	headerClass     = "Llm-Class"
	headerAttempts  = "Llm-Attempts"
	headerRequestID = "Llm-Request-Id"
	headerDegraded  = "Llm-Degraded"
)

// call is one client request, or one run of a job.
type call struct {
	*Proxy
	writer   http.ResponseWriter
	original *http.Request
	next     caddyhttp.Handler
	replacer *caddy.Replacer
	caller

	// request holds no body: payload does, for as long as an attempt may need it.
	request *wire.Request
	payload payload
	rules   config.ClassRules
	terms   admission.Request
	// optedIn says that the caller allows other regions.
	optedIn bool

	contest
	reduction
	rescue
	record telemetry.Request
}

func (p *Proxy) newCall(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) *call {
	c := &call{Proxy: p, writer: w, original: r, next: next, replacer: r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)}
	// The id is made on first use, which must not happen in two attempts at once.
	c.record.ID, _ = c.replacer.GetString(placeholderUUID)
	c.record.Received = time.Now()
	c.replacer.Map(c.placeholder)
	return c
}

// Serve answers a request, calling next once for each attempt.
func (p *Proxy) Serve(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	c := p.newCall(w, r, next)
	defer c.end()
	w.Header()[headerRequestID] = []string{c.record.ID}
	problem, err := c.serve()
	if problem != nil {
		c.writeProblem(problem)
	}
	return err
}

// serve returns the problem that kept the request from every target, or a Caddy handler's error.
func (c *call) serve() (*wire.Problem, error) {
	if problem := c.identify(); problem != nil {
		return problem, nil
	}
	if problem := c.route(); problem != nil || c.request == nil {
		return problem, nil
	}
	// The objective's clock does not run while the client sends its body.
	c.record.Received = time.Now()
	if problem, err := c.classify(""); problem != nil || err != nil {
		return problem, err
	}
	if problem := c.bindToState(); problem != nil {
		return problem, nil
	}
	if repeated, problem := c.readJobWishes(); repeated || problem != nil {
		return problem, nil
	}
	ctx, cancel := context.WithTimeout(c.original.Context(), c.rules.Timeout)
	defer cancel()
	c.boundWrites(ctx)
	return c.answer(ctx)
}

// lastWriteTime is how long a client has, after a timeout, to take the error.
const lastWriteTime = 2 * time.Second

// boundWrites makes the timeout reach a client that has stopped reading, whose
// blocked write would otherwise keep its slot. The server's own write timeout is left in force.
func (c *call) boundWrites(ctx context.Context) {
	if deadline, _ := ctx.Deadline(); c.Server.WriteTimeout == 0 {
		// A writer that takes no deadline cannot be helped.
		_ = http.NewResponseController(c.writer).SetWriteDeadline(deadline.Add(lastWriteTime))
	}
}

// Package pipeline takes one request all the way: it reads and classifies it,
// races attempts through reverse_proxy, and answers for them when none can.
package pipeline

import (
	"context"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Fleet is what all handlers of one configuration share.
type Fleet struct {
	Config  *config.Resolved
	Router  *admission.Router
	Clients map[string]*upstream.Client
	Log     *zap.Logger
}

// Proxy serves the requests of one handler.
type Proxy struct {
	*Fleet
	Classify []ClassRule
	Require  []RequireRule
	// Pass holds the extra routes by their client path.
	Pass map[string]*wire.API
}

// The headers that the proxy adds to a response, in canonical form.
const (
	headerTarget    = "Llm-Target"
	headerRegion    = "Llm-Region"
	headerClass     = "Llm-Class"
	headerAttempts  = "Llm-Attempts"
	headerRequestID = "Llm-Request-Id"
)

// Serve answers a request, calling next once for each attempt.
func (p *Proxy) Serve(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	replacer := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	c := &call{Proxy: p, writer: w, original: r, next: next, replacer: replacer}
	// The id is made on first use, which must not happen in two attempts at once.
	c.id, _ = replacer.GetString(placeholderUUID)
	w.Header()[headerRequestID] = []string{c.id}

	api, problem := p.route(w, r)
	if problem == nil && api == nil {
		problem = p.serveModels(w, r)
	} else if problem == nil {
		c.request, problem = p.read(api, r)
	}
	if problem != nil {
		writeProblem(w, callersAPI(r), problem)
	}
	if c.request == nil {
		return nil
	}
	received := time.Now()
	replacer.Map(c.placeholder)
	terms, problem, err := c.classify()
	if err != nil {
		return err
	}
	w.Header()[headerClass] = []string{c.class}
	if problem != nil {
		writeProblem(w, api, problem)
		return nil
	}
	terms.Received = received
	ctx, cancel := context.WithTimeout(r.Context(), c.rules.Timeout)
	defer cancel()
	return c.race(ctx, terms)
}

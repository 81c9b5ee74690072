package pipeline

import (
	"context"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/exposure"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// input is what the stages before the service have found. The service only reads it.
type input struct {
	*Proxy
	id       string
	original *http.Request
	replacer *caddy.Replacer
	// prefix is what the site has taken off the path.
	prefix string

	caller caller
	// request holds no body: payload does, for as long as an attempt may need it.
	request *wire.Request
	payload *payload
	terms   terms
}

// call takes one client request, or one run of a job, through the stages.
type call struct {
	input
	reply   reply
	contest contest
	record  telemetry.Request
	// tab is nil unless something is counted for the tenant.
	tab *spend.Tab
	// watched is nil until the writes to the client are bounded.
	watched *watchedClient
	// answered is the winner, once the request is over.
	answered *attempt
}

func (p *Proxy) newCall(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) *call {
	c := &call{input: input{Proxy: p, original: r, replacer: r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)}}
	// The id is made on first use, which must not happen in two attempts at once.
	c.id, _ = c.replacer.GetString(placeholderUUID)
	path, _ := wire.CanonicalPath(r.URL.Path)
	c.reply.client, c.reply.api = w, wire.Likeliest(path, r.Header)
	c.contest.input, c.contest.reply, c.contest.next = &c.input, &c.reply, next
	c.record.ID, c.record.Received = c.id, time.Now()
	c.replacer.Map(c.placeholder)
	return c
}

// Serve answers a request, calling next once for each attempt.
func (p *Proxy) Serve(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if p.Pages.Share(w, r) {
		return nil
	}
	c := p.newCall(w, r, next)
	defer p.Underway.leave(c)
	defer c.end()
	w.Header()[headerRequestID] = []string{c.id}
	problem, err := c.serve()
	if err != nil && c.reply.heartbeat.opened && c.reply.status == 0 {
		// Caddy can no longer answer with the error, and a stream that just ends would pass for whole.
		problem = wire.NewProblem(http.StatusBadGateway, "upstream_bad_response", "No target gave a usable answer.")
	}
	if problem != nil {
		c.reply.problem(problem)
	}
	return err
}

// serve returns the problem that kept the request from every target, or a Caddy handler's error.
func (c *call) serve() (problem *wire.Problem, err error) {
	r := c.original
	if c.caller, problem = c.admit(r, c.replacer); problem != nil {
		return problem, nil
	}
	c.prefix, _ = exposure.StrippedPrefix(r)
	route, problem := c.route(r)
	switch {
	case problem != nil:
		return problem, nil
	case !route.allows(r.Method):
		return c.reply.wrongMethod(route.methods), nil
	case route.kind == toModels:
		return c.serveModels(&c.reply, c.caller, route.name), nil
	case route.kind == toJob:
		c.boundWrites(c.Config.Classes[config.DefaultClass])
		return serveJob(&c.input, &c.reply, route.name), nil
	}
	if problem := c.checkLimits(route); problem != nil {
		return problem, nil
	}
	if problem := c.take(route); problem != nil {
		return problem, nil
	}
	// The objective's clock does not run while the client sends its body.
	c.record.Received = time.Now()
	if problem, err := c.settle(""); problem != nil || err != nil {
		return problem, err
	}
	if problem := c.bind(c.Pins.Claim); problem != nil {
		return problem, nil
	}
	if problem := c.openTab(); problem != nil {
		return problem, nil
	}
	ctx, cancel := context.WithTimeout(c.Underway.enter(r.Context(), c), c.terms.rules.Timeout)
	defer cancel()
	c.boundWrites(c.terms.rules)
	return newService(&c.contest).answer(ctx)
}

// boundWrites keeps a client that reads slowly, or has stopped, from holding a slot or memory for ever.
func (c *call) boundWrites(rules config.ClassRules) {
	if c.Server.WriteTimeout == 0 {
		// A writer that takes no deadline cannot be helped.
		_ = http.NewResponseController(c.reply.client).SetWriteDeadline(time.Now().Add(rules.Timeout + lastWriteTime))
	}
	c.watched = watchClient(c.reply.client, rules.StallTimeout)
	c.reply.client = c.watched
}

// take reads the request that a route leads to a target.
func (c *call) take(route route) (problem *wire.Problem) {
	if route.stored != nil {
		c.payload = &payload{request: route.stored}
	} else if c.payload, problem = c.read(c.original, route); problem != nil {
		return problem
	}
	c.request = c.payload.request.WithoutBody()
	c.reply.api = c.request.API
	return nil
}

// settle gives the request its terms, under the class given if there is one. An error is a matcher's.
func (c *call) settle(class string) (problem *wire.Problem, err error) {
	if class == "" {
		if class, err = c.classify(c.original); err != nil {
			return nil, err
		}
	}
	// The matchers of require may read the class.
	c.terms = c.newTerms(class, c.request.Model)
	c.terms.describe(c.request, c.caller, c.record.Received)
	c.reply.client.Header()[headerClass] = []string{class}
	if c.terms.Requirements, err = c.requirementsOf(c.original); err != nil {
		return nil, err
	}
	if problem := c.terms.applyFailoverHeader(c.original.Header); problem != nil {
		return problem, nil
	}
	if problem := c.terms.applyTenant(c.caller.tenant); problem != nil {
		return problem, nil
	}
	c.terms.Unfit = c.unfit(c.terms.Request)
	return c.terms.checkReroute(c.request, c.caller.tenant), nil
}

// bind narrows the terms to the targets that hold the state which the request names.
func (c *call) bind(locate locator) (problem *wire.Problem) {
	c.terms.Only, problem = c.bindToState(locate)
	if c.terms.Model == "" && len(c.terms.Only) > 0 {
		c.terms.Model = c.anyModelAt(c.terms.Only[0], c.terms.API)
	}
	return problem
}

// end completes the record and hands it on. It also runs when the response is aborted.
func (c *call) end() {
	c.watched.stop()
	c.payload.drop()
	c.answered = c.contest.winner
	c.closeTab()
	if c.request == nil && c.reply.status < http.StatusBadRequest || c.record.Job && len(c.contest.attempts) == 0 {
		return // it asked for a list of models or about a job, or a job found no room
	}
	complete(&c.record, &c.contest)
	// The copy keeps a stored record from holding the whole call in memory.
	record := c.record
	c.original.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields).Set(zap.Object("llm", &record))
	c.OnRequest(&record)
}

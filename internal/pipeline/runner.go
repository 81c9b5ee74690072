package pipeline

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// proxyFor returns the handler that accepted a job. If that is gone, another
// carries the job, without the rules that were written for its own traffic.
func (g *Gateway) proxyFor(job jobs.Terms) *Proxy {
	if at := slices.IndexFunc(g.Proxies, func(p *Proxy) bool { return p.Name == job.Route && p.Forward != nil }); at >= 0 {
		return g.Proxies[at]
	}
	if at := slices.IndexFunc(g.Proxies, func(p *Proxy) bool { return p.Forward != nil }); at >= 0 {
		other := g.Proxies[at]
		return &Proxy{Gateway: g, Pass: other.Pass, Server: other.Server, Forward: other.Forward, Tracing: other.Tracing}
	}
	return nil
}

// HasRoom implements jobs.Runner.
func (g *Gateway) HasRoom(job jobs.Terms) bool {
	p := g.proxyFor(job)
	if p == nil {
		return false
	}
	_, terms, problem := p.jobTerms(job)
	api := p.apiAt(job.Path)
	if api != nil {
		terms.API, terms.Untimed = api.Name, api.Auxiliary
	}
	if api == nil || problem != nil || g.Router.Home(terms.Request) == "" {
		// The job is run to be told so, unless an instance with another configuration or region may yet take it.
		return !g.Config.Store.Shared()
	}
	return !g.limitsHold(job) && g.Router.HasRoom(terms.Request, time.Now())
}

// OpenAccount implements jobs.Runner.
func (g *Gateway) OpenAccount() *memory.Account { return g.Memory.Account(g.Config.MaxMemory) }

// Run implements jobs.Runner. It takes the job through the pipeline of live requests, without the ladder.
func (g *Gateway) Run(ctx context.Context, job jobs.Submission) jobs.Result {
	p := g.proxyFor(job.Terms)
	if p == nil {
		return jobs.Result{Verdict: jobs.NoRoom}
	}
	w := &resultWriter{ctx: ctx, room: job.Memory, header: make(http.Header)}
	r := &http.Request{
		Method: http.MethodPost, URL: &url.URL{Path: job.Path, RawQuery: job.Query}, Host: job.Host, Header: forwardedOf(job.Header, nil),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, RemoteAddr: "0.0.0.0:0",
		Body: http.NoBody,
	}
	r = caddyhttp.PrepareRequest(r.WithContext(ctx), caddy.NewReplacer(), w, p.Server)
	if p.Tracing == nil {
		return p.run(w, r, job)
	}
	// The request's trace ended long ago, so the run begins its own.
	for _, name := range (propagation.TraceContext{}).Fields() {
		r.Header.Del(name)
	}
	var result jobs.Result
	_ = p.Tracing.ServeHTTP(w, r, caddyhttp.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) error { // it returns this function's error
		telemetry.LinkJob(r.Context(), job.Header)
		result = p.run(w, r, job)
		return nil
	}))
	return result
}

func (p *Proxy) run(w *resultWriter, r *http.Request, job jobs.Submission) jobs.Result {
	c := p.newCall(w, r, p.Forward)
	c.record.Job = true
	defer c.end()

	verdict, problem := c.runJob(job)
	if w.overflowed {
		verdict, problem = jobs.Done, wire.NewProblem(http.StatusBadGateway, "result_too_large", "The answer is larger than the %d MiB that a job can keep.", largestResult>>20)
	}
	if problem != nil {
		w.body = nil
		w.header.Del("Content-Length")
		c.reply.problem(problem)
	}
	return jobs.Result{Verdict: verdict, Status: c.reply.status, Body: w.body, RetryAfter: wire.RetryAfter(w.header, time.Now())}
}

func (c *call) runJob(job jobs.Submission) (jobs.Verdict, *wire.Problem) {
	if problem := c.admitJob(job); problem != nil {
		return jobs.Done, problem
	}
	if c.openTab() != nil {
		return jobs.NoRoom, nil
	}
	ctx, cancel := context.WithTimeout(c.original.Context(), c.terms.rules.Timeout)
	defer cancel()
	return c.contest.runJob(ctx)
}

// runJob is the service of a job: one race, with no ladder and no last resort.
func (c *contest) runJob(ctx context.Context) (jobs.Verdict, *wire.Problem) {
	race := c.begin(c.terms.Request)
	last := c.run(ctx, race)
	race.Close(time.Now())
	switch w := c.winner; {
	case w != nil && (w.panicked != nil || w.err != nil):
		return jobs.Retry, wire.NewProblem(http.StatusBadGateway, "upstream_cut", "The answer is incomplete: target %s broke off.", w.client.Name)
	case w != nil:
		return jobs.Done, nil
	}
	problem, _ := c.conclude(ctx, last) // only a winner gives an error
	switch {
	case c.attempts.requestIsAtFault(last):
		return jobs.Done, problem
	case c.reply.sent.Load() == 0:
		return jobs.NoRoom, nil
	case !slices.ContainsFunc(c.attempts, (*attempt).mayHaveBeenRun):
		return jobs.TurnedAway, problem
	}
	return jobs.Retry, problem
}

// mayHaveBeenRun is false if the target was out of reach, or would not look at the request.
func (a *attempt) mayHaveBeenRun() bool {
	if a.failure == nil {
		return a.answer != nil
	}
	switch a.failure.Cause {
	case wire.RateLimited, wire.Overloaded, wire.OutOfCredit, wire.BadKey:
		return false
	}
	return !a.trace.Connected.IsZero()
}

// admitJob takes a job through the stages before the service.
func (c *call) admitJob(job jobs.Submission) (problem *wire.Problem) {
	if c.caller, c.terms, problem = c.jobTerms(job.Terms); problem != nil {
		return problem
	}
	route, problem := c.route(c.original)
	if problem != nil {
		return problem
	}
	// The body is charged to the job's account already.
	request, problem := readRequest(route, job.Body)
	if problem != nil {
		return problem
	}
	c.payload, c.request, c.reply.api = &payload{request: request}, request.WithoutBody(), request.API
	c.terms.describe(c.request, c.caller, c.record.Received)
	c.terms.Unfit = c.unfit(c.terms.Request)
	return c.terms.checkReroute(c.request, c.caller.tenant)
}

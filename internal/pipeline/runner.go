package pipeline

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// largestResult bounds the answer that a job keeps.
const largestResult = 64 << 20

// proxyFor returns the handler that accepted a job. If that is gone, another
// carries the job, without the rules that were written for its own traffic.
func (g *Gateway) proxyFor(job jobs.Terms) *Proxy {
	if at := slices.IndexFunc(g.Proxies, func(p *Proxy) bool { return p.Name == job.Route && p.Forward != nil }); at >= 0 {
		return g.Proxies[at]
	}
	if at := slices.IndexFunc(g.Proxies, func(p *Proxy) bool { return p.Forward != nil }); at >= 0 {
		other := g.Proxies[at]
		return &Proxy{Gateway: g, Pass: other.Pass, Server: other.Server, Forward: other.Forward}
	}
	return nil
}

// classOf is the job's class, or the default one if that is gone.
func (g *Gateway) classOf(job jobs.Terms) string {
	if _, exists := g.Config.Classes[job.Class]; !exists {
		return config.DefaultClass
	}
	return job.Class
}

// restrict adds what a job was accepted under to what its class and handler demand today.
// Rules with matchers are not run again: what they read of the request is not stored.
func (p *Proxy) restrict(terms *admission.Request, job jobs.Terms) {
	terms.Background, terms.NoFailover, terms.Only = true, job.NoFailover, job.Only
	terms.SameRegion = job.SameRegion || staysInRegion(p.Config.Classes[terms.Class].CrossRegion, job.OptedIn)
	terms.Requirements = append(terms.Requirements, job.Requirements...)
	for _, rule := range p.Require {
		if len(rule.Match) == 0 {
			terms.Requirements = append(terms.Requirements, rule.Requirement)
		}
	}
}

// HasRoom implements jobs.Runner.
func (g *Gateway) HasRoom(job jobs.Terms) bool {
	p := g.proxyFor(job)
	if p == nil {
		return false
	}
	terms := admission.Request{Class: g.classOf(job), Model: job.Model}
	api, tenant := p.apiAt(job.Path), g.Config.Tenants[job.Tenant]
	if api != nil {
		terms.API, terms.Untimed = api.Name, api.Auxiliary
	}
	p.restrict(&terms, job)
	allowed := job.Tenant == ""
	if tenant != nil {
		terms.Requirements = append(terms.Requirements, tenant.Requirements...)
		allowed = tenant.AllowsClass(terms.Class) && tenant.AllowsModel(terms.Model)
	}
	if api == nil || !allowed || g.Router.Home(terms) == "" {
		// The job is run to be told so, unless an instance with another configuration or region may yet take it.
		return !g.Config.Store.Shared()
	}
	return g.Router.HasRoom(terms, time.Now())
}

// Run implements jobs.Runner. It takes the job through the pipeline of live requests, without the ladder.
func (g *Gateway) Run(ctx context.Context, job jobs.Submission) jobs.Result {
	p := g.proxyFor(job.Terms)
	if p == nil {
		return jobs.Result{Verdict: jobs.NoRoom}
	}
	w := &resultWriter{header: make(http.Header)}
	r := &http.Request{
		Method: http.MethodPost, URL: &url.URL{Path: job.Path, RawQuery: job.Query}, Host: job.Host, Header: forwardedOf(job.Header, nil),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, RemoteAddr: "0.0.0.0:0",
		Body: io.NopCloser(bytes.NewReader(job.Body)), ContentLength: int64(len(job.Body)),
	}
	c := p.newCall(w, caddyhttp.PrepareRequest(r.WithContext(ctx), caddy.NewReplacer(), w, p.Server), p.Forward)
	c.record.Job = true
	defer c.end()

	verdict, problem := c.runJob(job.Terms)
	if w.overflowed {
		verdict, problem = jobs.Done, wire.NewProblem(http.StatusBadGateway, "result_too_large", "The answer is larger than the %d MiB that a job can keep.", largestResult>>20)
	}
	if problem != nil {
		w.body.Reset()
		c.writeProblem(problem)
	}
	return jobs.Result{Verdict: verdict, Status: c.record.Status, Body: w.body.Bytes(), RetryAfter: wire.RetryAfter(w.header, time.Now())}
}

func (c *call) runJob(job jobs.Terms) (jobs.Verdict, *wire.Problem) {
	if problem := c.admitJob(job); problem != nil {
		if problem.Code == codeNoMemory {
			return jobs.NoRoom, nil
		}
		return jobs.Done, problem
	}
	ctx, cancel := context.WithTimeout(c.original.Context(), c.rules.Timeout)
	defer cancel()
	race := c.begin(c.terms)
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
	case c.requestIsAtFault(last):
		return jobs.Done, problem
	case c.sent.Load() == 0:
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

// admitJob holds a job against today's policy.
func (c *call) admitJob(job jobs.Terms) *wire.Problem {
	if job.Tenant != "" {
		if problem := c.actAs(job.Tenant); problem != nil {
			return problem
		}
	}
	if problem := c.route(); problem != nil {
		return problem
	}
	c.setClass(c.classOf(job))
	c.restrict(&c.terms, job)
	return c.applyTenant()
}

// resultWriter keeps a job's response.
type resultWriter struct {
	header     http.Header
	body       bytes.Buffer
	overflowed bool
}

func (w *resultWriter) Header() http.Header { return w.header }

func (*resultWriter) WriteHeader(int) {}

func (*resultWriter) Flush() {}

func (w *resultWriter) Write(p []byte) (int, error) {
	if w.body.Len()+len(p) > largestResult {
		w.overflowed = true
		return 0, errors.New("the result is too large")
	}
	return w.body.Write(p)
}

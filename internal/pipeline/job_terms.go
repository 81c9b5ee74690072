package pipeline

import (
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// storedTerms are what a job is accepted under. It reports whether any target could run the job.
func (in *input) storedTerms(request admission.Request) (_ jobs.Terms, runnable bool) {
	request.Credential, request.PromptTokens = 0, in.request.PromptTokens
	if here := in.Config.Policy.LocalRegion; request.SameRegion && here != "" {
		// Another instance, or a later configuration, may stand in another region.
		request.Requirements = append(slices.Clip(request.Requirements), admission.Requirement{Key: "region", Values: []string{here}})
	}
	request.Only = in.ableToTake(request)
	return jobs.Terms{
		Route: in.Name, Tenant: in.caller.name(), Class: request.Class, Model: request.Model, Path: wire.Prefix + in.request.API.Path,
		Priority: in.terms.rules.Admission.Priority, Requirements: request.Requirements, SameRegion: request.SameRegion, OptedIn: in.terms.optedIn,
		NoFailover: request.NoFailover, Only: request.Only,
	}, in.Router.Home(request) != ""
}

// ableToTake narrows a request's targets to those that have its features and a window for its prompt. Jobs with
// equal terms share a queue, in which one that needs more would hold up the rest.
func (g *Gateway) ableToTake(request admission.Request) []string {
	targets := g.Router.Explain(request, time.Now()).Targets
	fitting := slices.DeleteFunc(slices.Clone(targets), func(a admission.Assessment) bool {
		return a.Verdicts[0].Code == "context_window" || request.Unfit[a.Target] != ""
	})
	if len(fitting) == len(targets) {
		return request.Only
	}
	return g.targetsThat(request.Only, func(client *upstream.Client) bool {
		return slices.ContainsFunc(fitting, func(a admission.Assessment) bool { return a.Target == client.Name })
	})
}

// jobTerms is the policy of a job: what it was accepted under, and what its class, tenant and handler
// demand today. Rules with matchers are not run again: what they read of the request is not stored.
func (p *Proxy) jobTerms(job jobs.Terms) (caller caller, t terms, problem *wire.Problem) {
	if job.Tenant != "" {
		if caller, problem = p.tenantCaller(job.Tenant, ""); problem != nil {
			return caller, t, problem
		}
	}
	class := job.Class
	if _, exists := p.Config.Classes[class]; !exists {
		class = config.DefaultClass
	}
	t = p.newTerms(class, job.Model)
	t.Background, t.NoFailover, t.SameRegion, t.Only, t.optedIn = true, job.NoFailover, job.SameRegion, job.Only, job.OptedIn
	t.applyRegionRule()
	t.Requirements = slices.Clone(job.Requirements)
	for _, rule := range p.Require {
		if len(rule.Match) == 0 {
			t.Requirements = append(t.Requirements, rule.Requirement)
		}
	}
	problem = t.applyTenant(caller.tenant)
	return caller, t, problem
}

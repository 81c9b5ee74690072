package pipeline

import (
	"fmt"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
)

// Obstacle implements jobs.Runner. It gives the sentence of the best-placed target that could run the job.
func (g *Gateway) Obstacle(job jobs.Terms) string {
	if g.HasRoom(job) {
		return ""
	}
	p := g.proxyFor(job)
	if p == nil {
		return "this configuration has no llm_proxy"
	}
	_, terms, problem := p.jobTerms(job)
	if api := p.apiAt(job.Path); api != nil && problem == nil {
		terms.API, terms.Untimed = api.Name, api.Auxiliary
		for _, target := range g.Router.Explain(terms.Request, time.Now()).Targets {
			i := slices.IndexFunc(target.Verdicts, func(v admission.Verdict) bool { return v.Code != "" })
			if i < 0 {
				return "" // room has come since
			}
			if v := target.Verdicts[i]; v.Gate != admission.GatePolicy || v.Code == "drained" || v.Code == "budget" || v.Code == "budget_reserved" {
				return fmt.Sprintf("%s fails %s: %s", target.Target, v.Gate, v.Reason)
			}
		}
	}
	return "no target of this instance may run them"
}

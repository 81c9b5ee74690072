package admission

import (
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// What some tests see beyond the API. The simulator uses none of it.

const (
	HoldTime   = limit.LongestPause
	MinSamples = latency.MinSamples
	MostProbes = mostProbes
	MostQuotas = 256
	RecentUse  = recentUse
	SlotPoll   = slotPoll
	StallRun   = stallRun
)

func (a *Attempt) IsLate() bool { return a.late }

func (a *Attempt) IsReduced() bool { return a.reduced }

func (l *Ledger) StateKept() int { return len(l.servers.items) + len(l.healths.items) }

func (l *Ledger) Waiters() int { return len(slices.Collect(l.waiters.All())) }

func (r *Race) IsPlain() bool { return r.granted.Attempt == nil && r.q.looser == nil }

func (r *Router) IsDrained(target string) bool { return *r.target(target).drained }

func (r *Router) firstDeployment(model string) *deployment {
	return r.route(&Request{Class: r.classes[0].Name, Model: model}).backends[0].deployment
}

func (r *Router) KnowsNormalTime(model string) bool {
	return r.firstDeployment(model).normal[firstToken].Samples() > 0
}

func (r *Router) QuotasKept() int { return r.targets[0].backends[0].quotas.Len() }

func (r *Router) RampPosition(target string, conversation uint64) float64 {
	return stats.UnitHash(conversation, ^r.target(target).seed)
}

func (r *Router) WaitersAndJobs(target string) (waiters, jobs int) {
	return r.target(target).slots.Waiters(), r.target(target).jobs.Running()
}

func UnjudgedPasses() bool {
	var c candidate
	return c.fits() || c.admitted() || c.available()
}

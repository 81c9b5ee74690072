package pipeline

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// checkLimits turns a tenant away before its body is read, so that its flood takes no memory from others.
func (c *call) checkLimits(route route) *wire.Problem {
	tenant := c.Book.Tenant(c.caller.name())
	if tenant == nil {
		return nil
	}
	return c.refuse(tenant.Check(spend.Order{Free: route.stored != nil || route.api.Free()}, time.Now()))
}

// openTab counts the request against its tenant's limits, and reserves for it.
func (c *call) openTab() *wire.Problem {
	tenant := c.Book.Tenant(c.caller.name())
	if tenant == nil {
		return nil
	}
	t := &c.terms
	order := spend.Order{Size: spend.Size{PromptTokens: t.PromptTokens, MaxOutput: t.MaxOutput, Answers: t.Answers}, Free: t.Free, Job: t.Background}
	if tenant.HasBudget() {
		for name, target := range c.Config.Spend.Targets {
			order.Price = order.Price.Max(target.Prices[c.Config.Endpoints[name].Pattern(t.Model)])
		}
	}
	tab, refusal := tenant.Open(order, time.Now())
	c.tab = tab
	return c.refuse(refusal)
}

// refuse sets the headers that go with a refusal, if there is one.
func (c *call) refuse(refusal *spend.Refusal) *wire.Problem {
	if refusal == nil {
		return nil
	}
	c.reply.api.SetAllowances(c.reply.client.Header(), refusal.Requests, refusal.Tokens, time.Now())
	c.reply.outcome = telemetry.Refused
	return refusal.Problem
}

// closeTab charges the tenant, and enters the costs in the record.
func (c *call) closeTab() {
	callers := c.contest.callersBill()
	c.record.Cost, c.record.ExtraCost = callers.cost, c.contest.extraCost(callers)
	if c.tab != nil {
		c.tab.Close(callers.cost, callers.usage, callers.purpose, time.Now())
	}
}

// limitsHold reports a job that must wait for its tenant's limits.
func (g *Gateway) limitsHold(job jobs.Terms) bool {
	tenant := g.Book.Tenant(job.Tenant)
	return tenant != nil && tenant.Check(spend.Order{Job: true}, time.Now()) != nil
}

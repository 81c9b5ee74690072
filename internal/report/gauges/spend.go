package gauges

import "github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"

// Each series has a target or a tenant, and the other label is empty.
var (
	periodCost  = describe("period_cost", "What the whole fleet has spent in the present hour, day or month.", "target", "tenant", "period")
	budgetLimit = describe("budget_limit", "The amount of a budget.", "target", "tenant", "period")
	budgetLeft  = describe("budget_left", "What is left of a budget in its present period.", "target", "tenant", "period")
)

func (s scrape) spend(report *spend.Report) {
	if report == nil {
		return
	}
	for _, target := range report.Targets {
		s.statement(target, target.Name, "")
	}
	for _, tenant := range report.Tenants {
		s.statement(tenant, "", tenant.Name)
	}
}

func (s scrape) statement(of spend.Statement, target, tenant string) {
	s.gauge(periodCost, of.Hour.Float(), target, tenant, string(spend.Hour))
	s.gauge(periodCost, of.Day.Float(), target, tenant, string(spend.Day))
	s.gauge(periodCost, of.Month.Float(), target, tenant, string(spend.Month))
	for _, budget := range of.Budgets {
		s.gauge(budgetLimit, budget.Limit.Float(), target, tenant, string(budget.Per))
		s.gauge(budgetLeft, budget.Left.Float(), target, tenant, string(budget.Per))
	}
}

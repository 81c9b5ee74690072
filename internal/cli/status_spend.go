package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
)

// shownSpenders bounds the targets, and the tenants, that are listed without --all.
const shownSpenders = 4

func drawBudgetAlerts(s *screen, report status.Report) {
	if report.Spend == nil {
		return
	}
	budgets := map[string][]string{}
	note := func(kind string, statements []spend.Statement) {
		for _, statement := range statements {
			for _, b := range statement.Budgets {
				budgets[b.State] = append(budgets[b.State], fmt.Sprintf("%s %s (%s, renews in %s)", kind, statement.Name, describeBudget(b), ago(report.At, b.Renews)))
			}
		}
	}
	note("target", report.Spend.Targets)
	note("tenant", report.Spend.Tenants)
	for _, state := range []string{spend.StateSpent, spend.StateLow} {
		if len(budgets[state]) > 0 {
			alert(s, "BUDGET "+strings.ToUpper(state), "%s", someOf(budgets[state]))
		}
	}
}

func describeBudget(b spend.BudgetState) string {
	return fmt.Sprintf("%s left of %s per %s", b.Left.Short(), b.Limit, b.Per)
}

func drawSpend(s *screen, report *spend.Report, all bool) {
	if report == nil {
		return
	}
	s.gap()
	s.para("", "Spend, by the calendar in UTC")
	drawStatements(s, "target", report.Targets, len(report.Targets) > 0, all)
	drawStatements(s, "tenant", report.Tenants, len(report.Targets) > 0, all)
}

// drawStatements starts with those that have spent most.
func drawStatements(s *screen, kind string, statements []spend.Statement, priced, all bool) {
	statements = slices.Clone(statements)
	slices.SortStableFunc(statements, func(a, b spend.Statement) int { return cmp.Compare(b.Month, a.Month) })
	for i, statement := range statements {
		if i == shownSpenders && !all {
			s.para("  ", "and %d more (--all shows them)", len(statements)-i)
			return
		}
		var parts []string
		if priced {
			parts = append(parts, describeSpend(statement))
		}
		for _, b := range statement.Budgets {
			parts = append(parts, describeBudget(b))
		}
		for _, r := range statement.RateLimits {
			parts = append(parts, fmt.Sprintf("%d of %d %s this %s", r.Used, r.Limit, r.Unit, r.Per))
		}
		s.para("  "+kind+" "+statement.Name+": ", "%s", strings.Join(parts, "; "))
	}
}

func describeSpend(of spend.Statement) string {
	var parts []string
	add := func(name string, amount money.Amount) {
		if amount > 0 {
			parts = append(parts, name+" "+amount.Short())
		}
	}
	for _, purpose := range spend.Purposes {
		add(string(purpose)+"s", of.Purposes[purpose])
	}
	add("of all that, estimated", of.Estimated)
	text := fmt.Sprintf("%s this hour, %s today, %s this month", of.Hour.Short(), of.Day.Short(), of.Month.Short())
	if len(parts) > 0 {
		text += " (" + strings.Join(parts, ", ") + ")"
	}
	return text
}

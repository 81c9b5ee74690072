package spend

import (
	"maps"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Book applies one plan to a ledger. A nil Book has no targets and no tenants.
type Book struct {
	targets map[string]*Target
	tenants map[string]*Tenant
	// limits has every counter of the book.
	limits map[*counter]int64
}

// Open returns nil for a plan with no price and no limit. It changes no count.
func (l *Ledger) Open(plan Plan) *Book {
	b := &Book{targets: make(map[string]*Target), tenants: make(map[string]*Tenant), limits: make(map[*counter]int64)}
	floors := classFloors(plan.Priorities)
	for name, target := range plan.Targets {
		b.targets[name] = &Target{purse: b.newPurse(l, l.account("target/"+name), target.Budgets, Purposes), prices: target.Prices, floors: floors}
	}
	for name, tenant := range plan.Tenants {
		if len(plan.Targets) == 0 && len(tenant.Rates) == 0 {
			continue
		}
		t := &Tenant{name: name, purse: b.newPurse(l, l.account("tenant/"+name), tenant.Budgets, []Purpose{Answer, Job})}
		for _, rate := range tenant.Rates {
			t.rates = append(t.rates, b.newMeter(l, t.account, string(rate.Unit), rate.Unit, rate.Per, int64(rate.Count)*perCount))
		}
		b.tenants[name] = t
	}
	if len(b.limits) == 0 {
		return nil
	}
	return b
}

func (b *Book) newMeter(l *Ledger, a *account, label string, unit Unit, period Period, limit int64) meter {
	m := meter{l.counter(a, label, unit, period), limit}
	b.limits[m.counter] = limit
	return m
}

// Target is nil for one with no price.
func (b *Book) Target(name string) *Target {
	if b == nil {
		return nil
	}
	return b.targets[name]
}

// Fund returns a policy in which each target that has a budget has its purse.
func (b *Book) Fund(policy admission.Policy) admission.Policy {
	policy.Targets = slices.Clone(policy.Targets)
	for i := range policy.Targets {
		if t := b.Target(policy.Targets[i].Name); t != nil && t.HasBudget() {
			policy.Targets[i].Purse = t
		}
	}
	return policy
}

// Tenant is nil for one of which nothing is counted.
func (b *Book) Tenant(name string) *Tenant {
	if b == nil {
		return nil
	}
	return b.tenants[name]
}

// purse is the money of one target or tenant.
type purse struct {
	*account
	// totals counts every period, so that a budget which is added later knows what has been spent. budgets are those with a limit.
	totals, budgets []meter
	// These count the month.
	purposes  map[Purpose]meter
	estimated meter
}

func (b *Book) newPurse(l *Ledger, a *account, budgets []Budget, purposes []Purpose) purse {
	p := purse{account: a, purposes: make(map[Purpose]meter), estimated: b.newMeter(l, a, "estimated", Money, Month, 0)}
	// The longest comes first: of several that are spent, it says how long to wait.
	for _, period := range []Period{Month, Day, Hour} {
		var limit money.Amount
		if i := slices.IndexFunc(budgets, func(budget Budget) bool { return budget.Per == period }); i >= 0 {
			limit = budgets[i].Amount
		}
		m := b.newMeter(l, a, string(Money), Money, period, int64(limit))
		p.totals = append(p.totals, m)
		if limit > 0 {
			p.budgets = append(p.budgets, m)
		}
	}
	for _, purpose := range purposes {
		p.purposes[purpose] = b.newMeter(l, a, string(purpose), Money, Month, 0)
	}
	return p
}

// HasBudget reports whether any period has a limit.
func (p *purse) HasBudget() bool { return len(p.budgets) > 0 }

// pay needs the lock.
func (p *purse) pay(cost money.Amount, usage wire.Usage, purpose Purpose, now time.Time) {
	for _, m := range p.totals {
		m.add(int64(cost), now)
	}
	p.purposes[purpose].add(int64(cost), now)
	if usage.Estimated {
		p.estimated.add(int64(cost), now)
	}
	p.longestAnswer = max(p.longestAnswer, usage.Output)
}

// Size is what is known of a request before it is sent.
type Size struct {
	// PromptTokens is an estimate. MaxOutput is 0 when the caller set no limit.
	PromptTokens, MaxOutput int
	// Answers counts the texts asked for. It is 0 for embeddings.
	Answers int
}

const (
	// promptMargin allows for text that takes more tokens than its estimate.
	promptMargin = 2
	// AssumedOutput is reserved for an answer with no limit, until a longer one has been seen.
	AssumedOutput = 4096
	// mostTokens keeps a caller's numbers far from overflow.
	mostTokens = 1 << 24
)

func (s Size) output(unlimited int) int {
	if s.MaxOutput > 0 {
		unlimited = s.MaxOutput
	}
	return min(unlimited, mostTokens) * min(s.Answers, mostTokens)
}

// mostCost is what a request is not expected to exceed. It needs the lock.
func (p *purse) mostCost(price money.Price, size Size) int64 {
	price.Input = max(price.Input, price.CacheRead, price.CacheWrite)
	return int64(price.Of(money.Tokens{Input: promptMargin * size.PromptTokens, Output: size.output(max(AssumedOutput, p.longestAnswer))}))
}

// classFloors gives the part of a budget that each class leaves to higher
// priorities: lowFloor for the lowest, and less in even steps to none.
func classFloors(priorities map[string]int) map[string]int64 {
	levels := slices.Compact(slices.Sorted(maps.Values(priorities)))
	floors := make(map[string]int64)
	for class, priority := range priorities {
		if above := len(levels) - 1 - slices.Index(levels, priority); above > 0 {
			floors[class] = lowFloor * int64(above) / int64(len(levels)-1)
		}
	}
	return floors
}

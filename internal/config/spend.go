package config

import (
	"cmp"
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
)

// Money is an amount of the operator's one currency, such as "2.50" or 2.5.
type Money string

// UnmarshalJSON accepts a string or a number.
func (m *Money) UnmarshalJSON(data []byte) error { return decodeText(data, (*string)(m)) }

// Price is what a million tokens of each kind cost.
type Price struct {
	// Input that no cache had a part in. Required.
	Input Money `json:"input"`
	// Output, reasoning included. Required.
	Output Money `json:"output"`
	// Input that is read from the provider's prompt cache. Default: the price of input.
	CacheRead Money `json:"cache_read,omitempty"`
	// Input that is written to that cache. Default: the price of input.
	CacheWrite Money `json:"cache_write,omitempty"`
}

// Budget bounds the money spent in each period of the calendar, in UTC.
type Budget struct {
	Amount Money `json:"amount"`
	// "hour", "day" or "month".
	Per string `json:"per"`
}

// RateLimit bounds a tenant's requests or tokens in each period of the calendar, in UTC.
type RateLimit struct {
	Count int `json:"count"`
	// "requests" or "tokens", which are input and output together.
	Unit string `json:"unit"`
	// "second", "minute", "hour" or "day".
	Per string `json:"per"`
}

// resolveSpend needs the targets, classes and tenants to be resolved.
func (o *Options) resolveSpend(c checker, r *Resolved) {
	r.Spend = spend.Plan{Targets: make(map[string]spend.TargetPlan), Tenants: make(map[string]spend.TenantPlan), Priorities: make(map[string]int)}
	for _, class := range r.Policy.Classes {
		r.Spend.Priorities[class.Name] = class.Priority
	}
	for _, name := range sortedKeys(o.Targets) {
		if plan := o.Targets[name].spendPlan(c.at("targets").key(name).about("target", name)); len(plan.Prices) > 0 {
			r.Spend.Targets[name] = plan
		}
	}
	for _, name := range sortedKeys(o.Tenants) {
		at, tenant := c.at("tenants").key(name).about("tenant", name), o.Tenants[name]
		r.Spend.Tenants[name] = spend.TenantPlan{Budgets: at.at("budgets").budgets(tenant.Budgets), Rates: at.at("rate_limits").rates(tenant.RateLimits)}
		if len(tenant.Budgets) > 0 {
			o.wantPricesFor(at.at("budgets"), tenant)
		}
	}
}

func (t Target) spendPlan(c checker) spend.TargetPlan {
	plan := spend.TargetPlan{Prices: make(map[string]money.Price), Budgets: c.at("budgets").budgets(t.Budgets)}
	for i, m := range t.Models {
		at := c.at("models").index(i)
		if m.Price != nil {
			plan.Prices[m.Name] = m.Price.resolve(at.about("model", m.Name).at("price"))
		} else if len(t.Budgets) > 0 {
			at.failf("model %s has no price, so the budget could not count it; add price INPUT OUTPUT, or price 0 0 if it is free", m.Name)
		}
	}
	return plan
}

// wantPricesFor refuses a model that a tenant could use without its budget knowing.
func (o *Options) wantPricesFor(c checker, tenant TenantOptions) {
	for _, target := range sortedKeys(o.Targets) {
		for _, m := range o.Targets[target].Models {
			overlaps := func(allowed string) bool { return covers(allowed, m.Name) || covers(m.Name, allowed) }
			if m.Price == nil && (tenant.Models == nil || slices.ContainsFunc(tenant.Models, overlaps)) {
				c.failf("the budget could not count model %s of target %s, which has no price; add price INPUT OUTPUT there, or price 0 0 if it is free", m.Name, target)
			}
		}
	}
}

func (p *Price) resolve(c checker) money.Price {
	return money.Price{
		Input:      c.called("the price of input").money(p.Input),
		Output:     c.called("the price of output").money(p.Output),
		CacheRead:  c.called("the price of a cache read").money(cmp.Or(p.CacheRead, p.Input)),
		CacheWrite: c.called("the price of a cache write").money(cmp.Or(p.CacheWrite, p.Input)),
	}
}

func (c checker) money(text Money) money.Amount {
	amount, err := money.Parse(string(text))
	if err != nil {
		c.failf("%s is %q; %v", c.field, text, err)
	}
	return amount
}

func (c checker) budgets(written []Budget) (budgets []spend.Budget) {
	for i, b := range written {
		at := c.index(i)
		budget := spend.Budget{Amount: at.called("budget").money(b.Amount), Per: required(at.called("the budget's period"), b.Per, spend.Hour, spend.Day, spend.Month)}
		if budget.Amount == 0 {
			at.failf("budget is %s; use an amount above zero", b.Amount)
		}
		if slices.ContainsFunc(budgets, func(earlier spend.Budget) bool { return earlier.Per == budget.Per }) {
			at.failf("there are two budgets per %s; keep one", b.Per)
		}
		budgets = append(budgets, budget)
	}
	return budgets
}

// maxRate allows for a large tenant's tokens in a day.
const maxRate = 1_000_000_000_000

func (c checker) rates(written []RateLimit) (rates []spend.Rate) {
	for i, r := range written {
		at := c.index(i)
		rate := spend.Rate{
			Count: r.Count, Unit: required(at.called("the rate limit's unit"), r.Unit, spend.Requests, spend.Tokens),
			Per: required(at.called("the rate limit's period"), r.Per, spend.Second, spend.Minute, spend.Hour, spend.Day),
		}
		if r.Count < 1 || int64(r.Count) > maxRate {
			at.failf("rate_limit is %d; use a number from 1 to %d", r.Count, int64(maxRate))
		}
		if slices.ContainsFunc(rates, func(earlier spend.Rate) bool { return earlier.Per == rate.Per && earlier.Unit == rate.Unit }) {
			at.failf("there are two limits on %s per %s; keep one", r.Unit, r.Per)
		}
		rates = append(rates, rate)
	}
	return rates
}

package spend

import (
	"fmt"
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Tenant is the budgets and rate limits of one tenant.
type Tenant struct {
	purse
	name  string
	rates []meter
}

// Order is a request, as far as a tenant's limits concern it.
type Order struct {
	Size
	// Price is the dearest at which it may be answered.
	Price money.Price
	// Free marks a call that uses no tokens, and Job one that was counted as a request when it was accepted.
	Free, Job bool
}

// Refusal is a 429 for a tenant.
type Refusal struct {
	*wire.Problem
	// Requests and Tokens give the tightest rate limit of each kind.
	Requests, Tokens wire.Allowance
}

// Tab is what a request has reserved.
type Tab struct {
	tenant *Tenant
	holds  []hold
}

// Check says whether Open would refuse, which needs nothing from the request's body.
func (t *Tenant) Check(order Order, now time.Time) *Refusal {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.check(order, now)
}

func (o Order) countsIn(m meter) bool {
	if m.unit == Requests {
		return !o.Job
	}
	return !o.Free
}

// check needs the lock. Of several limits that refuse, it names the one that lasts longest.
func (t *Tenant) check(order Order, now time.Time) *Refusal {
	var worst meter
	var longest time.Duration
	for _, meters := range [][]meter{t.budgets, t.rates} {
		for _, m := range meters {
			m.advance(now)
			if !order.countsIn(m) || m.free() > 0 {
				continue
			}
			m.demand += perAsk
			if wait := m.wait(now); wait > longest {
				worst, longest = m, wait
			}
		}
	}
	if longest == 0 {
		return nil
	}
	r := &Refusal{Requests: t.allowance(Requests, now), Tokens: t.allowance(Tokens, now)}
	const status = http.StatusTooManyRequests
	switch {
	case worst.unit != Money:
		r.Problem = wire.NewProblem(status, "rate_limit_exceeded", "The tenant %s has reached its rate limit of %s.", t.name, worst)
	case worst.spent():
		r.Problem = wire.NewProblem(status, "budget_exceeded", "The tenant %s has spent its budget of %s. It renews at %s.", t.name, worst, worst.end.Format(time.RFC3339))
		r.Lasting = true
	default:
		r.Problem = wire.NewProblem(status, "budget_reserved", "What is left of the tenant %s's budget of %s is reserved for requests under way.", t.name, worst)
	}
	r.RetryAfter, r.Lasting = longest, r.Lasting || longest > wire.MaxRetryAfter
	return r
}

func (m meter) String() string {
	if m.unit == Money {
		return fmt.Sprintf("%s per %s", money.Amount(m.limit), m.period)
	}
	return fmt.Sprintf("%d %s per %s", m.limit/perCount, m.unit, m.period)
}

// wait is how long a meter that refuses is likely to go on refusing.
func (m meter) wait(now time.Time) time.Duration {
	rest := m.end.Sub(now)
	switch {
	case !m.kept():
		owed := max(0, m.used()/max(1, part(m.limit, m.weight))-1)
		return rest + time.Duration(min(owed, mostTokens))*time.Second
	case m.spent():
		return rest
	}
	return min(rest, time.Second)
}

func (t *Tenant) allowance(unit Unit, now time.Time) (tightest wire.Allowance) {
	for _, m := range t.rates {
		a := wire.Allowance{Known: true, Limit: int(m.limit / perCount), Reset: m.end.Sub(now)}
		if m.free() > 0 {
			a.Remaining = int((m.limit - m.used() - m.held) / perCount)
		}
		if m.unit == unit && (!tightest.Known || a.Remaining < tightest.Remaining) {
			tightest = a
		}
	}
	return tightest
}

// Open counts a request and reserves for it, or refuses it and counts nothing. The caller closes the tab.
func (t *Tenant) Open(order Order, now time.Time) (*Tab, *Refusal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if refusal := t.check(order, now); refusal != nil {
		return nil, refusal
	}
	tab := &Tab{tenant: t}
	for _, meters := range [][]meter{t.budgets, t.rates} {
		for _, m := range meters {
			if !order.countsIn(m) {
				continue
			}
			m.demand += perAsk
			switch m.unit {
			case Requests:
				m.add(perCount, now)
			case Tokens:
				tab.holds = append(tab.holds, m.reserve(int64(order.PromptTokens+order.output(0))*perCount))
			case Money:
				tab.holds = append(tab.holds, m.reserve(t.mostCost(order.Price, order.Size)))
			}
		}
	}
	return tab, nil
}

// Close settles the request with what the tenant pays, and the tokens that it has used.
func (tab *Tab) Close(cost money.Amount, usage wire.Usage, purpose Purpose, now time.Time) {
	t := tab.tenant
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pay(cost, usage, purpose, now)
	for _, m := range t.rates {
		if m.unit == Tokens {
			m.add(int64(min(usage.Input, mostTokens)+min(usage.Output, mostTokens))*perCount, now)
		}
	}
	for _, h := range tab.holds {
		h.release()
	}
}

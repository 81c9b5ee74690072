package spend

import (
	"cmp"
	"fmt"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
)

// The kinds of decision about a budget. One about a tenant's has no target.
const (
	KindLow     = "budget_low"
	KindSpent   = "budget_spent"
	KindRenewed = "budget_renewed"
)

// News returns a decision for each budget whose state has changed since it was last asked.
func (b *Book) News(now time.Time) (news []admission.Decision) {
	if b == nil {
		return nil
	}
	for name, target := range b.targets {
		news = append(news, target.news(name, "its budget", now)...)
	}
	for name, tenant := range b.tenants {
		news = append(news, tenant.news("", "the tenant "+name+"'s budget", now)...)
	}
	return news
}

func (p *purse) news(target, subject string, now time.Time) (news []admission.Decision) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.budgets {
		m.advance(now)
		state := m.state()
		if state == cmp.Or(m.announced, StateOK) {
			continue
		}
		m.announced = state
		d := admission.Decision{At: now, Target: target, Kind: KindRenewed}
		d.Reason = fmt.Sprintf("%s of %s has %s left", subject, m, money.Amount(m.limit-m.used()).Short())
		switch state {
		case StateLow:
			d.Kind = KindLow
		case StateSpent:
			d.Kind, d.Reason = KindSpent, fmt.Sprintf("%s of %s is spent until %s", subject, m, m.end.Format(time.RFC3339))
		}
		news = append(news, d)
	}
	return news
}

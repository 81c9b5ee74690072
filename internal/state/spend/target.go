package spend

import (
	"fmt"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// With this part of a budget left, backups stop; and with this, jobs and the lowest priority.
const backupFloor, lowFloor = whole / 5, whole / 10

// Target is the prices and budgets of one target. It implements [admission.Purse].
type Target struct {
	purse
	prices map[string]money.Price
	floors map[string]int64
}

// Cost is 0 for a model that has no price, and for a nil Target.
func (t *Target) Cost(pattern string, usage wire.Usage) money.Amount {
	if t == nil {
		return 0
	}
	return t.prices[pattern].Of(money.Tokens{Input: usage.Fresh(), Output: usage.Output, CacheRead: usage.CacheRead, CacheWrite: usage.CacheWrite})
}

// Charges reports whether a model has a price above nothing. It is false for a nil Target.
func (t *Target) Charges(pattern string) bool {
	return t != nil && t.prices[pattern] != money.Price{}
}

// Pay prices an attempt and counts it. Its reservation is to be released afterwards, so that
// the money is never taken for free. A nil Target counts nothing.
func (t *Target) Pay(pattern string, usage wire.Usage, purpose Purpose, now time.Time) money.Amount {
	cost := t.Cost(pattern, usage)
	if cost > 0 {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.pay(cost, usage, purpose, now)
	}
	return cost
}

// Funds implements [admission.Purse].
func (t *Target) Funds(p admission.Purchase, now time.Time) (admission.Funds, time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m, funds := t.obstacle(p, now)
	if funds == admission.Spent {
		return funds, m.end.Sub(now)
	}
	return funds, 0
}

// obstacle finds the budget that refuses longest. It needs the lock.
func (t *Target) obstacle(p admission.Purchase, now time.Time) (worst meter, funds admission.Funds) {
	if !t.Charges(p.Pattern) {
		return worst, admission.Funded
	}
	floor := t.floors[p.Class]
	switch {
	case p.Backup:
		floor = backupFloor
	case p.Job:
		floor = lowFloor
	}
	for _, m := range t.budgets {
		m.advance(now)
		switch left := m.limit - m.used() - part(m.limit, floor); {
		case left <= 0:
			return m, admission.Spent
		case left <= m.held, m.free() <= 0:
			worst, funds = m, admission.Committed
		}
	}
	return worst, funds
}

// Refusal implements [admission.Purse].
func (t *Target) Refusal(p admission.Purchase, now time.Time) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch m, funds := t.obstacle(p, now); {
	case funds == admission.Funded:
		return "its budget had no room a moment ago"
	case funds == admission.Committed:
		return fmt.Sprintf("what is left of its budget of %s is reserved for requests under way, or for other instances", m)
	case m.spent():
		return fmt.Sprintf("its budget of %s is spent until %s", m, m.end.Format(time.RFC3339))
	default:
		return fmt.Sprintf("what is left of its budget of %s is kept for higher priorities", m)
	}
}

// Reserve implements [admission.Purse].
func (t *Target) Reserve(p admission.Purchase, now time.Time) (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	cost := t.mostCost(t.prices[p.Pattern], Size{p.PromptTokens, p.MaxOutput, p.Answers})
	holds := make([]hold, len(t.budgets))
	for i, m := range t.budgets {
		m.advance(now)
		m.demand += perAsk
		holds[i] = m.reserve(cost)
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, h := range holds {
			h.release()
		}
	}
}

package spend

import (
	"maps"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
)

// Report is what has been spent and what is left, in the whole fleet.
type Report struct {
	Targets []Statement `json:"targets"`
	Tenants []Statement `json:"tenants"`
}

// Statement is one target's or tenant's spend in the present hour, day and month.
type Statement struct {
	Name  string       `json:"name"`
	Hour  money.Amount `json:"hour"`
	Day   money.Amount `json:"day"`
	Month money.Amount `json:"month"`
	// Purposes divides the month's spend, and Estimated is the part of it that no target reported.
	Purposes   map[Purpose]money.Amount `json:"purposes"`
	Estimated  money.Amount             `json:"estimated"`
	Budgets    []BudgetState            `json:"budgets,omitempty"`
	RateLimits []RateState              `json:"rate_limits,omitempty"`
}

// The states of a budget. It is low once a target's backups stop.
const (
	StateOK    = "ok"
	StateLow   = "low"
	StateSpent = "spent"
)

func (m meter) state() string {
	switch {
	case m.spent():
		return StateSpent
	case m.limit-m.used() <= part(m.limit, backupFloor):
		return StateLow
	}
	return StateOK
}

// BudgetState is one budget in its present period.
type BudgetState struct {
	Per   Period       `json:"per"`
	State string       `json:"state"`
	Limit money.Amount `json:"limit"`
	Spent money.Amount `json:"spent"`
	Left  money.Amount `json:"left"`
	// Reserved is for this instance's requests under way.
	Reserved money.Amount `json:"reserved"`
	Renews   time.Time    `json:"renews"`
}

// RateState is one rate limit in its present period. That of a second counts this instance alone.
type RateState struct {
	Per   Period `json:"per"`
	Unit  Unit   `json:"unit"`
	Limit int64  `json:"limit"`
	Used  int64  `json:"used"`
}

// Report is nil for a nil Book.
func (b *Book) Report(now time.Time) *Report {
	if b == nil {
		return nil
	}
	r := &Report{Targets: []Statement{}, Tenants: []Statement{}}
	for _, name := range slices.Sorted(maps.Keys(b.targets)) {
		r.Targets = append(r.Targets, b.targets[name].statement(name, nil, now))
	}
	for _, name := range slices.Sorted(maps.Keys(b.tenants)) {
		r.Tenants = append(r.Tenants, b.tenants[name].statement(name, b.tenants[name].rates, now))
	}
	return r
}

func (p *purse) statement(name string, rates []meter, now time.Time) Statement {
	p.mu.Lock()
	defer p.mu.Unlock()
	read := func(m meter) money.Amount {
		m.advance(now)
		return money.Amount(min(m.used(), int64(money.Most)))
	}
	s := Statement{
		Name: name, Month: read(p.totals[0]), Day: read(p.totals[1]), Hour: read(p.totals[2]),
		Purposes: make(map[Purpose]money.Amount), Estimated: read(p.estimated),
	}
	for purpose, m := range p.purposes {
		s.Purposes[purpose] = read(m)
	}
	for _, m := range slices.Backward(p.budgets) {
		b := BudgetState{Per: m.period, Limit: money.Amount(m.limit), Spent: read(m), Reserved: money.Amount(m.held), Renews: m.end}
		b.Left = max(0, b.Limit-b.Spent)
		b.State = m.state()
		s.Budgets = append(s.Budgets, b)
	}
	for _, m := range rates {
		m.advance(now)
		s.RateLimits = append(s.RateLimits, RateState{Per: m.period, Unit: m.unit, Limit: m.limit / perCount, Used: m.used() / perCount})
	}
	return s
}

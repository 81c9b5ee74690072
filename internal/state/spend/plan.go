// Package spend prices attempts, and keeps budgets and rate limits.
//
// A [Ledger] counts in memory, and exchanges its counts with the store in the
// background. In a fleet, each exchange also leases this instance a share of
// what is left of each limit. A [Book] applies one configuration to a ledger.
// Every call takes the time.
package spend

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
)

// Period is a stretch of the calendar, in UTC.
type Period string

// The periods.
const (
	Second Period = "second"
	Minute Period = "minute"
	Hour   Period = "hour"
	Day    Period = "day"
	Month  Period = "month"
)

var lengths = map[Period]time.Duration{Second: time.Second, Minute: time.Minute, Hour: time.Hour, Day: 24 * time.Hour}

// around returns the bounds of the period that holds a time.
func (p Period) around(at time.Time) (start, end time.Time) {
	at = at.UTC()
	if p == Month {
		start = time.Date(at.Year(), at.Month(), 1, 0, 0, 0, 0, time.UTC)
		return start, start.AddDate(0, 1, 0)
	}
	start = at.Truncate(lengths[p])
	return start, start.Add(lengths[p])
}

// Unit is what a limit counts.
type Unit string

// The units.
const (
	Money    Unit = "money"
	Requests Unit = "requests"
	Tokens   Unit = "tokens"
)

// Budget bounds the money spent in each period.
type Budget struct {
	Amount money.Amount
	Per    Period
}

// Rate bounds the requests or tokens in each period.
type Rate struct {
	Count int
	Unit  Unit
	Per   Period
}

// Purpose says what an attempt was paid for.
type Purpose string

// The purposes.
const (
	// Answer is what a caller got, or left before it got.
	Answer Purpose = "answer"
	// Backup is an attempt that lost to another.
	Backup Purpose = "backup"
	// Repeat is an attempt that failed, or that continued a broken answer.
	Repeat Purpose = "repeat"
	Probe  Purpose = "probe"
	Job    Purpose = "job"
)

// Purposes lists them in the order in which they are shown.
var Purposes = []Purpose{Answer, Backup, Repeat, Probe, Job}

// Plan is what a configuration says of money and rates.
type Plan struct {
	// Targets holds those with a price.
	Targets map[string]TargetPlan
	Tenants map[string]TenantPlan
	// Priorities gives each class's.
	Priorities map[string]int
}

// TargetPlan is one target's prices, by model pattern, and its budgets.
type TargetPlan struct {
	Prices  map[string]money.Price
	Budgets []Budget
}

// TenantPlan is one tenant's limits.
type TenantPlan struct {
	Budgets []Budget
	Rates   []Rate
}

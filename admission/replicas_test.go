package admission_test

import (
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// lowPurse has money for all but backups, while low is set.
type lowPurse struct{ low bool }

func (p *lowPurse) Funds(purchase Purchase, _ time.Time) (Funds, time.Duration) {
	if p.low && purchase.Backup {
		return Spent, time.Hour
	}
	return Funded, 0
}
func (*lowPurse) Refusal(Purchase, time.Time) string { return "its budget is low" }
func (*lowPurse) Reserve(Purchase, time.Time) func() { return func() {} }

func TestALowBudgetStopsBackupsAmongReplicas(t *testing.T) {
	for _, low := range []bool{false, true} {
		local, _, _ := threeRegions()
		local.Purse = &lowPurse{low}
		w := warmWorld(chatClass(800*ms), local)
		mayRunTwice := low
		w.onStart = func(_ *call, a *Attempt) { mayRunTwice = a.MayRunTwice() }
		w.ask()
		if mayRunTwice == low {
			t.Errorf("the budget is low: %t, and a sibling may get a backup: %t", low, mayRunTwice)
		}
	}
}

package admission

import (
	"slices"
	"time"
)

// Purse is the money that a target may spend. It is asked under the ledger's lock, so it must
// be quick, and no other attempt can start between a check and its reservation.
type Purse interface {
	// Funds changes nothing. With Spent it also says how long that will last.
	Funds(p Purchase, now time.Time) (Funds, time.Duration)
	// Refusal gives a sentence on why a purchase is not Funded.
	Refusal(p Purchase, now time.Time) string
	// Reserve sets aside the most that a purchase should cost. It is released when the attempt
	// is finished, so whoever sends that pays first.
	Reserve(p Purchase, now time.Time) (release func())
}

// Purchase is an attempt, as far as money concerns it.
type Purchase struct {
	// Pattern is the target's own. Class is empty for a probe.
	Pattern, Class                   string
	Backup, Job                      bool
	PromptTokens, MaxOutput, Answers int
}

// Funds is a purse's answer.
type Funds uint8

// The answers of a purse.
const (
	Funded Funds = iota
	// Committed says that what is left is set aside for now: for attempts under way, or for other instances.
	Committed
	// Spent says that nothing is left for such a purchase in this period.
	Spent
)

func (q *query) purchase(b *backend) Purchase {
	// Leaving a target that is out is no luxury, so it does not count as a backup.
	backup := slices.ContainsFunc(q.attempts, func(a *Attempt) bool {
		return a.result == "" && !a.lost && !a.stranded && !a.backend.deployment.liveness.Dead()
	})
	return Purchase{
		Pattern: b.model.Pattern, Class: q.Class, Backup: backup, Job: q.Background,
		PromptTokens: q.PromptTokens, MaxOutput: q.MaxOutput, Answers: q.Answers,
	}
}

// ProbePurchase is generous for a probe's prompt, and exact for its output.
func ProbePurchase(pattern string) Purchase {
	return Purchase{Pattern: pattern, PromptTokens: 32, MaxOutput: 16, Answers: 1}
}

func (c *candidate) readFunds(q *query, now time.Time) {
	if purse := c.target.Purse; purse != nil && !q.Free {
		c.funds, c.renewsIn = purse.Funds(q.purchase(c.backend), now)
	}
}

func (b *backend) fundsFor(p Purchase, now time.Time) (funds Funds) {
	if purse := b.target.Purse; purse != nil {
		funds, _ = purse.Funds(p, now)
	}
	return funds
}

func (b *backend) affordsProbe(now time.Time) bool {
	return b.fundsFor(ProbePurchase(b.model.Pattern), now) == Funded
}

// spentOnClass reports that no request of the backend's class can be paid for.
func (b *backend) spentOnClass(now time.Time) bool {
	return b.fundsFor(Purchase{Pattern: b.model.Pattern, Class: b.route.class.Name}, now) == Spent
}

// firstRenewal is how long it will be until a target that lacks only money has some.
func (all candidates) firstRenewal() time.Duration {
	var waits []time.Duration
	for i := range all {
		if c := &all[i]; c.policy == budgetSpent || c.policy == budgetReserved {
			waits = append(waits, c.renewsIn)
		}
	}
	return slices.Min(waits)
}

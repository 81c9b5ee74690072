package memory

import (
	"context"
	"time"
)

const (
	// idlePart divides the limit to give the most that others may hold while one owner counts as alone.
	idlePart = 8
	// awaitEvery is how often an owner that waits looks for room.
	awaitEvery = 20 * time.Millisecond
)

// Account is one owner's part of a budget, which it gives back all at once.
// A nil account has no limit. It is not safe for concurrent use.
type Account struct {
	budget       *Budget
	limit, taken int64
	// beside is what the owner has been charged by other means.
	beside    int64
	overdrawn bool
	branches  []*Account
}

// Account opens an account that draws on the budget up to its limit.
func (b *Budget) Account(limit int64) *Account { return &Account{budget: b, limit: limit} }

// Beside notes that a buffer, which may be nil, has the same owner. It returns the account.
func (a *Account) Beside(buffer *Buffer) *Account {
	if buffer != nil {
		a.beside += buffer.charged
	}
	return a
}

// Branch opens an account for another goroutine of the same owner. Release gives back its part too.
func (a *Account) Branch() *Account {
	if a == nil {
		return nil
	}
	branch := &Account{budget: a.budget, limit: a.limit, beside: a.beside + a.taken}
	a.branches = append(a.branches, branch)
	return branch
}

// Take sets bytes aside if they fit the limit.
func (a *Account) Take(bytes int) bool { return a == nil || a.take(int64(bytes), a.limit) }

// Need is a Take for what cannot be done without. It also serves an owner that is
// alone, so that what is too large for the limit can still be done, one at a time.
func (a *Account) Need(bytes int) bool {
	return a == nil || a.take(int64(bytes), max(a.limit, a.beside+a.taken+int64(bytes)+a.limit/idlePart))
}

func (a *Account) take(bytes, limit int64) bool {
	if bytes > 0 && !a.budget.Take(bytes, limit) {
		return false
	}
	a.taken += bytes
	return true
}

// Await is a Take that waits, for an answer that has been paid for. One owner
// at a time may pass the limit, or they could all wait for each other.
func (a *Account) Await(ctx context.Context, bytes int) error {
	for !a.Take(bytes) {
		if a.overdrawn || a.budget.overdrawn.CompareAndSwap(false, true) {
			a.overdrawn = true
			a.budget.used.Add(int64(bytes))
			a.budget.collector.before(int64(bytes), a.limit)
			a.taken += int64(bytes)
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(awaitEvery):
		}
	}
	return nil
}

// Release gives back all that was taken.
func (a *Account) Release() {
	if a == nil {
		return
	}
	for _, branch := range a.branches {
		branch.Release()
	}
	a.budget.Give(a.taken)
	if a.overdrawn {
		a.budget.overdrawn.Store(false)
	}
	a.taken, a.overdrawn = 0, false
}

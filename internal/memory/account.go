package memory

// Account is one owner's part of a budget, which it gives back all at once.
// A nil account has no limit. It is not safe for concurrent use.
type Account struct {
	budget       *Budget
	limit, taken int64
}

// Account opens an account that draws on the budget up to its limit.
func (b *Budget) Account(limit int64) *Account { return &Account{budget: b, limit: limit} }

// Take sets bytes aside if they fit the limit.
func (a *Account) Take(bytes int) bool {
	if a == nil {
		return true
	}
	if !a.budget.Take(int64(bytes), a.limit) {
		return false
	}
	a.taken += int64(bytes)
	return true
}

// Release gives back all that was taken.
func (a *Account) Release() {
	if a != nil {
		a.budget.Give(a.taken)
		a.taken = 0
	}
}

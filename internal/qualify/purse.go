package qualify

import "sync"

// Spent is what a test has cost. A request whose usage was not reported counts at its worst.
type Spent struct {
	Requests int `json:"requests"`
	Tokens   int `json:"tokens"`
}

// purse keeps a test within its limits: each request sets its worst cost aside before it is sent.
type purse struct {
	limits Limits

	mu       sync.Mutex
	spent    Spent
	setAside int
	// surcharge is the most by which the target has billed above the worst that was foreseen, as for a hidden prompt.
	surcharge int
}

// reserve returns the function to call with what the request did cost, or 0 if that is unknown.
func (p *purse) reserve(worst int) (settle func(tokens int), ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := worst + p.surcharge
	if p.spent.Requests >= p.limits.Requests || p.spent.Tokens+p.setAside+held > p.limits.Tokens {
		return nil, false
	}
	p.spent.Requests++
	p.setAside += held
	return func(tokens int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if tokens == 0 {
			tokens = held
		}
		p.setAside -= held
		p.spent.Tokens += tokens
		p.surcharge = max(p.surcharge, tokens-worst)
	}, true
}

func (p *purse) total() Spent {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.spent
}

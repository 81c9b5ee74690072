package spend

import (
	"encoding/json"
	"time"
)

const (
	// lease is how long the shares of an instance that has fallen silent are left to it.
	lease = 5 * time.Second
	// Demand loses one part in fading at each exchange, and so follows the last few seconds.
	fading = 16
)

// seat is what an instance tells the others.
type seat struct {
	// Beat rises while the instance lives.
	Beat   int64            `json:"beat"`
	Claims map[string]claim `json:"claims,omitempty"`
}

// claim is an instance's part in one limit.
type claim struct {
	// Amount is the most that it will add to the stored sum of the period that began at Start. Held of that is reserved already.
	Start  int64 `json:"s"`
	Amount int64 `json:"a,omitempty"`
	Held   int64 `json:"h,omitempty"`
	Weight int64 `json:"w"`
	Demand int64 `json:"d"`
}

type peer struct {
	seat
	// silent is how long its beat has stood still while the store was answering.
	silent time.Duration
}

// fleet is this instance's view of the others. It outlasts a store that loses their seats.
type fleet struct {
	peers map[string]*peer
	// gone holds those whose seats are to be removed.
	gone map[string]bool
	beat int64
	// heardAt is zero unless the last exchange succeeded. seated says that it left claims in the store.
	heardAt time.Time
	seated  bool
}

// others sums the claims of the other instances.
func (f *fleet) others(m meter) (sum claim) {
	for _, p := range f.peers {
		c := p.Claims[m.key]
		if c.Start < m.start.Unix() {
			// It begins the period with its weight's worth, before it can tell anyone.
			c.Amount = part(m.limit, min(max(c.Weight, 0), whole))
		}
		sum.Amount, sum.Held, sum.Demand = min(sum.Amount+c.Amount, m.limit), min(sum.Held+c.Held, m.limit), sum.Demand+c.Demand
	}
	return sum
}

// claim asks for a weight's worth of what is left of each limit. A share that is to shrink does so at once.
func (f *fleet) claim(limits map[*counter]int64, now time.Time) seat {
	f.beat++
	own := seat{Beat: f.beat, Claims: make(map[string]claim)}
	for c, limit := range limits {
		if limit == 0 {
			continue
		}
		m := meter{c, limit}
		c.account.mu.Lock()
		m.advance(now)
		wanted := part(max(0, limit-m.used()-m.held-f.others(m).Held), m.weight)
		if m.known {
			m.withheld += max(0, m.free()-wanted)
		}
		// Every instance counts as one request, so that an idle one keeps a share.
		own.Claims[c.key] = claim{Start: m.start.Unix(), Amount: m.unposted + m.held + wanted, Held: m.held, Weight: m.weight, Demand: m.demand + perAsk}
		c.account.mu.Unlock()
	}
	return own
}

// hear takes the others' seats, and gives up on those that have been silent for a lease.
func (f *fleet) hear(seats map[string][]byte, now time.Time) {
	for _, p := range f.peers {
		if !f.heardAt.IsZero() {
			p.silent += now.Sub(f.heardAt)
		}
	}
	f.heardAt, f.gone = now, make(map[string]bool)
	for instance, encoded := range seats {
		var s seat
		if json.Unmarshal(encoded, &s) != nil {
			f.gone[instance] = true
		} else if p := f.peers[instance]; p == nil || p.Beat != s.Beat {
			f.peers[instance] = &peer{seat: s}
		}
	}
	for instance, p := range f.peers {
		if p.silent >= lease {
			f.gone[instance] = true
			delete(f.peers, instance)
		}
	}
}

// reweigh divides each limit by the demand that the instances have told.
func (f *fleet) reweigh(limits map[*counter]int64, own seat) {
	for c, limit := range limits {
		if limit == 0 {
			continue
		}
		c.account.mu.Lock()
		demand := own.Claims[c.key].Demand
		c.weight = max(1, whole*demand/(demand+max(0, f.others(meter{c, limit}).Demand)))
		if c.kept() {
			c.weight = part(c.weight, whole-unclaimed)
		}
		c.demand -= (c.demand + fading - 1) / fading
		c.account.mu.Unlock()
	}
}

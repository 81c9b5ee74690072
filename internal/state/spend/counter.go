package spend

import (
	"math/bits"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
)

const (
	// whole is a weight of one.
	whole = 1_000_000
	// unclaimed is the part of what is left that no instance leases. One that
	// has just started can use it, also if it cannot reach the store.
	unclaimed = whole / 10
	// assured is the part of what is left that the instances get whatever the others claim.
	// Claims overlap for a moment when several join at once, and nobody may be refused for that.
	assured = whole / 25
	// perCount scales requests and tokens, so that a share can be part of one.
	perCount = 1000
	// perAsk scales demand, so that it can fade.
	perAsk = 256
)

// part is amount × weight / whole, rounded up. Neither may be negative.
func part(amount, weight int64) int64 {
	high, low := bits.Mul64(uint64(amount), uint64(weight))
	quotient, remainder := bits.Div64(high, low, whole)
	return int64(quotient + min(remainder, 1))
}

// account holds the counters of one target or tenant. Its lock is its own, so that no other waits for it.
type account struct {
	name     string
	mu       sync.Mutex
	counters map[string]*counter
	// longestAnswer is the most output tokens that one answer has had.
	longestAnswer int
}

// counter is one sum in the present period. Its account's lock guards it.
type counter struct {
	account    *account
	key        string
	unit       Unit
	period     Period
	start, end time.Time

	// stored is the fleet's sum at the last exchange. posted is on its way to the store, and unposted has yet to go.
	stored, posted, unposted int64
	// held is reserved for what is under way.
	held int64
	// known says that the store has given this period's sum. Then withheld is the part of the limit that is left to others.
	known    bool
	withheld int64
	// weight is this instance's part of the demand, and demand a fading count of its own requests.
	weight, demand int64
	// announced is the state of its budget that was last made known.
	announced string
}

func (c *counter) used() int64 { return c.stored + c.posted + c.unposted }

// kept is false for a period that is over before an exchange could tell of it.
func (c *counter) kept() bool { return c.period != Second }

// meter is a counter under one configuration's limit, or under none if that is 0.
type meter struct {
	*counter
	limit int64
}

// advance begins a new period if it is time. It never goes back.
func (m meter) advance(now time.Time) {
	if now.Before(m.end) {
		return
	}
	start, end := m.period.around(now)
	var debt int64
	if share := part(m.limit, m.weight); !m.kept() && share > 0 {
		// One request can be many seconds' worth, or more than a share.
		debt = m.unposted - min(int64(start.Sub(m.start)/time.Second), m.unposted/share+1)*share
	}
	m.start, m.end, m.known = start, end, false
	m.stored, m.posted, m.unposted = 0, 0, max(debt, 0)
	if m.unit != Money {
		m.held = 0
	}
}

// free is what this instance may still reserve. While it is above 0, one more request of any size may start.
func (m meter) free() int64 {
	if m.known {
		return m.limit - m.withheld - m.used() - m.held
	}
	return part(m.limit, m.weight) - m.used() - m.held
}

// spent reports that waiting for what is under way, or for a larger share, would not help.
func (m meter) spent() bool { return m.used() >= m.limit }

func (m meter) add(amount int64, now time.Time) {
	m.advance(now)
	m.unposted += max(0, min(amount, int64(money.Most)-m.used()))
}

// hold is one reservation at one meter.
type hold struct {
	meter
	amount int64
	since  time.Time
}

func (m meter) reserve(amount int64) hold {
	amount = min(amount, m.limit)
	m.held += amount
	return hold{m, amount, m.start}
}

// release leaves alone a rate's reservation that has ended with its period.
func (h hold) release() {
	if h.unit == Money || h.since.Equal(h.start) {
		h.held -= h.amount
	}
}

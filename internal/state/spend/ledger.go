package spend

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

const (
	// ExchangeInterval is how often Exchange is to be called.
	ExchangeInterval = 250 * time.Millisecond
	// One exchange in readAllEvery also reads the sums that have no limit.
	readAllEvery = 8
	// A sum outlasts its period by keepAfter, for instances whose clocks are behind.
	keepAfter = 10 * time.Minute
)

// Ledger holds the counts of one store. It outlives reloads.
type Ledger struct {
	store    store.Tallies
	shared   bool
	instance string

	mu       sync.Mutex
	accounts map[string]*account
	counters []*counter

	// exchanging guards the rest.
	exchanging sync.Mutex
	sequence   int64
	// lines is the batch that the store has not confirmed. It is posted again as it is, so that nothing counts twice.
	lines []line
	fleet fleet
}

// line is one counter's entry in a batch, in the period that began at start.
type line struct {
	*counter
	entry store.Entry
	since time.Time
}

// NewLedger asks the store nothing. shared says that other instances use it too.
func NewLedger(tallies store.Tallies, shared bool) *Ledger {
	return &Ledger{store: tallies, shared: shared, instance: rand.Text(), accounts: make(map[string]*account), fleet: fleet{peers: make(map[string]*peer)}}
}

func (l *Ledger) account(name string) *account {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accounts[name] == nil {
		l.accounts[name] = &account{name: name, counters: make(map[string]*counter)}
	}
	return l.accounts[name]
}

func (l *Ledger) counter(a *account, label string, unit Unit, period Period) *counter {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := a.name + "/" + label + "/" + string(period)
	if a.counters[key] == nil {
		c := &counter{account: a, key: key, unit: unit, period: period, weight: unclaimed}
		if !l.shared && unit != Money {
			c.weight = whole
		}
		a.counters[key], l.counters = c, append(l.counters, c)
	}
	return a.counters[key]
}

// Exchange saves what has been counted, learns what others have, and renews this
// instance's shares of a book's limits. With a nil book it gives all shares up.
// If it fails, the shares stay as they are.
func (l *Ledger) Exchange(ctx context.Context, book *Book, now time.Time) error {
	l.exchanging.Lock()
	defer l.exchanging.Unlock()
	var limits map[*counter]int64
	if book != nil {
		limits = book.limits
	}
	if l.lines != nil {
		if err := l.post(ctx, limits, now); err != nil {
			return err
		}
	}
	l.sequence++
	l.lines = l.gather(limits, now)
	if len(l.lines) == 0 && (!l.shared || book == nil && !l.fleet.seated) {
		return nil
	}
	return l.post(ctx, limits, now)
}

// gather lists the counters that have something to add, or to learn.
func (l *Ledger) gather(limits map[*counter]int64, now time.Time) (lines []line) {
	l.mu.Lock()
	counters := slices.Clip(l.counters)
	l.mu.Unlock()
	for _, c := range counters {
		limit, inUse := limits[c]
		if !c.kept() {
			continue
		}
		c.account.mu.Lock()
		meter{c, limit}.advance(now)
		if c.unposted > 0 || inUse && (!c.known || l.shared && (limit > 0 || l.sequence%readAllEvery == 0)) {
			c.posted, c.unposted = c.unposted, 0
			key := c.key + "/" + strconv.FormatInt(c.start.Unix(), 10)
			lines = append(lines, line{c, store.Entry{Key: key, Floor: c.stored, Add: c.posted, Expires: c.end.Add(keepAfter)}, c.start})
		}
		c.account.mu.Unlock()
	}
	return lines
}

func (l *Ledger) post(ctx context.Context, limits map[*counter]int64, now time.Time) error {
	batch := store.Batch{Instance: l.instance, Sequence: l.sequence}
	for _, line := range l.lines {
		batch.Entries = append(batch.Entries, line.entry)
	}
	var own seat
	if l.shared {
		own = l.fleet.claim(limits, now)
		batch.Seat, _ = json.Marshal(own) // strings and numbers always encode
		batch.Unseat = slices.Collect(maps.Keys(l.fleet.gone))
	}
	balance, err := l.store.Post(ctx, batch, now)
	if err != nil {
		l.fleet.heardAt = time.Time{}
		return err
	}
	l.fleet.hear(balance.Seats, now)
	l.fleet.seated = len(own.Claims) > 0
	for i, line := range l.lines {
		line.account.mu.Lock()
		if line.since.Equal(line.start) {
			l.settle(meter{line.counter, limits[line.counter]}, balance.Sums[i], own)
		}
		line.account.mu.Unlock()
	}
	l.lines = nil
	if l.shared {
		l.fleet.reweigh(limits, own)
	}
	return nil
}

// settle takes the store's sum, and the share that goes with it. It needs the account's lock.
func (l *Ledger) settle(m meter, sum int64, own seat) {
	m.stored, m.posted, m.known = sum, 0, true
	if !l.shared {
		m.weight = whole
		return
	}
	// The claim was stored before the others' were read, so of two instances that ask at once, the later sees the earlier.
	left := max(0, m.limit-sum)
	granted := max(left-l.fleet.others(m).Amount, part(left, assured)/int64(len(l.fleet.peers)+1))
	m.withheld = max(0, left-min(granted, own.Claims[m.key].Amount))
}

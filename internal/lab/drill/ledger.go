package drill

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// entry is all that is known of one call.
type entry struct {
	Outcome
	due     time.Duration
	arrived int // attempts that reached a region
	ended   bool
}

// ledger joins what the clients and the regions saw. It is safe for concurrent use.
type ledger struct {
	settings Settings

	mu      sync.Mutex
	start   time.Time
	entries []entry // by call number
	routes  *routeWatch
	batches []batchEntry
	// batchesOwed counts the batch requests of the incident that have not ended.
	batchesOwed int
}

func newLedger(s Settings) *ledger { return &ledger{settings: s, routes: newRouteWatch()} }

func (l *ledger) begin(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start = now
}

// open records a call that is about to be sent, and returns its number.
func (l *ledger) open(due time.Duration) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, entry{due: due})
	return len(l.entries) - 1
}

// observe counts an attempt. Probes carry no call's tag, so they do not count.
func (l *ledger) observe(arrival sim.Arrival) {
	tag, tagged := strings.CutPrefix(arrival.User, userPrefix)
	number, err := strconv.Atoi(tag)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !tagged || err != nil || number < 0 || number >= len(l.entries) {
		return
	}
	l.entries[number].arrived++
	if l.entries[number].arrived == 1 {
		l.routes.add(max(arrival.Time.Sub(l.start), l.routes.latest), arrival.Region)
	}
}

func (l *ledger) close(number int, outcome Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries[number].Outcome, l.entries[number].ended = outcome, true
}

// openBatch is open for a batch request. These are numbered apart.
func (l *ledger) openBatch(due time.Duration) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings.duringIncident(due) {
		l.batchesOwed++
	}
	l.batches = append(l.batches, batchEntry{due: due})
	return len(l.batches) - 1
}

func (l *ledger) closeBatch(number int, fate fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &l.batches[number]
	if e.fate, e.ended = fate, time.Since(l.start); l.settings.duringIncident(e.due) {
		l.batchesOwed--
	}
}

// settleTime is how long traffic must stay home before a run ends, so that a
// return that does not last is seen.
const settleTime = 2 * time.Second

// settledHome waits for the incident's jobs too, so that they finish under load.
func (l *ledger) settledHome() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, stayed, ok := l.routes.homeAfter(l.settings.incidentEnd())
	return ok && stayed >= settleTime && l.batchesOwed == 0
}

func (l *ledger) progress(phase string, elapsed time.Duration) Progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := Progress{Phase: phase, Elapsed: elapsed, Sent: len(l.entries), FirstChoice: l.routes.choice}
	for _, e := range l.entries {
		if e.ended && l.settings.missed(e.Outcome) {
			p.Missed++
		}
	}
	return p
}

func (l *ledger) result() Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	result := score(l.settings, l.entries, l.routes)
	if len(l.batches) > 0 {
		result.Batch = scoreBatch(l.settings, l.batches)
	}
	return result
}

package degrade

import (
	"math/bits"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const (
	// Under partial overload, short requests interleave with served ones. So many
	// among the recent ones count as a run does.
	recentRequests, manyShort = 40, 10
	// After quietDwells times the dwell without shortage, and at least leastQuiet,
	// it is over even if too few requests have come to show it.
	quietDwells, leastQuiet = 4, time.Minute
	// A relapse within stableDwells times the configured dwell doubles the dwell, up to mostDoublings times.
	stableDwells, mostDoublings = 10, 3
)

// Mode decides whether a class is in degraded service, so that it neither enters
// on a stray failure nor flaps. The zero value is ready, and it is safe for concurrent use.
type Mode struct {
	mu       sync.Mutex
	degraded bool
	// since is when degraded service last began or ended.
	since     time.Time
	lastShort time.Time
	doublings int
	// recent has a bit for each request, the latest lowest, which is set if it fell short.
	recent              uint64
	shortRun, servedRun int
	// proven is when the run of served requests became long enough.
	proven time.Time
}

// Observe takes one request, and whether normal service fell short for it. It
// reports whether the mode differs from what the previous call left.
func (m *Mode) Observe(short bool, h admission.Hysteresis, now time.Time) (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	was := m.degraded
	if !short {
		m.recent, m.shortRun = m.recent<<1, 0
		m.servedRun++
		if m.servedRun <= h.Recover {
			m.proven = now
		}
	}
	if end := m.end(h); m.degraded && !now.Before(end) {
		m.degraded, m.since, m.recent, m.shortRun = false, end, 0, 0
	}
	if short {
		m.fallShort(h, now)
	}
	return m.degraded != was
}

// Degraded reports whether the class is in degraded service, and since when. That
// can end by time alone, which the next Observe then reports as a change.
func (m *Mode) Degraded(h admission.Hysteresis, now time.Time) (since time.Time, degraded bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.degraded || !now.Before(m.end(h)) {
		return time.Time{}, false
	}
	return m.since, true
}

func (m *Mode) fallShort(h admission.Hysteresis, now time.Time) {
	if now.Sub(m.lastShort) >= quiet(h.Dwell) {
		m.recent, m.shortRun = 0, 0
	}
	if now.After(m.lastShort) {
		m.lastShort = now
	}
	m.recent, m.shortRun, m.servedRun = m.recent<<1|1, m.shortRun+1, 0
	often := bits.OnesCount64(m.recent&(1<<recentRequests-1)) >= max(manyShort, h.Enter)
	if m.degraded || m.shortRun < max(2, h.Enter) && !often {
		return
	}
	if !m.since.IsZero() && now.Sub(m.since) < stableDwells*h.Dwell {
		m.doublings = min(m.doublings+1, mostDoublings)
	} else {
		m.doublings = 0
	}
	m.degraded, m.since = true, now
}

// end is when degraded service ends unless another request falls short first.
func (m *Mode) end(h admission.Hysteresis) time.Time {
	dwell := h.Dwell << m.doublings
	earliest, latest := m.lastShort.Add(dwell), m.lastShort.Add(quiet(dwell))
	switch {
	case m.servedRun < max(1, h.Recover) || m.proven.After(latest):
		return latest
	case m.proven.After(earliest):
		return m.proven
	}
	return earliest
}

func quiet(dwell time.Duration) time.Duration { return max(quietDwells*dwell, leastQuiet) }

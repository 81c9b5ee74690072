// Package progress shows how far a running call has come. The relay writes to a
// meter at each event and admission reads it now and then, so neither calls the other.
package progress

import (
	"sync/atomic"
	"time"
)

// Meter follows one call. It is safe for concurrent use, and a nil one takes reports and drops them.
type Meter struct {
	origin time.Time
	// beside, if set, gets every report too.
	beside *Meter
	// These count from origin. silentSince is notAwaited while the relay is busy with its caller, and advancedAt 0 before any progress.
	silentSince, advancedAt atomic.Int64
	outputs, thoughtAt      atomic.Int64
	thinking, rescuable     atomic.Bool
}

const notAwaited = -1

// Start begins the wait for the target. It comes before all else.
func (m *Meter) Start(now time.Time) { m.origin = now }

// Beside has another meter, which may be nil, get every report too. It comes before the first, and returns m.
func (m *Meter) Beside(other *Meter) *Meter {
	m.beside = other
	return m
}

// Await says that the relay waits for the target, which has been silent since the given time.
func (m *Meter) Await(since time.Time) {
	for ; m != nil; m = m.beside {
		m.silentSince.Store(int64(max(0, since.Sub(m.origin))))
	}
}

// Advance says that the target has made progress, in so many events of output, and ends the wait.
// thinking says that a block of reasoning is open.
func (m *Meter) Advance(outputs int, thinking bool, now time.Time) {
	for ; m != nil; m = m.beside {
		m.silentSince.Store(notAwaited)
		m.advancedAt.Store(int64(max(1, now.Sub(m.origin))))
		m.outputs.Add(int64(outputs))
		m.thinking.Store(thinking)
		if thinking {
			m.thoughtAt.CompareAndSwap(0, m.advancedAt.Load())
		}
	}
}

// SetRescuable says whether the answer could go on elsewhere, unseen, if it broke now.
func (m *Meter) SetRescuable(rescuable bool) {
	for ; m != nil; m = m.beside {
		m.rescuable.Store(rescuable)
	}
}

// Reading is a meter at one moment.
type Reading struct {
	// SilentSince is zero unless the relay is waiting for the target. AdvancedAt is zero before any progress.
	SilentSince, AdvancedAt time.Time
	// ThoughtAt is when a block of reasoning was first open, or zero.
	ThoughtAt           time.Time
	Outputs             int
	Thinking, Rescuable bool
}

// Read changes nothing.
func (m *Meter) Read() Reading {
	r := Reading{Outputs: int(m.outputs.Load()), Thinking: m.thinking.Load(), Rescuable: m.rescuable.Load()}
	if since := m.silentSince.Load(); since != notAwaited {
		r.SilentSince = m.origin.Add(time.Duration(since))
	}
	if at := m.advancedAt.Load(); at != 0 {
		r.AdvancedAt = m.origin.Add(time.Duration(at))
	}
	if at := m.thoughtAt.Load(); at != 0 {
		r.ThoughtAt = m.origin.Add(time.Duration(at))
	}
	return r
}

// Package watchdog times the many short waits of a stream at little cost.
package watchdog

import (
	"sync"
	"time"
)

// Watchdog acts when a wait lasts too long. A new wait only moves the deadline; the timer
// finds that out when it fires, so a steady stream sets it once for each timeout, not for each event.
type Watchdog struct {
	// Expired runs during the wait that it ends, never after it. It must not call the watchdog.
	Expired func()
	// Started is the time from which those that it returns count.
	Started time.Time

	mu    sync.Mutex
	timer *time.Timer
	// waiting says that deadline holds, and armed that the timer will fire at alarm.
	waiting, armed  bool
	deadline, alarm time.Duration
}

// Expect begins a wait of at most so long, and returns the time at which it did.
func (w *Watchdog) Expect(patience time.Duration) time.Duration {
	now := time.Since(w.Started)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting, w.deadline = true, now+patience
	if !w.armed || w.deadline < w.alarm {
		w.arm(now)
	}
	return now
}

// Rest ends a wait.
func (w *Watchdog) Rest() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = false
}

// Stop lets go of the timer, which would keep the watchdog's owner in memory.
func (w *Watchdog) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting, w.armed = false, false
	if w.timer != nil {
		w.timer.Stop()
	}
}

// arm needs the lock.
func (w *Watchdog) arm(now time.Duration) {
	w.armed, w.alarm = true, w.deadline
	if w.timer == nil {
		w.timer = time.AfterFunc(w.deadline-now, w.check)
	} else {
		w.timer.Reset(w.deadline - now)
	}
}

func (w *Watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.armed = false
	switch now := time.Since(w.Started); {
	case !w.waiting:
	case now < w.deadline:
		w.arm(now)
	default:
		w.Expired()
	}
}

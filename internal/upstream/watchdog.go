package upstream

import (
	"context"
	"sync"
	"time"
)

// watchdog cancels a call whose target stays silent. An event only moves the
// deadline; the timer finds that out when it fires, so a steady stream sets it
// once for each stall timeout, not for each event.
type watchdog struct {
	cancel context.CancelCauseFunc
	// The times below count from started.
	started time.Time

	mu    sync.Mutex
	timer *time.Timer
	// waiting says that deadline holds, and armed that the timer will fire at alarm.
	waiting, armed  bool
	deadline, alarm time.Duration
}

// expect gives the target so long, and returns the time at which the wait began.
func (w *watchdog) expect(patience time.Duration) time.Duration {
	now := time.Since(w.started)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting, w.deadline = true, now+patience; !w.armed || w.deadline < w.alarm {
		w.arm(now)
	}
	return now
}

// rest ends a wait, and returns the time at which it did.
func (w *watchdog) rest() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = false
	return time.Since(w.started)
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting = false; w.timer != nil {
		w.timer.Stop()
	}
}

// arm needs the lock.
func (w *watchdog) arm(now time.Duration) {
	if w.armed, w.alarm = true, w.deadline; w.timer == nil {
		w.timer = time.AfterFunc(w.deadline-now, w.check)
	} else {
		w.timer.Reset(w.deadline - now)
	}
}

func (w *watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.armed = false
	switch now := time.Since(w.started); {
	case !w.waiting:
	case now < w.deadline:
		w.arm(now)
	default:
		w.cancel(ErrStalled)
	}
}

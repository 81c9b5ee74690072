package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// The kinds of fault.
const (
	FaultDelay       = "delay"
	FaultUnavailable = "503"
	FaultReset       = "reset"
	FaultStall       = "stall"
)

// LongestFault bounds a fault, so that a forgotten rehearsal ends by itself.
const LongestFault = time.Hour

// Fault is a rehearsed failure of one target.
type Fault struct {
	Kind string
	// Share is the part of the attempts that it hits: above 0, and at most 1.
	Share float64
	// Delay is how long a fault of that kind holds an attempt back.
	Delay time.Duration
	Until time.Time
}

func (f Fault) check(now time.Time) error {
	switch {
	case f.Kind != FaultDelay && f.Kind != FaultUnavailable && f.Kind != FaultReset && f.Kind != FaultStall:
		return fmt.Errorf("the kind of fault is %q; use delay, 503, reset or stall", f.Kind)
	case !(f.Share > 0 && f.Share <= 1):
		return fmt.Errorf("the share is %v; use a value above 0 and at most 1, such as 0.25 for a quarter of the attempts", f.Share)
	case f.Kind == FaultDelay && f.Delay <= 0:
		return errors.New("a delay fault needs a delay above 0, such as 2s")
	case f.Kind != FaultDelay && f.Delay != 0:
		return fmt.Errorf("a %s fault takes no delay; remove it, or use the kind delay", f.Kind)
	case !f.Until.After(now):
		return errors.New("the fault needs an end in the future; give it a duration of at most 1h")
	case f.Until.Sub(now) > LongestFault:
		return fmt.Errorf("the fault would last %s; use at most 1h", f.Until.Sub(now).Round(time.Second))
	}
	return nil
}

// Faults holds at most one fault for each target. The zero value is ready, and it is safe for concurrent use.
type Faults struct {
	mu       sync.RWMutex
	byTarget map[string]injection
}

type injection struct {
	Fault
	// lifted is closed when the fault is cleared or replaced.
	lifted chan struct{}
}

// Set replaces the target's fault. An invalid one changes nothing.
func (fs *Faults) Set(target string, f Fault) error {
	if err := f.check(time.Now()); err != nil {
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.lift(target); fs.byTarget == nil {
		fs.byTarget = make(map[string]injection)
	}
	fs.byTarget[target] = injection{f, make(chan struct{})}
	return nil
}

// Clear ends the target's fault. Attempts that it held back go on.
func (fs *Faults) Clear(target string) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.lift(target)
}

// lift needs the lock.
func (fs *Faults) lift(target string) {
	if old, found := fs.byTarget[target]; found {
		close(old.lifted)
		delete(fs.byTarget, target)
	}
}

// Active returns the target's fault unless it has expired. A nil registry has none.
func (fs *Faults) Active(target string, now time.Time) (Fault, bool) {
	found, active := fs.find(target, now)
	return found.Fault, active
}

func (fs *Faults) find(target string, now time.Time) (injection, bool) {
	if fs == nil {
		return injection{}, false
	}
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	if found := fs.byTarget[target]; found.Until.After(now) {
		return found, true
	}
	return injection{}, false
}

// draw returns the fault that hits an attempt, or nil.
func (fs *Faults) draw(target string) *injection {
	if fs == nil {
		return nil
	}
	if fault, active := fs.find(target, time.Now()); active && rand.Float64() < fault.Share {
		return &fault
	}
	return nil
}

// roundTrip sends the request, unless an injected fault answers in the target's place.
func (x *exchange) roundTrip(request *http.Request) (*http.Response, error) {
	if fault := x.call.fault; fault != nil {
		switch fault.Kind {
		case FaultUnavailable:
			return injectedUnavailable(x.targetAPI), nil
		case FaultReset:
			return nil, fmt.Errorf("injected fault: %w", syscall.ECONNRESET)
		}
		began := time.Now()
		if err := fault.holdBack(x.ctx); err != nil {
			return nil, err
		}
		x.call.Trace.HeldBack = time.Since(began)
	}
	return x.transmit(request)
}

// holdBack waits out a delay or a stall, neither of which outlasts the fault.
func (i injection) holdBack(ctx context.Context) error {
	wait := time.Until(i.Until)
	if i.Kind == FaultDelay {
		wait = min(wait, i.Delay)
	}
	select {
	case <-time.After(wait):
	case <-i.lifted:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func injectedUnavailable(api *wire.API) *http.Response {
	problem := wire.NewProblem(http.StatusServiceUnavailable, "injected_fault", "An operator has injected this failure for a rehearsal.")
	return &http.Response{
		StatusCode: problem.Status,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(strings.NewReader(string(api.ErrorBody(problem)))),
	}
}

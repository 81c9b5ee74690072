package pipeline

import (
	"context"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

const (
	// lastErrorTime is how long an exit waits for callers to be told of it.
	lastErrorTime = 2 * time.Second
	// lastBytesTime lets the server send what handlers have left in its buffers.
	lastBytesTime = 100 * time.Millisecond
)

// Underway holds the requests of every configuration that are being served.
// The zero value is ready, and safe for concurrent use.
type Underway struct {
	mu       sync.Mutex
	requests map[*call]context.CancelCauseFunc
	// emptied is nil until Interrupt is called.
	emptied chan struct{}
}

// enter returns a context that Interrupt ends. The call must leave.
func (u *Underway) enter(ctx context.Context, c *call) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.requests == nil {
		u.requests = make(map[*call]context.CancelCauseFunc)
	}
	u.requests[c] = cancel
	if u.emptied != nil {
		cancel(upstream.ErrShuttingDown)
	}
	return ctx
}

func (u *Underway) leave(c *call) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if cancel, entered := u.requests[c]; entered {
		cancel(nil)
		delete(u.requests, c)
	}
	if len(u.requests) == 0 {
		select {
		case u.emptied <- struct{}{}:
		default:
		}
	}
}

// Interrupt ends each request with an error, for a process that is about to exit. Later calls do nothing.
func (u *Underway) Interrupt() {
	u.mu.Lock()
	waits := u.emptied == nil && len(u.requests) > 0
	if u.emptied == nil {
		u.emptied = make(chan struct{}, 1)
	}
	for _, cancel := range u.requests {
		cancel(upstream.ErrShuttingDown)
	}
	u.mu.Unlock()
	if !waits {
		return
	}
	select {
	case <-u.emptied:
		time.Sleep(lastBytesTime)
	case <-time.After(lastErrorTime):
	}
}

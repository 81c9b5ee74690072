package upstream

import (
	"errors"
	"net/http"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// ErrShuttingDown is the cause for cancelling a call when the process is about to end.
var ErrShuttingDown = errors.New("the proxy is shutting down")

// OwnProblem is what a caller is told when the proxy itself could not go on. It is nil for any other error.
func OwnProblem(err error) *wire.Problem {
	switch {
	case errors.Is(err, memory.ErrFull):
		return wire.NewProblem(http.StatusServiceUnavailable, "memory_full", "The proxy holds as much as its max_memory allows. Try again shortly.")
	case errors.Is(err, ErrShuttingDown):
		return wire.NewProblem(http.StatusServiceUnavailable, "shutting_down", "The proxy shut down before the answer was whole. Try again.")
	}
	return nil
}

// NoMemory is the failure of a call that is not sent, since max_memory leaves no room for it.
func NoMemory() *Failure {
	failure := observed(wire.Cut, memory.ErrFull)
	failure.declined = true
	return failure
}

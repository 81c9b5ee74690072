// Package history keeps bounded records of what has happened: decisions, recent
// requests, and each class's traffic over time. It reads no clock.
package history

import (
	"sync"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// History belongs to the process, so it outlives reloads. Its zero value is
// ready, and it is safe for concurrent use. What it returns is the caller's own.
type History struct {
	mu        sync.Mutex
	decisions ring[Decision]
	// requests has a ring for each rank, so that a flood of one kind pushes out no other.
	requests [ranks]ring[telemetry.Request]
	classes  map[string]*timeline
	// sweptIn is the step in which idle classes were last dropped.
	sweptIn int64
}

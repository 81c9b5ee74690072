package limit

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// gaugeMemory is how long a reading counts: ten scrapes.
	gaugeMemory = 5 * time.Second
	// queueRest is how long a queue must stay empty before the ceiling that it taught rises, by ceilingRaise of itself.
	queueRest, ceilingRaise = 3 * time.Second, 0.1
	// batchShare of a large server's requests are always between arrival and its next batch. They are no queue.
	batchShare = 0.05
)

// Gauge follows the target's own count of waiting requests.
type Gauge struct {
	waiting          int
	readAt, queuedAt time.Time
	// While limited, ceiling is how many of our requests the target was last seen to run.
	limited bool
	ceiling int
}

// Full reports whether one more request would wait in the target's queue.
func (g *Gauge) Full(inFlight int, now time.Time) bool {
	return g.limited && inFlight >= g.ceiling && stats.Within(g.readAt, now, gaugeMemory)
}

// Last gives the latest queue, and how many of our requests ran beside it.
func (g *Gauge) Last() (waiting, ceiling int) { return g.waiting, g.ceiling }

// Read takes a reading, made while we had so many requests in flight.
func (g *Gauge) Read(waiting, running, inFlight int, now time.Time) {
	if float64(waiting) < batchShare*float64(running) {
		waiting = 0
	}
	switch {
	case g.waiting > 0 && waiting >= g.waiting && stats.Within(g.readAt, now, gaugeMemory):
		g.limited, g.ceiling = true, max(0, inFlight-waiting)
	case waiting == 0 && g.ceiling == 0:
		g.ceiling = 1
	case waiting == 0 && g.limited && !stats.Within(g.queuedAt, now, queueRest):
		// A ceiling that is twice what we use binds nothing.
		g.limited = 2*inFlight >= g.ceiling-1
		g.ceiling += 1 + int(ceilingRaise*float64(g.ceiling))
	}
	g.waiting, g.readAt = waiting, now
	if waiting > 0 {
		g.queuedAt = now
	}
}

package admission

import (
	"math"
	"time"
)

const (
	// queueMemory is how long a queue reading counts.
	queueMemory = 5 * time.Second
	// queueRest is how long a queue must stay empty before the limit that it taught rises.
	queueRest = 3 * time.Second
	// mostWarmConnections bounds the idle connections asked for.
	mostWarmConnections = 1024
	// longestCatch bounds the seconds of traffic for which a stall is given extra connections.
	longestCatch = 2 * time.Second
)

// queueGauge follows the target's own count of waiting requests.
type queueGauge struct {
	waiting          int
	readAt, queuedAt time.Time
	// While limited, ceiling is how many of our requests the target was last seen to run.
	limited bool
	ceiling int
}

// full reports whether one more request would wait in the target's queue.
func (q *queueGauge) full(inFlight int, now time.Time) bool {
	return q.limited && inFlight >= q.ceiling && within(q.readAt, now, queueMemory)
}

// ReportQueue takes a reading of a target's queue gauges.
func (r *Router) ReportQueue(target string, waiting, running int, now time.Time) {
	r.lock()
	defer r.unlock()
	n := r.sites[target].node
	q := &n.queue
	// A large server always has a few requests between arrival and its next batch.
	if waiting*20 < running {
		waiting = 0
	}
	switch {
	case q.waiting > 0 && waiting >= q.waiting && within(q.readAt, now, queueMemory):
		q.limited, q.ceiling = true, max(0, n.inFlight-waiting)
	case waiting == 0 && q.ceiling == 0:
		q.ceiling = 1
	case waiting == 0 && q.limited && !within(q.queuedAt, now, queueRest):
		q.limited = 2*n.inFlight >= q.ceiling-1
		q.ceiling += 1 + q.ceiling/10
	}
	if q.waiting, q.readAt = waiting, now; waiting > 0 {
		q.queuedAt = now
	}
}

// ReportDependency names a dependency of the target that does not answer. An empty name says that all do.
func (r *Router) ReportDependency(target, failing string, now time.Time) {
	r.lock()
	defer r.unlock()
	s := r.sites[target]
	if s.node.dependency == failing {
		return
	}
	s.node.dependency = failing
	decision := Decision{At: now, Target: target, Kind: "held", Gate: GateReadiness, Reason: "its dependency " + failing + " does not answer"}
	if failing == "" {
		decision = Decision{At: now, Target: target, Kind: string(Admitted), Reason: "its dependencies answer again"}
	}
	r.ledger.outbox = append(r.ledger.outbox, decision)
}

// Link describes the connections to a target.
type Link struct {
	// Open counts the connections, idle or in use.
	Open int
	// Multiplexed says that one connection carries many requests.
	Multiplexed bool
	// RoundTrip is the network's share of a request, and Setup what a new
	// connection adds. Each is 0 when it was not measured this time.
	RoundTrip, Setup time.Duration
}

// ReportLink updates what is known of the connections to a target. It returns
// how many requests at once the target would get if the others failed.
func (r *Router) ReportLink(target string, link Link, now time.Time) int {
	r.lock()
	defer r.unlock()
	s := r.sites[target]
	known := &s.node.link
	known.Open, known.Multiplexed = link.Open, link.Multiplexed
	if link.RoundTrip > 0 {
		known.RoundTrip = smooth(known.RoundTrip, link.RoundTrip, 0.3)
	}
	if link.Setup > 0 {
		known.Setup = smooth(known.Setup, link.Setup, 0.3)
	}
	demand := 0.0
	for _, o := range s.options {
		if len(o.route.options) == 1 {
			continue
		}
		for i, f := range o.route.flows {
			demand += f.demand(now)
			// The requests caught by a stall arrive on top of the new ones. That
			// burst may open its own connections where the objective hardly notices.
			if patience := r.classes[i].probePatience(); known.Setup == 0 || known.Setup > patience/100 {
				demand += f.attempts.perSecond(now) * min(patience/2, longestCatch).Seconds()
			}
		}
	}
	shift := min(int(math.Ceil(withMargin(demand))), mostWarmConnections)
	if s.target.Capacity > 0 {
		shift = min(shift, s.target.Capacity)
	}
	return shift
}

// connectionTax is what the next request would pay for a new connection.
func (n *node) connectionTax() time.Duration {
	if n.link.Open > n.inFlight || n.link.Multiplexed && n.link.Open > 0 {
		return 0
	}
	return n.link.Setup
}

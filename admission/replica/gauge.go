package replica

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// gaugeMemory is how long a reading counts: four scrapes.
const gaugeMemory = 2 * time.Second

// gauge is a replica's own count of its requests.
type gauge struct {
	waiting, running int
	// others counts those that are not this instance's.
	others int
	readAt time.Time
}

func (g gauge) current(now time.Time) gauge {
	if !stats.Within(g.readAt, now, gaugeMemory) {
		return gauge{}
	}
	return g
}

// ReportQueue takes a reading of one replica's gauges.
func (s *Set) ReportQueue(address string, waiting, running int, now time.Time) {
	defer s.lock().Unlock()
	if r := s.ledger.servers[address]; r != nil {
		r.gauge = gauge{waiting: waiting, running: running, others: max(0, waiting+running-r.calls.Len()), readAt: now}
	}
}

// Queue gives the gauges of the target as a whole, unless no replica in service has a reading.
// Nothing counts as waiting while one of them has no queue, since the next call can go there.
func (s *Set) Queue(now time.Time) (waiting, running int, known bool) {
	defer s.lock().Unlock()
	room := false
	for _, r := range s.members {
		if g := r.gauge.current(now); !g.readAt.IsZero() && s.standing(r, now) == trusted {
			waiting, running, known, room = waiting+g.waiting, running+g.running, true, room || g.waiting == 0
		}
	}
	if room {
		waiting = 0
	}
	return waiting, running, known
}

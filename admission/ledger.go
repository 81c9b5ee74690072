package admission

import (
	"container/list"
	"sync"
	"time"
)

// Ledger holds evidence and state, apart from any policy, so that they outlive
// a reload. Its zero value is ready to use.
type Ledger struct {
	// mu guards everything reachable from the ledger and from its routers, races and attempts.
	mu          sync.Mutex
	nodes       shelf[nodeKey, node]
	deployments shelf[deploymentKey, deployment]
	lanes       shelf[laneKey, lane]
	flows       shelf[flowKey, flow]
	// waiters want a slot. They are ordered by priority, then by arrival.
	waiters []*Race
	// tickets numbers the waiters, and offers the slots that were offered to them.
	tickets, offers uint64
	// drains go by name, so that one outlasts a change of address.
	drains shelf[string, bool]
	// outbox and cooldowns hold news until the lock is released.
	outbox    []Decision
	cooldowns []Cooldown
}

type (
	nodeKey       struct{ name, address string }
	deploymentKey struct {
		nodeKey
		pattern, upstream string
	}
	laneKey struct {
		deploymentKey
		class string
	}
	flowKey struct{ pattern, class string }
)

// node is the state of one target.
type node struct {
	pool
	jobs  jobPace
	link  Link
	queue queueGauge
	// dependency describes the dependency that does not answer, or is empty.
	dependency string
}

// deployment is the state of one model pattern on one target.
type deployment struct {
	// revision changes with anything that an estimate of its tail rests on.
	revision uint64
	pool
	// waiting lists the live attempts that have no first token yet, oldest first.
	// Jobs are listed apart: their long waits are no sign of a queue.
	waiting, waitingJobs list.List
	// overdueRun counts attempts that became overdue since the last first token,
	// and endedRun the answers that ended since then.
	overdueRun, endedRun int
	// roomShown is the most answers that have been under way at once.
	roomShown int
	// excused counts the failures put down to their requests since the last answer.
	excused int
	// recentWait smooths the latest times to an answer, good or bad.
	recentWait time.Duration
	servedAt   time.Time
	// apis lists the APIs on which it has answered.
	apis []string

	firstToken, total line
	crowding          crowding
	quotas            quotas
	conversations     conversations
	outcomes          outcomeRates
	probing           probing
}

// shelf keeps each value for as long as a router holds it.
type shelf[K comparable, V any] struct {
	items map[K]*held[V]
}

type held[V any] struct {
	value   V
	holders int
}

// hold returns the value for a key, which the router keeps until it closes.
func (s *shelf[K, V]) hold(r *Router, key K) *V {
	item := s.items[key]
	if item == nil {
		if s.items == nil {
			s.items = make(map[K]*held[V])
		}
		item = new(held[V])
		s.items[key] = item
	}
	item.holders++
	r.releases = append(r.releases, func() {
		if item.holders--; item.holders == 0 {
			delete(s.items, key)
		}
	})
	return &item.value
}

// conversations remembers roughly which conversations a target has served.
type conversations struct{ seen *[4096]uint64 }

func (c *conversations) add(id uint64) {
	if c.seen == nil {
		c.seen = new([4096]uint64)
	}
	c.seen[id%uint64(len(c.seen))] = id
}

func (c *conversations) has(id uint64) bool {
	return c.seen != nil && c.seen[id%uint64(len(c.seen))] == id
}

package admission

import (
	"slices"
	"sort"
	"time"
)

func (r *Race) joinQueue() {
	if r.queued {
		return
	}
	l := r.router.ledger
	at := sort.Search(len(l.waiters), func(i int) bool { return l.waiters[i].class.Priority < r.class.Priority })
	l.waiters, r.queued = slices.Insert(l.waiters, at, r), true
}

func (r *Race) leaveQueue() {
	if r.queued {
		l := r.router.ledger
		at := slices.Index(l.waiters, r)
		l.waiters, r.queued = slices.Delete(l.waiters, at, at+1), false
	}
}

// offerSlot hands a freed slot to the first waiter that can use it. Doing so
// under the lock that freed it keeps new arrivals from jumping the queue.
func (l *Ledger) offerSlot(freed *node, now time.Time) {
	var refused *flow
	for _, r := range l.waiters {
		if r.flow == refused || !slices.ContainsFunc(r.route.options, func(o *option) bool { return o.node == freed }) {
			continue
		}
		standings := r.survey(false, now)
		if chosen := r.best(standings, (*standing).available); chosen != nil {
			r.granted = r.admit(chosen, standings, now)
		} else if chosen = r.likeliest(standings, func(s *standing) bool { return r.lastResort || s.fit() }, now); chosen != nil {
			r.granted = r.start(chosen.option, now)
		} else {
			// What is reserved against one request is reserved against its whole class.
			if slices.ContainsFunc(standings, func(s standing) bool { return s.node == freed && s.capacity == codeReserved }) {
				refused = r.flow
			}
			continue
		}
		r.leaveQueue()
		r.wake()
		return
	}
}

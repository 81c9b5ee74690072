package admission

import (
	"cmp"
	"slices"
	"time"
)

// joinQueue keeps the race's place if it has one.
func (r *Race) joinQueue() {
	if r.ticket != 0 {
		return
	}
	l := r.router.ledger
	l.tickets++
	r.ticket = l.tickets
	l.waiters = slices.Insert(l.waiters, r.placeInQueue(), r)
}

func (r *Race) placeInQueue() int {
	at, _ := slices.BinarySearchFunc(r.router.ledger.waiters, r, func(a, b *Race) int {
		return cmp.Or(cmp.Compare(b.class.Priority, a.class.Priority), cmp.Compare(a.ticket, b.ticket))
	})
	return at
}

func (r *Race) leaveQueue() {
	if r.ticket == 0 {
		return
	}
	l := r.router.ledger
	if at := r.placeInQueue(); at == 0 {
		// The usual case moves no other waiter.
		l.waiters[0], l.waiters = nil, l.waiters[1:]
	} else {
		l.waiters = slices.Delete(l.waiters, at, at+1)
	}
	r.ticket = 0
	r.dropWants(nil)
}

// want says that the race waits for a slot here.
func (r *Race) want(o *option) {
	r.joinQueue()
	r.wants = append(r.wants, o)
	o.node.waiters++
	o.deployment.waiters++
}

// dropWants ends the wait for one target, or for all if it is nil.
func (r *Race) dropWants(at *node) {
	r.wants = slices.DeleteFunc(r.wants, func(o *option) bool {
		if at != nil && o.node != at {
			return false
		}
		o.node.waiters--
		o.deployment.waiters--
		return true
	})
}

// offerSlot hands a freed slot to the first waiter that can use it, and reports whether
// one could. Doing so under the lock that freed it keeps new arrivals from jumping the queue.
func (l *Ledger) offerSlot(freed *node, now time.Time) bool {
	l.offers++
	for _, r := range l.waiters {
		if freed.waiters == 0 {
			break
		}
		if r.flow.refusedOffer == l.offers || !slices.ContainsFunc(r.wants, func(o *option) bool { return o.node == freed }) {
			continue
		}
		standings := r.survey(false, now)
		if chosen := r.best(standings, (*standing).available); chosen != nil {
			r.granted = r.admit(chosen, standings, now)
		} else if chosen = r.likeliest(standings, func(s *standing) bool { return r.lastResort || s.fit() }, now); chosen != nil {
			r.granted = r.start(chosen.option, now)
		} else {
			if slices.ContainsFunc(standings, func(s standing) bool { return s.node == freed && s.capacity.refuses() }) {
				// What is full or reserved for one request is so for its whole class.
				r.flow.refusedOffer = l.offers
			} else {
				r.dropWants(freed)
			}
			continue
		}
		r.leaveQueue()
		r.wake()
		return true
	}
	return false
}

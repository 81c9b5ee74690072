package admission

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// shortPause is the longest Retry-After that is waited out while another region could answer.
	shortPause = 2 * time.Second
	// slotPoll is how often a waiting request looks for room that no release announces.
	slotPoll = 250 * time.Millisecond
	// repeatRest is how long a failed repeat shows that failures are not one-off.
	repeatRest = 10 * time.Second
)

// lastStart is the latest time at which an attempt here could normally meet the objective.
func (q *query) lastStart(b *backend) time.Time {
	if q.objective == nil || q.auto() && !q.Stream {
		return q.Received.Add(q.patience)
	}
	metric := q.objective.Metric.index()
	return q.Received.Add(q.patience - b.deployment.normal[metric].P95(q.size(metric)))
}

// mayRepeat draws on the budget, unless the pause concerns only the caller.
func (r *Race) mayRepeat(failed *Attempt, now time.Time) bool {
	return failed.callersOwn() || r.draw(now)
}

// stayPut repeats a first attempt's one-off failure, or waits out its short
// cooldown, when the alternative is another region or nothing.
func (r *Race) stayPut(all candidates, alternative *candidate, now time.Time) (Step, bool) {
	q := &r.q
	if len(q.attempts) != 1 || r.broken != nil || q.Background {
		return Step{}, false
	}
	failed := q.attempts[0]
	c := &all[failed.backend.position]
	if c.policy != pass || c.capacity != pass || c.status.Excluded {
		return Step{}, false
	}
	if r.repeatAt.IsZero() {
		resumeAt := now
		if c.cooling {
			resumeAt = c.cooldown.Until
		}
		oneOff := c.breaker.Streak(q.class.failures) <= 1 && !stats.Within(c.repeatFailedAt, now, repeatRest) &&
			(failed.result == Failed && !c.cooling || c.firmlyCooling())
		// The repeat may take as long to fail again, and the alternative must still have its time and its attempt.
		spare := q.lastStart(c.backend).Sub(resumeAt) - now.Sub(failed.startedAt)
		if alternative != nil {
			spare -= q.moveTo(alternative.backend, now).total()
			oneOff = oneOff && !c.target.remote && alternative.region != c.region && q.class.MaxAttempts > 2
		}
		tooLate := c.cooling && (resumeAt.Sub(now) > shortPause || stats.Earliest(resumeAt, q.WaitUntil).Before(resumeAt))
		if !oneOff || spare < 0 || tooLate || !r.mayRepeat(failed, now) {
			return Step{}, false
		}
		r.repeatAt = resumeAt
	}
	switch {
	case now.Before(r.repeatAt):
		return Step{Action: Wait, Until: r.repeatAt}, true
	case c.admitted():
		return r.start(c.backend, now), true
	}
	return Step{}, false
}

// waitForRoom waits for a slot or the end of a cooldown, while the objective allows.
func (r *Race) waitForRoom(all candidates, now time.Time) (Step, bool) {
	q := &r.q
	var until time.Time
	r.dropWants(nil)
	for i := range all {
		c := &all[i]
		lastStart, paused := stats.Earliest(q.lastStart(c.backend), q.WaitUntil), c.tried != nil && c.tried.paused
		usable := q.lastResort || (c.eased || !c.status.Excluded) && c.tail == pass
		switch {
		case c.policy != pass || !usable || c.tried != nil && !paused:
		case c.firmlyCooling():
			if c.cooldown.Until.Before(lastStart) {
				until = stats.Earliest(until, c.cooldown.Until)
			}
		case paused && !c.slotless() && !c.cooling:
			if r.mayRepeat(c.tried, now) {
				return r.start(c.backend, now), true
			}
		case c.slotless() && (c.fits() || q.lastResort) && now.Before(lastStart):
			r.want(c.backend)
			until = stats.Earliest(until, stats.Earliest(lastStart, now.Add(slotPoll)))
		}
	}
	return Step{Action: Wait, Until: until}, !until.IsZero()
}

// want says that the race waits for a slot here. It keeps its place in the queue if it has one.
func (r *Race) want(b *backend) {
	if r.ticket == (limit.Ticket{}) {
		r.ticket = r.router.ledger.waiters.Join(r, r.q.class.Priority)
	}
	r.wants = append(r.wants, b)
	for _, slots := range b.bothSlots() {
		slots.Await(1)
	}
}

// dropWants ends the wait for one server, or for all if it is nil.
func (r *Race) dropWants(at *server) {
	r.wants = slices.DeleteFunc(r.wants, func(b *backend) bool {
		if at != nil && b.target.server != at {
			return false
		}
		for _, slots := range b.bothSlots() {
			slots.Await(-1)
		}
		return true
	})
}

func (r *Race) leaveQueue() {
	r.router.ledger.waiters.Leave(r.ticket)
	r.ticket = limit.Ticket{}
	r.dropWants(nil)
}

// offerSlot hands a freed slot to the first waiter that can use it, and reports whether
// one could. Doing so under the lock that freed it keeps new arrivals from jumping the queue.
func (l *Ledger) offerSlot(freed *server, now time.Time) bool {
	var refused []*traffic
	for r := range l.waiters.All() {
		if freed.slots.Waiters() == 0 {
			break
		}
		q := &r.q
		if slices.Contains(refused, q.route.traffic) || !slices.ContainsFunc(r.wants, func(b *backend) bool { return b.target.server == freed }) {
			continue
		}
		all := r.candidates(now)
		chosen := all.best(q, (*candidate).available)
		likeliest := all.likeliest(q, func(c *candidate) bool { return q.lastResort || c.fits() }, now)
		switch {
		case chosen != nil:
			r.granted = r.admit(chosen, all, now)
		case likeliest != nil:
			r.granted = r.start(likeliest.backend, now)
		case slices.ContainsFunc(all, func(c candidate) bool { return c.target.server == freed && c.slotless() }):
			// What is full or reserved for one request is so for its whole class.
			refused = append(refused, q.route.traffic)
			continue
		default:
			r.dropWants(freed)
			continue
		}
		r.leaveQueue()
		r.wake()
		return true
	}
	return false
}

// noteTurnedAway counts a live request, once, at the target that it would have preferred
// to the chosen one and that had no slot, in each placement. chosen is nil if it found none.
func (r *Race) noteTurnedAway(all candidates, chosen *candidate, now time.Time) {
	q := &r.q
	if r.missed || q.Background {
		return
	}
	for rank := -1; ; {
		c := all.best(q, func(c *candidate) bool { return c.rank > rank && c.slotless() && c.fits() && c.tried == nil })
		if c == nil || chosen != nil && (c.rank > chosen.rank || c.rank == chosen.rank && q.score(c) > q.score(chosen)) {
			return
		}
		rank, r.missed = c.rank, true
		c.miss(cmp.Or(q.route.traffic.duration, time.Second), now)
	}
}

func (b *backend) miss(hold time.Duration, now time.Time) {
	for _, slots := range b.bothSlots() {
		slots.Miss(hold, now)
	}
}

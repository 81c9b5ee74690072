// Package limit knows how much a target can take: its configured slots and who waits for them, a limit learned
// from lateness or from queue gauges, the provider's quotas, and the share left to jobs. Zero values are ready to use.
package limit

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// Unlimited is the number of slots where no capacity is configured.
const Unlimited = math.MaxInt

// Slots counts the use of one capacity.
type Slots struct {
	inFlight, waiters int
	// share is what the fleet leaves to this instance until sharedUntil.
	share       int
	sharedUntil time.Time
	// missed meters the slots that requests would have held, had there been room.
	missed stats.Meter
}

// Hold changes the number of requests in flight.
func (s *Slots) Hold(change int) { s.inFlight += change }

// Await changes the number of requests that wait.
func (s *Slots) Await(change int) { s.waiters += change }

// InFlight counts the slots held.
func (s *Slots) InFlight() int { return s.inFlight }

// Waiters counts the requests that wait.
func (s *Slots) Waiters() int { return s.waiters }

// Share limits this instance to so many slots until the given time.
func (s *Slots) Share(slots int, until time.Time) { s.share, s.sharedUntil = max(0, slots), until }

// Usable is how much of a configured capacity this instance may use.
func (s *Slots) Usable(capacity int, now time.Time) int {
	switch {
	case capacity == 0:
		return Unlimited
	case now.Before(s.sharedUntil):
		return min(capacity, s.share)
	}
	return capacity
}

// Miss counts a request that found no slot, and would have held it for so long.
func (s *Slots) Miss(hold time.Duration, now time.Time) { s.missed.Add(hold.Seconds(), now) }

// Wanted is the number of slots that this instance could use.
func (s *Slots) Wanted(now time.Time) int {
	missed := int(math.Round(s.missed.PerSecond(now)))
	if s.missed.Active(now) {
		missed = max(missed, 1)
	}
	return s.inFlight + s.waiters + missed
}

// Queue orders those who wait for a slot by priority, then by arrival.
type Queue[T any] struct {
	entries []entry[T]
	issued  uint64
}

type entry[T any] struct {
	Ticket
	waiter T
}

// Ticket is a place in a queue. The zero value is none.
type Ticket struct {
	priority int
	number   uint64
}

// Join adds a waiter.
func (q *Queue[T]) Join(waiter T, priority int) Ticket {
	q.issued++
	ticket := Ticket{priority, q.issued}
	at, _ := q.find(ticket)
	q.entries = slices.Insert(q.entries, at, entry[T]{ticket, waiter})
	return ticket
}

// Leave removes a waiter, if the ticket is in the queue.
func (q *Queue[T]) Leave(ticket Ticket) {
	switch at, found := q.find(ticket); {
	case found && at == 0: // the usual case moves no other waiter
		q.entries[0], q.entries = entry[T]{}, q.entries[1:]
	case found:
		q.entries = slices.Delete(q.entries, at, at+1)
	}
}

// All yields the waiters in order. A loop that changes the queue must end there.
func (q *Queue[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, e := range q.entries {
			if !yield(e.waiter) {
				return
			}
		}
	}
}

func (q *Queue[T]) find(ticket Ticket) (int, bool) {
	return slices.BinarySearchFunc(q.entries, ticket, func(e entry[T], t Ticket) int {
		return cmp.Or(cmp.Compare(t.priority, e.priority), cmp.Compare(e.number, t.number))
	})
}

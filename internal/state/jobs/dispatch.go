package jobs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

const (
	// claimGap lets a job take its slot before HasRoom is asked for the next.
	claimGap = 5 * time.Millisecond
	// roomEvery is how often HasRoom is asked while jobs wait. No store is read.
	roomEvery = 100 * time.Millisecond
	// pollEvery is how often a shared store is surveyed, and a failing one retried.
	pollEvery = time.Second
	sweepGap  = 50 * time.Millisecond
	// healAfter is how long a store must go without failing to count as well.
	healAfter = 3 * time.Second
	// watchFor is how long a store is polled after a write whose fate is unknown.
	watchFor = time.Minute
	// queuesPerClaim spreads a survey of many queues over several claims, so that
	// the cost of a job does not grow with their number.
	queuesPerClaim = 64
)

// queue is a surveyed queue. One whose name cannot be read has no terms.
type queue struct {
	store.Queue
	terms   Terms
	damaged bool
}

// dispatcher is the one goroutine that sweeps the store and claims jobs.
type dispatcher struct {
	*Service

	ready     []queue // those with a job to claim, the first to be served first
	due       time.Time
	surveyed  time.Time
	stale     bool
	nextSweep time.Time
	cutOff    bool // the last survey failed
}

func (d *dispatcher) run() {
	d.stale = true
	for d.life.Err() == nil {
		if err := d.step(); err != nil {
			if d.life.Err() == nil {
				d.noteFailure(err)
			}
			d.stale = true
			sleep(d.life, pollEvery)
			continue
		}
		// However often the store changes, surveys take a bounded share of the time.
		sleep(d.life, claimGap*time.Duration(1+len(d.queues)/queuesPerClaim/8))
		d.idle()
	}
}

func (d *dispatcher) step() error {
	if poll := d.nextPoll(); d.stale || !poll.IsZero() && !time.Now().Before(poll) {
		if err := d.survey(); err != nil {
			return err
		}
	}
	if sweep := d.sweepAt(); !sweep.IsZero() && !time.Now().Before(sweep) {
		if err := d.sweep(); err != nil {
			return err
		}
		if err := d.survey(); err != nil {
			return err
		}
	}
	if err := d.dispatch(); err != nil {
		return err
	}
	d.noteSuccess()
	return nil
}

// idle returns when there may be work. With no jobs in a store of its own, it sets no timer.
func (d *dispatcher) idle() {
	alarms := []time.Time{d.nextPoll(), d.sweepAt()}
	if d.stale {
		alarms = append(alarms, time.Now())
	} else if len(d.ready) > 0 {
		alarms = append(alarms, time.Now().Add(roomEvery))
	}
	var alarm <-chan time.Time
	if alarms = slices.DeleteFunc(alarms, time.Time.IsZero); len(alarms) > 0 {
		alarm = time.After(time.Until(slices.MinFunc(alarms, time.Time.Compare)))
	}
	select {
	case <-d.wake:
		d.stale = true
	case <-alarm:
	case <-d.life.Done():
	}
}

// nextPoll is when to look for changes that nobody announces, or zero.
func (d *dispatcher) nextPoll() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.store.Shared() || d.failure != "" || d.surveyed.Before(d.failedAt.Add(watchFor)) {
		return d.surveyed.Add(pollEvery)
	}
	return time.Time{}
}

func (d *dispatcher) sweepAt() time.Time {
	if !d.due.IsZero() && d.due.Before(d.nextSweep) {
		return d.nextSweep
	}
	return d.due
}

func (d *dispatcher) sweep() error {
	ctx, cancel := context.WithTimeout(d.life, workTimeout)
	defer cancel()
	expired, err := d.store.Sweep(ctx, time.Now())
	d.countEnded(store.Expired, expired)
	d.nextSweep = time.Now().Add(sweepGap)
	return err
}

func (d *dispatcher) survey() error {
	ctx, cancel := context.WithTimeout(d.life, callTimeout)
	defer cancel()
	survey, err := d.store.Survey(ctx)
	if err != nil {
		d.cutOff = true
		return err
	}
	now := time.Now()
	if d.cutOff && d.store.Shared() {
		// Leases lapsed because nobody could renew them. Let their holders do so.
		d.nextSweep = now.Add(2 * renewEvery)
	}
	d.due, d.surveyed, d.stale, d.cutOff, d.ready = survey.Due, now, false, false, nil

	queues := make([]queue, len(survey.Queues))
	for i, q := range survey.Queues {
		terms, err := decodeTerms(q.Name)
		queues[i] = queue{Queue: q, terms: terms, damaged: err != nil}
		if !q.Next.IsZero() {
			d.ready = append(d.ready, queues[i])
		}
	}
	slices.SortFunc(d.ready, func(a, b queue) int {
		return cmp.Or(cmp.Compare(b.terms.Priority, a.terms.Priority), a.Next.Compare(b.Next))
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queues, d.bytes = queues, survey.Bytes
	maps.DeleteFunc(d.rests, func(_ string, r rest) bool { return now.Sub(r.until) > restsPerWait*longestRest })
	return nil
}

// dispatch starts the first job that has room. Among very many queues, it goes
// on to further ones of the same priority.
func (d *dispatcher) dispatch() error {
	left, claimed := 1+len(d.queues)/queuesPerClaim, false
	var priority int
	for _, q := range d.ready {
		if left == 0 || claimed && q.terms.Priority != priority || d.life.Err() != nil {
			break
		}
		runner, limits, ok := d.current()
		d.mu.Lock()
		busy, resting, cancels := len(d.running), time.Now().Before(d.rests[q.Name].until), d.cancels
		d.mu.Unlock()
		if !ok || busy >= max(limits.Workers, 1) {
			break
		}
		if resting || !q.damaged && !d.hasRoom(runner, q) {
			continue
		}
		room := runner.OpenAccount()
		if !room.Need(q.NextSize) {
			continue
		}
		left, claimed, priority, d.stale = left-1, true, q.terms.Priority, true
		ctx, cancel := context.WithTimeout(d.writes, workTimeout)
		claim, err := d.store.Claim(ctx, q.Name, time.Now(), leaseTerm)
		cancel()
		switch {
		case errors.Is(err, ErrNotFound): // another instance was quicker
			room.Release()
		case err != nil:
			room.Release()
			return err
		default:
			// Another instance may have taken the job that was surveyed. This one is in hand, whether it fits or not.
			room.Need(max(len(claim.Payload)-q.NextSize, 0))
			d.launch(runner, claim, room, cancels)
			if left > 0 {
				sleep(d.life, claimGap)
			}
		}
	}
	return nil
}

func (d *dispatcher) hasRoom(runner Runner, q queue) bool {
	defer func() {
		if cause := recover(); cause != nil {
			d.logPanic(cause)
			d.restQueue(q.Name)
		}
	}()
	return runner.HasRoom(q.terms)
}

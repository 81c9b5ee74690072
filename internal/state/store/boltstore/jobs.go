package boltstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// sweepLimit bounds one Sweep, so that other writes do not wait long.
const sweepLimit = 500

func viewJobs[T any](ctx context.Context, s *Store, read func(*txn) (T, error)) (T, error) {
	s.checkOnce(ctx)
	return view(ctx, s, read)
}

func updateJobs[T any](ctx context.Context, s *Store, create bool, change func(*txn) (T, error)) (T, error) {
	s.checkOnce(ctx)
	return update(ctx, s, create, change)
}

// Find implements [store.Jobs].
func (s *Store) Find(ctx context.Context, key string) (store.Job, error) {
	return viewJobs(ctx, s, func(t *txn) (store.Job, error) {
		r, err := t.recordByKey(key)
		if s.hidden(r.ID) {
			return store.Job{}, store.ErrNotFound
		}
		return r.job(), err
	})
}

// Get implements [store.Jobs].
func (s *Store) Get(ctx context.Context, id string) (store.Job, error) {
	return viewJobs(ctx, s, func(t *txn) (store.Job, error) {
		r, err := t.record([]byte(id))
		return r.job(), err
	})
}

// Response implements [store.Jobs].
func (s *Store) Response(ctx context.Context, id string) ([]byte, error) {
	return viewJobs(ctx, s, func(t *txn) ([]byte, error) {
		r, err := t.record([]byte(id))
		switch {
		case err != nil:
			return nil, err
		case r.Damaged:
			return nil, store.ErrDamaged
		}
		return t.readBlob(r.response())
	})
}

// Delete implements [store.Jobs].
func (s *Store) Delete(ctx context.Context, id string) error {
	_, err := updateJobs(ctx, s, false, func(t *txn) (struct{}, error) {
		if r, err := t.record([]byte(id)); err == nil && r.Status.Ended() {
			t.forget(r)
		}
		return struct{}{}, nil
	})
	return err
}

// Cancel implements [store.Jobs].
func (s *Store) Cancel(ctx context.Context, id string, now time.Time) (bool, error) {
	return updateJobs(ctx, s, false, func(t *txn) (bool, error) {
		r, err := t.record([]byte(id))
		if err != nil || r.Status.Ended() {
			return false, err
		}
		t.settle(r, store.Outcome{Status: store.Cancelled}, now.UnixMilli())
		return true, nil
	})
}

// Survey implements [store.Jobs].
func (s *Store) Survey(ctx context.Context) (store.Survey, error) {
	return viewJobs(ctx, s, func(t *txn) (store.Survey, error) {
		survey := store.Survey{Bytes: t.usage().Bytes}
		for queueHash, value := range t.scan(queueBucket, nil) {
			q := counter[queueRecord](t, value)
			// Where there is none, Created is 0.
			ready, _ := t.head(readyBucket, queueHash)
			waiting, _ := t.head(waitingBucket, queueHash)
			oldest := earlier(ready.Created, waiting.Created)
			if (q.Queued > 0) != (oldest != 0) {
				return store.Survey{}, t.inconsistent()
			}
			survey.Queues = append(survey.Queues, store.Queue{
				Name: q.Name, Queued: q.Queued, Running: q.Running, Next: timeOf(ready.Created), NextSize: ready.Payload, Oldest: timeOf(oldest),
			})
		}
		var due int64
		if first, err := t.head(timerBucket, nil); err == nil {
			due = first.timer()
		}
		for _, r := range t.running() {
			end, ours := s.leaseEnd(r)
			if !ours {
				end = r.Created
			}
			due = earlier(due, end)
		}
		survey.Due = timeOf(due)
		return survey, nil
	})
}

// Claim implements [store.Jobs]. A job that returns to its queue takes its old place.
func (s *Store) Claim(ctx context.Context, queue string, now time.Time, term time.Duration) (store.Claim, error) {
	return updateJobs(ctx, s, false, func(t *txn) (store.Claim, error) {
		r, err := t.head(readyBucket, hash(queue))
		if err != nil || s.hidden(r.ID) {
			return store.Claim{}, cmp.Or(err, store.ErrNotFound)
		}
		t.leave(r)
		r.Status, r.Token, r.LeaseEnd = store.Running, s.life+rand.Text(), now.Add(term).UnixMilli()
		r.Tries++
		t.enter(r)
		payload, err := t.readBlob(r.payload())
		return store.Claim{Job: r.job(), Payload: payload, Damaged: err != nil, Lease: store.Lease{ID: r.ID, Queue: r.Queue, Token: r.Token}}, nil
	})
}

// Renew implements [store.Jobs]. It writes nothing to the disk.
func (s *Store) Renew(ctx context.Context, lease store.Lease, now time.Time, term time.Duration) error {
	if _, err := viewJobs(ctx, s, func(t *txn) (record, error) { return t.leased(lease) }); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.renewed, func(_ string, end int64) bool { return end < now.UnixMilli() })
	s.renewed[lease.Token] = now.Add(term).UnixMilli()
	return nil
}

// Settle implements [store.Jobs].
func (s *Store) Settle(ctx context.Context, lease store.Lease, outcome store.Outcome, now time.Time) error {
	_, err := updateJobs(ctx, s, false, func(t *txn) (record, error) {
		r, err := t.leased(lease)
		if err == nil {
			t.settle(r, outcome, now.UnixMilli())
		}
		return r, err
	})
	return err
}

// Sweep implements [store.Jobs].
func (s *Store) Sweep(ctx context.Context, at time.Time) (int, error) {
	now := at.UnixMilli()
	return updateJobs(ctx, s, false, func(t *txn) (expired int, _ error) {
		t.requeueLapsed(now)
		for _, timer := range t.due(timerBucket, now, sweepLimit) {
			r, err := t.recordAt(timer)
			switch {
			case err != nil:
				return 0, err
			case r.Status.Ended():
				t.forget(r)
			case r.Deadline <= now:
				t.settle(r, store.Outcome{Status: store.Expired}, now)
				expired++
			default:
				t.settle(r, store.Outcome{Status: store.Queued}, now)
			}
		}
		return expired, nil
	})
}

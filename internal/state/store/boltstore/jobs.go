package boltstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"maps"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// sweepLimit bounds one Sweep, so that other writes do not wait long.
const sweepLimit = 500

// Submit implements [store.Jobs].
func (s *Store) Submit(ctx context.Context, job store.Job, payload []byte, limits store.Limits) (store.Job, error) {
	return update(ctx, s, true, func(t *txn) (store.Job, error) {
		if first, err := t.record([]byte(job.ID)); err == nil {
			return first.job(), nil
		}
		if first, err := t.record(t.get(keyBucket, hash(job.Key))); err == nil {
			return first.job(), nil
		}
		u := t.usage()
		if limits.MaxCount > 0 && u.Unfinished >= limits.MaxCount ||
			limits.MaxBytes > 0 && u.Bytes+store.Size(job.Queue, len(payload), 0) > limits.MaxBytes {
			return store.Job{}, store.ErrFull
		}
		r := record{
			ID: job.ID, Serial: u.Serial + 1, Queue: job.Queue, Owner: job.Owner, Key: job.Key, Fingerprint: job.Fingerprint,
			Created: job.Created.UnixMilli(), Deadline: job.Deadline.UnixMilli(), Keep: job.Keep.Milliseconds(),
			Status: store.Queued, Payload: len(payload),
		}
		t.put(payloadBucket, number(r.Serial), payload)
		if r.Key != "" {
			t.put(keyBucket, hash(r.Key), []byte(r.ID))
		}
		t.enter(r)
		return r.job(), nil
	})
}

// Find implements [store.Jobs].
func (s *Store) Find(ctx context.Context, key string) (store.Job, error) {
	return view(ctx, s, func(t *txn) (store.Job, error) {
		r, err := t.record(t.get(keyBucket, hash(key)))
		return r.job(), err
	})
}

// Get implements [store.Jobs].
func (s *Store) Get(ctx context.Context, id string) (store.Job, []byte, error) {
	type found struct {
		job      store.Job
		response []byte
	}
	f, err := view(ctx, s, func(t *txn) (found, error) {
		r, err := t.record([]byte(id))
		return found{r.job(), bytes.Clone(t.get(responseBucket, number(r.Serial)))}, err
	})
	return f.job, f.response, err
}

// Cancel implements [store.Jobs].
func (s *Store) Cancel(ctx context.Context, id string, now time.Time) (bool, error) {
	return update(ctx, s, false, func(t *txn) (bool, error) {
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
	return view(ctx, s, func(t *txn) (store.Survey, error) {
		survey := store.Survey{Bytes: t.usage().Bytes}
		for queueHash, value := range t.scan(queueBucket, nil) {
			var q queueRecord
			t.decode(value, &q)
			_, ready := t.head(readyBucket, queueHash)
			_, waiting := t.head(waitingBucket, queueHash)
			survey.Queues = append(survey.Queues, store.Queue{
				Name: q.Name, Queued: q.Queued, Running: q.Running, Next: timeOf(ready), Oldest: timeOf(earlier(ready, waiting)),
			})
		}
		var due int64
		for key := range t.scan(timerBucket, nil) {
			due = numberAt(key)
			break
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
	return update(ctx, s, false, func(t *txn) (store.Claim, error) {
		id, _ := t.head(readyBucket, hash(queue))
		r, err := t.record(id)
		if err != nil {
			return store.Claim{}, err
		}
		t.withdraw(r)
		r.Status, r.Token, r.LeaseEnd = store.Running, s.life+rand.Text(), now.Add(term).UnixMilli()
		r.Tries++
		t.enter(r)
		return store.Claim{
			Job:     r.job(),
			Payload: bytes.Clone(t.get(payloadBucket, number(r.Serial))),
			Lease:   store.Lease{ID: r.ID, Queue: r.Queue, Token: r.Token},
		}, nil
	})
}

// Renew implements [store.Jobs]. It writes nothing to the disk.
func (s *Store) Renew(ctx context.Context, lease store.Lease, now time.Time, term time.Duration) error {
	if _, err := view(ctx, s, func(t *txn) (record, error) { return t.leased(lease) }); err != nil {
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
	_, err := update(ctx, s, false, func(t *txn) (record, error) {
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
	return update(ctx, s, false, func(t *txn) (expired int, _ error) {
		t.requeueLapsed(now)
		for _, id := range t.due(timerBucket, now, sweepLimit) {
			r, err := t.record(id)
			switch {
			case err != nil:
				t.err = errDamaged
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

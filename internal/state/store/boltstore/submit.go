package boltstore

import (
	"context"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// A commit goes on when its caller has given up. So a job is hidden while its
// Submit waits, and is withdrawn by the next write if that Submit fails.
type submission int

const (
	answered submission = iota
	waiting
	abandoned
)

// Submit implements [store.Jobs].
func (s *Store) Submit(ctx context.Context, job store.Job, payload []byte, limits store.Limits) (store.Job, error) {
	sum := store.Sum(payload)
	var written bool // under s.mu
	kept, err := updateJobs(ctx, s, true, func(t *txn) (store.Job, error) {
		first, err := t.record([]byte(job.ID))
		if err != nil {
			first, err = t.recordByKey(job.Key)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case ctx.Err() != nil:
			return store.Job{}, ctx.Err()
		case err == nil && first.Fingerprint == job.Fingerprint:
			// The repeat is about to be told of the job, whatever the first caller is told.
			delete(s.submissions, first.ID)
			return first.job(), nil
		case err == nil:
			return first.job(), nil
		}
		added, err := t.add(job, payload, sum, limits)
		if err == nil {
			s.submissions[job.ID], written = waiting, true
		}
		return added, err
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !written || s.submissions[job.ID] != waiting:
	case err == nil:
		delete(s.submissions, job.ID)
	default:
		s.submissions[job.ID] = abandoned
		s.enqueue(write{apply: func(*txn) {}, done: make(chan error, 1)})
	}
	return kept, err
}

func (t *txn) add(job store.Job, payload []byte, sum store.Checksum, limits store.Limits) (store.Job, error) {
	u := t.usage()
	if limits.MaxCount > 0 && u.Unfinished >= limits.MaxCount ||
		limits.MaxBytes > 0 && u.Bytes+store.Size(job.Queue, len(payload), 0) > limits.MaxBytes {
		return store.Job{}, store.ErrFull
	}
	r := record{
		ID: job.ID, Serial: u.Serial + 1, Queue: job.Queue, Owner: job.Owner, Key: job.Key, Fingerprint: job.Fingerprint,
		Created: job.Created.UnixMilli(), Deadline: job.Deadline.UnixMilli(), Keep: job.Keep.Milliseconds(),
		Status: store.Queued, Payload: len(payload), PayloadSum: sum,
	}
	t.putBlob(r.payload(), payload)
	if r.Key != "" {
		t.put(keyBucket, hash(r.Key), []byte(r.ID))
	}
	t.enter(r)
	return r.job(), nil
}

// hidden reports whether a job's Submit has yet to succeed.
func (s *Store) hidden(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.submissions[id] != answered
}

// withdrawAbandoned returns what to call once the transaction is on disk.
func (t *txn) withdrawAbandoned() (committed func()) {
	s := t.store
	s.mu.Lock()
	defer s.mu.Unlock()
	var ids []string
	for id, state := range s.submissions {
		if state != abandoned {
			continue
		}
		ids = append(ids, id)
		if r, err := t.record([]byte(id)); err == nil {
			t.forget(r)
		}
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, id := range ids {
			delete(s.submissions, id)
		}
	}
}

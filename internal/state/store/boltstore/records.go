package boltstore

import (
	"cmp"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

func (t *txn) record(id []byte) (r record, err error) {
	if !t.load(jobBucket, id, &r) {
		return record{}, store.ErrNotFound
	}
	return r, nil
}

func (t *txn) usage() (u usage) {
	t.load(metaBucket, []byte(usageKey), &u)
	return u
}

// enter saves a record, indexes it and counts it.
func (t *txn) enter(r record) {
	t.save(jobBucket, []byte(r.ID), r)
	for _, e := range r.entries() {
		t.put(e.in, e.key, e.value)
	}
	t.count(r, +1)
}

// withdraw takes a record out of the indexes and counts. Every change to a job
// is a withdraw and an enter, so these cannot drift from the records.
func (t *txn) withdraw(r record) {
	for _, e := range r.entries() {
		t.delete(e.in, e.key)
	}
	t.count(r, -1)
}

func (t *txn) count(r record, n int) {
	u := t.usage()
	u.Serial = max(u.Serial, r.Serial)
	u.Bytes += int64(n) * store.Size(r.Queue, r.Payload, r.Response)
	if !r.Status.Ended() {
		u.Unfinished += n
		key, queue := hash(r.Queue), queueRecord{Name: r.Queue}
		t.load(queueBucket, key, &queue)
		if r.Status == store.Running {
			queue.Running += n
		} else {
			queue.Queued += n
		}
		if queue.Queued+queue.Running == 0 {
			t.delete(queueBucket, key)
		} else {
			t.save(queueBucket, key, queue)
		}
	}
	t.save(metaBucket, []byte(usageKey), u)
}

// settle requeues or ends an unfinished job.
func (t *txn) settle(r record, outcome store.Outcome, now int64) {
	t.withdraw(r)
	r.Status, r.Token, r.LeaseEnd, r.NotBefore = outcome.Status, "", 0, 0
	if outcome.Uncounted {
		r.Tries--
	}
	if outcome.StatusCode != 0 {
		r.StatusCode, r.Response = outcome.StatusCode, len(outcome.Response)
		t.put(responseBucket, number(r.Serial), outcome.Response)
	}
	if r.Status.Ended() {
		r.Ended, r.Payload = now, 0
		t.delete(payloadBucket, number(r.Serial))
	} else if at := outcome.NotBefore.UnixMilli(); at > now {
		r.NotBefore = at
	}
	t.enter(r)
}

// forget deletes all that is left of an ended job.
func (t *txn) forget(r record) {
	t.withdraw(r)
	t.delete(jobBucket, []byte(r.ID))
	t.delete(responseBucket, number(r.Serial))
	if r.Key != "" {
		t.delete(keyBucket, hash(r.Key))
	}
}

// head returns a queue's first job in one index; created is 0 if it has none.
func (t *txn) head(in bucket, queueHash []byte) (id []byte, created int64) {
	for _, value := range t.scan(in, queueHash) {
		return value[numberSize:], numberAt(value)
	}
	return nil, 0
}

func (t *txn) running() (records []record) {
	for _, id := range t.scan(runningBucket, nil) {
		if r, err := t.record(id); err == nil {
			records = append(records, r)
		}
	}
	return records
}

// leased returns the job that a lease still holds.
func (t *txn) leased(lease store.Lease) (record, error) {
	r, err := t.record([]byte(lease.ID))
	if err != nil || r.Status != store.Running || r.Token != lease.Token {
		return record{}, store.ErrLeaseLost
	}
	return r, nil
}

// leaseEnd returns when a running job's lease lapses, and whether this process
// gave it. If not, its worker is gone, since the file has one owner.
func (s *Store) leaseEnd(r record) (end int64, ours bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.renewed[r.Token], r.LeaseEnd), strings.HasPrefix(r.Token, s.life)
}

func (t *txn) requeueLapsed(now int64) {
	for _, r := range t.running() {
		if end, ours := t.store.leaseEnd(r); !ours || end <= now {
			t.settle(r, store.Outcome{Status: store.Queued}, now)
		}
	}
}

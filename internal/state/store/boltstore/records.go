package boltstore

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

func decodeRecord(value []byte) (record, bool) {
	r, ok := decode[record](value)
	return r, ok && r.Status.Known()
}

func (t *txn) record(id []byte) (record, error) {
	value := t.get(jobBucket, id)
	if value == nil {
		return record{}, store.ErrNotFound
	}
	r, ok := decodeRecord(value)
	if !ok || r.ID != string(id) {
		return record{}, t.inconsistent()
	}
	return r, nil
}

func (t *txn) recordByKey(key string) (record, error) {
	id := t.get(keyBucket, hash(key))
	if id == nil {
		return record{}, store.ErrNotFound
	}
	return t.recordAt(entry{keyBucket, hash(key), id})
}

// recordAt returns the job that an entry stands for, provided that its record agrees.
func (t *txn) recordAt(e entry) (record, error) {
	id := e.value
	if e.in == readyBucket || e.in == waitingBucket {
		id = id[min(numberSize, len(id)):]
	}
	r, err := t.record(id)
	if err != nil || !slices.ContainsFunc(r.allEntries(), func(own entry) bool { return own.fingerprint() == e.fingerprint() }) {
		return record{}, t.inconsistent()
	}
	return r, nil
}

func (t *txn) usage() usage { return counter[usage](t, t.get(metaBucket, []byte(usageKey))) }

// enter saves a record, indexes it and counts it.
func (t *txn) enter(r record) {
	t.put(jobBucket, []byte(r.ID), encode(r))
	for _, e := range r.entries() {
		t.put(e.in, e.key, e.value)
	}
	t.count(r, +1)
}

// leave takes a record out of the indexes and counts. Every change to a job
// is a leave and an enter, so these cannot drift from the records.
func (t *txn) leave(r record) {
	for _, e := range r.entries() {
		if !bytes.Equal(t.get(e.in, e.key), e.value) {
			_ = t.inconsistent()
		}
		t.delete(e.in, e.key)
	}
	t.count(r, -1)
}

func (t *txn) count(r record, n int) {
	u := t.usage()
	u.count(r, n)
	t.put(metaBucket, []byte(usageKey), encode(u))
	if r.Status.Ended() {
		return
	}
	key := hash(r.Queue)
	switch queue := counter[queueRecord](t, t.get(queueBucket, key)).counting(r, n); {
	case queue.Queued < 0 || queue.Running < 0:
		_ = t.inconsistent()
	case queue.Queued+queue.Running == 0:
		t.delete(queueBucket, key)
	default:
		t.put(queueBucket, key, encode(queue))
	}
}

func (u *usage) count(r record, n int) {
	u.Serial = max(u.Serial, r.Serial)
	u.Bytes += int64(n) * store.Size(r.Queue, r.Payload, r.Response)
	if !r.Status.Ended() {
		u.Unfinished += n
	}
}

func (q queueRecord) counting(r record, n int) queueRecord {
	q.Name = r.Queue
	if r.Status == store.Running {
		q.Running += n
	} else {
		q.Queued += n
	}
	return q
}

// settle requeues or ends an unfinished job.
func (t *txn) settle(r record, outcome store.Outcome, now int64) {
	t.leave(r)
	if outcome.Status.Ended() {
		t.deleteBlob(r.payload())
	}
	r.Status, r.Damaged, r.Token, r.LeaseEnd, r.NotBefore = outcome.Status, outcome.Damaged, "", 0, 0
	if outcome.Uncounted {
		r.Tries--
	}
	if outcome.StatusCode != 0 {
		t.deleteBlob(r.response())
		r.StatusCode, r.Response, r.ResponseSum = outcome.StatusCode, len(outcome.Response), store.Sum(outcome.Response)
		t.putBlob(r.response(), outcome.Response)
	}
	if r.Status.Ended() {
		r.Ended, r.Payload, r.PayloadSum = now, 0, 0
	} else if at := outcome.NotBefore.UnixMilli(); at > now {
		r.NotBefore = at
	}
	t.enter(r)
}

// forget deletes all that is left of a job.
func (t *txn) forget(r record) {
	t.leave(r)
	t.delete(jobBucket, []byte(r.ID))
	t.deleteBlob(r.payload())
	t.deleteBlob(r.response())
	if r.Key != "" {
		t.delete(keyBucket, hash(r.Key))
	}
}

// head returns the first job in one index whose key has a prefix, or ErrNotFound.
func (t *txn) head(in bucket, prefix []byte) (record, error) {
	for key, value := range t.scan(in, prefix) {
		return t.recordAt(entry{in, key, value})
	}
	return record{}, store.ErrNotFound
}

func (t *txn) running() (records []record) {
	for key, id := range t.scan(runningBucket, nil) {
		if r, err := t.recordAt(entry{runningBucket, key, id}); err == nil {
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

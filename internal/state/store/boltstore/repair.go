package boltstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// errInconsistent undoes a transaction that has met damage, which a repair then confines to the jobs that it hit.
var errInconsistent = errors.New("its records disagree")

func (t *txn) inconsistent() error {
	t.err = cmp.Or(t.err, errInconsistent)
	return errInconsistent
}

// repairing makes a call again after a repair, if it meets damage.
func repairing[T any](ctx context.Context, s *Store, call func() (T, error)) (T, error) {
	value, err := call()
	if !errors.Is(err, errInconsistent) {
		return value, err
	}
	if err := s.check(ctx); err != nil {
		return value, err
	}
	return call()
}

// checkOnce precedes each use of jobs, since a damaged key can hide jobs without a sign.
// If the file cannot be repaired, what is whole in it can still be read.
func (s *Store) checkOnce(ctx context.Context) {
	if !s.checked.Load() {
		_ = s.check(ctx)
	}
}

// check audits the file, and repairs it if need be. Callers share one check, which outlasts them.
func (s *Store) check(ctx context.Context) error {
	if db, err := s.database(ctx, false); db == nil {
		return s.named(err)
	}
	done := s.flights.DoChan("check", func() (any, error) {
		defer s.checked.Store(true)
		return nil, s.auditAndRepair(context.WithoutCancel(ctx))
	})
	select {
	case result := <-done:
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Store) auditAndRepair(ctx context.Context) error {
	sound, err := viewOnce(ctx, s, func(t *txn) (bool, error) { return t.audit(), nil })
	if sound || err != nil && !errors.Is(err, errInconsistent) {
		return err
	}
	var failed []string
	err = s.named(s.transact(s.db.Load(), func(t *txn) { failed = t.repair(time.Now().UnixMilli()) }))
	if err != nil {
		s.Log.Error("the store is damaged, and cannot be repaired", zap.Error(err))
		return err
	}
	s.Log.Error("the store was damaged, and has been repaired", zap.String("file", s.path), zap.Strings("failed_jobs", failed))
	return nil
}

// repair fails the jobs that cannot be trusted, and rebuilds the indexes and counters from the records.
func (t *txn) repair(now int64) (failed []string) {
	records, lost := t.sortOutRecords()
	blobs, serial := make(map[string]blob), int64(0)
	for _, r := range records {
		blobs[string(payloadBucket)+string(number(r.Serial))] = r.payload()
		blobs[string(responseBucket)+string(number(r.Serial))] = r.response()
		serial = max(serial, r.Serial)
	}
	for _, in := range []bucket{metaBucket, payloadBucket, responseBucket, pinBucket, pinTimerBucket, drainBucket} {
		if !t.searchable(in) {
			t.replace(in, t.unambiguous(in, blobs))
		}
	}
	for i, r := range records {
		if !t.holds(r.payload()) || !t.holds(r.response()) {
			records[i], failed = r.damaged(now), append(failed, r.ID)
		}
	}
	for _, r := range lost {
		serial++
		r.Serial = serial
		records, failed = append(records, r.damaged(now)), append(failed, r.ID)
	}
	t.deleteStrayBlobs(records)
	t.rebuild(records)
	return failed
}

// sortOutRecords trusts a record with no checksum only if the indexes bear it out.
// Of a lost one it saves what lets the owner find the job.
func (t *txn) sortOutRecords() (trusted, lost []record) {
	indexed := make(map[uint64]bool)
	for e := range t.indexEntries {
		indexed[e.fingerprint()] = true
	}
	unindexed := func(e entry) bool { return !indexed[e.fingerprint()] }
	for id, value := range t.scan(jobBucket, nil) {
		r, ok := decodeRecord(value)
		if ok && (isSealed(value) || !slices.ContainsFunc(r.allEntries(), unindexed)) {
			trusted = append(trusted, r)
			continue
		}
		text := func(field string) string { return string([]rune(gjson.GetBytes(value, field).Str)) } // as JSON will store it
		lost = append(lost, record{ID: string(id), Owner: text("owner"), Key: text("key")})
	}
	return trusted, lost
}

// damaged is what stays of a job that damage has hit.
func (r record) damaged(now int64) record {
	return record{
		ID: r.ID, Serial: r.Serial, Owner: r.Owner, Key: r.Key, Created: cmp.Or(r.Created, now), Deadline: cmp.Or(r.Deadline, now),
		Status: store.Failed, Damaged: true, Tries: r.Tries, Ended: now, Keep: store.DamagedKeep.Milliseconds(),
	}
}

// unambiguous lists a bucket's entries. Where damage has given several the same key,
// one stays only if it alone matches the blob that belongs there.
func (t *txn) unambiguous(in bucket, blobs map[string]blob) (entries []entry) {
	values := make(map[string][][]byte)
	for key, value := range t.scan(in, nil) {
		values[string(key)] = append(values[string(key)], value)
	}
	for key, rivals := range values {
		if b := blobs[string(in)+key]; len(rivals) > 1 {
			rivals = slices.DeleteFunc(rivals, func(value []byte) bool { return len(value) != b.size || !b.sum.Admits(value) })
		}
		if len(rivals) == 1 {
			entries = append(entries, entry{in, []byte(key), rivals[0]})
		}
	}
	return entries
}

func (t *txn) deleteStrayBlobs(records []record) {
	for in, blobOf := range map[bucket]func(record) blob{payloadBucket: record.payload, responseBucket: record.response} {
		stray := make(map[string]bool)
		for key := range t.scan(in, nil) {
			stray[string(key)] = true
		}
		for _, r := range records {
			for _, key := range t.keys(blobOf(r)) {
				delete(stray, string(key))
			}
		}
		for key := range stray {
			t.delete(in, []byte(key))
		}
	}
}

func (t *txn) rebuild(records []record) {
	entries, counts := make(map[bucket][]entry), tally{queues: make(map[string]queueRecord)}
	for _, r := range records {
		counts.add(r)
		for _, e := range append(r.allEntries(), entry{jobBucket, []byte(r.ID), encode(r)}) {
			entries[e.in] = append(entries[e.in], e)
		}
	}
	for key, queue := range counts.queues {
		entries[queueBucket] = append(entries[queueBucket], entry{queueBucket, []byte(key), encode(queue)})
	}
	for _, in := range append([]bucket{jobBucket, queueBucket}, indexes...) {
		t.replace(in, entries[in])
	}
	t.put(metaBucket, []byte(usageKey), encode(counts.usage))
}

// replace makes a bucket anew. It sorts the entries, since bbolt takes quadratic time over any other order.
func (t *txn) replace(in bucket, entries []entry) {
	slices.SortFunc(entries, func(a, b entry) int { return bytes.Compare(a.key, b.key) })
	t.err = cmp.Or(t.err, t.tx.DeleteBucket([]byte(in)))
	_, err := t.tx.CreateBucket([]byte(in))
	t.err = cmp.Or(t.err, err)
	for _, e := range entries {
		t.put(in, e.key, e.value)
	}
}

package boltstore

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// grow adds a bucket that a file of an earlier release lacks. That release can still open the file.
func (t *txn) grow(in bucket) {
	_, err := t.tx.CreateBucketIfNotExists([]byte(in))
	t.err = cmp.Or(t.err, err)
}

// Post implements [store.Tallies].
func (s *Store) Post(ctx context.Context, batch store.Batch, at time.Time) (store.Balance, error) {
	now := at.UnixMilli()
	adds := slices.ContainsFunc(batch.Entries, func(e store.Entry) bool { return e.Add > 0 })
	return update(ctx, s, adds, func(t *txn) (balance store.Balance, _ error) {
		sequenceKey := "sequence/" + batch.Instance
		isNew := adds && t.sum(sequenceKey, now) < batch.Sequence
		if isNew {
			if t.grow(sumBucket); t.err != nil {
				return balance, nil
			}
			t.freeSums(now)
			t.putSum(sequenceKey, batch.Sequence, at.Add(store.SequenceKeep))
		}
		for _, e := range batch.Entries {
			sum := max(t.sum(e.Key, now), e.Floor)
			if isNew && e.Add > 0 {
				sum += e.Add
				t.putSum(e.Key, sum, e.Expires)
			}
			balance.Sums = append(balance.Sums, sum)
		}
		return balance, nil
	})
}

// sum is 0 for one that is missing, expired or damaged.
func (t *txn) sum(key string, now int64) int64 {
	value := t.get(sumBucket, []byte(key))
	if value == nil {
		return 0
	}
	r, ok := decode[sumRecord](value)
	if !ok || !isSealed(value) {
		t.store.Log.Error("a stored sum of spend is damaged, and starts again", zap.String("sum", key))
		return 0
	}
	if r.Expires <= now {
		return 0
	}
	return r.Sum
}

func (t *txn) putSum(key string, sum int64, expires time.Time) {
	t.put(sumBucket, []byte(key), encode(sumRecord{Sum: sum, Expires: expires.UnixMilli()}))
}

// freeSums deletes the expired and the damaged, once a minute.
func (t *txn) freeSums(now int64) {
	minute := now / time.Minute.Milliseconds()
	if t.store.sumsFreedIn.Swap(minute) == minute {
		return
	}
	var stale [][]byte
	for key, value := range t.scan(sumBucket, nil) {
		if r, _ := decode[sumRecord](value); r.Expires <= now {
			stale = append(stale, bytes.Clone(key))
		}
	}
	for _, key := range stale {
		t.delete(sumBucket, key)
	}
}

// PutReport implements [store.Reports].
func (s *Store) PutReport(ctx context.Context, id string, report []byte, most int) error {
	_, err := update(ctx, s, true, func(t *txn) (struct{}, error) {
		if t.grow(reportBucket); t.err != nil {
			return struct{}{}, nil
		}
		t.put(reportBucket, []byte(id), encode(reportRecord{Report: report}))
		var ids [][]byte
		for id := range t.scan(reportBucket, nil) {
			ids = append(ids, bytes.Clone(id))
		}
		for _, id := range ids[:max(0, len(ids)-most)] {
			t.delete(reportBucket, id)
		}
		return struct{}{}, nil
	})
	return err
}

// Reports implements [store.Reports].
func (s *Store) Reports(ctx context.Context) ([][]byte, error) {
	return view(ctx, s, func(t *txn) (reports [][]byte, _ error) {
		for _, value := range t.scan(reportBucket, nil) {
			if r, ok := decode[reportRecord](value); ok && isSealed(value) {
				reports = append(reports, r.Report)
			}
		}
		return reports, nil
	})
}

package boltstore

import (
	"bytes"
	"cmp"
	"context"
	"iter"

	bolt "go.etcd.io/bbolt"
)

// maxGroup bounds the writes in one commit.
const maxGroup = 256

// txn is a transaction that remembers its first error, which undoes it. With
// no tx it reads as an empty store.
type txn struct {
	store   *Store
	tx      *bolt.Tx
	changed bool
	err     error
}

// has is false for a bucket that the file has yet to grow. Any other is there, or the file is damaged.
func (t *txn) has(in bucket) bool {
	return t.tx != nil && (in != sumBucket && in != reportBucket || t.tx.Bucket([]byte(in)) != nil)
}

// get returns bytes that are valid only during the transaction.
func (t *txn) get(in bucket, key []byte) []byte {
	if !t.has(in) {
		return nil
	}
	return t.tx.Bucket([]byte(in)).Get(key)
}

func (t *txn) put(in bucket, key, value []byte) {
	t.changed = true
	t.err = cmp.Or(t.err, t.tx.Bucket([]byte(in)).Put(key, value))
}

func (t *txn) delete(in bucket, key []byte) {
	t.changed = true
	t.err = cmp.Or(t.err, t.tx.Bucket([]byte(in)).Delete(key))
}

// counter decodes a usage or a queueRecord, which is zero if it has no value.
func counter[T stored](t *txn, value []byte) (decoded T) {
	if value == nil {
		return decoded
	}
	decoded, ok := decode[T](value)
	if !ok {
		_ = t.inconsistent()
	}
	return decoded
}

// scan yields the entries whose keys have a prefix. The bucket must not change meanwhile.
func (t *txn) scan(in bucket, prefix []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		if !t.has(in) {
			return
		}
		cursor := t.tx.Bucket([]byte(in)).Cursor()
		key, value := cursor.Seek(prefix)
		for key != nil && bytes.HasPrefix(key, prefix) && yield(key, value) {
			key, value = cursor.Next()
		}
	}
}

// due returns up to limit entries whose keys begin with a time no later than now.
func (t *txn) due(in bucket, now int64, limit int) (entries []entry) {
	for key, value := range t.scan(in, nil) {
		if numberAt(key) > now || len(entries) == limit {
			break
		}
		entries = append(entries, entry{in, bytes.Clone(key), bytes.Clone(value)})
	}
	return entries
}

// view runs read on a snapshot.
func view[T any](ctx context.Context, s *Store, read func(*txn) (T, error)) (T, error) {
	return repairing(ctx, s, func() (T, error) { return viewOnce(ctx, s, read) })
}

func viewOnce[T any](ctx context.Context, s *Store, read func(*txn) (T, error)) (T, error) {
	var value, none T
	db, err := s.database(ctx, false)
	if err != nil {
		return none, s.named(err)
	}
	if db == nil {
		return read(&txn{store: s})
	}
	// A read waits for a write that is growing the file, and so for the disk.
	done := make(chan error, 1)
	go func() {
		done <- guarded(func() error {
			return db.View(func(tx *bolt.Tx) (err error) {
				t := &txn{store: s, tx: tx}
				value, err = read(t)
				return cmp.Or(t.err, err)
			})
		})
	}()
	if err := await(ctx, done); err != nil {
		return none, s.named(err)
	}
	return value, nil
}

// write is one call's part in a commit.
type write struct {
	apply func(*txn)
	done  chan error
}

// update runs change and waits until it is on disk. The transaction is shared
// with other calls, so change must alter nothing if it returns an error. Unless
// create is set, it must alter nothing in an empty store either.
func update[T any](ctx context.Context, s *Store, create bool, change func(*txn) (T, error)) (T, error) {
	return repairing(ctx, s, func() (T, error) { return updateOnce(ctx, s, create, change) })
}

func updateOnce[T any](ctx context.Context, s *Store, create bool, change func(*txn) (T, error)) (T, error) {
	var value, none T
	db, err := s.database(ctx, create)
	if err != nil {
		return none, s.named(err)
	}
	if db == nil {
		return change(&txn{store: s})
	}
	var refusal error
	w := write{done: make(chan error, 1), apply: func(t *txn) {
		refusal = ctx.Err()
		if refusal == nil {
			value, refusal = change(t)
		}
	}}
	s.mu.Lock()
	s.enqueue(w)
	s.mu.Unlock()
	if err := await(ctx, w.done); err != nil {
		return none, s.named(err)
	}
	return value, s.named(refusal)
}

// enqueue needs s.mu.
func (s *Store) enqueue(w write) {
	s.writes = append(s.writes, w)
	if !s.committing {
		s.committing = true
		go s.commitAll()
	}
}

func await(ctx context.Context, done <-chan error) error {
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// commitAll commits at once what is waiting, and then together whatever came
// meanwhile. bbolt's own Batch would delay a lone write.
func (s *Store) commitAll() {
	for {
		s.mu.Lock()
		n := min(len(s.writes), maxGroup)
		group := s.writes[:n]
		s.writes = s.writes[n:]
		if n == 0 {
			s.writes, s.committing = nil, false
			s.mu.Unlock()
			return
		}
		s.mu.Unlock()

		err := s.commit(group)
		for _, w := range group {
			w.done <- err
		}
		clear(group)
	}
}

func (s *Store) commit(group []write) error {
	var withdrawn func()
	err := s.transact(s.db.Load(), func(t *txn) {
		withdrawn = t.withdrawAbandoned()
		for _, w := range group {
			w.apply(t)
		}
	})
	if err == nil {
		withdrawn()
	}
	return err
}

// transact writes to the disk only if apply changed something.
func (s *Store) transact(db *bolt.DB, apply func(*txn)) error {
	if db == nil {
		return errClosed
	}
	return guarded(func() error {
		tx, err := db.Begin(true)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		t := &txn{store: s, tx: tx}
		apply(t)
		if t.err != nil || !t.changed {
			return t.err
		}
		return tx.Commit()
	})
}

// Package boltstore keeps the store in one bbolt file, which one process owns.
package boltstore

import (
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

var (
	errClosed  = errors.New("it is closed")
	errDamaged = errors.New("it is damaged, or is no store; restore it or move it away, then restart")
	errEmptied = errors.New("it is empty, though it has been in use; restore it, or delete it to start afresh")
	errLocked  = errors.New("another process has it open; give each process its own `store file`, or share one with `store redis`")
)

// Store implements [store.Store].
type Store struct {
	// Log hears of damage. It may be set before the store is used.
	Log *zap.Logger

	path string
	// life begins each lease token, which tells ours from a dead process's.
	life string

	db      atomic.Pointer[bolt.DB]
	flights singleflight.Group
	openMu  sync.Mutex // held while opening or closing
	refusal error      // under openMu: why the file will not be opened again

	checked     atomic.Bool  // the file has been audited
	mapped      atomic.Int64 // see touch
	sumsFreedIn atomic.Int64 // see freeSums
	pinWarnings rate.Sometimes

	mu         sync.Mutex
	writes     []write
	committing bool
	// renewed holds, by token, the leases that outlast their records' time.
	// Renewals need no disk, so a result can wait for as long as it is full.
	renewed     map[string]int64
	submissions map[string]submission // by job
}

var _ store.Store = (*Store)(nil)

// New returns the store at path. It touches no disk until it is used, and only
// adding something creates the file.
func New(path string) *Store {
	return &Store{
		Log: zap.NewNop(), path: path, life: rand.Text(), pinWarnings: rate.Sometimes{Interval: time.Minute},
		renewed: make(map[string]int64), submissions: make(map[string]submission),
	}
}

// Shared is false: the file has one owner.
func (*Store) Shared() bool { return false }

// Close waits for transactions under way and releases the file.
func (s *Store) Close() error {
	s.openMu.Lock()
	defer s.openMu.Unlock()
	s.refusal = errClosed
	db := s.db.Swap(nil)
	if db == nil {
		return nil
	}
	// If this fails, nothing more can be done about them.
	_ = s.transact(db, func(t *txn) { t.withdrawAbandoned() })
	return s.named(db.Close())
}

// named says which file an error is about.
func (s *Store) named(err error) error {
	if err == nil || isAnswer(err) {
		return err
	}
	return fmt.Errorf("store file %s: %w", s.path, err)
}

// isAnswer reports whether err comes from a store that works.
func isAnswer(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrFull) || errors.Is(err, store.ErrLeaseLost) || errors.Is(err, store.ErrDamaged)
}

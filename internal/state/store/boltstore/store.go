// Package boltstore keeps the store in one bbolt file, which one process owns.
package boltstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sync/singleflight"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

const lockWait = 100 * time.Millisecond

var (
	errClosed  = errors.New("it is closed")
	errDamaged = errors.New("it is damaged, or is no store; restore it or move it away, then restart")
	errLocked  = errors.New("another process has it open; give each process its own `store file`, or share one with `store redis`")
)

// Store implements [store.Store].
type Store struct {
	path string
	// life begins each lease token, which tells ours from a dead process's.
	life string

	db      atomic.Pointer[bolt.DB]
	opening singleflight.Group
	openMu  sync.Mutex // held while opening or closing
	refusal error      // under openMu: why the file will not be opened again

	mu         sync.Mutex
	writes     []write
	committing bool
	// renewed holds, by token, the leases that outlast their records' time.
	// Renewals need no disk, so a result can wait for as long as it is full.
	renewed map[string]int64
}

var _ store.Store = (*Store)(nil)

// New returns the store at path. It touches no disk until it is used, and only
// adding a job, a pin or a drain creates the file.
func New(path string) *Store {
	return &Store{path: path, life: rand.Text(), renewed: make(map[string]int64)}
}

// Shared is false: the file has one owner.
func (*Store) Shared() bool { return false }

// Close waits for transactions under way and releases the file.
func (s *Store) Close() error {
	s.openMu.Lock()
	defer s.openMu.Unlock()
	s.refusal = errClosed
	if db := s.db.Swap(nil); db != nil {
		return s.named(db.Close())
	}
	return nil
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
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrFull) || errors.Is(err, store.ErrLeaseLost)
}

// database returns the open file, or nil if there is none and create is false.
// Callers share one attempt to open it, and a failed attempt is made anew.
func (s *Store) database(ctx context.Context, create bool) (*bolt.DB, error) {
	if db := s.db.Load(); db != nil || ctx.Err() != nil {
		return db, ctx.Err()
	}
	select {
	case opened := <-s.opening.DoChan(strconv.FormatBool(create), func() (any, error) { return nil, s.open(create) }):
		db := s.db.Load()
		if db == nil && create && opened.Err == nil {
			return nil, errClosed
		}
		return db, opened.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Store) open(create bool) error {
	s.openMu.Lock()
	defer s.openMu.Unlock()
	if s.refusal != nil || s.db.Load() != nil {
		return s.refusal
	}
	_, err := os.Stat(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		if !create {
			return nil
		}
		err = createFile(s.path)
	}
	if err != nil {
		return err
	}
	var db *bolt.DB
	if err := guarded(func() (err error) { db, err = openFile(s.path); return err }); err != nil {
		if errors.Is(err, errDamaged) {
			s.refusal = err // after a panic, bbolt may still hold the lock
		}
		return err
	}
	// A restored copy may be readable by others. Some file systems have no modes.
	_ = os.Chmod(s.path, 0o600)
	// If the disk is full, reads still work, and Sweep requeues these later.
	_ = s.transact(db, func(t *txn) { t.requeueLapsed(0) })
	s.db.Store(db)
	return nil
}

// createFile makes the file appear whole or not at all: bbolt cannot open one
// whose first write was cut short by a crash or a full disk.
func createFile(path string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft := path + "." + rand.Text() + ".new"
	defer os.Remove(draft)
	db, err := openFile(draft)
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	// Unlike a rename, a link never replaces a file that another process just made.
	if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) {
		if err := os.Rename(draft, path); err != nil {
			return err
		}
	}
	for _, name := range []string{dir, filepath.Dir(dir)} {
		if d, err := os.Open(name); err == nil {
			_ = d.Sync() // not every system can sync a directory
			d.Close()
		}
	}
	return nil
}

func openFile(path string) (*bolt.DB, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: lockWait, FreelistType: bolt.FreelistMapType})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, errLocked
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum):
		return nil, fmt.Errorf("%w (%w)", errDamaged, err)
	case err != nil:
		return nil, err
	}
	if err := checkFormat(db); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// checkFormat accepts a file of this version, and lays out an empty one.
func checkFormat(db *bolt.DB) error {
	empty := false
	err := db.View(func(tx *bolt.Tx) error {
		if info, err := os.Stat(db.Path()); err == nil && info.Size() < tx.Size() {
			return errDamaged // cut short
		}
		if first, _ := tx.Cursor().First(); first == nil {
			empty = true
			return nil
		}
		meta := tx.Bucket([]byte(metaBucket))
		if meta == nil {
			return errDamaged
		}
		version, err := strconv.Atoi(string(meta.Get([]byte(versionKey))))
		if err != nil {
			return errDamaged
		}
		if version > store.FormatVersion {
			return fmt.Errorf("%w: its format is %d and this release reads %d; upgrade, or use another file",
				store.ErrNewerFormat, version, store.FormatVersion)
		}
		return nil
	})
	if err != nil || !empty {
		return err
	}
	return db.Update(func(tx *bolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return tx.Bucket([]byte(metaBucket)).Put([]byte(versionKey), []byte(strconv.Itoa(store.FormatVersion)))
	})
}

// guarded turns the panics and memory faults with which bbolt meets a damaged
// file into an error, so that the proxy goes on serving.
func guarded(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w (%v)", errDamaged, cause)
		}
	}()
	return use()
}

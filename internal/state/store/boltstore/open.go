package boltstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

const lockWait = 100 * time.Millisecond

// database returns the open file, or nil if there is none and create is false.
// Callers share one attempt to open it, and a failed attempt is made anew.
func (s *Store) database(ctx context.Context, create bool) (*bolt.DB, error) {
	if db := s.db.Load(); db != nil || ctx.Err() != nil {
		return db, ctx.Err()
	}
	select {
	case opened := <-s.flights.DoChan(strconv.FormatBool(create), func() (any, error) { return nil, s.open(create) }):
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
	info, err := os.Stat(s.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !create:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		err = createFile(s.path)
	case err == nil && info.Size() == 0:
		err = s.admitEmpty()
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
	// Without it, as in a directory that cannot be written, an emptied file is still logged.
	_ = os.WriteFile(s.path+usedSuffix, nil, 0o600)
	// If the disk is full, reads still work, and Sweep requeues these later.
	_ = s.transact(db, func(t *txn) { t.requeueLapsed(0) })
	s.db.Store(db)
	return nil
}

// usedSuffix names the empty file, beside the store, which says that the store has been opened.
const usedSuffix = ".used"

// admitEmpty tells a store that has lost its contents from a file that was made ready for one.
func (s *Store) admitEmpty() error {
	if _, err := os.Stat(s.path + usedSuffix); err == nil {
		return errEmptied
	}
	s.Log.Warn("the store file is empty, and is taken as new; if it held jobs, pins or drains, they are lost", zap.String("file", s.path))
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

// growthStep is how much the file grows beyond what a write needs.
const growthStep = 128 << 10

func openFile(path string) (*bolt.DB, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: lockWait, FreelistType: bolt.FreelistMapType, InitialMmapSize: initialMap})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, errLocked
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum):
		return nil, fmt.Errorf("%w (%w)", errDamaged, err)
	case err != nil:
		return nil, err
	}
	db.AllocSize = growthStep
	if err := checkFormat(db); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// checkFormat accepts a file of a known format, and lays out an empty one.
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
		if tx.Bucket([]byte(metaBucket)) == nil {
			return errDamaged
		}
		var version []byte
		// A search could be misled by damage to the other key.
		for key, value := range (&txn{tx: tx}).scan(metaBucket, nil) {
			if string(key) == versionKey {
				version = value
			}
		}
		if slices.ContainsFunc(buckets, func(name bucket) bool { return tx.Bucket([]byte(name)) == nil }) {
			return cmp.Or(checkVersion(version), errDamaged)
		}
		return checkVersion(version)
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
		return tx.Bucket([]byte(metaBucket)).Put([]byte(versionKey), []byte{firstFormat})
	})
}

// checkVersion takes a digit that is one bit away from a known format's for that one.
func checkVersion(text []byte) error {
	if len(text) == 1 && min(bits.OnesCount8(text[0]^firstFormat), bits.OnesCount8(text[0]^chunkedFormat)) <= 1 {
		return nil
	}
	version, err := strconv.Atoi(string(text))
	if err != nil {
		return errDamaged
	}
	return fmt.Errorf("%w: its format is %d and this release reads up to %c; upgrade, or use another file", store.ErrNewerFormat, version, chunkedFormat)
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

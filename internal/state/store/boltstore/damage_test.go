package boltstore

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/storetest"
)

var flips = flag.Int("flips", 2, "how many bits to try in each key and value")

// spot is a key or a value, as the file holds it.
type spot struct {
	name string
	// bytes are the key and the value, which lie side by side, and from and to the part to damage.
	bytes    []byte
	from, to int
}

func spotsOf(t *testing.T, s *Store) (spots []spot) {
	must(t, s.db.Load().View(func(tx *bolt.Tx) error {
		for _, in := range buckets {
			for key, value := range (&txn{tx: tx}).scan(in, nil) {
				both := bytes.Join([][]byte{key, value}, nil)
				spots = append(spots, spot{string(in) + " value", both, len(key), len(both)})
				if string(key) != versionKey { // without which it is no store
					spots = append(spots, spot{string(in) + " key", both, 0, len(key)})
				}
			}
		}
		return nil
	}))
	return spots
}

func (s spot) flip(file []byte, bit int) []byte {
	flipped := bytes.Clone(s.bytes)
	flipped[s.from+bit/8] ^= 1 << (bit % 8)
	return bytes.ReplaceAll(file, s.bytes, flipped)
}

func TestAFlippedBitCostsAtMostOneJob(t *testing.T) {
	s := opened(t, tempPath(t))
	sample := storetest.Fill(t, s)
	spots := spotsOf(t, s)
	must(t, s.Close())
	file, err := os.ReadFile(s.path)
	must(t, err)
	random, lost := rand.New(rand.NewPCG(1, 2)), 0
	for _, spot := range spots {
		bits := random.Perm(8 * (spot.to - spot.from))
		for _, bit := range bits[:min(*flips, len(bits))] {
			t.Run(fmt.Sprint(spot.name, " bit ", bit), func(t *testing.T) {
				must(t, os.WriteFile(s.path, spot.flip(file, bit), 0o600))
				damaged := opened(t, s.path)
				db, err := damaged.database(t.Context(), false)
				must(t, err)
				db.NoSync = true
				lost += sample.CheckConfined(t, damaged)
			})
		}
	}
	if lost == 0 {
		t.Error("no flip hit a job")
	}
}

func TestAnEmptiedFileIsRefusedUntilItIsRestoredOrDeleted(t *testing.T) {
	path := tempPath(t)
	s := opened(t, path)
	must(t, errors.Join(submit(t, s, "a", 1), s.Close()))
	backup, err := os.ReadFile(path)
	must(t, err)
	for _, mend := range []func() error{func() error { return os.WriteFile(path, backup, 0o600) }, func() error { return os.Remove(path) }} {
		must(t, os.Truncate(path, 0))
		s = opened(t, path)
		if err := submit(t, s, "b", 1); !errors.Is(err, errEmptied) {
			t.Fatalf("got %v", err)
		}
		must(t, errors.Join(mend(), submit(t, s, "b", 1), s.Close()))
	}
}

func TestAnEmptyFileThatWasNeverUsedIsTakenWithAWarning(t *testing.T) {
	file, err := os.CreateTemp(t.TempDir(), "")
	must(t, errors.Join(err, file.Close()))
	core, logged := observer.New(zap.WarnLevel)
	s := opened(t, file.Name())
	s.Log = zap.New(core)
	must(t, submit(t, s, "a", 1))
	if logged.FilterMessageSnippet("is empty").Len() != 1 {
		t.Errorf("the log has %v", logged.All())
	}
}

func TestOnlyALargeBodyChangesTheFormat(t *testing.T) {
	s := opened(t, tempPath(t))
	for i, size := range []int{chunkSize, chunkSize + 1} {
		must(t, submit(t, s, fmt.Sprint(size), size))
		got, err := view(t.Context(), s, func(t *txn) (string, error) { return string(t.get(metaBucket, []byte(versionKey))), nil })
		if err != nil || got != fmt.Sprint(i+1) {
			t.Errorf("after %d bytes the format is %s, %v", size, got, err)
		}
	}
}

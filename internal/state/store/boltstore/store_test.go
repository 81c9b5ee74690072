package boltstore

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) func() store.Store {
		path := tempPath(t)
		return func() store.Store { return New(path) }
	})
}

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "data", "store.db") }

func opened(t testing.TB, path string) *Store {
	s := New(path)
	t.Cleanup(func() { s.Close() })
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func submit(t testing.TB, s *Store, id string, size int) error {
	now := time.Now()
	job := store.Job{ID: id, Queue: "q", Created: now, Deadline: now.Add(time.Hour), Keep: time.Hour}
	_, err := s.Submit(t.Context(), job, bytes.Repeat([]byte("p"), size), store.Limits{})
	return err
}

func commits(t *testing.T, s *Store) (id int) {
	must(t, s.db.Load().View(func(tx *bolt.Tx) error { id = tx.ID(); return nil }))
	return id
}

func TestTheFileIsPrivateAndMadeOnlyWhenNeeded(t *testing.T) {
	path, ctx, now := tempPath(t), t.Context(), time.Now()
	s := opened(t, path)
	_, surveyErr := s.Survey(ctx)
	_, sweepErr := s.Sweep(ctx, now)
	_, pinsErr := s.Pins(ctx, []string{"a"}, now)
	_, drainsErr := s.Drains(ctx)
	must(t, errors.Join(surveyErr, sweepErr, pinsErr, drainsErr, s.SetDrain(ctx, "a", false), s.PutPins(ctx, nil, now)))
	if _, err := os.Stat(filepath.Dir(path)); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("calls that add nothing made the directory: %v", err)
	}
	must(t, submit(t, s, "a", 1))
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 2 {
		t.Errorf("the directory holds %v", files)
	}
	for name, want := range map[string]os.FileMode{path: 0o600, filepath.Dir(path): 0o700} {
		info, err := os.Stat(name)
		must(t, err)
		if info.Mode().Perm() != want && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v, want %v", name, info.Mode().Perm(), want)
		}
	}
}

func TestALockedFileIsRefusedUntilItIsFree(t *testing.T) {
	path := tempPath(t)
	first, second := opened(t, path), opened(t, path)
	must(t, submit(t, first, "a", 1))
	if err := submit(t, second, "b", 1); !errors.Is(err, errLocked) || !strings.Contains(err.Error(), path) {
		t.Fatalf("got %v", err)
	}
	must(t, first.Close())
	must(t, submit(t, second, "b", 1))
	if err := submit(t, first, "c", 1); !errors.Is(err, errClosed) {
		t.Fatalf("a closed store gave %v", err)
	}
}

func TestAnUnwritablePathIsRefusedUntilItIsMended(t *testing.T) {
	path := tempPath(t)
	must(t, os.WriteFile(filepath.Dir(path), nil, 0o600))
	s := opened(t, path)
	if err := submit(t, s, "a", 1); err == nil || isAnswer(err) {
		t.Fatalf("got %v", err)
	}
	must(t, os.Remove(filepath.Dir(path)))
	must(t, submit(t, s, "a", 1))
}

func TestFilesThatAreNotOursAreRefusedAndLeftAlone(t *testing.T) {
	edit := func(change func(*bolt.Tx) error) func(string) error {
		return func(path string) error {
			db, err := bolt.Open(path, 0o600, nil)
			if err != nil {
				return err
			}
			return errors.Join(db.Update(change), db.Close())
		}
	}
	for name, test := range map[string]struct {
		spoil func(path string) error
		want  error
	}{
		"newer": {edit(func(tx *bolt.Tx) error {
			return tx.Bucket([]byte(metaBucket)).Put([]byte(versionKey), []byte("4"))
		}), store.ErrNewerFormat},
		"another program's": {edit(func(tx *bolt.Tx) error { return tx.DeleteBucket([]byte(metaBucket)) }), errDamaged},
		"text":              {func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte("text"), 9000), 0o600) }, errDamaged},
		"cut short":         {func(path string) error { return os.Truncate(path, int64(4*os.Getpagesize())) }, errDamaged},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			s := New(path)
			must(t, errors.Join(submit(t, s, "a", 200_000), s.Close(), test.spoil(path)))
			before, _ := os.ReadFile(path)
			s = opened(t, path)
			_, readErr := s.Drains(t.Context())
			if writeErr := submit(t, s, "b", 1); !errors.Is(readErr, test.want) || !errors.Is(writeErr, test.want) {
				t.Errorf("got %v and %v, want %v", readErr, writeErr, test.want)
			}
			if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
				t.Error("the file was changed")
			}
		})
	}
}

func TestABurstSharesCommitsAndALoneWriteDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := opened(t, tempPath(t)), time.Now()
		must(t, submit(t, s, "lone", 1))
		if waited := time.Since(start); waited != 0 {
			t.Errorf("a lone write waited %v on a timer", waited)
		}
		before, slow := commits(t, s), make(chan struct{})
		var group sync.WaitGroup
		group.Go(func() {
			_, _ = update(t.Context(), s, true, func(*txn) (int, error) { <-slow; return 0, nil })
		})
		synctest.Wait()
		for i := range 100 {
			group.Go(func() {
				if err := submit(t, s, fmt.Sprint(i), 1); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		close(slow)
		group.Wait()
		if n := commits(t, s) - before; n != 1 {
			t.Errorf("a write that changed nothing and 100 behind it took %d commits, want 1", n)
		}
	})
}

func TestNothingIsLeftOfWhatHasExpired(t *testing.T) {
	s, ctx, now := opened(t, tempPath(t)), t.Context(), time.Now()
	left := func(in bucket) (n int) {
		must(t, s.db.Load().View(func(tx *bolt.Tx) error { n = tx.Bucket([]byte(in)).Stats().KeyN; return nil }))
		return n
	}
	_, err := s.Submit(ctx, store.Job{ID: "a", Queue: "q", Key: "k", Created: now, Deadline: now.Add(time.Hour)}, []byte("prompt"), store.Limits{})
	must(t, err)
	claim, err := s.Claim(ctx, "q", now, time.Minute)
	must(t, err)
	must(t, s.Settle(ctx, claim.Lease, store.Outcome{Status: store.Completed, StatusCode: 200, Response: []byte("ok")}, now))
	if left(payloadBucket) != 0 {
		t.Error("the prompt outlived its job")
	}
	pin := store.Pin{Key: "p", Expires: now.Add(time.Second)}
	must(t, s.PutPins(ctx, []store.Pin{pin}, now))
	must(t, s.PutPins(ctx, nil, pin.Expires))
	_, err = s.Sweep(ctx, now)
	must(t, err)
	for _, in := range buckets {
		if n := left(in); n != 0 && in != metaBucket {
			t.Errorf("%s still holds %d", in, n)
		}
	}
}

// BenchmarkBacklog fills a queue and empties it, with 16 callers. Compare the
// time for each job between the sizes.
func BenchmarkBacklog(b *testing.B) {
	for _, jobs := range []int{500, 5_000} {
		b.Run(fmt.Sprint(jobs), func(b *testing.B) {
			for b.Loop() {
				s, ctx := opened(b, tempPath(b)), b.Context()
				each := func(do func(i int) error) {
					var group sync.WaitGroup
					for first := range 16 {
						group.Go(func() {
							for i := first; i < jobs; i += 16 {
								if err := do(i); err != nil {
									b.Error(err)
								}
							}
						})
					}
					group.Wait()
				}
				each(func(i int) error { return submit(b, s, fmt.Sprintf("%x", hash(fmt.Sprint(i))[:16]), 2048) })
				each(func(int) error {
					_, surveyErr := s.Survey(ctx)
					claim, err := s.Claim(ctx, "q", time.Now(), time.Minute)
					done := store.Outcome{Status: store.Completed, StatusCode: 200, Response: claim.Payload}
					return errors.Join(surveyErr, err, s.Settle(ctx, claim.Lease, done, time.Now()))
				})
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*jobs), "µs/job")
		})
	}
}

package boltstore

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// stall stands for a slow disk: it holds up the commit that it joins, until the channel is closed.
func stall(t *testing.T, s *Store) chan struct{} {
	slow := make(chan struct{})
	go func() { _, _ = update(t.Context(), s, true, func(*txn) (int, error) { <-slow; return 0, nil }) }()
	synctest.Wait()
	return slow
}

func TestAJobWhoseSubmitGaveUpNeverRunsUnlessItIsRepeated(t *testing.T) {
	for _, repeated := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s, now := opened(t, tempPath(t)), time.Now()
			must(t, s.SetDrain(t.Context(), "opens the file", true))
			s.checkOnce(t.Context())
			results := make(chan error)
			start := func(call func() error) {
				go func() { results <- call() }()
				synctest.Wait()
			}
			submit := func(ctx context.Context, id string) func() error {
				return func() error {
					_, err := s.Submit(ctx, store.Job{ID: id, Key: "k", Queue: "q", Created: now, Deadline: now.Add(time.Hour)}, []byte("p"), store.Limits{})
					return err
				}
			}
			claim := func() error {
				_, err := s.Claim(t.Context(), "q", now, time.Minute)
				return err
			}

			// The job, and a claim or a repeat, share a commit that outlasts the job's caller.
			before := stall(t, s)
			impatient, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			start(submit(impatient, "first"))
			want := store.ErrNotFound
			if repeated {
				want = nil
				start(submit(t.Context(), "second"))
			} else {
				start(claim)
			}
			during := stall(t, s)
			close(before)
			if err := <-results; !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("the first caller got %v", err)
			}
			close(during)
			sharerErr := <-results
			synctest.Wait()
			_, getErr := s.Get(t.Context(), "first")
			for _, err := range []error{sharerErr, getErr, claim()} {
				if !errors.Is(err, want) {
					t.Errorf("repeated: %v; got %v, want %v", repeated, err, want)
				}
			}
		})
	}
}

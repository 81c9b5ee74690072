package storetest

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

func idempotency(s *suite) {
	first := s.job("a", "q")
	first.Key = "key"
	first, err := s.store.Submit(s.ctx, first, []byte("first"), store.Limits{})
	s.ok(err)
	repeat := s.job("b", "r")
	repeat.Key, repeat.Fingerprint = "key", "other"
	for _, job := range []store.Job{repeat, s.job("a", "r")} {
		got, err := s.store.Submit(s.ctx, job, []byte("second"), store.Limits{MaxCount: 1, MaxBytes: 1})
		s.ok(err)
		s.sameJob(got, first)
	}
	s.onlyQueue(store.Queue{Name: "q", Queued: 1, Next: first.Created, Oldest: first.Created})
	claim := s.claim("q", "a")
	s.equal("the payload", string(claim.Payload), "first")
	s.ok(s.settle(claim, store.Completed, 200, "ok"))
	found, err := s.store.Find(s.ctx, "key")
	s.ok(err)
	s.sameJob(found, s.stands("a", store.Completed, 200, "ok"))

	s.sweepTo(s.now.Add(keep))
	_, err = s.store.Find(s.ctx, "key")
	s.is(err, store.ErrNotFound)
	got, err := s.store.Submit(s.ctx, repeat, []byte("second"), store.Limits{})
	s.ok(err)
	s.equal("the job under a freed key", got.ID, "b")
}

func limits(s *suite) {
	try := func(id string, size int, limits store.Limits) error {
		job := s.job(id, "q")
		job.Key = id
		_, err := s.store.Submit(s.ctx, job, make([]byte, size), limits)
		return err
	}
	one, snug := store.Limits{MaxCount: 1}, store.Limits{MaxBytes: store.Size("q", 100, 0)}
	s.is(try("a", 101, snug), store.ErrFull)
	s.holdsNoJobs()
	s.ok(try("a", 100, snug))
	s.is(try("b", 1, one), store.ErrFull)
	claim := s.claim("q", "a")
	s.is(try("b", 1, one), store.ErrFull)

	// A result is kept whatever its size. It counts for bytes, but not as a job.
	large := string(make([]byte, 5000))
	s.ok(s.settle(claim, store.Completed, 200, large))
	s.stands("a", store.Completed, 200, large)
	s.is(try("b", 1, store.Limits{MaxBytes: 5000}), store.ErrFull)
	s.ok(try("b", 1, one))
	s.claim("q", "b")
}

// together runs do n times at once, each with a new job, on the store and its peer in turn.
func (s *suite) together(n int, do func(on store.Store, job store.Job)) {
	stores := []store.Store{s.store, s.peer()}
	var group sync.WaitGroup
	for i := range n {
		job := s.job(strconv.FormatInt(s.now.UnixMilli(), 10), "q")
		group.Go(func() { do(stores[i%2], job) })
	}
	group.Wait()
}

func racingSubmissions(s *suite) {
	var created atomic.Int32
	s.together(40, func(on store.Store, job store.Job) {
		job.Key = "key"
		got, err := on.Submit(s.ctx, job, []byte("x"), store.Limits{})
		if err != nil {
			s.Error(err)
		} else if got.ID == job.ID {
			created.Add(1)
		}
	})
	s.equal("jobs under one key", created.Load(), int32(1))
	s.together(40, func(on store.Store, job store.Job) {
		if _, err := on.Submit(s.ctx, job, []byte("x"), store.Limits{MaxCount: 10}); err == nil {
			created.Add(1)
		} else if !errors.Is(err, store.ErrFull) {
			s.Error(err)
		}
	})
	s.equal("jobs accepted", created.Load(), int32(10))
	s.equal("jobs queued", s.survey().Queues[0].Queued, 10)
}

func (s *suite) submitMany(n int) {
	s.together(n, func(on store.Store, job store.Job) {
		if _, err := on.Submit(s.ctx, job, []byte("x"), store.Limits{}); err != nil {
			s.Error(err)
		}
	})
}

func racingClaims(s *suite) {
	s.submitMany(30)
	var seen sync.Map
	s.together(60, func(on store.Store, unused store.Job) {
		claim, err := on.Claim(s.ctx, "q", unused.Created, term)
		if err != nil {
			if !errors.Is(err, store.ErrNotFound) {
				s.Error(err)
			}
		} else if _, twice := seen.LoadOrStore(claim.Job.ID, true); twice {
			s.Errorf("job %s was claimed twice", claim.Job.ID)
		}
	})
	s.onlyQueue(store.Queue{Name: "q", Running: 30})
}

func longSweep(s *suite) {
	const jobs = 1200
	for range jobs / 50 {
		s.submitMany(50)
	}
	s.equal("jobs expired", s.sweepTo(s.now.Add(lifetime)), jobs)
	s.sweepTo(s.now.Add(keep))
	s.holdsNoJobs()
}

func endedContext(s *suite) {
	s.submit("a", "q")
	ctx, cancel := context.WithDeadline(s.ctx, time.Unix(1, 0))
	defer cancel()
	_, err := s.store.Submit(ctx, s.job("b", "q"), []byte("b"), store.Limits{})
	s.is(err, context.DeadlineExceeded)
	_, err = s.store.Get(ctx, "a")
	s.is(err, context.DeadlineExceeded)
}

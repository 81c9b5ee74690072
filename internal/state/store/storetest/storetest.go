// Package storetest checks that a store keeps the promises of package store.
// It passes the time in and never sleeps.
package storetest

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

const (
	term     = 10 * time.Second
	lifetime = time.Hour // from a job's creation to its deadline
	keep     = 24 * time.Hour
)

// Run runs the suite. fresh makes an empty store for one test, and returns a
// function that opens it. The suite closes what it opens, and holds two open
// at once only if the store is Shared.
func Run(t *testing.T, fresh func(t *testing.T) (open func() store.Store)) {
	for _, test := range []struct {
		name string
		run  func(*suite)
	}{
		{"empty", empty},
		{"life of a job", lifeOfAJob},
		{"large bodies", largeBodies},
		{"deletion", deletion},
		{"order", order},
		{"retry", retry},
		{"fencing", fencing},
		{"renewal", renewal},
		{"cancellation", cancellation},
		{"deadline", deadline},
		{"long sweep", longSweep},
		{"idempotency", idempotency},
		{"limits", limits},
		{"racing submissions", racingSubmissions},
		{"racing claims", racingClaims},
		{"restart", restart},
		{"ended context", endedContext},
		{"pins", pins},
		{"drains", drains},
		{"tallies", tallies},
		{"reports", reports},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := &suite{T: t, ctx: t.Context(), open: fresh(t), now: time.UnixMilli(time.Now().UnixMilli())}
			s.store = s.open()
			defer func() { s.store.Close() }()
			test.run(s)
		})
	}
}

type suite struct {
	*testing.T
	ctx   context.Context
	open  func() store.Store
	store store.Store
	now   time.Time
}

// peer is the store as a second instance has it, or a second worker if it is not shared.
func (s *suite) peer() store.Store {
	if !s.store.Shared() {
		return s.store
	}
	peer := s.open()
	s.Cleanup(func() { peer.Close() })
	return peer
}

func (s *suite) reopen() {
	s.Helper()
	s.ok(s.store.Close())
	s.store = s.open()
}

func (s *suite) ok(err error) {
	s.Helper()
	s.is(err, nil)
}

func (s *suite) is(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("error is %v, want %v", err, want)
	}
}

func (s *suite) equal(what string, got, want any) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

// job describes a new job, a millisecond younger than the last.
func (s *suite) job(id, queue string) store.Job {
	s.now = s.now.Add(time.Millisecond)
	return store.Job{ID: id, Queue: queue, Owner: "owner", Fingerprint: "print", Created: s.now, Deadline: s.now.Add(lifetime), Keep: keep}
}

// submit queues a job whose payload is its id.
func (s *suite) submit(id, queue string) store.Job {
	s.Helper()
	job, err := s.store.Submit(s.ctx, s.job(id, queue), []byte(id), store.Limits{})
	s.ok(err)
	return job
}

func (s *suite) claim(queue, wantID string) store.Claim {
	s.Helper()
	claim, err := s.store.Claim(s.ctx, queue, s.now, term)
	s.ok(err)
	s.equal("the claimed job", claim.Job.ID, wantID)
	return claim
}

func (s *suite) noneReady(queue string) {
	s.Helper()
	_, err := s.store.Claim(s.ctx, queue, s.now, term)
	s.is(err, store.ErrNotFound)
}

func (s *suite) settle(claim store.Claim, status store.Status, code int, response string) error {
	return s.store.Settle(s.ctx, claim.Lease, store.Outcome{Status: status, StatusCode: code, Response: []byte(response)}, s.now)
}

func (s *suite) stands(id string, status store.Status, code int, response string) store.Job {
	s.Helper()
	job, err := s.store.Get(s.ctx, id)
	s.ok(err)
	body, err := s.store.Response(s.ctx, id)
	s.ok(err)
	s.equal("the response's size", job.ResponseSize, len(body))
	s.equal("the job's status, code and response", []any{job.Status, job.StatusCode, string(body)}, []any{status, code, response})
	return job
}

func (s *suite) survey() store.Survey {
	s.Helper()
	survey, err := s.store.Survey(s.ctx)
	s.ok(err)
	return survey
}

// onlyQueue checks that there is one queue, and how it stands.
func (s *suite) onlyQueue(want store.Queue) {
	s.Helper()
	queues := s.survey().Queues
	s.equal("the number of queues", len(queues), 1)
	got := queues[0]
	got.Next, got.Oldest, want.Next, want.Oldest = got.Next.UTC(), got.Oldest.UTC(), want.Next.UTC(), want.Oldest.UTC()
	got.NextSize = 0 // largeBodies checks it
	s.equal("the queue", got, want)
}

func (s *suite) sameJob(got, want store.Job) {
	s.Helper()
	for _, job := range []*store.Job{&got, &want} {
		job.Created, job.Deadline, job.Ended = job.Created.UTC(), job.Deadline.UTC(), job.Ended.UTC()
	}
	s.equal("the job", got, want)
}

// sweepTo moves the time on, and sweeps for as long as Survey says that work is
// due. It thereby checks that Due is never late.
func (s *suite) sweepTo(now time.Time) (expired int) {
	s.Helper()
	s.now = now
	for range 100 {
		if due := s.survey().Due; due.IsZero() || due.After(now) {
			return expired
		}
		n, err := s.store.Sweep(s.ctx, now)
		s.ok(err)
		expired += n
	}
	s.Fatal("work is still due after 100 sweeps")
	return expired
}

// sweepJustBefore sweeps, due or not, at the last moment before at.
func (s *suite) sweepJustBefore(at time.Time) {
	s.Helper()
	s.now = at.Add(-time.Millisecond)
	_, err := s.store.Sweep(s.ctx, s.now)
	s.ok(err)
}

func (s *suite) holdsNoJobs() {
	s.Helper()
	if survey := s.survey(); len(survey.Queues) != 0 || survey.Bytes != 0 || !survey.Due.IsZero() {
		s.Fatalf("a store with no jobs shows %+v", survey)
	}
}

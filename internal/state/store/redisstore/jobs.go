package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

//go:embed jobs.lua
var jobsSource string

var (
	submitScript = newScript(adds, jobsSource, "submit(unpack(ARGV))")
	findScript   = newScript(reads, jobsSource, "find(ARGV[1])")
	getScript    = newScript(reads, jobsSource, "describe(ARGV[1], 'response')")
	cancelScript = newScript(manages, jobsSource, "cancel(unpack(ARGV))")
	surveyScript = newScript(reads, jobsSource, "survey()")
	claimScript  = newScript(manages, jobsSource, "claim(unpack(ARGV))")
	renewScript  = newScript(manages, jobsSource, "renew(unpack(ARGV))")
	settleScript = newScript(manages, jobsSource, "settle(unpack(ARGV))")
	sweepScript  = newScript(manages, jobsSource, "sweep(unpack(ARGV))")
)

// sweepBatch keeps a sweep short, since the server runs nothing else meanwhile.
const sweepBatch = 256

// Submit implements [store.Jobs].
func (s *Store) Submit(ctx context.Context, job store.Job, payload []byte, limits store.Limits) (store.Job, error) {
	r, err := s.run(ctx, submitScript, job.ID, job.Queue, job.Owner, job.Key, job.Fingerprint,
		millis(job.Created), millis(job.Deadline), job.Keep.Milliseconds(),
		payload, store.Size(job.Queue, len(payload), 0), limits.MaxCount, limits.MaxBytes)
	if err != nil {
		return store.Job{}, err
	}
	return readJob(r), nil
}

// Find implements [store.Jobs].
func (s *Store) Find(ctx context.Context, key string) (store.Job, error) {
	r, err := s.run(ctx, findScript, key)
	if err != nil {
		return store.Job{}, err
	}
	return readJob(r), nil
}

// Get implements [store.Jobs].
func (s *Store) Get(ctx context.Context, id string) (store.Job, []byte, error) {
	r, err := s.run(ctx, getScript, id)
	if err != nil {
		return store.Job{}, nil, err
	}
	return readJob(r), r.bytes(), nil
}

// Cancel implements [store.Jobs].
func (s *Store) Cancel(ctx context.Context, id string, now time.Time) (bool, error) {
	r, err := s.run(ctx, cancelScript, id, millis(now))
	return err == nil && r.number() == 1, err
}

// Survey implements [store.Jobs].
func (s *Store) Survey(ctx context.Context) (store.Survey, error) {
	r, err := s.run(ctx, surveyScript)
	if err != nil {
		return store.Survey{}, err
	}
	survey := store.Survey{Bytes: next[int64](r), Due: r.time()}
	for r.more() {
		survey.Queues = append(survey.Queues,
			store.Queue{Name: r.text(), Queued: r.number(), Running: r.number(), Next: r.time(), Oldest: r.time()})
	}
	return survey, nil
}

// Claim implements [store.Jobs]. A job that returns to its queue takes its old place.
func (s *Store) Claim(ctx context.Context, queue string, now time.Time, term time.Duration) (store.Claim, error) {
	// A counter could give the same token again after the server has lost writes.
	token := rand.Text()
	r, err := s.run(ctx, claimScript, queue, token, millis(now.Add(term)))
	if err != nil {
		return store.Claim{}, err
	}
	job := readJob(r)
	return store.Claim{Job: job, Payload: r.bytes(), Lease: store.Lease{ID: job.ID, Queue: queue, Token: token}}, nil
}

// Renew implements [store.Jobs].
func (s *Store) Renew(ctx context.Context, lease store.Lease, now time.Time, term time.Duration) error {
	_, err := s.run(ctx, renewScript, lease.ID, lease.Token, millis(now.Add(term)))
	return err
}

// Settle implements [store.Jobs].
func (s *Store) Settle(ctx context.Context, lease store.Lease, outcome store.Outcome, now time.Time) error {
	_, err := s.run(ctx, settleScript, lease.ID, lease.Token, string(outcome.Status),
		outcome.StatusCode, outcome.Response, millis(outcome.NotBefore), outcome.Uncounted, millis(now))
	return err
}

// Sweep implements [store.Jobs].
func (s *Store) Sweep(ctx context.Context, now time.Time) (int, error) {
	r, err := s.run(ctx, sweepScript, millis(now), sweepBatch)
	if err != nil {
		return 0, err
	}
	return r.number(), nil
}

func readJob(r *reply) store.Job {
	return store.Job{
		Queue: r.text(), Owner: r.text(), Key: r.text(), Fingerprint: r.text(), Status: store.Status(r.text()),
		Created: r.time(), Deadline: r.time(), Keep: r.duration(),
		Tries: r.number(), StatusCode: r.number(), Ended: r.time(), ID: r.text(),
	}
}

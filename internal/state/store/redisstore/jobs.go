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
	getScript      = newJobScript(reads, "", "describe(load_job(ARGV[1]))")
	responseScript = newJobScript(reads, "", "describe(load_job(ARGV[1]), 'response')")
	deleteScript   = newJobScript(manages, jobsSource, "delete(ARGV[1])")
	cancelScript   = newJobScript(manages, jobsSource, "cancel(unpack(ARGV))")
	surveyScript   = newJobScript(reads, jobsSource, "survey()")
	claimScript    = newJobScript(manages, jobsSource, "claim(unpack(ARGV))")
	renewScript    = newJobScript(manages, jobsSource, "renew(unpack(ARGV))")
	settleScript   = newJobScript(manages, jobsSource, "settle(unpack(ARGV))")
	sweepScript    = newJobScript(manages, jobsSource, "sweep(unpack(ARGV))")
)

// sweepBatch keeps a sweep short, since the server runs nothing else meanwhile.
const sweepBatch = 256

// Get implements [store.Jobs].
func (s *Store) Get(ctx context.Context, id string) (store.Job, error) {
	r, err := s.runOnJobs(ctx, getScript, id)
	if err != nil {
		return store.Job{}, err
	}
	job, held := readJob(r)
	if held {
		// Only a caller whose job was accepted knows its id. The instance that owed the confirmation may be dead.
		err = s.confirm(ctx, id)
	}
	return job, err
}

// Response implements [store.Jobs].
func (s *Store) Response(ctx context.Context, id string) ([]byte, error) {
	r, err := s.runOnJobs(ctx, responseScript, id)
	if err != nil {
		return nil, err
	}
	job, _ := readJob(r)
	response, whole := readBody(r)
	if job.Damaged || !whole {
		return nil, store.ErrDamaged
	}
	return response, nil
}

// Delete implements [store.Jobs].
func (s *Store) Delete(ctx context.Context, id string) error {
	_, err := s.runOnJobs(ctx, deleteScript, id)
	return err
}

// Cancel implements [store.Jobs].
func (s *Store) Cancel(ctx context.Context, id string, now time.Time) (bool, error) {
	r, err := s.runOnJobs(ctx, cancelScript, id, millis(now))
	return err == nil && r.number() == 1, err
}

// Survey implements [store.Jobs]. It first finishes the submissions that an outage has cut short.
func (s *Store) Survey(ctx context.Context) (store.Survey, error) {
	if err := s.sendOwed(ctx); err != nil {
		return store.Survey{}, err
	}
	r, err := s.runOnJobs(ctx, surveyScript)
	if err != nil {
		return store.Survey{}, err
	}
	survey := store.Survey{Bytes: next[int64](r), Due: r.time()}
	for r.more() {
		survey.Queues = append(survey.Queues,
			store.Queue{Name: r.text(), Queued: r.number(), Running: r.number(), Next: r.time(), NextSize: r.number(), Oldest: r.time()})
	}
	return survey, nil
}

// Claim implements [store.Jobs]. A job that returns to its queue takes its old place.
func (s *Store) Claim(ctx context.Context, queue string, now time.Time, term time.Duration) (store.Claim, error) {
	// A counter could give the same token again after the server has lost writes.
	token := rand.Text()
	r, err := s.runOnJobs(ctx, claimScript, queue, token, millis(now.Add(term)))
	if err != nil {
		return store.Claim{}, err
	}
	job, _ := readJob(r)
	payload, whole := readBody(r)
	return store.Claim{Job: job, Payload: payload, Damaged: !whole, Lease: store.Lease{ID: job.ID, Queue: queue, Token: token}}, nil
}

// Renew implements [store.Jobs].
func (s *Store) Renew(ctx context.Context, lease store.Lease, now time.Time, term time.Duration) error {
	_, err := s.runOnJobs(ctx, renewScript, lease.ID, lease.Token, millis(now.Add(term)))
	return err
}

// Settle implements [store.Jobs].
func (s *Store) Settle(ctx context.Context, lease store.Lease, outcome store.Outcome, now time.Time) error {
	_, err := s.runOnJobs(ctx, settleScript, lease.ID, lease.Token, string(outcome.Status),
		outcome.StatusCode, outcome.Response, uint32(store.Sum(outcome.Response)),
		millis(outcome.NotBefore), outcome.Uncounted, outcome.Damaged, millis(now))
	return err
}

// Sweep implements [store.Jobs].
func (s *Store) Sweep(ctx context.Context, now time.Time) (int, error) {
	r, err := s.runOnJobs(ctx, sweepScript, millis(now), sweepBatch)
	if err != nil {
		return 0, err
	}
	return r.number(), nil
}

func readJob(r *reply) (job store.Job, held bool) {
	job = store.Job{
		ID: r.text(), Queue: r.text(), Owner: r.text(), Key: r.text(), Fingerprint: r.text(), Status: store.Status(r.text()),
		Created: r.time(), Deadline: r.time(), Keep: r.duration(),
		Tries: r.number(), StatusCode: r.number(), ResponseSize: r.number(), Ended: r.time(), Damaged: r.number() == 1,
	}
	return job, r.number() == 1
}

// readBody reads what follows a job. It is nil unless it matches its checksum.
func readBody(r *reply) (body []byte, whole bool) {
	body = r.bytes()
	if !store.Checksum(next[int64](r)).Admits(body) {
		return nil, false
	}
	return body, true
}

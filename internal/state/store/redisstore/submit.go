package redisstore

import (
	"context"
	_ "embed"
	"errors"
	"maps"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

var (
	//go:embed submit.lua
	submitSource string

	holdScript     = newJobScript(adds, submitSource, "hold(unpack(ARGV))")
	confirmScript  = newJobScript(manages, submitSource, "confirm(ARGV[1])")
	withdrawScript = newJobScript(manages, submitSource, "withdraw(ARGV[1])")
	findScript     = newJobScript(reads, submitSource, "find(ARGV[1])")

	errVanished = errors.New("the job was lost by Redis before it could be confirmed")
)

// Submit implements [store.Jobs]. It stores the job as held, and then confirms it.
// If the first step fails, so does Submit. If the second gets no answer, the job
// is accepted all the same: it is durable, and is confirmed later.
func (s *Store) Submit(ctx context.Context, job store.Job, payload []byte, limits store.Limits) (store.Job, error) {
	if err := s.link.err(); err != nil {
		return store.Job{}, err
	}
	r, err := s.runOnJobs(ctx, holdScript, job.ID, job.Queue, job.Owner, job.Key, job.Fingerprint,
		millis(job.Created), millis(job.Deadline), job.Keep.Milliseconds(),
		payload, uint32(store.Sum(payload)), limits.MaxCount, limits.MaxBytes)
	if err != nil {
		if unanswered(err) && !errors.Is(err, store.ErrFull) && !errors.Is(err, store.ErrNewerFormat) {
			s.owed.add(job.ID, withdrawScript)
		}
		return store.Job{}, err
	}
	kept, held := readJob(r)
	if held && (kept.ID == job.ID || kept.Fingerprint == job.Fingerprint) && errors.Is(s.confirm(ctx, kept.ID), store.ErrNotFound) {
		return store.Job{}, errVanished
	}
	return kept, nil
}

func (s *Store) confirm(ctx context.Context, id string) error {
	_, err := s.runOnJobs(ctx, confirmScript, id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		s.owed.add(id, confirmScript)
	}
	return err
}

// Find implements [store.Jobs].
func (s *Store) Find(ctx context.Context, key string) (store.Job, error) {
	r, err := s.runOnJobs(ctx, findScript, key)
	if err != nil {
		return store.Job{}, err
	}
	job, _ := readJob(r)
	return job, nil
}

// owed holds, by job, the confirmations and withdrawals that the server has yet to take.
type owed struct {
	mu      sync.Mutex
	scripts map[string]*redis.Script
}

func (o *owed) add(id string, script *redis.Script) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.scripts[id] = script
}

// sendOwed sends what is owed, until the first failure.
func (s *Store) sendOwed(ctx context.Context) error {
	o := &s.owed
	o.mu.Lock()
	scripts := maps.Clone(o.scripts)
	o.mu.Unlock()
	for id, script := range scripts {
		if _, err := s.runOnJobs(ctx, script, id); err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		o.mu.Lock()
		if o.scripts[id] == script {
			delete(o.scripts, id)
		}
		o.mu.Unlock()
	}
	return nil
}

package storetest

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// Sample is a store with a record of every kind, to be damaged.
type Sample struct {
	now  time.Time
	jobs []store.Job
	pins []store.Pin
}

// Of a sample's jobs, the first are completed, and the next running and resting. The others are queued.
const sampleCompleted, sampleRunning, sampleResting, sampleSize = 3, 3, 4, 9

func samplePayload(id string) string { return "prompt of " + id }

func sampleResponse(id string) string { return "answer to " + id }

// Fill writes the sample to an empty store.
func Fill(t *testing.T, to store.Store) Sample {
	t.Helper()
	s := &suite{T: t, ctx: t.Context(), store: to, now: time.UnixMilli(time.Now().UnixMilli())}
	var sample Sample
	for i := range sampleSize {
		job := s.job(fmt.Sprint("job_", i*1111), fmt.Sprint("queue ", i/(sampleSize-2)))
		job.Key = "key of " + job.ID
		_, err := to.Submit(s.ctx, job, []byte(samplePayload(job.ID)), store.Limits{})
		s.ok(err)
		switch {
		case i < sampleCompleted:
			s.ok(s.settle(s.claim(job.Queue, job.ID), store.Completed, 200, sampleResponse(job.ID)))
		case i == sampleRunning:
			s.claim(job.Queue, job.ID)
		case i == sampleResting:
			later := store.Outcome{Status: store.Queued, StatusCode: 500, Response: []byte("not yet"), NotBefore: s.now.Add(term)}
			s.ok(to.Settle(s.ctx, s.claim(job.Queue, job.ID).Lease, later, s.now))
		}
		sample.jobs = append(sample.jobs, job)
	}
	for _, key := range []string{"first", "second", "third"} {
		sample.pins = append(sample.pins, store.Pin{Key: key, Owner: "owner", Target: "east", Expires: s.now.Add(keep)})
	}
	s.ok(to.PutPins(s.ctx, sample.pins, s.now))
	sample.now = s.now
	return sample
}

// CheckConfined works through a damaged sample. No call may fail, nothing that is read
// may be wrong, and at most one job or pin may be lost. It returns how many were.
func (sample Sample) CheckConfined(t *testing.T, in store.Store) (lost int) {
	t.Helper()
	s := &suite{T: t, ctx: t.Context(), store: in, now: sample.now}
	fresh := s.job("job_new", "queue 0")
	fresh.Key = "key of " + fresh.ID
	s.survey()
	_, err := in.Submit(s.ctx, fresh, []byte(samplePayload(fresh.ID)), store.Limits{MaxCount: sampleSize, MaxBytes: (sampleSize + 2) * (store.RecordSize + 50)})
	s.ok(err)
	s.sweepTo(s.now.Add(2 * term))
	s.runAll()
	for _, want := range append(sample.jobs[:sampleSize:sampleSize], fresh) {
		if !s.isCompleted(want) {
			lost++
		}
	}
	for _, want := range sample.pins {
		pins, err := in.Pins(s.ctx, []string{want.Key}, s.now)
		s.ok(err)
		if len(pins) == 0 {
			lost++
		} else {
			s.equal("the pin", pins[0].Owner+pins[0].Target, want.Owner+want.Target)
		}
	}
	s.ok(in.PutPins(s.ctx, sample.pins, s.now))
	if lost > 1 {
		t.Fatalf("%d jobs and pins were lost", lost)
	}
	for _, job := range sample.jobs {
		if _, err := in.Cancel(s.ctx, job.ID, s.now); !errors.Is(err, store.ErrNotFound) {
			s.ok(err)
		}
	}
	for range 2 {
		s.sweepTo(s.now.Add(2 * store.DamagedKeep))
	}
	if left := s.survey(); len(left.Queues) > 0 {
		t.Fatalf("jobs are left: %+v", left)
	}
	return lost
}

func (s *suite) runAll() {
	s.Helper()
	for _, queue := range s.survey().Queues {
		for {
			claim, err := s.store.Claim(s.ctx, queue.Name, s.now, term)
			if errors.Is(err, store.ErrNotFound) {
				break
			}
			s.ok(err)
			if claim.Damaged {
				s.ok(s.store.Settle(s.ctx, claim.Lease, store.Outcome{Status: store.Failed, Damaged: true}, s.now))
				continue
			}
			s.equal("the payload", string(claim.Payload), samplePayload(claim.Job.ID))
			s.ok(s.settle(claim, store.Completed, 200, sampleResponse(claim.Job.ID)))
		}
	}
}

// isCompleted deletes a job that is damaged.
func (s *suite) isCompleted(want store.Job) bool {
	s.Helper()
	job, err := s.store.Get(s.ctx, want.ID)
	if errors.Is(err, store.ErrNotFound) {
		return false
	}
	s.ok(err)
	response, err := s.store.Response(s.ctx, want.ID)
	if errors.Is(err, store.ErrDamaged) {
		s.ok(s.store.Delete(s.ctx, want.ID))
		_, err = s.store.Get(s.ctx, want.ID)
		s.is(err, store.ErrNotFound)
		return false
	}
	s.ok(err)
	if job.Status != store.Completed {
		return false
	}
	want.Status, want.StatusCode, want.ResponseSize, want.Tries, want.Ended = store.Completed, 200, len(response), job.Tries, job.Ended
	s.sameJob(job, want)
	s.equal("the response", string(response), sampleResponse(want.ID))
	found, err := s.store.Find(s.ctx, want.Key)
	if errors.Is(err, store.ErrNotFound) {
		return false
	}
	s.ok(err)
	s.equal("the job with that key", found.ID, want.ID)
	return true
}

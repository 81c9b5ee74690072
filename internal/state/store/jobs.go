package store

import (
	"context"
	"slices"
	"time"
)

// Jobs is the part of a Store that holds jobs.
//
// When a job ends, by Settle, Cancel or Sweep, its payload is deleted, Ended
// is set, and its status and response never change again. Only Sweep acts on
// the passing of time: until it runs, a lapsed lease still holds, a job past
// its deadline can be claimed, and one past its NotBefore cannot.
type Jobs interface {
	// Submit queues a job and returns it as stored. The caller fills in the
	// fields down to Keep. If a kept job has the same ID, or the same non-empty
	// Key, Submit changes nothing and returns that job, however full the store.
	// Otherwise it returns ErrFull if the job would take the store past a limit.
	// A job whose Submit fails never runs, and is withdrawn if it was written,
	// unless a repeat with the same Key and Fingerprint has been given it.
	Submit(ctx context.Context, job Job, payload []byte, limits Limits) (Job, error)
	// Find returns the job with this Key, or ErrNotFound.
	Find(ctx context.Context, key string) (Job, error)
	// Get returns a job, or ErrNotFound.
	Get(ctx context.Context, id string) (Job, error)
	// Response returns a job's latest response, if any, or ErrNotFound, or ErrDamaged.
	Response(ctx context.Context, id string) ([]byte, error)
	// Delete forgets an ended job ahead of its time. It leaves any other id alone.
	Delete(ctx context.Context, id string) error
	// Cancel ends a queued or running job, and reports whether this call ended
	// it. An unknown id is ErrNotFound.
	Cancel(ctx context.Context, id string, now time.Time) (ended bool, err error)

	// Survey costs no more for longer queues.
	Survey(ctx context.Context) (Survey, error)
	// Claim takes the next ready job of a queue, marks it Running, counts a
	// try, and leases it from now for term. With no job ready it returns
	// ErrNotFound. Jobs are given in the order submitted; one that returns to its
	// queue takes its old place where the store can do that, else the last.
	Claim(ctx context.Context, queue string, now time.Time, term time.Duration) (Claim, error)
	// Renew makes a lease last from now for term, or returns ErrLeaseLost.
	Renew(ctx context.Context, lease Lease, now time.Time, term time.Duration) error
	// Settle records how a try went and gives up the lease. If the lease is
	// already lost or given up, it changes nothing and returns ErrLeaseLost.
	Settle(ctx context.Context, lease Lease, outcome Outcome, now time.Time) error
	// Sweep does what is due at or before now. It requeues running jobs whose
	// leases have lapsed, readies those whose NotBefore has come, ends queued
	// ones as Expired at their Deadline, and deletes ended ones, with their Key
	// and response, Keep after they ended. It may do only a part, which
	// Survey.Due then shows. It returns how many jobs it expired.
	Sweep(ctx context.Context, now time.Time) (expired int, err error)
}

// Status is where a job stands. The words are stored, and shown to clients.
type Status string

// The statuses.
const (
	Queued    Status = "queued"
	Running   Status = "running"
	Completed Status = "completed"
	Failed    Status = "failed"
	Expired   Status = "expired"
	Cancelled Status = "cancelled"
)

// Ended reports whether the status is final.
func (s Status) Ended() bool { return s != Queued && s != Running }

// Known reports whether the status is one of the above.
func (s Status) Known() bool {
	return slices.Contains([]Status{Queued, Running, Completed, Failed, Expired, Cancelled}, s)
}

// Job is a job without its payload and response.
type Job struct {
	ID    string
	Queue string // any text, of any length
	Owner string
	// Key is the idempotency key, already scoped by owner and hashed, or empty.
	Key         string
	Fingerprint string // text
	Created     time.Time
	Deadline    time.Time // never zero
	Keep        time.Duration

	Status Status
	Tries  int
	// StatusCode and ResponseSize are those of the latest response, or 0 if there is none.
	StatusCode, ResponseSize int
	Ended                    time.Time
	// Damaged says that the job has failed because the store cannot trust what it
	// held. Only ID and Status are then sure: Owner and Key are what could be read.
	Damaged bool
}

// Limits bound what Submit accepts, and nothing else. Zero means no limit.
type Limits struct {
	// MaxCount bounds the jobs that are queued or running.
	MaxCount int
	// MaxBytes bounds the sum of [Size] over all kept jobs, ended ones too.
	MaxBytes int64
}

// RecordSize is what a job counts for by merely existing.
const RecordSize = 512

// Size is what a job counts for against MaxBytes, given the lengths of the
// payload and response that it now holds.
func Size(queue string, payload, response int) int64 {
	return int64(RecordSize + len(queue) + payload + response)
}

// Survey is the state of all jobs at one moment.
type Survey struct {
	// Queues are those with a queued or running job, in no order.
	Queues []Queue
	// Bytes is the sum that MaxBytes bounds.
	Bytes int64
	// Due is when Sweep next has work, or earlier. It is zero when no job is kept.
	Due time.Time
}

// Queue describes the unfinished jobs that share a Job.Queue.
type Queue struct {
	Name            string
	Queued, Running int
	// Next is when the job that Claim would give was created; zero if none is ready.
	Next time.Time
	// NextSize is the length of that job's payload.
	NextSize int
	// Oldest is when the oldest queued job, ready or not, was created; zero if none.
	Oldest time.Time
}

// Claim is a job in a worker's hands.
type Claim struct {
	Job     Job
	Payload []byte
	// Damaged says that the payload is not what was submitted. It is then nil.
	Damaged bool
	Lease   Lease
}

// Lease is the right to settle one try of a job.
type Lease struct {
	ID, Queue string
	// Token is the store's own, and differs for each claim of a job.
	Token string
}

// Outcome is how a try went.
type Outcome struct {
	// Status is Queued, to try again, or a final one.
	Status Status
	// StatusCode and Response replace the job's, unless StatusCode is 0.
	StatusCode int
	Response   []byte
	// NotBefore, if after now, is when a requeued job becomes ready.
	NotBefore time.Time
	// Uncounted takes back the try that Claim counted.
	Uncounted bool
	// Damaged, with the status Failed, sets the job's Damaged.
	Damaged bool
}

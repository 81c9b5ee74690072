// Package jobs runs requests later: it stores them, hands them to a Runner when
// there is room, and keeps their results. Delivery is at least once.
package jobs

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// Any other error from a Service means that the store is unavailable. Its text
// may name a path or an address, so it is for the log and not for clients.
var (
	ErrNotFound  = store.ErrNotFound
	ErrFull      = store.ErrFull
	ErrNoMemory  = memory.ErrFull
	ErrKeyReused = errors.New("the idempotency key belongs to another request")
)

// Terms decide where a job may go. Jobs with equal Terms share a queue.
type Terms struct {
	Route, Tenant, Class, Model, Path string
	// Priority is higher for jobs that go first.
	Priority               int
	Requirements           []admission.Requirement
	SameRegion, NoFailover bool
	// OptedIn says that the caller allowed other regions, which a class may come to ask for.
	OptedIn bool
	// Only, when not nil, names the targets that may serve the job.
	Only []string
}

// Submission is a request to be run later. It must hold no credential.
type Submission struct {
	Terms
	// ID is ignored by Submit, and set for the Runner.
	ID string
	// Owner is a tenant's name, or a hash of the client's credential.
	Owner string
	// IdempotencyKey may be empty. Fingerprint tells a repeat from another
	// request with the same key. The Runner is given neither.
	IdempotencyKey string
	Fingerprint    [32]byte
	Host, Query    string
	Header         http.Header
	Body           []byte
	Deadline       time.Time
	// Memory is charged for the copies that are made of Body, and for the response.
	Memory *memory.Account
}

// Limits are the configuration's bounds on jobs.
type Limits struct {
	// MaxCount bounds unfinished jobs, and MaxBytes all that is kept, results
	// too. They refuse new jobs and never drop a result. Zero means no limit.
	MaxCount int
	MaxBytes int64
	// Keep is how long a job stays after it ends. It is fixed at Submit.
	Keep time.Duration
	// Workers bounds the jobs that this process runs at once.
	Workers int
}

// Runner sends jobs to targets.
type Runner interface {
	// HasRoom reports whether Run would start now, or would fail the job for
	// good at once. It is called often, and must be cheap.
	HasRoom(terms Terms) bool
	// Obstacle is a sentence on why HasRoom is false, and otherwise empty.
	Obstacle(terms Terms) string
	// OpenAccount starts the account of one try, which lasts until its result is stored.
	OpenAccount() *memory.Account
	// Run makes one try. It must return soon after ctx ends, which happens at
	// the job's deadline, on cancellation and at Close; only a success counts then.
	Run(ctx context.Context, job Submission) Result
}

// Verdict says what follows a try.
type Verdict int

const (
	// Done ends the job: completed, or failed if Status is 400 or more.
	Done Verdict = iota
	// Retry runs the job again after a backoff.
	Retry
	// NoRoom means that nothing was sent. It costs no try.
	NoRoom
	// TurnedAway is a Retry for which no target did any work. Only the deadline ends a job for that.
	TurnedAway
)

// Result is how a try went.
type Result struct {
	Verdict Verdict
	Status  int
	// Body must have been charged to the job's Memory twice, since the store makes a copy.
	Body []byte
	// RetryAfter is the least time before the next try.
	RetryAfter time.Duration
}

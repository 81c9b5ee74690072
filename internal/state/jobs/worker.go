package jobs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

const (
	leaseTerm  = 15 * time.Second
	renewEvery = 2 * time.Second

	// maxTries bounds what a job that always fails can cost. A try cut short by
	// a crash counts, in case the job caused it.
	maxTries       = 30
	firstBackoff   = time.Second
	longestBackoff = 2 * time.Minute
	// triesToLongestBackoff is how many tries count though they were turned away, so that the backoff grows.
	triesToLongestBackoff = 7

	firstRest   = 50 * time.Millisecond
	longestRest = 5 * time.Second
	// restsPerWait makes a job wait longer than its queue, in case it alone does not fit.
	restsPerWait = 4
)

// rest keeps a queue from being claimed when Run finds no room though HasRoom
// saw some, since each such claim costs two writes.
type rest struct {
	length time.Duration
	until  time.Time
}

func (s *Service) restQueue(name string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	length := min(max(2*s.rests[name].length, firstRest), longestRest)
	s.rests[name] = rest{length: length, until: time.Now().Add(length)}
	return length
}

// launch runs a claimed job, and then releases room. cancels is the count from before the claim.
func (s *Service) launch(runner Runner, claim store.Claim, room *memory.Account, cancels int) {
	ctx, stop := context.WithDeadline(s.life, claim.Job.Deadline)
	s.mu.Lock()
	s.running[claim.Lease] = stop
	mayBeCancelled := s.cancels != cancels
	s.mu.Unlock()

	held, release := context.WithCancel(s.writes)
	s.goroutines.Go(func() {
		defer stop()
		for sleep(held, renewEvery) {
			if !s.renew(held, claim.Lease) {
				return
			}
		}
	})
	s.goroutines.Go(func() {
		if !mayBeCancelled || s.renew(held, claim.Lease) {
			s.settle(claim.Lease, s.try(ctx, runner, claim, room))
		}
		room.Release()
		release()
		s.mu.Lock()
		delete(s.running, claim.Lease)
		s.mu.Unlock()
		s.changed()
	})
}

// renew is false only if the lease is known to be lost. While the store is
// down the try goes on, and Settle's check of the lease decides.
func (s *Service) renew(ctx context.Context, lease store.Lease) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return !errors.Is(s.store.Renew(ctx, lease, time.Now(), leaseTerm), store.ErrLeaseLost)
}

// try runs the job once, if it should run, and says what becomes of it.
func (s *Service) try(ctx context.Context, runner Runner, claim store.Claim, room *memory.Account) store.Outcome {
	job := claim.Job
	sub, err := decodeSubmission(job.Queue, claim.Payload)
	switch {
	case claim.Damaged || err != nil:
		s.log.Error("a stored job is damaged", zap.String("job", job.ID))
		return store.Outcome{Status: store.Failed, Damaged: true, Uncounted: true}
	case job.Tries > maxTries:
		return store.Outcome{Status: store.Failed, Uncounted: true, StatusCode: http.StatusInternalServerError,
			Response: errorBody("job_interrupted", "The job's last try was cut short, and it has none left.")}
	case !time.Now().Before(job.Deadline):
		return store.Outcome{Status: store.Expired, Uncounted: true}
	case ctx.Err() != nil:
		return store.Outcome{Status: store.Queued, Uncounted: true}
	}
	sub.ID, sub.Deadline, sub.Memory = job.ID, job.Deadline, room
	result := s.run(ctx, runner, sub)

	outcome := store.Outcome{StatusCode: result.Status, Response: result.Body}
	switch {
	case result.Verdict == Done && result.Status > 0 && result.Status < http.StatusBadRequest:
		outcome.Status = store.Completed
	case !time.Now().Before(job.Deadline):
		// The error came of the deadline, and says less than the one before it.
		return store.Outcome{Status: store.Expired}
	case ctx.Err() != nil:
		return store.Outcome{Status: store.Queued, Uncounted: true}
	case result.Verdict == NoRoom:
		wait := max(restsPerWait*s.restQueue(job.Queue), result.RetryAfter)
		return store.Outcome{Status: store.Queued, Uncounted: true, NotBefore: time.Now().Add(wait)}
	case result.Verdict == TurnedAway && job.Tries > triesToLongestBackoff:
		outcome.Status, outcome.Uncounted, outcome.NotBefore = store.Queued, true, time.Now().Add(backoff(job.Tries, result.RetryAfter))
	case result.Verdict == Done || job.Tries >= maxTries:
		outcome.Status = store.Failed
	default:
		outcome.Status, outcome.NotBefore = store.Queued, time.Now().Add(backoff(job.Tries, result.RetryAfter))
	}
	s.mu.Lock()
	delete(s.rests, job.Queue)
	s.mu.Unlock()
	return outcome
}

// backoff doubles with each try. Its second half is random, so that jobs which
// failed together, or were told the same time, do not return together.
func backoff(tries int, retryAfter time.Duration) time.Duration {
	half := min(firstBackoff<<min(max(tries-1, 0), 16), longestBackoff) / 2
	const beyondAnyDeadline = 100 * 365 * 24 * time.Hour
	return max(half, min(retryAfter, beyondAnyDeadline)) + rand.N(half)
}

func (s *Service) run(ctx context.Context, runner Runner, job Submission) (result Result) {
	defer func() {
		if cause := recover(); cause != nil {
			s.logPanic(cause)
			result = Result{Verdict: Retry, Status: http.StatusInternalServerError,
				Body: errorBody("internal_error", "The proxy failed while running the job.")}
		}
	}()
	return runner.Run(ctx, job)
}

// logPanic leaves out a value that could quote a prompt.
func (s *Service) logPanic(cause any) {
	text := fmt.Sprintf("%T", cause)
	if err, ok := cause.(runtime.Error); ok {
		text = err.Error()
	}
	s.log.Error("a job's runner panicked", zap.String("panic", text), zap.Stack("stack"))
}

// errorBody has the fields of both OpenAI's and Anthropic's errors.
func errorBody(code, message string) []byte {
	return fmt.Appendf(nil, `{"type":"error","error":{"type":"server_error","code":%q,"message":%q}}`, code, message)
}

// settle writes an outcome, for as long as that takes. The worker stays taken
// meanwhile, which bounds the results that wait in memory.
func (s *Service) settle(lease store.Lease, outcome store.Outcome) {
	for {
		closing := s.life.Err() != nil
		ctx, cancel := context.WithTimeout(s.writes, workTimeout)
		err := s.store.Settle(ctx, lease, outcome, time.Now())
		cancel()
		if err == nil && outcome.Status.Ended() {
			s.countEnded(outcome.Status, 1)
		}
		if err == nil || errors.Is(err, store.ErrLeaseLost) {
			return
		}
		if closing {
			s.log.Warn("a job's outcome could not be stored; it will run again", zap.String("job", lease.ID), zap.Error(err))
			return
		}
		s.noteFailure(err)
		sleep(s.life, pollEvery)
	}
}

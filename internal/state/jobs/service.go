package jobs

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

const (
	idPrefix = "job_"
	// callTimeout bounds a call to the store on which a client waits.
	callTimeout = 5 * time.Second
	// workTimeout bounds a worker's, which may carry a large body.
	workTimeout = 30 * time.Second
	// closeGrace is how long Close lets workers write to a slow store.
	closeGrace = 3 * time.Second
)

// Service accepts jobs and runs them. It outlives reloads, and is safe for concurrent use.
type Service struct {
	store store.Store
	log   *zap.Logger

	// life ends at Close, and writes up to closeGrace later.
	life, writes       context.Context
	endLife, endWrites context.CancelFunc
	wake               chan struct{} // the store has changed
	goroutines         sync.WaitGroup

	mu       sync.Mutex
	started  bool
	current  func() (Runner, Limits, bool)
	running  map[store.Lease]context.CancelFunc
	cancels  int             // calls of Cancel so far
	rests    map[string]rest // by queue
	queues   []queue         // as last surveyed; replaced, never changed
	bytes    int64
	finished map[store.Status]uint64
	failure  string
	failedAt time.Time
}

// New returns a Service that uses the store only when it is called or started.
// The caller closes the store, after the Service.
func New(s store.Store, log *zap.Logger) *Service {
	service := &Service{
		store: s, log: log, wake: make(chan struct{}, 1),
		running:  make(map[store.Lease]context.CancelFunc),
		rests:    make(map[string]rest),
		finished: make(map[store.Status]uint64),
	}
	service.life, service.endLife = context.WithCancel(context.Background())
	service.writes, service.endWrites = context.WithCancel(context.Background())
	return service
}

// Start begins to run jobs; later calls do nothing. current gives the accepted
// configuration's runner, or false while there is none. It is asked before each
// try, so a reload changes the runner without disturbing jobs under way.
func (s *Service) Start(current func() (Runner, Limits, bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.started {
		s.started, s.current = true, current
		s.goroutines.Go((&dispatcher{Service: s}).run)
	}
}

// Close stops the running jobs, puts them back in their queues, and waits.
func (s *Service) Close() {
	s.mu.Lock()
	s.started = true
	s.mu.Unlock()
	s.endLife()
	defer time.AfterFunc(closeGrace, s.endWrites).Stop()
	s.goroutines.Wait()
	s.endWrites()
}

// Submit returns once the job is durable. A repeat of an owner's idempotency
// key gives the first job, or ErrKeyReused. Past a limit it returns ErrFull.
// After an error, no new job runs.
func (s *Service) Submit(ctx context.Context, sub Submission, limits Limits) (View, error) {
	if sub.Deadline.IsZero() {
		return View{}, errors.New("a job needs a deadline")
	}
	// One copy is the payload, and one the store's.
	if !sub.Memory.Need(2 * len(sub.Body)) {
		return View{}, ErrNoMemory
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	job := store.Job{
		ID: idPrefix + strings.ToLower(rand.Text()), Queue: encodeTerms(sub.Terms), Owner: digest(sub.Owner),
		Key: scopedKey(sub.Owner, sub.IdempotencyKey), Fingerprint: hex.EncodeToString(sub.Fingerprint[:]),
		Created: time.Now(), Deadline: sub.Deadline, Keep: limits.Keep,
	}
	job, err := s.store.Submit(ctx, job, encodePayload(sub), store.Limits{MaxCount: limits.MaxCount, MaxBytes: limits.MaxBytes})
	if err != nil {
		return View{}, s.writeFailed(err)
	}
	s.changed()
	return s.viewIfSame(ctx, job, sub.Fingerprint, sub.Memory)
}

// Find returns the job that an owner submitted under an idempotency key, or
// ErrNotFound, or ErrKeyReused if that was another request.
func (s *Service) Find(ctx context.Context, owner, idempotencyKey string, fingerprint [32]byte, room *memory.Account) (View, error) {
	if idempotencyKey == "" {
		return View{}, ErrNotFound
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	job, err := s.store.Find(ctx, scopedKey(owner, idempotencyKey))
	if err != nil {
		return View{}, err
	}
	return s.viewIfSame(ctx, job, fingerprint, room)
}

func (s *Service) viewIfSame(ctx context.Context, job store.Job, fingerprint [32]byte, room *memory.Account) (View, error) {
	if job.Fingerprint != hex.EncodeToString(fingerprint[:]) && !job.Damaged {
		return View{}, ErrKeyReused
	}
	return s.view(ctx, job, room)
}

// view charges a response to room before it reads it.
func (s *Service) view(ctx context.Context, job store.Job, room *memory.Account) (View, error) {
	switch {
	case job.Damaged:
		return damagedView(job), nil
	case !showsResponse(job):
		return newView(job), nil
	case !room.Need(job.ResponseSize):
		return View{}, ErrNoMemory
	}
	body, err := s.store.Response(ctx, job.ID)
	if errors.Is(err, store.ErrDamaged) {
		s.log.Error("a job's stored response is damaged", zap.String("job", job.ID))
		return damagedView(job), nil
	}
	if err != nil {
		return View{}, err
	}
	view := newView(job)
	view.Response = &Response{StatusCode: job.StatusCode, Body: body}
	return view, nil
}

// Get returns a job. Another owner's is ErrNotFound.
func (s *Service) Get(ctx context.Context, owner, id string, room *memory.Account) (View, error) {
	if !strings.HasPrefix(id, idPrefix) {
		return View{}, ErrNotFound
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	job, err := s.store.Get(ctx, id)
	if err != nil {
		return View{}, err
	}
	if !owns(digest(owner), job) {
		return View{}, ErrNotFound
	}
	return s.view(ctx, job, room)
}

// owns allows for damage to the owner's digest: either half of it is proof enough. Where
// none is left, the id must do. It cannot be guessed, and a damaged job shows nothing else.
func owns(owner string, job store.Job) bool {
	if !job.Damaged {
		return job.Owner == owner
	}
	half := len(owner) / 2
	return len(job.Owner) < len(owner)-1 || strings.HasPrefix(job.Owner, owner[:half]) || strings.HasSuffix(job.Owner, owner[half:])
}

// Cancel ends a job and stops its try. One that has already ended is returned as
// it is, and is deleted if it is damaged. Another owner's is ErrNotFound.
func (s *Service) Cancel(ctx context.Context, owner, id string, room *memory.Account) (View, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	view, err := s.Get(ctx, owner, id, room)
	switch {
	case view.damaged:
		defer s.changed()
		return view, s.store.Delete(ctx, id)
	case err != nil || view.Status.Ended():
		return view, err
	}
	ended, err := s.store.Cancel(ctx, id, time.Now())
	if err != nil {
		return View{}, s.writeFailed(err)
	}
	if ended {
		s.countEnded(store.Cancelled, 1)
	}
	s.mu.Lock()
	s.cancels++
	for lease, stop := range s.running {
		if lease.ID == id {
			stop()
		}
	}
	s.mu.Unlock()
	s.changed()
	return s.Get(ctx, owner, id, room)
}

// writeFailed takes note of an error from a client's write, and returns it.
func (s *Service) writeFailed(err error) error {
	switch {
	case errors.Is(err, ErrFull), errors.Is(err, ErrNotFound):
	case errors.Is(err, context.Canceled):
		// The client left. The store is well, but may still make the write.
		s.mu.Lock()
		s.failedAt = time.Now()
		s.mu.Unlock()
		s.changed()
	default:
		s.noteFailure(err)
	}
	return err
}

// changed has the dispatcher look at the store again.
func (s *Service) changed() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

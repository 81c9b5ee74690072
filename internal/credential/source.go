// Package credential gets short-lived credentials from the clouds' own libraries,
// and keeps them fresh in the background, so that a request finds one ready.
package credential

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
)

const (
	// patience is the longest that requests wait for a fetch: the first, or one that replaces a refused token.
	patience     = 2 * time.Second
	fetchTimeout = 15 * time.Second
	// A token is renewed halfway through the life that it has left, within these bounds.
	soonestRenewal, latestRenewal = 250 * time.Millisecond, 30 * time.Minute
	// rereadInterval is how often a credential that never expires is looked up again, in case it was rotated.
	rereadInterval = time.Minute
	// After a failed fetch the wait doubles between these.
	firstRetry, lastRetry = 500 * time.Millisecond, 15 * time.Second
	// refusalInterval spaces the fetches for a target that refuses every token.
	refusalInterval = 10 * time.Second
	// mostEarly is how long before its end a token is given up, so that it does not expire on its way.
	mostEarly = 30 * time.Second
)

// Token authorizes requests.
type Token struct {
	// Secrets are the values that must never be shown.
	Secrets []string
	// Authorize is the last change to a request. The body is given for a signature that covers it.
	Authorize func(request *http.Request, body [][]byte) error

	// expires is zero for a token that does not.
	expires  time.Time
	accepted atomic.Bool
	// refused is guarded by the source's lock.
	refused bool
}

// Accepted notes that the target took the token.
func (t *Token) Accepted() { t.accepted.Store(true) }

func bearerToken(value string, expires time.Time) *Token {
	return &Token{Secrets: []string{value}, expires: expires, Authorize: func(request *http.Request, _ [][]byte) error {
		request.Header.Set("Authorization", "Bearer "+value)
		return nil
	}}
}

// fetcher sets its library up anew for each token, so that rotated files are read
// and no cache gives back a token that was refused. Its errors hold no secret.
type fetcher func(context.Context, config.Credentials) (*Token, error)

var fetchers = map[provider.Cloud]fetcher{provider.AWS: fetchAWS, provider.Google: fetchGoogle, provider.Azure: fetchAzure}

// Source keeps one credential fresh. It fetches nothing until it is first asked, and is safe for concurrent use.
type Source struct {
	fetch func(context.Context) (*Token, error)
	start func()
	stop  context.CancelFunc
	loop  sync.WaitGroup
	wake  chan struct{}

	mu        sync.Mutex
	token     *Token
	goodUntil time.Time
	// failure is why the latest fetch gave no token.
	failure error
	// fetched is closed, and replaced, when a fetch ends.
	fetched chan struct{}
	// awaitedUntil is when requests stop waiting for the fetch under way. It is zero for a routine one.
	awaitedUntil time.Time
	refusedAt    time.Time
}

// NewSource follows a target's settings.
func NewSource(settings config.Credentials) *Source {
	return newSource(func(ctx context.Context) (*Token, error) { return fetchers[settings.Cloud](ctx, settings) })
}

func newSource(fetch func(context.Context) (*Token, error)) *Source {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Source{fetch: fetch, stop: cancel, wake: make(chan struct{}, 1), fetched: make(chan struct{})}
	s.start = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if ctx.Err() == nil {
			s.awaitedUntil = time.Now().Add(patience)
			s.loop.Go(func() { s.run(ctx) })
		}
	})
	return s
}

// Destruct implements caddy.Destructor. The latest token stays in use for requests under way.
func (s *Source) Destruct() error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.loop.Wait()
	return nil
}

var errNoAnswer = errors.New("the token service has not answered yet")

// Token returns a good token, or why there is none. It waits only in the source's first moments.
func (s *Source) Token(ctx context.Context) (*Token, error) {
	s.start()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.good() {
		s.await(ctx, s.awaitedUntil)
	}
	return s.current()
}

// Ready waits for the outcome of the first fetch, however slow.
func (s *Source) Ready(ctx context.Context) error {
	s.start()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.token == nil && s.failure == nil {
		s.await(ctx, time.Now().Add(2*fetchTimeout))
	}
	_, err := s.current()
	return err
}

// Problem says why a request would get no token now, and is nil if it would get one or wait for one.
func (s *Source) Problem() error {
	s.start()
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.awaitedUntil) {
		return nil
	}
	_, err := s.current()
	return err
}

// Replace returns a token other than one that the target has refused, or nil if none can be had in time.
// However many requests were refused, one fetch serves them all.
func (s *Source) Replace(ctx context.Context, refused *Token) *Token {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.token == refused {
		now := time.Now()
		if refused.accepted.Load() && !refused.refused || now.Sub(s.refusedAt) > refusalInterval {
			refused.refused, s.refusedAt, s.awaitedUntil = true, now, now.Add(patience)
			select {
			case s.wake <- struct{}{}:
			default:
			}
		}
		s.await(ctx, s.awaitedUntil)
	}
	if s.token == refused || !s.good() {
		return nil
	}
	return s.token
}

// good needs the lock, as do current and await.
func (s *Source) good() bool {
	return s.token != nil && (s.goodUntil.IsZero() || time.Now().Before(s.goodUntil))
}

func (s *Source) current() (*Token, error) {
	switch {
	case s.good():
		return s.token, nil
	case s.failure != nil:
		return nil, s.failure
	}
	return nil, errNoAnswer
}

// await lets go of the lock until a fetch ends, or the time has come.
func (s *Source) await(ctx context.Context, until time.Time) {
	wait, fetched := time.Until(until), s.fetched
	if wait <= 0 {
		return
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-fetched:
	case <-time.After(wait):
	case <-ctx.Done():
	}
}

func (s *Source) run(ctx context.Context) {
	retry := firstRetry
	for {
		limited, cancel := context.WithTimeout(ctx, fetchTimeout)
		token, err := s.fetch(limited)
		cancel()
		rest, ok := s.take(token, err)
		if ok {
			retry = firstRetry
		} else {
			rest, retry = retry, min(2*retry, lastRetry)
		}
		select {
		case <-time.After(rest):
		case <-s.wake:
		case <-ctx.Done():
			return
		}
	}
}

var errExpired = errors.New("the token had expired when it came; check this machine's clock")

// take records how a fetch ended, and returns the time until a new token is due. A failure leaves the old one in use.
func (s *Source) take(token *Token, err error) (rest time.Duration, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.fetched)
	s.fetched, s.awaitedUntil, s.failure = make(chan struct{}), time.Time{}, err
	select {
	case <-s.wake:
	default:
	}
	if err != nil {
		return 0, false
	}
	rest, goodUntil := rereadInterval, time.Time{}
	if !token.expires.IsZero() {
		life := time.Until(token.expires)
		if life <= 0 {
			s.failure = errExpired
			return 0, false
		}
		rest, goodUntil = min(max(life/2, soonestRenewal), latestRenewal), token.expires.Add(-min(life/10, mostEarly))
	}
	if s.token == nil || !slices.Equal(s.token.Secrets, token.Secrets) {
		s.token = token
	}
	s.goodUntil = goodUntil
	return rest, true
}

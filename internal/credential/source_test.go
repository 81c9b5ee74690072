package credential

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// service is a token service on simulated time.
type service struct {
	*Source
	life, takes time.Duration
	fetches     atomic.Int32
	down, hung  atomic.Bool
}

var errDown = errors.New("down")

func simulate(t *testing.T, life, takes time.Duration, play func(*testing.T, *service)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &service{life: life, takes: takes}
		s.Source = newSource(s.issue)
		defer func() { _ = s.Destruct() }()
		play(t, s)
	})
}

func (s *service) issue(ctx context.Context) (*Token, error) {
	count, takes := s.fetches.Add(1), s.takes
	if s.hung.Load() {
		takes = time.Hour
	}
	select {
	case <-time.After(takes):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch {
	case s.down.Load():
		return nil, errDown
	case s.life == 0:
		return bearerToken("static", time.Time{}), nil
	}
	return bearerToken(fmt.Sprint("token ", count), time.Now().Add(s.life)), nil
}

// now asks for a token, and fails the test if that takes any time.
func (s *service) now(t *testing.T) (*Token, error) {
	t.Helper()
	began := time.Now()
	token, err := s.Token(t.Context())
	if waited := time.Since(began); waited > 0 {
		t.Fatalf("a request waited %s for its token", waited)
	}
	return token, err
}

func TestNothingIsFetchedUntilItIsAskedFor(t *testing.T) {
	simulate(t, time.Hour, time.Second, func(t *testing.T, s *service) {
		time.Sleep(time.Hour)
		if got := s.fetches.Load(); got != 0 {
			t.Errorf("%d fetches", got)
		}
	})
}

func TestAfterTheFirstTokenNoRequestWaitsOrGetsOneNearItsEnd(t *testing.T) {
	simulate(t, 15*time.Minute, time.Second, func(t *testing.T, s *service) {
		if _, err := s.Token(t.Context()); err != nil {
			t.Fatal(err)
		}
		for range 1500 {
			time.Sleep(7 * time.Second)
			if token, err := s.now(t); err != nil || time.Until(token.expires) < 7*time.Minute {
				t.Fatalf("got %+v, %v", token, err)
			}
		}
		if got := s.fetches.Load(); got > 25 {
			t.Errorf("%d fetches in three hours", got)
		}
	})
}

func TestATokenOutlastsItsServiceAndThenTheReasonIsGiven(t *testing.T) {
	simulate(t, time.Hour, 0, func(t *testing.T, s *service) {
		first, _ := s.Token(t.Context())
		s.down.Store(true)
		time.Sleep(59 * time.Minute)
		if token, _ := s.now(t); token != first || s.Problem() != nil {
			t.Errorf("while the token lasts: %v, %v", token, s.Problem())
		}
		time.Sleep(45 * time.Second)
		if _, err := s.now(t); !errors.Is(err, errDown) || !errors.Is(s.Problem(), errDown) {
			t.Errorf("at its end: %v, %v", err, s.Problem())
		}
		s.down.Store(false)
		time.Sleep(lastRetry)
		synctest.Wait()
		if _, err := s.now(t); err != nil || s.Problem() != nil {
			t.Errorf("after the service returned: %v, %v", err, s.Problem())
		}
	})
}

func TestAServiceThatHangsHoldsOnlyTheFirstMoments(t *testing.T) {
	simulate(t, time.Hour, 0, func(t *testing.T, s *service) {
		s.hung.Store(true)
		began := time.Now()
		if _, err := s.Token(t.Context()); err == nil || time.Since(began) != patience || s.Problem() == nil {
			t.Errorf("after %s: %v, %v", time.Since(began), err, s.Problem())
		}
		for range 60 {
			time.Sleep(time.Second)
			if _, err := s.now(t); err == nil {
				t.Fatal("got a token")
			}
		}
	})
}

func TestReadyWaitsForASlowFirstToken(t *testing.T) {
	simulate(t, time.Hour, 10*time.Second, func(t *testing.T, s *service) {
		if err := s.Ready(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func TestARefusedTokenIsReplacedOnceForAllItsRequests(t *testing.T) {
	simulate(t, time.Hour, 100*time.Millisecond, func(t *testing.T, s *service) {
		first, _ := s.Token(t.Context())
		var requests sync.WaitGroup
		for range 50 {
			requests.Go(func() {
				if next := s.Replace(t.Context(), first); next == nil || next == first {
					t.Errorf("got %v", next)
				}
			})
		}
		requests.Wait()
		second, _ := s.now(t)
		if next := s.Replace(t.Context(), second); next != nil || s.fetches.Load() != 2 {
			t.Errorf("a replacement that was refused too gave %v, after %d fetches", next, s.fetches.Load())
		}
		second.Accepted()
		if next := s.Replace(t.Context(), second); next == nil {
			t.Error("a token that had worked was not replaced")
		}
	})
}

func TestACredentialThatComesBackTheSameIsNotTriedAgain(t *testing.T) {
	simulate(t, 0, 0, func(t *testing.T, s *service) {
		token, _ := s.Token(t.Context())
		token.Accepted()
		for range 20 {
			if next := s.Replace(t.Context(), token); next != nil {
				t.Fatalf("got %v", next)
			}
		}
		if got := s.fetches.Load(); got != 2 {
			t.Errorf("%d fetches", got)
		}
	})
}

// Package durable runs what rests on one store: jobs, pins, drains, spend and, on a
// shared store, membership of a fleet. Configurations with the same store
// settings share one State, so that all of it carries on through a reload.
package durable

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/fleet"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/pins"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/boltstore"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/redisstore"
)

var states = caddy.NewUsagePool()

// State is one store and the services on it.
type State struct {
	Jobs  *jobs.Service
	Pins  *pins.Book
	Spend *spend.Ledger
	// Kind is "file" or "redis".
	Kind string

	key   [sha256.Size]byte
	store store.Store
	log   *zap.Logger

	start   sync.Once
	stop    context.CancelFunc
	running sync.WaitGroup
	member  atomic.Pointer[fleet.Member]
	drains  drains
	// spendErr is how the last exchange of spend ended.
	spendErr atomic.Pointer[error]
}

// User is what the accepted configuration gives to the background work.
type User struct {
	Config *config.Resolved
	Router *admission.Router
	Runner jobs.Runner
	Book   *spend.Book
	// OnDecision is told when a budget runs low, is spent or is renewed.
	OnDecision func(admission.Decision)
}

// Acquire opens nothing. The caller releases the state.
func Acquire(settings config.Store, log *zap.Logger) (*State, error) {
	identity := fmt.Appendf(nil, "%q %q %q %q %q %d", settings.File, settings.RedisURL, settings.RedisCA, settings.RedisPrefix, settings.Sentinel, settings.WaitReplicas)
	if settings.RedisPassword != nil {
		identity = fmt.Appendf(identity, "%q", settings.RedisPassword.Source())
	}
	key := sha256.Sum256(identity)
	value, _, err := states.LoadOrNew(key, func() (caddy.Destructor, error) {
		s := &State{key: key, log: log, stop: func() {}}
		if err := s.chooseStore(settings); err != nil {
			return nil, err
		}
		s.Jobs, s.Pins = jobs.New(s.store, log), pins.New(s.store, log)
		s.Spend = spend.NewLedger(s.store, s.store.Shared())
		s.spendErr.Store(new(error))
		return s, nil
	})
	if err != nil {
		return nil, err
	}
	return value.(*State), nil
}

func (s *State) chooseStore(settings config.Store) error {
	if settings.RedisURL == "" {
		file := boltstore.New(settings.File)
		s.store, s.Kind, file.Log = file, "file", s.log
		return nil
	}
	redis, err := redisstore.New(settings)
	if err != nil {
		return err
	}
	s.store, s.Kind, redis.Log = redis, "redis", s.log
	return nil
}

// Release closes the store once no configuration uses it.
func (s *State) Release() error {
	_, err := states.Delete(s.key)
	return err
}

// Start gives a configuration the stored drains, and begins the background work
// if it has not begun. current returns the accepted configuration, if it uses this state.
func (s *State) Start(starting User, current func(*State) (User, bool)) {
	s.start.Do(func() {
		ctx, stop := context.WithCancel(context.Background())
		s.stop = stop
		s.readDrains(ctx)
		s.running.Go(func() { s.followDrains(ctx, current) })
		s.running.Go(func() { s.followSpend(ctx, starting.Book, current) })
		s.Jobs.Start(func() (jobs.Runner, jobs.Limits, bool) {
			user, ok := current(s)
			// A job begun during an exit would be cut short, and paid for twice.
			if !ok || caddy.Exiting() {
				return nil, jobs.Limits{}, false
			}
			return user.Runner, jobs.Limits(user.Config.Jobs), true
		})
		if redis, shared := s.store.(*redisstore.Store); shared {
			s.member.Store(fleet.Join(redis, func() (*admission.Router, bool) {
				user, ok := current(s)
				return user.Router, ok
			}, s.log))
		}
	})
	// It may yet be rejected, so it must not end a drain.
	s.drains.apply(starting, false)
	if starting.Book != nil {
		s.exchangeSpend(context.Background(), starting.Book)
	}
}

// Reports is where the reports of incidents are kept.
func (s *State) Reports() store.Reports { return s.store }

// Cooldown tells the other instances, if there are any.
func (s *State) Cooldown(cooldown admission.Cooldown) {
	if member := s.member.Load(); member != nil {
		member.Cooldown(cooldown)
	}
}

// Destruct implements caddy.Destructor.
func (s *State) Destruct() error {
	s.stop()
	s.running.Wait()
	if member := s.member.Load(); member != nil {
		member.Leave()
	}
	s.Jobs.Close()
	s.Pins.Close()
	s.exchangeSpend(context.Background(), nil)
	return s.store.Close()
}

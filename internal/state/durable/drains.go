package durable

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	drainPoll = time.Second
	// drainStoreTime bounds each exchange, and so how long a start waits for a store that is down.
	drainStoreTime = time.Second
)

// drains is this instance's view of the drained targets.
type drains struct {
	// exchange orders the calls to the store, so that an old reading never undoes a newer change.
	exchange sync.Mutex

	mu     sync.Mutex
	stored []string
	// unsaved holds the changes that the store has yet to take.
	unsaved map[string]bool
	// read says that the store has been read, and err how the last exchange ended.
	read bool
	err  error
}

// Drain takes effect here at once. If it returns an error, the change is saved when the store is back.
func (s *State) Drain(ctx context.Context, user User, target string, drained bool) error {
	d := &s.drains
	d.mu.Lock()
	if d.unsaved == nil {
		d.unsaved = make(map[string]bool)
	}
	d.unsaved[target] = drained
	d.mu.Unlock()
	d.apply(user, true)
	s.readDrains(ctx)
	return d.lastErr()
}

// Err says why the store could not be reached when it was last asked.
func (s *State) Err() error { return cmp.Or(s.drains.lastErr(), *s.spendErr.Load()) }

func (d *drains) lastErr() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.err
}

// followDrains asks a store that nobody else writes only until it is up to date.
func (s *State) followDrains(ctx context.Context, current func(*State) (User, bool)) {
	for ticks := time.Tick(drainPoll); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if s.store.Shared() || s.drains.lastErr() != nil {
			s.readDrains(ctx)
		}
		if user, ok := current(s); ok {
			s.drains.apply(user, true)
		}
	}
}

// readDrains saves the pending changes, then reads what the store holds.
func (s *State) readDrains(ctx context.Context) {
	d := &s.drains
	d.exchange.Lock()
	defer d.exchange.Unlock()
	ctx, cancel := context.WithTimeout(ctx, drainStoreTime)
	defer cancel()
	d.mu.Lock()
	changes := maps.Clone(d.unsaved)
	d.mu.Unlock()

	stored, err := s.saveAndList(ctx, changes)

	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case err != nil && d.err == nil:
		s.log.Error("the store is unavailable", zap.Error(err))
	case err == nil && d.err != nil:
		s.log.Info("the store is available again")
	}
	d.err = err
	if err == nil {
		d.stored, d.read = stored, true
		maps.DeleteFunc(d.unsaved, func(target string, drained bool) bool {
			saved, sent := changes[target]
			return sent && saved == drained
		})
	}
}

func (s *State) saveAndList(ctx context.Context, changes map[string]bool) ([]string, error) {
	for target, drained := range changes {
		if err := s.store.SetDrain(ctx, target, drained); err != nil {
			return nil, err
		}
	}
	return s.store.Drains(ctx)
}

// apply leaves alone a target of which nothing is known yet.
func (d *drains) apply(user User, mayEnd bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range user.Config.Endpoints {
		drained, changed := d.unsaved[name]
		if !changed {
			drained = slices.Contains(d.stored, name)
		}
		if drained || mayEnd && (changed || d.read) {
			user.Router.Drain(name, drained, time.Now())
		}
	}
}

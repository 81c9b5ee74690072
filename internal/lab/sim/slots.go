package sim

import (
	"context"
	"slices"
	"sync"
)

// slots is a first-in, first-out semaphore that can report its queue.
type slots struct {
	limit int // zero means none

	mu      sync.Mutex
	running int
	peak    int
	queue   []chan struct{}
}

// acquire waits for a slot. After a nil result the caller must release it.
func (s *slots) acquire(ctx context.Context) error {
	s.mu.Lock()
	if s.limit <= 0 || s.running < s.limit {
		s.running++
		s.peak = max(s.peak, s.running)
		s.mu.Unlock()
		return nil
	}
	turn := make(chan struct{})
	s.queue = append(s.queue, turn)
	s.mu.Unlock()

	select {
	case <-turn:
		return nil
	case <-ctx.Done():
		if !s.leaveQueue(turn) {
			s.release() // the slot was handed over in the same instant
		}
		return ctx.Err()
	}
}

func (s *slots) leaveQueue(turn chan struct{}) (wasQueued bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.queue, turn)
	if i >= 0 {
		s.queue = slices.Delete(s.queue, i, i+1)
	}
	return i >= 0
}

// release hands the slot straight to the longest waiter, so that a newcomer
// cannot overtake it.
func (s *slots) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		s.running--
		return
	}
	close(s.queue[0])
	s.queue = s.queue[1:]
}

func (s *slots) load() (running, waiting, peak int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running, len(s.queue), s.peak
}

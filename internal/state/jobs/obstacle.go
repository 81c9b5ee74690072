package jobs

import "fmt"

// obstacle says what a queue's jobs wait for. It is empty when the next is about to start.
func (s *Service) obstacle(q queue) string {
	s.mu.Lock()
	current, busy, failing := s.current, len(s.running), s.failure != ""
	s.mu.Unlock()
	if failing {
		return "the store is failing"
	}
	if current == nil || q.damaged {
		return ""
	}
	runner, limits, ok := current()
	if !ok {
		return "no configuration is running"
	}
	if why := runner.Obstacle(q.terms); why != "" {
		return why
	}
	switch {
	case q.Next.IsZero():
		return "their last try did not succeed, and they pause before the next"
	case busy >= max(limits.Workers, 1):
		return fmt.Sprintf("every worker is busy, with %d running", busy)
	}
	room := runner.OpenAccount()
	defer room.Release()
	if !room.Need(q.NextSize) {
		return "max_memory has no room for the next"
	}
	return ""
}

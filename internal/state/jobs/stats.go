package jobs

import (
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// Stats describe the jobs as last seen.
type Stats struct {
	// Classes are those with unfinished jobs, by name. With a shared store they
	// cover the whole fleet, as does Bytes.
	Classes []ClassStats
	Bytes   int64
	// Finished counts the jobs that this Service ended, by status.
	Finished map[store.Status]uint64
	// Error says why the store is failing, or is empty.
	Error string
}

// ClassStats describe one class's unfinished jobs.
type ClassStats struct {
	Class           string
	Queued, Running int
	// Oldest is the age of the oldest queued job.
	Oldest time.Duration
	// WaitsFor says why that job has not started. It is empty when it is about to.
	WaitsFor string
}

// Stats never waits on the store.
func (s *Service) Stats() Stats {
	s.mu.Lock()
	queues := s.queues
	stats := Stats{Bytes: s.bytes, Finished: maps.Clone(s.finished), Error: s.failure}
	s.mu.Unlock()

	classes, oldest := make(map[string]ClassStats), make(map[string]queue)
	for _, q := range queues {
		c := classes[q.terms.Class]
		c.Class, c.Queued, c.Running = q.terms.Class, c.Queued+q.Queued, c.Running+q.Running
		if before, found := oldest[c.Class]; !q.Oldest.IsZero() && (!found || q.Oldest.Before(before.Oldest)) {
			oldest[c.Class] = q
		}
		classes[c.Class] = c
	}
	for class, q := range oldest {
		c := classes[class]
		c.Oldest, c.WaitsFor = max(0, time.Since(q.Oldest)), s.obstacle(q)
		classes[class] = c
	}
	stats.Classes = slices.SortedFunc(maps.Values(classes), func(a, b ClassStats) int { return strings.Compare(a.Class, b.Class) })
	return stats
}

func (s *Service) countEnded(status store.Status, n int) {
	if n > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.finished[status] += uint64(n)
	}
}

// noteFailure logs the first failure of an outage. The write that failed may
// yet be made, so the store is watched for a while.
func (s *Service) noteFailure(err error) {
	s.mu.Lock()
	first := s.failure == ""
	s.failure, s.failedAt = err.Error(), time.Now()
	s.mu.Unlock()
	if first {
		s.log.Error("the job store is failing; jobs wait until it works", zap.Error(err))
		s.changed()
	}
}

// noteSuccess ends an outage that has shown no failure for some time, since a
// full disk still serves reads.
func (s *Service) noteSuccess() {
	s.mu.Lock()
	healed := s.failure != "" && time.Since(s.failedAt) >= healAfter
	if healed {
		s.failure = ""
	}
	s.mu.Unlock()
	if healed {
		s.log.Info("the job store has stopped failing")
	}
}

package qualify

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// toleratedFailures is the share of a step's requests that may fail without ending the test.
const toleratedFailures = 0.1

// step holds the samples of one level of concurrency.
type step struct {
	level int
	// fitting names the classes whose objectives the step met.
	fitting []string

	// mu guards the rest while the step runs.
	mu               sync.Mutex
	answered, failed []sample
	// abandoned says that the step ended early: for its fatal failure, or without one because the limits were reached.
	abandoned bool
	fatal     *Failure
}

func (s *step) add(got sample) {
	s.mu.Lock()
	if got.failure == nil {
		s.answered = append(s.answered, got)
	} else {
		s.failed = append(s.failed, got)
	}
	tooMany := float64(len(s.failed)) > toleratedFailures*float64(requestsAt(s.level))
	s.mu.Unlock()
	if got.failure != nil && (tooMany || !mayBeLoad(got.failure.Cause)) {
		s.abandon(got.failure)
	}
}

// mayBeLoad reports whether a failure is of the sort that an overloaded server has.
func mayBeLoad(cause wire.Cause) bool {
	switch cause {
	case wire.Overloaded, wire.ServerError, wire.Unreachable, wire.TimedOut, wire.BadResponse, wire.Cut:
		return true
	}
	return false
}

// abandon lets the requests in flight finish, and starts no more.
func (s *step) abandon(fatal *Failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandoned = true
	if s.fatal == nil {
		s.fatal = fatal
	}
}

func (s *step) open() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.abandoned
}

func (s *step) complete() bool { return !s.abandoned }

// times gives one measure of the whole answers of the given kinds, or of all kinds.
func (s *step) times(measure func(sample) time.Duration, only ...kind) []time.Duration {
	var times []time.Duration
	for _, got := range s.answered {
		if len(only) == 0 || slices.Contains(only, got.kind) {
			times = append(times, measure(got))
		}
	}
	return times
}

// atOnce is the most answers that streamed together. An answer's end is read a
// little after its slot has passed on, so each loses a fifth of the usual length.
func (s *step) atOnce() int {
	margin := percentile(s.times(sample.streaming), 50) / 5
	var starts, ends []time.Time
	for _, got := range s.answered {
		// A short answer keeps half of its length.
		if cut := min(margin, got.streaming()/2); got.streaming() > 0 {
			starts, ends = append(starts, got.firstToken), append(ends, got.ended.Add(-cut))
		}
	}
	slices.SortFunc(starts, time.Time.Compare)
	slices.SortFunc(ends, time.Time.Compare)
	most, ended := 0, 0
	for i, start := range starts {
		for ended < len(ends) && !ends[ended].After(start) {
			ended++
		}
		most = max(most, i+1-ended)
	}
	return most
}

// throughput is in output tokens a second, and counts an embedding as one. It
// follows from Little's law, which the idle ends of a round do not disturb.
func (s *step) throughput() float64 {
	tokens, busy := 0, time.Nanosecond
	for _, got := range s.answered {
		tokens, busy = tokens+max(1, got.outcome.OutputTokens), busy+got.total()
	}
	return float64(s.level*tokens) / busy.Seconds()
}

// percentile is 0 for no times.
func percentile(times []time.Duration, p float64) time.Duration {
	if len(times) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(times))[int(math.Ceil(float64(len(times))*p/100))-1]
}

func mean(times []time.Duration) time.Duration {
	var sum time.Duration
	for _, t := range times {
		sum += t
	}
	return sum / time.Duration(max(1, len(times)))
}

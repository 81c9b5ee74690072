package history

import (
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// KeptRequests is the number of requests that are kept of each rank: ordinary, troubled and failed.
const KeptRequests = 1000

type rank int

const (
	// ordinary includes refusals, which anyone who can reach the proxy can cause.
	ordinary rank = iota
	// troubled requests missed an objective, were degraded, or took several attempts.
	troubled
	failed
	ranks
)

func rankOf(r *telemetry.Request) rank {
	switch {
	case hasFailed(r):
		return failed
	case hasMissed(r), len(r.Degraded) > 0, len(r.Attempts) > 1:
		return troubled
	}
	return ordinary
}

func hasFailed(r *telemetry.Request) bool {
	return r.Outcome == telemetry.Failed || r.Outcome == telemetry.Cut
}

// hasMissed judges by the normal objectives, even a request that was degraded.
func hasMissed(r *telemetry.Request) bool {
	for i := range r.Objectives {
		if o := &r.Objectives[i]; !o.Met && !o.Degraded {
			return true
		}
	}
	return false
}

// AddRequest records a finished request. It keeps a copy, in memory that it
// reuses, so it neither allocates once warm nor keeps the caller's alive.
func (h *History) AddRequest(r *telemetry.Request) {
	rank, step := rankOf(r), stepOf(r.Ended())
	h.mu.Lock()
	defer h.mu.Unlock()
	copyRequest(h.requests[rank].claim(KeptRequests), r)
	h.count(r, step)
}

// copyRequest reuses the slices of to.
func copyRequest(to, from *telemetry.Request) {
	degraded, objectives, attempts := to.Degraded[:0], to.Objectives[:0], to.Attempts[:0]
	degraded = append(degraded, from.Degraded...)
	objectives = append(objectives, from.Objectives...)
	attempts = append(attempts, from.Attempts...)
	*to = *from
	to.Degraded, to.Objectives, to.Attempts = degraded, objectives, attempts
}

// Request finds a request by its LLM-Request-Id.
func (h *History) Request(id string) (found telemetry.Request, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for rank := failed; rank >= ordinary; rank-- {
		for r := range h.requests[rank].newestFirst() {
			if r.ID == id {
				copyRequest(&found, r)
				return found, true
			}
		}
	}
	return found, false
}

// Between returns the kept requests of a model pattern and class that ended after from, and by until.
func (h *History) Between(model, class string, from, until time.Time) (requests []telemetry.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for rank := range ranks {
		for r := range h.requests[rank].newestFirst() {
			if r.Model == model && r.Class == class && r.Ended().After(from) && !r.Ended().After(until) {
				requests = append(requests, telemetry.Request{})
				copyRequest(&requests[len(requests)-1], r)
			}
		}
	}
	return requests
}

// Failures returns at most limit requests that failed or were cut, the last to end first.
func (h *History) Failures(limit int) []telemetry.Request { return h.latest(failed, limit) }

// Troubles is Failures together with the requests that missed an objective, were degraded or took several attempts.
func (h *History) Troubles(limit int) []telemetry.Request { return h.latest(troubled, limit) }

func (h *History) latest(lowest rank, limit int) []telemetry.Request {
	requests := []telemetry.Request{}
	for rank := lowest; rank < ranks; rank++ {
		requests = append(requests, h.latestOf(rank, limit)...)
	}
	slices.SortStableFunc(requests, func(a, b telemetry.Request) int { return b.Ended().Compare(a.Ended()) })
	return requests[:min(len(requests), max(limit, 0))]
}

func (h *History) latestOf(rank rank, limit int) (requests []telemetry.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for r := range h.requests[rank].newestFirst() {
		if len(requests) >= limit {
			break
		}
		requests = append(requests, telemetry.Request{})
		copyRequest(&requests[len(requests)-1], r)
	}
	return requests
}

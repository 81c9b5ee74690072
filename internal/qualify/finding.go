package qualify

import (
	"fmt"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// shortestStream is the least time for which answers must stream if they are to be counted.
	shortestStream = 20 * time.Millisecond
	// queueGrowth is the least by which a queue lengthens the mean wait from one step to the next.
	queueGrowth = 1.3
	// nearlyAll is the share of the best throughput beyond which more concurrency only slows each answer.
	nearlyAll = 0.8
)

// Limit says what ended a test.
type Limit string

// The limits.
const (
	// Slots is a fixed number of answers at once, with a queue for the rest.
	Slots Limit = "slots"
	// Slowdown is a level beyond which the target takes more requests, but serves them worse.
	Slowdown Limit = "slowdown"
	// Errors is a level beyond which requests fail.
	Errors      Limit = "errors"
	RateLimited Limit = "rate_limit"
	// TooSlow is a target that meets no class's objectives, even with one request at a time.
	TooSlow Limit = "too_slow"
	// NotFound says that the spending limits came first.
	NotFound    Limit = "not_found"
	Interrupted Limit = "interrupted"
	// Failed says that requests fail for a reason other than load.
	Failed Limit = "failed"
)

// Finding is what the steps show of the target's capacity.
type Finding struct {
	Limit Limit `json:"limit"`
	// Capacity is the value to configure. It is 0 when the test did not find one.
	Capacity int      `json:"capacity,omitempty"`
	Reason   string   `json:"reason"`
	Failure  *Failure `json:"failure,omitempty"`
}

// settled reports whether a further step would only cost more. A throughput that
// has stopped growing is not enough: a small server reaches that before its slots fill.
func settled(steps []*step) bool {
	last := len(steps) - 1
	if !steps[last].complete() || countSlots(steps) > 0 {
		return true
	}
	return last > 0 && len(steps[last].fitting)+len(steps[last-1].fitting) == 0
}

// mostAtOnce is 0 when answers are too short to be counted.
func mostAtOnce(steps []*step) (most int) {
	for _, s := range steps {
		if percentile(s.times(sample.streaming), 50) >= shortestStream {
			most = max(most, s.atOnce())
		}
	}
	return most
}

// countSlots returns the number of answers at once that two steps in a row have
// failed to raise, or 0. A count does not depend on the speed of either machine.
// Times only confirm that the other requests were queued, and not just slow to start.
func countSlots(steps []*step) int {
	if len(steps) < 3 {
		return 0
	}
	first, before, last := steps[0], steps[len(steps)-2], steps[len(steps)-1]
	slots := mostAtOnce(steps)
	if slots == 0 || slots >= before.level || slots > mostAtOnce(steps[:len(steps)-1]) {
		return 0
	}
	wait := mean(last.times(sample.wait))
	if float64(wait) < queueGrowth*float64(mean(before.times(sample.wait))) ||
		wait < mean(first.times(sample.wait))+mean(first.times(sample.total))/2 {
		return 0
	}
	return slots
}

// completeSteps leaves out a last step that was abandoned.
func completeSteps(steps []*step) []*step {
	if last := len(steps) - 1; !steps[last].complete() {
		return steps[:last]
	}
	return steps
}

// conclude reads the steps, of which there is at least one.
func conclude(steps []*step) Finding {
	last, whole := steps[len(steps)-1], completeSteps(steps)
	failure := last.fatal
	switch {
	case failure == nil && len(whole) == 0:
		return Finding{Limit: NotFound, Reason: "The limits were reached in the first step, so nothing was measured. Raise --max-tokens or --max-requests."}
	case failure == nil:
		return concludeFromTimes(whole)
	case failure.Cause == causeInterrupted:
		return Finding{Limit: Interrupted, Reason: fmt.Sprintf("The test was interrupted at %d at once, before a limit showed.", last.level)}
	case failure.Cause == wire.RateLimited:
		return Finding{Limit: RateLimited, Failure: failure, Reason: fmt.Sprintf("The rate limit came first, at %d at once, so the capacity is unknown.", last.level)}
	case !mayBeLoad(failure.Cause) || len(whole) == 0:
		return Finding{Limit: Failed, Failure: failure, Reason: "Requests fail for a reason other than load."}
	}
	held := whole[len(whole)-1].level
	if streamed := mostAtOnce(steps); streamed < last.level {
		held = max(held, streamed)
	}
	return Finding{Limit: Errors, Capacity: held, Failure: failure, Reason: fmt.Sprintf("It served %d at once, and requests began to fail at %d.", held, last.level)}
}

func concludeFromTimes(steps []*step) Finding {
	last := steps[len(steps)-1]
	if slots := countSlots(steps); slots > 0 {
		return Finding{Limit: Slots, Capacity: slots, Reason: fmt.Sprintf(
			"With %d and with %d in flight, only %d streamed at once while the rest waited for a first token.", steps[len(steps)-2].level, last.level, slots)}
	}
	if !slices.ContainsFunc(steps, func(s *step) bool { return len(s.fitting) > 0 }) {
		return Finding{Limit: TooSlow, Reason: "It meets no class's objectives, even with one request at a time."}
	}
	// One step with a queue hints at slots, and then the step below it would understate them.
	streamed := mostAtOnce(steps)
	if len(steps) > 1 && streamed >= steps[len(steps)-2].level && streamed < last.level && queued(steps) {
		return Finding{Limit: NotFound, Reason: fmt.Sprintf(
			"With %d in flight only %d streamed at once, which may be its slots. One more step would tell; raise the limits.", last.level, streamed)}
	}
	if found, ok := findSlowdown(steps); ok {
		return found
	}
	return Finding{Limit: NotFound, Reason: fmt.Sprintf("No limit showed up to %d at once, which is as far as the limits allow.", last.level)}
}

// queued reports whether the last step made requests wait longer without slowing their streams, as batching would.
func queued(steps []*step) bool {
	before, last := steps[len(steps)-2], steps[len(steps)-1]
	return float64(mean(last.times(sample.wait))) > queueGrowth*float64(mean(before.times(sample.wait))) &&
		float64(mean(last.times(sample.streaming))) < queueGrowth*float64(mean(before.times(sample.streaming)))
}

// findSlowdown returns the lowest level beyond which throughput hardly grows, or
// a class's objectives are missed. One bad step below a good one is noise.
func findSlowdown(steps []*step) (Finding, bool) {
	best := 0.0
	for _, s := range steps {
		best = max(best, s.throughput())
	}
	for i, s := range steps[:len(steps)-1] {
		found := Finding{Limit: Slowdown, Capacity: s.level}
		for _, class := range s.fitting {
			if !slices.ContainsFunc(steps[i+1:], func(later *step) bool { return slices.Contains(later.fitting, class) }) {
				found.Reason = fmt.Sprintf("No fixed slots showed, but class %s fits its objectives at %d at once and no longer from %d.", class, s.level, steps[i+1].level)
				return found, true
			}
		}
		if s.throughput() >= nearlyAll*best {
			found.Reason = fmt.Sprintf("No fixed slots showed, but %d at once gives %.0f%% of its best throughput, and more only slows each answer.", s.level, 100*s.throughput()/best)
			return found, true
		}
	}
	return Finding{}, false
}

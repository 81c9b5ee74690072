package admission

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// causesKept is the number of different causes that a sentence names.
	causesKept = 3
	// causeMemory is the time without a failure after which the next one starts a new list.
	causeMemory = time.Minute
)

// failures remembers how a deployment has lately failed.
type failures struct {
	causes []string
	at     time.Time
	// timedOut says that the last was a silence.
	timedOut bool
	// refusedRun counts the requests' connections that were refused in a row.
	refusedRun int
}

func (f *failures) add(outcome Outcome, now time.Time) {
	if !stats.Within(f.at, now, causeMemory) {
		f.causes = nil
	}
	cause := cmp.Or(outcome.Cause, strings.ReplaceAll(string(outcome.Result), "_", " "))
	f.at, f.timedOut = now, outcome.Result == TimedOut
	if outcome.Result == Failed && outcome.Cause == "" || slices.Contains(f.causes, cause) {
		return
	}
	f.causes = append(f.causes[max(0, len(f.causes)+1-causesKept):], cause)
}

// String ends a sentence about failures, as in " (503, stalled)".
func (f *failures) String() string {
	if len(f.causes) == 0 {
		return ""
	}
	return " (" + strings.Join(f.causes, ", ") + ")"
}

// noteRefusal excludes a target at which nothing listens. Other failures must span some time, since they may be a blip or the requests' own fault.
func (a *Attempt) noteRefusal(refused bool, now time.Time) {
	b, f := a.backend, &a.backend.deployment.failures
	if !refused {
		f.refusedRun = 0
		return
	}
	f.refusedRun++
	if f.refusedRun >= b.route.class.hysteresis.Enter && a.counts() {
		b.trip(fmt.Sprintf("%d of the last %[1]d attempts failed%s", f.refusedRun, f), now)
	}
}

package admission

import (
	"strconv"
	"time"
)

// Decision records one change of state.
type Decision struct {
	At time.Time
	// Kind is a State that the target entered, or one of "cooldown", "held",
	// "limited", "shifted", "checked", "drained" and "undrained".
	Kind string
	// Model is the configured pattern. Class is empty when all classes are affected.
	Target, Model, Class string
	// Gate is the gate that failed, if one did.
	Gate Gate
	// Reason is a sentence with the numbers. It holds no text from a client or provider.
	Reason string
	// From is the target that traffic left in a shift.
	From string
	// Predicted is the tail that admitted a fallback, and Measured the one that it then showed.
	// In an exclusion for lateness, Measured is the last time that broke Threshold;
	// for an attempt with no answer yet, that is its wait so far.
	Predicted, Measured, Threshold time.Duration
	// Objective is the one that these times concern, as it is configured.
	Objective string
}

func (s seat) decide(decision Decision, now time.Time) {
	decision.Class = s.class.Name
	s.router.decide(s.option, decision, now)
}

func (r *Router) decide(o *option, decision Decision, now time.Time) {
	decision.At, decision.Target, decision.Model = now, o.target.Name, o.model.Pattern
	r.ledger.outbox = append(r.ledger.outbox, decision)
}

// String gives the objective as it is configured, such as "ttft p95 800ms".
func (o Objective) String() string { return o.name() + " " + o.Limit.String() }

func (o Objective) name() string {
	return string(o.Metric) + " p" + strconv.FormatFloat(o.Percentile, 'f', -1, 64)
}

// round shortens a duration for a sentence.
func round(d time.Duration) time.Duration {
	if d >= 10*time.Second {
		return d.Round(time.Second)
	}
	return d.Round(time.Millisecond)
}

package history

import (
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// KeptDecisions is the number of decisions that are kept.
const KeptDecisions = 1000

// Decision is one change of state.
type Decision struct {
	// ID counts up from 1 in each process.
	ID int       `json:"id"`
	At time.Time `json:"at"`
	// Kind is as in admission.Decision, or one of telemetry's Kind constants.
	Kind string `json:"kind"`
	// Level is that of its log record: "info", "warn" or "error".
	Level string `json:"level"`
	// Target, Model and Class are empty where the decision concerns all of them.
	Target string         `json:"target,omitempty"`
	Model  string         `json:"model,omitempty"`
	Class  string         `json:"class,omitempty"`
	Gate   admission.Gate `json:"gate,omitempty"`
	Reason string         `json:"reason"`
	// From is the target that traffic left in a shift.
	From      string `json:"from,omitempty"`
	Objective string `json:"objective,omitempty"`
	// Measured broke Threshold. In a shift it is the real tail, filled in once known, where Predicted was expected.
	Threshold telemetry.Millis `json:"threshold_ms,omitempty"`
	Predicted telemetry.Millis `json:"predicted_ms,omitempty"`
	Measured  telemetry.Millis `json:"measured_ms,omitempty"`
}

// AddDecision records a change of state.
func (h *History) AddDecision(d admission.Decision) {
	decision := Decision{
		At: d.At, Kind: d.Kind, Level: telemetry.DecisionLevel(d).String(),
		Target: d.Target, Model: d.Model, Class: d.Class, Gate: d.Gate, Reason: d.Reason, From: d.From,
		Objective: d.Objective, Threshold: telemetry.InMillis(d.Threshold),
		Predicted: telemetry.InMillis(d.Predicted), Measured: telemetry.InMillis(d.Measured),
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if decision.Kind == "checked" {
		h.completeShift(decision)
	}
	decision.ID = h.decisions.added + 1
	*h.decisions.claim(KeptDecisions) = decision
}

// completeShift puts the real tail into the shift whose prediction was checked.
// A target that only took overflow is checked too, and has no such shift.
func (h *History) completeShift(check Decision) {
	for d := range h.decisions.newestFirst() {
		if d.Kind == "shifted" && d.Target == check.Target && d.Model == check.Model && d.Class == check.Class {
			if d.Measured == 0 && d.Predicted == check.Predicted {
				d.Measured = check.Measured
			}
			return
		}
	}
}

// Decisions returns at most limit decisions, newest first.
func (h *History) Decisions(limit int) []Decision {
	h.mu.Lock()
	defer h.mu.Unlock()
	decisions := []Decision{}
	for d := range h.decisions.newestFirst() {
		if len(decisions) >= limit {
			break
		}
		decisions = append(decisions, *d)
	}
	return decisions
}

// DecisionsAfter returns those with a higher ID, oldest first.
func (h *History) DecisionsAfter(id int) (decisions []Decision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for d := range h.decisions.newestFirst() {
		if d.ID <= id {
			break
		}
		decisions = append(decisions, *d)
	}
	slices.Reverse(decisions)
	return decisions
}

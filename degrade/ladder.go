// Package degrade holds the service that a class gets when no target can meet
// its objective: the ladder of steps, the edits that shrink a request, and the
// rule by which a class enters and leaves. It does no I/O and reads no clock.
package degrade

import (
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Kind names a step as its directive and the LLM-Degraded header do.
type Kind string

// The kinds of step. The first two shrink whatever is sent; the others are tried in turn.
const (
	CapOutput   Kind = "cap_output"
	TrimContext Kind = "trim_context"
	Objective   Kind = "objective"
	Model       Kind = "model"
	Async       Kind = "async"
	Reply       Kind = "reply"
	Reject      Kind = "reject"
)

// Ladder is one class's degraded service. The zero value has none.
type Ladder struct {
	// MaxOutput and MaxPrompt are the limits of CapOutput and TrimContext, in tokens; 0 means none.
	MaxOutput, MaxPrompt int
	// Steps are tried in order, and the first that can serve does.
	Steps []Step
}

// Step is one way to serve. Only the fields of its Kind are set.
type Step struct {
	Kind Kind
	// Objectives are the looser ones of an Objective step. Each replaces the class's own for its metric.
	Objectives []admission.Objective
	// From is the name or pattern for which a Model step asks for To.
	From, To string
	// Deadline is how long the job of an Async step may take.
	Deadline time.Duration
	// Text is the answer of a Reply step.
	Text string
}

// Swap returns the model that a Model step asks for in place of this one.
// Embeddings keep theirs: another model's vectors would corrupt the caller's index.
func (s Step) Swap(api, model string) (to string, ok bool) {
	prefix, isPattern := strings.CutSuffix(s.From, "*")
	matches := model == s.From || isPattern && strings.HasPrefix(model, prefix)
	// A route that is only passed on has no API's name, and may well return vectors.
	route := wire.Named(api)
	if s.Kind != Model || !matches || model == s.To || route == nil || route.Vectors {
		return "", false
	}
	return s.To, true
}

// Empty reports whether the ladder changes nothing.
func (l Ladder) Empty() bool { return l.MaxOutput == 0 && l.MaxPrompt == 0 && len(l.Steps) == 0 }

// Package admission decides which target gets a request, when a backup starts,
// and when a target leaves and returns. It does no I/O and reads no clock:
// every call takes the time, so the same history gives the same decisions.
//
// A [Ledger] holds the evidence. [Ledger.Bind] applies a [Policy] to it and
// gives a [Router], which starts a [Race] for each request. The caller does what
// the race's steps say and reports on each [Attempt]. All are safe for
// concurrent use.
// These names are no stable API.
package admission

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// Policy is one immutable configuration.
type Policy struct {
	// LocalRegion is where this instance stands. When empty, all targets are local.
	LocalRegion string
	Targets     []Target
	Classes     []Class
}

// Target is one place that can answer.
type Target struct {
	Name string
	// Address identifies the server. When it changes, evidence starts afresh.
	Address string
	// Region is empty for a local target.
	Region string
	Labels map[string]string
	Models []Model
	// Tier orders targets, lowest first. Weight shares a tier; 0 means 1.
	Tier, Weight int
	// UseOn lists why traffic may come here from a better-placed target; 0 means any reason.
	UseOn Displacement
	// Capacity is the most requests at once; 0 leaves it to be learned.
	Capacity int
	// ColdStart is how long an idle model may take to load.
	ColdStart time.Duration
	// ProbeInterval is the time between probes; 0 means none, and live trials instead.
	ProbeInterval time.Duration
	// ProbeOnlySuspect holds probes back until something has failed.
	ProbeOnlySuspect bool
	// Passthrough says that callers bring their own keys. The target is never
	// probed, and what it says of a key binds only that Request.Credential.
	Passthrough bool
	// Purse is nil for a target with no budget.
	Purse Purse
}

// Model is what a target serves under one name.
type Model struct {
	// Pattern is the client's name, or a prefix followed by "*".
	Pattern string
	// Upstream is the target's own name; empty keeps the client's.
	Upstream string
	// APIs lists the APIs spoken. The first is probed until traffic shows another.
	APIs []string
	// Via maps each API that is translated for the target to the one of APIs in which it is sent.
	Via map[string]string
	// Capacity and ContextWindow are 0 when unknown.
	Capacity, ContextWindow int
}

// apiFor is the API in which the target is asked for a caller of this one. It is empty if there is none.
func (m *Model) apiFor(caller string) string {
	if slices.Contains(m.APIs, caller) {
		return caller
	}
	return m.Via[caller]
}

// Displacement is a set of reasons for which traffic leaves a target.
type Displacement uint8

// The reasons for which traffic leaves a target.
const (
	OnFailure Displacement = 1 << iota
	OnFull
	OnSlow
)

// Metric names a measured time.
type Metric string

// The metrics that an objective can bound.
const (
	FirstToken Metric = "ttft"
	Total      Metric = "total"
	// TokenGap is an answer's longest pause after its first token.
	TokenGap Metric = "token_gap"
)

// Objective bounds a percentile, given between 0 and 100, of a metric.
type Objective struct {
	Metric     Metric
	Percentile float64
	Limit      time.Duration
	// Auto learns the limit of a first token from each target's healthy past, and holds calls that are not streamed to theirs.
	// Limit is then the least that a fallback is allowed. It must be the class's only objective for the first token.
	Auto bool
	// Learning is set in explanations only, while an Auto objective has learned no limit.
	Learning bool
}

// String gives the objective as it is configured, such as "ttft p95 800ms".
func (o Objective) String() string {
	if o.Auto {
		return o.name() + " auto"
	}
	return o.name() + " " + o.Limit.String()
}

func (o Objective) name() string {
	return string(o.Metric) + " p" + strconv.FormatFloat(o.Percentile, 'f', -1, 64)
}

// Hedge says which requests get a backup when they are slow.
type Hedge string

// The ways to hedge. The zero value is HedgeStreams.
const (
	HedgeStreams Hedge = "streams"
	HedgeAll     Hedge = "all"
	// HedgeReplace is HedgeStreams, but cancels the late attempt first.
	HedgeReplace Hedge = "replace"
	HedgeOff     Hedge = "off"
)

// Class is one kind of traffic and what it is promised.
type Class struct {
	Name       string
	Objectives []Objective
	// Priority decides who gets scarce slots; higher wins.
	Priority int
	// ClientNetwork is the part of each objective spent outside this proxy's sight.
	ClientNetwork time.Duration
	// For Transition after traffic leaves home, fallbacks are admitted against
	// the objectives multiplied by TransitionFactor.
	Transition       time.Duration
	TransitionFactor float64
	Hedge            Hedge
	// DenyUnproven refuses fallbacks that lack evidence.
	DenyUnproven bool
	// MaxAttempts bounds the attempts of one request; it must be at least 1.
	MaxAttempts int
	Hysteresis  Hysteresis
}

// Hysteresis sets how a target leaves a class and returns to it.
type Hysteresis struct {
	// Enter is the number of consecutive bad observations that exclude a target.
	Enter int
	// Recover is the number of consecutive observations, each inside the share
	// RecoverBelow of the objective, that let it return.
	Recover      int
	RecoverBelow float64
	// Dwell is the least time out. Ramp is the time over which traffic returns.
	Dwell, Ramp time.Duration
}

func (p *Policy) check() error {
	if len(p.Classes) == 0 {
		return errors.New("the policy has no class")
	}
	for _, c := range p.Classes {
		if c.MaxAttempts < 1 {
			return fmt.Errorf("class %s: MaxAttempts is %d; use 1 or more", c.Name, c.MaxAttempts)
		}
		for _, o := range c.Objectives {
			if valid := o.Percentile > 0 && o.Percentile < 100 && o.Limit > 0 && metrics[o.Metric.index()] == o.Metric; !valid {
				return fmt.Errorf("class %s: %s needs a known metric, a percentile between 0 and 100, and a limit", c.Name, o)
			}
			if o.Auto && (o.Metric != FirstToken || slices.ContainsFunc(c.Objectives, func(other Objective) bool { return other != o && other.Metric == FirstToken })) {
				return fmt.Errorf("class %s: %s must be its only objective for the first token", c.Name, o)
			}
		}
	}
	seen := make(map[string]bool)
	for _, t := range p.Targets {
		if seen[t.Name] {
			return fmt.Errorf("target %s is given twice", t.Name)
		}
		seen[t.Name] = true
		for _, m := range t.Models {
			if len(m.APIs) == 0 {
				return fmt.Errorf("target %s: model %s has no API", t.Name, m.Pattern)
			}
		}
	}
	return nil
}

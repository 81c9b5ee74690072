// Package admission decides which target gets a request, when a backup starts,
// and when a target leaves and returns. It does no I/O and reads no clock:
// every call takes the time, so the same history gives the same decisions.
//
// A [Ledger] holds the evidence. [Ledger.Bind] applies a [Policy] to it and
// gives a [Router], which starts a [Race] for each request. The caller does what
// the race's steps say and reports on each [Attempt]. All are safe for
// concurrent use. Structs gain fields over time: use keyed literals.
package admission

import "time"

// Policy is one immutable configuration.
type Policy struct {
	// LocalRegion is where this instance stands. When empty, all targets are local.
	LocalRegion string
	Targets     []Target
	Classes     []Class
	// OnDecision, if set, is told of each change of state. No lock is held.
	OnDecision func(Decision)
	// OnCooldown, if set, is told of each pause that a target asks of this
	// instance, unless it binds only one caller's key. No lock is held.
	OnCooldown func(Cooldown)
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
}

// Model is what a target serves under one name.
type Model struct {
	// Pattern is the client's name, or a prefix followed by "*".
	Pattern string
	// Upstream is the target's own name; empty keeps the client's.
	Upstream string
	// APIs lists the APIs spoken. The first is probed until traffic shows another.
	APIs []string
	// Capacity and ContextWindow are 0 when unknown.
	Capacity, ContextWindow int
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

var metrics = [...]Metric{FirstToken, Total, TokenGap}

func (m Metric) index() int {
	switch m {
	case FirstToken:
		return 0
	case Total:
		return 1
	}
	return 2
}

// Objective bounds a percentile, given between 0 and 100, of a metric.
type Objective struct {
	Metric     Metric
	Percentile float64
	Limit      time.Duration
}

// lateShare is the share of observations that may exceed the limit.
func (o Objective) lateShare() float64 { return 1 - o.Percentile/100 }

// share gives a time as a share of the limit.
func (o Objective) share(d time.Duration) float64 { return float64(d) / float64(o.Limit) }

// tightestOf returns the objective with the lowest limit for a metric, or nil.
func tightestOf(objectives []Objective, metric Metric) (tightest *Objective) {
	for i := range objectives {
		if o := &objectives[i]; o.Metric == metric && (tightest == nil || o.Limit < tightest.Limit) {
			tightest = o
		}
	}
	return tightest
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

// Requirement admits only targets whose label, or "region", has one of the values.
type Requirement struct {
	Key    string
	Values []string
}

// Request is what admission needs to know of a call.
type Request struct {
	// Class must name one of the policy's classes.
	Class string
	Model string
	// API is empty for a route that every target speaks.
	API    string
	Stream bool
	// Untimed marks a call whose duration says nothing about the target.
	Untimed bool
	// PromptTokens is an estimate. MaxOutput is 0 when the caller set no limit.
	PromptTokens, MaxOutput int
	// Conversation keeps turns together, for the target's prompt cache.
	Conversation uint64
	// SameRegion keeps the request in the local region. NoFailover keeps it on one of the best-placed targets.
	SameRegion, NoFailover bool
	Requirements           []Requirement
	// Only, unless nil, lists the targets that hold the state which the request names.
	Only []string
	// Credential is a hash of the caller's own key, or 0 without one.
	Credential uint64
	// Reduced marks a capped or trimmed request. It proves no objective and
	// teaches no normal times, but its failures and lateness count.
	Reduced bool
	// Background marks a job, which takes only room that live traffic does not
	// need. Its race never waits for room, hedges, relaxes or has a last resort.
	Background bool
	// NoBackup marks a call that runs on at its target when its connection ends. Slowness never sends it twice.
	NoBackup bool
	// ServiceTier is empty for the standard one. Another tier has rate limits of its own.
	ServiceTier string
	// Received starts the objective's clock. A job's clock starts with its race.
	Received time.Time
	// WaitUntil, if set, ends any wait for a slot or a cooldown.
	WaitUntil time.Time
	// Wake, if set, is called when Race.Next has something new to say. It runs
	// under the ledger's lock, so it must only signal.
	Wake func()
}

// Package status holds the JSON of the admin API, the status page and the CLI.
//
// Its names are kept for ever. Lengths of time are in milliseconds, shares are
// between 0 and 1, arrays are never null, and their order is stable. It holds
// no URL, key or prompt.
package status

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
)

// Report says where traffic goes and why, as this instance sees it.
type Report struct {
	At          time.Time `json:"at"`
	LocalRegion string    `json:"local_region"`
	// FaultInjection says that the configuration allows faults to be injected.
	FaultInjection bool `json:"fault_injection"`
	// Degraded and Lineups are ordered by model, then class. Targets are ordered by name.
	Degraded []Degraded `json:"degraded"`
	Lineups  []Lineup   `json:"lineups"`
	Targets  []Target   `json:"targets"`
	Jobs     Jobs       `json:"jobs"`
	Store    Store      `json:"store"`
	// Spend is absent without prices and limits.
	Spend *spend.Report `json:"spend,omitempty"`
	// Decisions holds the latest, newest first.
	Decisions []history.Decision `json:"decisions"`
}

// Detailed is a Report with each class's last 15 minutes, in order of name.
type Detailed struct {
	Report
	Series []history.Series `json:"series"`
}

// Degraded is a class that gets degraded service for a model pattern.
type Degraded struct {
	Class string    `json:"class"`
	Model string    `json:"model"`
	Since time.Time `json:"since"`
	// Steps holds directive names.
	Steps []string `json:"steps"`
}

// Lineup is the standing of the targets for a typical request of one model pattern and class.
type Lineup struct {
	Model string `json:"model"`
	Class string `json:"class"`
	// InUse says that it has had requests lately.
	InUse      bool        `json:"in_use"`
	Degraded   bool        `json:"degraded"`
	Objectives []Objective `json:"objectives"`
	// Suggestion is absent without evidence, and while the configured objective is near it.
	Suggestion *Suggestion `json:"suggestion,omitempty"`
	Plan
	// HedgeBudget is the number of hedges and repeats left, out of HedgeBurst.
	HedgeBudget float64 `json:"hedge_budget"`
	HedgeBurst  float64 `json:"hedge_burst"`
	// Traffic counts the requests that ended in the last minute.
	Traffic history.Counts `json:"traffic"`
	// Targets holds those that serve the model, best-placed first. A large configuration lists only some, the same for each class.
	Targets []Seat `json:"targets"`
	// ServingTargets counts them all, and AdmittedTargets those that pass every gate.
	ServingTargets  int `json:"serving_targets"`
	AdmittedTargets int `json:"admitted_targets"`
}

// Plan says where a request would go.
type Plan struct {
	// Choice would be tried first. It is empty when no target is admitted.
	Choice string `json:"choice"`
	// Backup would be started after HedgeAfter. It is empty when none would.
	Backup     string           `json:"backup"`
	HedgeAfter telemetry.Millis `json:"hedge_after_ms"`
	// Transition is what is left of the class's looser admission.
	Transition telemetry.Millis `json:"transition_ms"`
}

// Objective bounds a percentile of a metric.
type Objective struct {
	Metric admission.Metric `json:"metric"`
	// Percentile is written as in "p95".
	Percentile string           `json:"percentile"`
	Limit      telemetry.Millis `json:"limit_ms"`
	// Auto says that Limit is learned, and Learning that it is only a stand-in so far.
	Auto     bool `json:"auto,omitempty"`
	Learning bool `json:"learning,omitempty"`
}

// Seat is one target in a lineup.
type Seat struct {
	Assessment
	// Requests counts those of the lineup's Traffic that it answered, and Share is their part of the whole.
	Requests int     `json:"requests"`
	Share    float64 `json:"share"`
}

// Assessment is one target's standing for a request.
type Assessment struct {
	Target string `json:"target"`
	// Model is the target's pattern that matched.
	Model string          `json:"model"`
	State admission.State `json:"state"`
	// Admitted says that all Verdicts pass, and Proven that there is fresh evidence for every objective.
	Admitted bool `json:"admitted"`
	Proven   bool `json:"proven"`
	// Verdicts are those of policy, readiness, tail, capacity and failover, in that order.
	Verdicts []Verdict `json:"verdicts"`
	// Budget is absent until there is evidence.
	Budget *Budget `json:"budget,omitempty"`
	// InFlight counts all the target's attempts. Slots is its configured or learned capacity, or 0.
	InFlight int `json:"in_flight"`
	Slots    int `json:"slots"`
	// The shares of recent attempts that failed, timed out or were cancelled.
	ErrorRate   float64 `json:"error_rate"`
	TimeoutRate float64 `json:"timeout_rate"`
	CancelRate  float64 `json:"cancel_rate"`
}

// Verdict is one gate's judgement.
type Verdict struct {
	Gate admission.Gate `json:"gate"`
	Pass bool           `json:"pass"`
	// Code is a stable word for why the gate fails. It is empty when the gate passes.
	Code   string `json:"code"`
	Reason string `json:"reason"`
}

// Budget breaks down the objective with the least slack.
type Budget struct {
	Objective Objective        `json:"objective"`
	Samples   int              `json:"samples"`
	Tail      telemetry.Millis `json:"tail_ms"`
	Reserve   telemetry.Millis `json:"reserve_ms"`
	// Network, QueueAndPrefill and Streaming add up to Tail.
	Network         telemetry.Millis `json:"network_ms"`
	QueueAndPrefill telemetry.Millis `json:"queue_and_prefill_ms"`
	Streaming       telemetry.Millis `json:"streaming_ms"`
	// Connection is what a new connection would add, and Handling is this proxy's own time.
	Connection telemetry.Millis `json:"connection_ms"`
	Handling   telemetry.Millis `json:"handling_ms"`
	// ClientNetwork is the class's allowance for the leg that this proxy cannot see.
	ClientNetwork telemetry.Millis `json:"client_network_ms"`
	// Headroom is what the objective leaves for Network after all else. It may be negative.
	Headroom telemetry.Millis `json:"headroom_ms"`
}

// Target holds what is true of a target for every model and class.
type Target struct {
	Name     string `json:"name"`
	Region   string `json:"region"`
	Provider string `json:"provider"`
	Tier     int    `json:"tier"`
	Drained  bool   `json:"drained"`
	// Fault is absent unless one is being injected.
	Fault *Fault `json:"fault,omitempty"`
	// InFlight counts this instance's attempts. Capacity is the configured limit, or 0.
	InFlight    int         `json:"in_flight"`
	Capacity    int         `json:"capacity"`
	Connections Connections `json:"connections"`
	// Replicas is absent for a target that is one server.
	Replicas []Replica `json:"replicas,omitzero"`
}

// Fault is a failure injected into a share of a target's attempts.
type Fault struct {
	// Kind is "delay", "503", "reset" or "stall".
	Kind  string           `json:"kind"`
	Share float64          `json:"share"`
	Delay telemetry.Millis `json:"delay_ms"`
	Until time.Time        `json:"until"`
}

// Connections counts those that are open to a target, and how many of them are in use.
type Connections struct {
	Open int `json:"open"`
	Busy int `json:"busy"`
}

// Jobs describes the async jobs.
type Jobs struct {
	// Classes is ordered by name.
	Classes []ClassJobs `json:"classes"`
	// Bytes is the space that jobs take in the store.
	Bytes    int64        `json:"bytes"`
	Finished FinishedJobs `json:"finished"`
}

// ClassJobs counts one class's unfinished jobs. Oldest is the age of the oldest that is queued.
type ClassJobs struct {
	Class   string           `json:"class"`
	Queued  int              `json:"queued"`
	Running int              `json:"running"`
	Oldest  telemetry.Millis `json:"oldest_ms"`
	// WaitsFor says why the oldest has not started. It is absent when that is about to.
	WaitsFor string `json:"waits_for,omitempty"`
}

// FinishedJobs counts the jobs that this process ended, by how.
type FinishedJobs struct {
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
	Expired   int `json:"expired"`
	Cancelled int `json:"cancelled"`
}

// Store is the health of the place that holds jobs, pins and drains.
type Store struct {
	// Kind is "file" or "redis".
	Kind string `json:"kind"`
	// Error is empty while the store works. Whoever sets it keeps the store's URL out of it.
	Error string `json:"error"`
}

// Explanation says what would happen to one request now.
type Explanation struct {
	Class  string `json:"class"`
	Tenant string `json:"tenant"`
	// Model is the name that the request asks for. API is empty for a route opened with `pass`.
	Model  string `json:"model"`
	API    string `json:"api"`
	Stream bool   `json:"stream"`
	// PromptTokens is an estimate.
	PromptTokens int         `json:"prompt_tokens"`
	Objectives   []Objective `json:"objectives"`
	// Requirements, SameRegion and NoFailover restrict where it may go.
	Requirements []Requirement `json:"requirements"`
	SameRegion   bool          `json:"same_region"`
	NoFailover   bool          `json:"no_failover"`
	Plan
	// Ladder names the steps of the class's degraded service.
	Ladder []string `json:"ladder"`
	// Targets holds those that serve the model, best-placed first.
	Targets []Assessment `json:"targets"`
}

// Requirement admits only targets whose label, or region, has one of the values.
type Requirement struct {
	Key    string   `json:"key"`
	Values []string `json:"values"`
}

package telemetry

import (
	"strconv"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
)

// Request is the record of one finished request. It holds configured names and
// fixed words only: no prompt, key, client's model name or provider's text.
type Request struct {
	ID       string    `json:"id"`
	Received time.Time `json:"received"`
	// API is the word that `apis` uses, or "other". Model is the configured pattern; it is empty when none matched.
	API    string `json:"api"`
	Model  string `json:"model,omitempty"`
	Class  string `json:"class"`
	Tenant string `json:"tenant,omitempty"`
	Stream bool   `json:"stream"`
	// Job marks the run of an async job.
	Job bool `json:"job,omitempty"`

	Outcome Outcome `json:"outcome"`
	Status  int     `json:"status"`
	// Code is the error's code, from a fixed list. It is never a provider's own.
	Code string `json:"code,omitempty"`
	// Target answered. It is empty when none did.
	Target string `json:"target,omitempty"`
	// Degraded lists the steps applied, by their directive names.
	Degraded []string `json:"degraded,omitempty"`
	// Held is set if the request failed while a rule kept it from targets that could have answered.
	Held *Hold `json:"held,omitempty"`

	// FirstToken and Total count from Received. FirstToken is 0 when there was none.
	FirstToken Millis `json:"first_token_ms,omitempty"`
	Total      Millis `json:"total_ms"`
	// Cost is what the tenant pays. ExtraCost is what all attempts cost beyond the same tokens at the request's first choice.
	Cost      money.Amount `json:"cost,omitempty"`
	ExtraCost money.Amount `json:"extra_cost,omitempty"`
	// Objectives holds each objective that applied to the request.
	Objectives []Attainment `json:"objectives,omitempty"`
	Attempts   []Attempt    `json:"attempts,omitempty"`
}

// Ended is when its response was complete.
func (r *Request) Ended() time.Time { return r.Received.Add(r.Total.Duration()) }

// Hold names the targets to which a request was held.
type Hold struct {
	// By is "state" or "no_failover".
	By      string   `json:"by"`
	Targets []string `json:"targets"`
}

// Outcome says what the client got.
type Outcome string

// The outcomes.
const (
	// Answered is a target's whole answer.
	Answered Outcome = "answered"
	// Replied is the operator's fixed reply, and Queued a 202.
	Replied Outcome = "replied"
	Queued  Outcome = "queued"
	// Refused is the request's own fault, and ClientLeft a hang-up.
	Refused    Outcome = "refused"
	ClientLeft Outcome = "client_left"
	// Failed is an error in place of an answer, and Cut one after the answer began.
	Failed Outcome = "failed"
	Cut    Outcome = "cut"
)

// Attainment says whether a request kept one objective.
type Attainment struct {
	Metric admission.Metric `json:"metric"`
	// Percentile is written as in "p95".
	Percentile string `json:"percentile"`
	Limit      Millis `json:"limit_ms"`
	// Auto says that the limit was learned, and so differs between requests.
	Auto bool `json:"auto,omitempty"`
	// Degraded marks the looser objective of a degraded request, which is counted against the normal one too.
	Degraded bool `json:"degraded,omitempty"`
	Met      bool `json:"met"`
}

// PercentileOf writes an objective's percentile as in "p95".
func PercentileOf(objective admission.Objective) string {
	return "p" + strconv.FormatFloat(objective.Percentile, 'f', -1, 64)
}

// Attempt is one try at one target. Its times count from the request's Received, and are 0 for what never happened.
type Attempt struct {
	Target string `json:"target"`
	// Replica is the address of the one that answered or failed, if the target has replicas.
	Replica string `json:"replica,omitempty"`
	// Provider is the target's preset, and Model the configured pattern.
	Provider string `json:"provider"`
	Model    string `json:"model"`
	// Kind is "first", "retry" after a failure, "hedge" beside a slow attempt, or "resume".
	Kind string `json:"kind"`
	// Translated is the API in which the target was asked, if that is not the caller's.
	Translated string `json:"translated,omitempty"`

	Started    Millis `json:"started_ms"`
	Connected  Millis `json:"connected_ms,omitempty"`
	FirstToken Millis `json:"first_token_ms,omitempty"`
	Ended      Millis `json:"ended_ms"`
	// Reused says that its connection was already open.
	Reused bool `json:"reused_connection"`

	Result admission.Result `json:"result"`
	// Cause is a fixed word for a failure, and Status the target's HTTP status.
	Cause  string `json:"cause,omitempty"`
	Status int    `json:"status,omitempty"`
	// Relayed says that the client got this attempt's output. The tokens of any other were spent for nothing.
	Relayed bool `json:"relayed"`
	// InputTokens includes those of the cache. Estimated says that the target did not report all counts.
	InputTokens      int  `json:"input_tokens,omitempty"`
	OutputTokens     int  `json:"output_tokens,omitempty"`
	CacheReadTokens  int  `json:"cache_read_tokens,omitempty"`
	CacheWriteTokens int  `json:"cache_write_tokens,omitempty"`
	Estimated        bool `json:"estimated,omitempty"`
	// Cost is 0 for a model that has no price.
	Cost    money.Amount  `json:"cost,omitempty"`
	Purpose spend.Purpose `json:"purpose,omitempty"`
	// SiblingsCost estimates the prompt at the replicas whose answer was not used.
	SiblingsCost money.Amount `json:"siblings_cost,omitempty"`
}

package qualify

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// Report is the result of a test.
type Report struct {
	Plan  *Plan  `json:"plan"`
	Spent Spent  `json:"spent"`
	Steps []Step `json:"steps"`
	// Latency and Classes are absent when no step was completed.
	Latency *Latency `json:"latency,omitempty"`
	Classes []Class  `json:"classes,omitempty"`
	Finding Finding  `json:"finding"`
	// Suggested holds objectives that a target like this one could keep through an outage. It is absent when no step was completed.
	Suggested []Suggestion `json:"suggested,omitempty"`
	// Dropped counts the requests that were sent again, because the target closed a connection as it was reused.
	Dropped int `json:"dropped,omitempty"`
	// ConfiguredCapacity is what the config says now, or 0.
	ConfiguredCapacity int `json:"configured_capacity,omitempty"`
	// RequestLimit and TokenLimit are the rate limits that the target's headers named, or 0.
	RequestLimit int `json:"request_limit,omitempty"`
	TokenLimit   int `json:"token_limit,omitempty"`
}

// Millis is a time in milliseconds.
type Millis float64

func millis(d time.Duration) Millis { return Millis(telemetry.InMillis(d)) }

func (m Millis) String() string {
	if m > 0 && m < 10 {
		return fmt.Sprintf("%.1fms", float64(m))
	}
	return fmt.Sprintf("%.0fms", float64(m))
}

// Tail is the median and the 95th percentile of a time.
type Tail struct {
	P50 Millis `json:"p50_ms"`
	P95 Millis `json:"p95_ms"`
}

func tailOf(times []time.Duration) Tail {
	return Tail{millis(percentile(times, 50)), millis(percentile(times, 95))}
}

// Step is how the target did at one level of concurrency.
type Step struct {
	Concurrency int `json:"concurrency"`
	Requests    int `json:"requests"`
	Failed      int `json:"failed"`
	// Complete is false for a step that was ended early.
	Complete bool `json:"complete"`
	// AtOnce is the most answers that streamed together. It is 0 when they were too short to count.
	AtOnce int `json:"at_once"`
	// Cold, Moved and Warm are times to the first token.
	Cold            Tail    `json:"cold"`
	Moved           Tail    `json:"moved"`
	Warm            Tail    `json:"warm"`
	Total           Tail    `json:"total"`
	TokensPerSecond float64 `json:"tokens_per_second"`
}

func (s *step) summary() Step {
	return Step{
		Concurrency: s.level, Requests: len(s.answered) + len(s.failed), Failed: len(s.failed), Complete: s.complete(), AtOnce: mostAtOnce([]*step{s}),
		Cold: tailOf(s.times(sample.wait, cold)), Moved: tailOf(s.times(sample.wait, moved)), Warm: tailOf(s.times(sample.wait, warm)),
		Total: tailOf(s.times(sample.total)), TokensPerSecond: s.throughput(),
	}
}

// Latency splits the median request to an idle target into parts.
type Latency struct {
	Connection Millis `json:"new_connection_ms"`
	Network    Millis `json:"network_ms"`
	// Server is the rest of the wait for a prompt that it has just seen, and ColdPrompt what an unseen one adds.
	Server     Millis `json:"server_ms"`
	ColdPrompt Millis `json:"cold_prompt_ms"`
	Streaming  Millis `json:"streaming_ms"`
}

// Verdict says whether a class could fail over to the target.
type Verdict string

// The verdicts.
const (
	Admitted Verdict = "admitted"
	Refused  Verdict = "refused"
	// Unknown says that the test did not go far enough to tell.
	Unknown Verdict = "unknown"
)

// Class is the verdict on one class.
type Class struct {
	Name    string  `json:"name"`
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	// Rate is its projected load, or 0. Concurrency names the step whose times were used.
	Rate        float64 `json:"rate,omitempty"`
	Concurrency int     `json:"concurrency"`
	// MissedPercent is how much of that load would be late or turned away.
	MissedPercent *float64 `json:"missed_percent,omitempty"`
	Budget        *Budget  `json:"budget,omitempty"`
	Gates         []Gate   `json:"gates"`
}

// Gate is one gate's judgement. Code is empty when it passes.
type Gate struct {
	Gate   admission.Gate `json:"gate"`
	Code   string         `json:"code,omitempty"`
	Reason string         `json:"reason"`
}

// Budget splits a class's tightest objective into parts, which add up to it.
type Budget struct {
	Objective       string `json:"objective"`
	Samples         int    `json:"samples"`
	Network         Millis `json:"network_ms"`
	QueueAndPrefill Millis `json:"queue_and_prefill_ms"`
	Streaming       Millis `json:"streaming_ms"`
	Reserve         Millis `json:"reserve_ms"`
	ClientNetwork   Millis `json:"client_network_ms"`
	Spare           Millis `json:"spare_ms"`
}

func budgetOf(class admission.Class, b admission.Budget) *Budget {
	if b.Samples == 0 {
		return nil
	}
	budget := &Budget{
		Objective: fmt.Sprintf("%s p%g %s", b.Objective.Metric, b.Objective.Percentile, b.Objective.Limit), Samples: b.Samples,
		Network: millis(b.Network), QueueAndPrefill: millis(b.QueueAndPrefill), Streaming: millis(b.Streaming),
		Reserve: millis(b.Reserve), Spare: millis(b.Headroom - b.Network),
	}
	if b.Objective.Metric != admission.TokenGap {
		budget.ClientNetwork = millis(class.ClientNetwork)
	}
	return budget
}

func (j judge) report(steps []*step, spent Spent) *Report {
	r := &Report{Plan: j.Plan, Spent: spent, Finding: conclude(steps), ConfiguredCapacity: cmp.Or(j.target.served.Capacity, j.target.Capacity)}
	for _, s := range steps {
		r.Steps = append(r.Steps, s.summary())
		for _, got := range slices.Concat(s.answered, s.failed) {
			r.RequestLimit, r.TokenLimit = cmp.Or(got.requestLimit, r.RequestLimit), cmp.Or(got.tokenLimit, r.TokenLimit)
		}
	}
	whole := completeSteps(steps)
	if len(whole) == 0 {
		return r
	}
	seen, unseen := percentile(whole[0].times(sample.wait, warm), 50), percentile(whole[0].times(sample.wait, moved), 50)
	network := min(j.link.RoundTrip, seen)
	r.Latency = &Latency{
		Connection: millis(j.link.Setup), Network: millis(network), Server: millis(seen - network),
		ColdPrompt: millis(max(0, unseen-seen)), Streaming: millis(percentile(whole[0].times(sample.streaming), 50)),
	}
	r.Suggested = suggestions(whole, r.Finding.Capacity, j.target.api.Streams())
	for _, class := range j.target.outline.Policy.Classes {
		r.Classes = append(r.Classes, j.verdict(class, whole, r.Finding))
	}
	return r
}

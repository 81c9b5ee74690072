package pipeline

import (
	"cmp"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// end completes the record and hands it on. It also runs when the response is aborted.
func (c *call) end() {
	c.payload.drop()
	r := &c.record
	if c.request == nil && r.Status < http.StatusBadRequest || r.Job && len(c.attempts) == 0 {
		return // it asked for a list of models or about a job, or a job found no room
	}
	r.Total = c.since(time.Now())
	if r.API = "other"; c.request != nil {
		r.API, r.Stream = cmp.Or(c.request.API.Name, r.API), c.request.Stream
	}
	r.Attempts = make([]telemetry.Attempt, len(c.attempts))
	var longestGap time.Duration
	for i, a := range c.attempts {
		if r.Attempts[i] = a.describe(); a.won {
			r.Target, r.FirstToken = a.client.Name, cmp.Or(r.FirstToken, r.Attempts[i].FirstToken)
			longestGap = max(longestGap, a.outcome.LongestGap)
		}
	}
	r.Outcome = cmp.Or(r.Outcome, c.outcome())
	c.judge(longestGap)
	// The copy keeps a stored record from holding the whole call in memory.
	record := *r
	c.original.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields).Set(zap.Object("llm", &record))
	c.OnRequest(&record)
}

// since is 0 for what never happened, and for nothing else.
func (c *call) since(at time.Time) telemetry.Millis {
	if at.IsZero() {
		return 0
	}
	return telemetry.InMillis(max(at.Sub(c.record.Received), time.Microsecond))
}

func (a *attempt) describe() telemetry.Attempt {
	c := a.call
	described := telemetry.Attempt{
		Target: a.client.Name, Provider: a.client.Provider, Model: a.ticket.Pattern(), Kind: a.kind,
		Started: c.since(a.startedAt), Connected: c.since(a.trace.Connected), FirstToken: c.since(a.answeredAt), Ended: c.since(a.endedAt),
		Reused: a.trace.Reused, Result: a.outcome.Result, Status: a.trace.Status, Relayed: a.won && a.answer != nil,
	}
	if a.failure != nil && !a.failure.Cancelled {
		described.Cause = string(a.failure.Cause)
	}
	if a.answer != nil {
		described.InputTokens, described.OutputTokens = a.answer.Usage.Input, a.answer.Usage.Output
	}
	// A target that took the request and did not refuse it has probably read the prompt.
	if described.InputTokens == 0 && !c.request.API.Auxiliary && (a.trace.Status == http.StatusOK || described.Connected > 0 && a.outcome.Result == admission.Cancelled) {
		described.InputTokens = c.terms.PromptTokens
	}
	return described
}

func (c *call) outcome() telemetry.Outcome {
	status, w := c.record.Status, c.winner
	switch {
	case w != nil && w.outcome.Result == admission.Completed, w != nil && !w.selected && status > 0 && status < http.StatusBadRequest:
		return telemetry.Answered
	case status == statusClientLeft, status < http.StatusBadRequest && c.hungUp():
		return telemetry.ClientLeft
	case status == http.StatusOK:
		return telemetry.Cut
	case status == 0, status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return telemetry.Failed
	case w == nil && c.mostTelling() != nil && !c.mostTelling().blamesRequest():
		return telemetry.Failed // a provider's 402, 403 or 404
	}
	return telemetry.Refused
}

// hungUp tells a client that left from a target that broke off.
func (c *call) hungUp() bool {
	if w := c.winner; w != nil && w.failure != nil && !w.failure.Cancelled {
		return false
	}
	return c.original.Context().Err() != nil
}

// judge holds the request against its class's real objectives, and a degraded one against the looser ones too.
func (c *call) judge(longestGap time.Duration) {
	r := &c.record
	if r.Class == "" || r.Job || c.terms.Untimed || r.Outcome == telemetry.Refused {
		return
	}
	for _, objective := range c.rules.Admission.Objectives {
		c.judgeAgainst(objective, false, longestGap)
		if len(r.Degraded) > 0 {
			c.judgeAgainst(loosened(objective, c.rules.Ladder), true, longestGap)
		}
	}
}

func (c *call) judgeAgainst(objective admission.Objective, degraded bool, longestGap time.Duration) {
	r := &c.record
	// The proxy's own answer is the degraded service that was chosen, and never the normal one.
	served := r.Outcome == telemetry.Answered || degraded && (r.Outcome == telemetry.Replied || r.Outcome == telemetry.Queued)
	network := telemetry.InMillis(c.rules.Admission.ClientNetwork)
	took := r.Total + network
	switch {
	case objective.Metric != admission.Total && !r.Stream:
		return
	case objective.Metric == admission.TokenGap:
		took = telemetry.InMillis(longestGap)
	case objective.Metric == admission.FirstToken && r.FirstToken > 0:
		took, served = r.FirstToken+network, true
	}
	limit := telemetry.InMillis(objective.Limit)
	if !served && r.Outcome == telemetry.ClientLeft && took <= limit {
		return // it left before anything could be told
	}
	r.Objectives = append(r.Objectives, telemetry.Attainment{
		Metric: objective.Metric, Percentile: telemetry.PercentileOf(objective),
		Limit: limit, Degraded: degraded, Met: served && took <= limit,
	})
}

// loosened is what the ladder promises in an objective's place: its loosest limit on that metric.
func loosened(objective admission.Objective, ladder degrade.Ladder) admission.Objective {
	for _, step := range ladder.Steps {
		for _, looser := range step.Objectives {
			if looser.Metric == objective.Metric {
				objective.Limit = max(objective.Limit, looser.Limit)
			}
		}
	}
	return objective
}

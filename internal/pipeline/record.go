package pipeline

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// complete fills in the record of a request that is over.
func complete(r *telemetry.Request, c *contest) {
	r.Tenant, r.Class, r.Model = c.caller.name(), c.terms.Class, c.terms.pattern
	r.Status, r.Code, r.Degraded = c.reply.status, c.reply.code, c.reply.degraded
	r.Held = c.held
	r.API, r.Total = "other", since(r.Received, time.Now())
	if c.request != nil {
		r.API, r.Stream = cmp.Or(c.request.API.Name, r.API), c.request.Stream
	}
	r.Attempts = make([]telemetry.Attempt, len(c.attempts))
	var longestGap time.Duration
	for i, a := range c.attempts {
		r.Attempts[i] = a.describe(r.Received)
		if a.span != nil {
			r.EndSpan(a.span, &r.Attempts[i], a.configuredModel())
		}
		if a.won {
			r.Target, r.FirstToken = a.client.Name, cmp.Or(r.FirstToken, r.Attempts[i].FirstToken)
			longestGap = max(longestGap, a.outcome.LongestGap)
		}
	}
	r.Outcome = cmp.Or(c.reply.outcome, c.outcome())
	if r.Class != "" && !r.Job && !c.terms.Untimed && r.Outcome != telemetry.Refused {
		judge(r, c.terms.rules, c.objectivesFor(r), longestGap)
	}
}

// since is 0 for what never happened, and for nothing else.
func since(received, at time.Time) telemetry.Millis {
	if at.IsZero() {
		return 0
	}
	return telemetry.InMillis(max(at.Sub(received), time.Microsecond))
}

func (a *attempt) describe(received time.Time) telemetry.Attempt {
	described := telemetry.Attempt{
		Target: a.client.Name, Provider: a.client.Provider.Name, Model: a.ticket.Pattern(), Kind: a.kind, Translated: a.translatedTo,
		Started: since(received, a.startedAt), Connected: since(received, a.trace.Connected), FirstToken: since(received, a.answeredAt), Ended: since(received, a.endedAt),
		Replica: a.trace.Replica, Reused: a.trace.Reused, Result: a.outcome.Result, Status: a.trace.Status, Relayed: a.won && a.answer != nil,
	}
	if a.failure != nil && !a.failure.Cancelled {
		described.Cause = string(a.failure.Cause)
	}
	usage := a.bill.usage
	described.InputTokens, described.OutputTokens, described.CacheReadTokens, described.CacheWriteTokens = usage.Input, usage.Output, usage.CacheRead, usage.CacheWrite
	described.Estimated, described.Purpose, described.Cost, described.SiblingsCost = usage.Estimated, a.bill.purpose, a.bill.cost, a.bill.siblingsCost
	return described
}

// configuredModel is the name that was sent, unless that is a caller's own text under a wildcard.
func (a *attempt) configuredModel() string {
	if strings.HasSuffix(a.ticket.Pattern(), "*") {
		return a.ticket.Pattern()
	}
	return a.ticket.Model()
}

func (c *contest) outcome() telemetry.Outcome {
	status, w := c.reply.status, c.winner
	switch {
	case w != nil && (w.outcome.Result == admission.Completed || w.outcome.Result == admission.Empty),
		w != nil && !w.selected && status > 0 && status < http.StatusBadRequest:
		return telemetry.Answered
	case status == statusClientLeft, status < http.StatusBadRequest && c.hungUp():
		return telemetry.ClientLeft
	case status == http.StatusOK:
		return telemetry.Cut
	case status == 0, status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return telemetry.Failed
	case w == nil && c.attempts.mostTelling() != nil && !c.attempts.mostTelling().blamesRequest():
		return telemetry.Failed // a provider's 402, 403 or 404
	}
	return telemetry.Refused
}

// hungUp tells a client that left from a target that broke off.
func (c *contest) hungUp() bool {
	if w := c.winner; w != nil && w.failure != nil && !w.failure.Cancelled {
		return false
	}
	return c.original.Context().Err() != nil
}

// objectivesFor puts what has been learned in the place of an auto objective. Until then, no first token is late.
// A call that is not streamed always has a total objective, if only one without a limit, so that its failure is a miss.
func (c *contest) objectivesFor(r *telemetry.Request) []admission.Objective {
	class := c.terms.rules.Admission
	auto := slices.IndexFunc(class.Objectives, func(o admission.Objective) bool { return o.Auto })
	bounded := slices.ContainsFunc(class.Objectives, func(o admission.Objective) bool { return o.Metric == admission.Total })
	if len(class.Objectives) == 0 || r.Stream && auto < 0 || !r.Stream && bounded {
		return class.Objectives
	}
	var limit time.Duration
	if auto >= 0 {
		limit = c.Router.Learned(c.terms.Request, time.Now())
	}
	if !r.Stream {
		return []admission.Objective{{Metric: admission.Total, Percentile: class.Objectives[0].Percentile, Limit: limit, Auto: auto >= 0}}
	}
	objectives := slices.Clone(class.Objectives)
	waited := (r.FirstToken.Duration() + class.ClientNetwork + time.Second).Truncate(time.Second)
	objectives[auto].Limit = cmp.Or(limit, max(objectives[auto].Limit, waited))
	return objectives
}

// judge holds the request against its class's real objectives, and a degraded one against the looser ones too.
func judge(r *telemetry.Request, rules config.ClassRules, objectives []admission.Objective, longestGap time.Duration) {
	network := telemetry.InMillis(rules.Admission.ClientNetwork)
	for _, objective := range objectives {
		judgeAgainst(r, objective, false, network, longestGap)
		if len(r.Degraded) > 0 {
			judgeAgainst(r, loosened(objective, rules.Ladder), true, network, longestGap)
		}
	}
}

func judgeAgainst(r *telemetry.Request, objective admission.Objective, degraded bool, network telemetry.Millis, longestGap time.Duration) {
	// The proxy's own answer is the degraded service that was chosen, and never the normal one.
	served := r.Outcome == telemetry.Answered || degraded && (r.Outcome == telemetry.Replied || r.Outcome == telemetry.Queued)
	took := r.Total + network
	switch {
	case objective.Metric != admission.Total && !r.Stream:
		return
	case objective.Metric == admission.TokenGap:
		took = telemetry.InMillis(longestGap)
	case objective.Metric == admission.FirstToken && r.FirstToken > 0:
		took, served = r.FirstToken+network, r.Outcome != telemetry.Cut && r.Outcome != telemetry.Failed
	}
	limit := telemetry.InMillis(objective.Limit)
	inTime := limit == 0 || took <= limit
	if !served && r.Outcome == telemetry.ClientLeft && inTime {
		return // it left before anything could be told
	}
	r.Objectives = append(r.Objectives, telemetry.Attainment{
		Metric: objective.Metric, Percentile: telemetry.PercentileOf(objective),
		Limit: limit, Auto: objective.Auto, Degraded: degraded, Met: served && inTime,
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

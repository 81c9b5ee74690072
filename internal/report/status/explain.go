package status

import (
	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// Explain describes what the router said of a request. The tenant may be empty.
func Explain(class, tenant string, e admission.Explanation, request admission.Request, resolved *config.Resolved) Explanation {
	rules := resolved.Classes[class]
	objectives := e.Objectives
	if objectives == nil {
		objectives = rules.Admission.Objectives
	}
	return Explanation{
		Class: class, Tenant: tenant, Model: request.Model, API: request.API, Stream: request.Stream, PromptTokens: request.PromptTokens,
		Objectives: convert(objectives, describeObjective),
		Requirements: convert(request.Requirements, func(r admission.Requirement) Requirement {
			return Requirement{Key: r.Key, Values: append([]string{}, r.Values...)}
		}),
		SameRegion: request.SameRegion, NoFailover: request.NoFailover,
		Plan: describePlan(e), Ladder: StepNames(rules.Ladder),
		Targets: convert(e.Targets, func(a admission.Assessment) Assessment { return describeAssessment(a, rules.Admission) }),
	}
}

// StepNames lists a ladder's steps by their directive names.
func StepNames(ladder degrade.Ladder) []string {
	names := []string{}
	if ladder.MaxOutput > 0 {
		names = append(names, string(degrade.CapOutput))
	}
	if ladder.MaxPrompt > 0 {
		names = append(names, string(degrade.TrimContext))
	}
	for _, step := range ladder.Steps {
		names = append(names, string(step.Kind))
	}
	return names
}

func describePlan(e admission.Explanation) Plan {
	return Plan{Choice: e.Choice, Backup: e.Backup, HedgeAfter: telemetry.InMillis(e.HedgeAfter), Transition: telemetry.InMillis(e.Transition)}
}

func describeObjective(o admission.Objective) Objective {
	return Objective{Metric: o.Metric, Percentile: telemetry.PercentileOf(o), Limit: telemetry.InMillis(o.Limit), Auto: o.Auto, Learning: o.Learning}
}

func describeAssessment(a admission.Assessment, class admission.Class) Assessment {
	return Assessment{
		Target: a.Target, Model: a.Model, State: a.State, Admitted: a.Admitted, Proven: a.Proven,
		Verdicts: convert(a.Verdicts, func(v admission.Verdict) Verdict {
			return Verdict{Gate: v.Gate, Pass: v.Code == "", Code: v.Code, Reason: v.Reason}
		}),
		Budget: describeBudget(a.Budget, class), InFlight: a.InFlight, Slots: a.Slots,
		ErrorRate: a.ErrorRate, TimeoutRate: a.TimeoutRate, CancelRate: a.CancelRate,
	}
}

func describeBudget(b admission.Budget, class admission.Class) *Budget {
	if b.Objective.Metric == "" {
		return nil
	}
	ms := telemetry.InMillis
	budget := &Budget{
		Objective: describeObjective(b.Objective), Samples: b.Samples, Tail: ms(b.Tail), Reserve: ms(b.Reserve),
		Network: ms(b.Network), QueueAndPrefill: ms(b.QueueAndPrefill), Streaming: ms(b.Streaming),
		Connection: ms(b.Connection), Handling: ms(b.Handling), Headroom: ms(b.Headroom),
	}
	if b.Objective.Metric != admission.TokenGap {
		budget.ClientNetwork = ms(class.ClientNetwork)
	}
	return budget
}

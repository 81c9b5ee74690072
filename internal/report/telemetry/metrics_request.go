package telemetry

import (
	"cmp"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// CountRequest records a finished request. It allocates only for a series that is new.
func CountRequest(r *Request) {
	for i := range r.Attempts {
		r.countAttempt(&r.Attempts[i])
	}
	if r.Job {
		return // its request was counted when it was queued, and nobody waits on the run
	}
	requests.with(labels{r.Class, r.Model, string(r.Outcome)}).Inc()
	if r.Code != "" {
		requestErrors.with(labels{r.Class, r.Model, r.Code}).Inc()
	}
	for _, step := range r.Degraded {
		degradedSteps.with(labels{r.Class, r.Model, step}).Inc()
	}
	for _, judged := range r.Objectives {
		judged.series(r.Class, r.Model).Inc()
	}
	r.observeTimes()
}

func (a Attainment) series(class, model string) prometheus.Counter {
	return attainment.with(labels{class, model, string(a.Metric), a.Percentile, either(a.Degraded, "degraded", "normal"), either(a.Met, "met", "missed")})
}

func (r *Request) countAttempt(a *Attempt) {
	attempts.with(labels{a.Target, a.Model, a.Kind, string(a.Result)}).Inc()
	if a.Kind == "hedge" {
		hedges.with(labels{r.Class, a.Target, either(a.Relayed, "won", "lost")}).Inc()
	}
	if a.Connected > 0 {
		connectionUses.with(labels{a.Target, strconv.FormatBool(a.Reused)}).Inc()
	}
	CountSpend(a.Target, r.Tenant, a.Purpose, a.Cost, a.Estimated)
	CountSpend(a.Target, r.Tenant, spend.Backup, a.SiblingsCost, true)
	if a.CacheReadTokens > 0 {
		cacheTokens.with(labels{a.Target, a.Model, r.Tenant, "read"}).Add(float64(a.CacheReadTokens))
	}
	if a.CacheWriteTokens > 0 {
		cacheTokens.with(labels{a.Target, a.Model, r.Tenant, "write"}).Add(float64(a.CacheWriteTokens))
	}
	spent := either(a.Relayed, tokens, abandonedTokens)
	if a.InputTokens > 0 {
		spent.with(labels{a.Target, a.Model, r.Tenant, "input"}).Add(float64(a.InputTokens))
	}
	if a.OutputTokens > 0 {
		spent.with(labels{a.Target, a.Model, r.Tenant, "output"}).Add(float64(a.OutputTokens))
	}
}

func (r *Request) observeTimes() {
	// The two differ when another target resumed the answer.
	var began, ended *Attempt
	for i := range r.Attempts {
		if a := &r.Attempts[i]; a.Relayed {
			began, ended = either(began == nil, a, began), a
		}
	}
	values := r.genAILabels(ended)
	if r.Outcome != Answered && r.Outcome != Replied && r.Outcome != Queued {
		values[len(values)-1] = string(r.Outcome)
	}
	durations.with(values).Observe(r.Total.seconds())
	if !r.Stream || began == nil || r.FirstToken == 0 {
		return
	}
	firstTokens.with(r.genAILabels(began)).Observe(r.FirstToken.seconds())
	if ended.Result == admission.Completed && ended.OutputTokens > 1 && ended.FirstToken > 0 {
		perToken.with(r.genAILabels(ended)).Observe((ended.Ended - ended.FirstToken).seconds() / float64(ended.OutputTokens-1))
	}
}

// genAILabels accepts a nil attempt.
func (r *Request) genAILabels(a *Attempt) labels {
	if a == nil {
		return labels{r.Class, r.Model, "", r.operation()}
	}
	return labels{r.Class, r.Model, a.Target, r.operation(), a.genAIProvider()}
}

// operation is OpenTelemetry's word for the request's API.
func (r *Request) operation() string {
	if api := wire.Named(r.API); api != nil {
		return api.Operation
	}
	return r.API
}

// genAIProviders holds OpenTelemetry's words, where they differ from the presets' names.
var genAIProviders = map[string]string{
	"azure": "azure.ai.openai", "foundry": "azure.ai.inference", "bedrock": "aws.bedrock", "bedrock_invoke": "aws.bedrock",
	"vertex": "gcp.vertex_ai", "gemini": "gcp.gemini",
}

func (a *Attempt) genAIProvider() string { return cmp.Or(genAIProviders[a.Provider], a.Provider) }

func either[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

package telemetry

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func twoTargets() Scope {
	chat := admission.Class{Name: "chat", Objectives: []admission.Objective{{Metric: admission.FirstToken, Percentile: 99.9}}}
	return Scope{
		Policy: admission.Policy{Targets: []admission.Target{{Name: "east"}, {Name: "west"}}, Classes: []admission.Class{chat}},
		Models: []string{"m*"}, Tenants: []string{"acme"}, Steps: map[string][]string{"chat": {"cap_output"}},
	}
}

// loadedScope is one configuration's view of the metrics.
type loadedScope struct {
	t        testing.TB
	registry *prometheus.Registry
	release  func()
}

func load(t testing.TB, scope Scope) loadedScope {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	release, err := scope.Register(registry)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return loadedScope{t, registry, release}
}

func (l loadedScope) scrape() string {
	response := httptest.NewRecorder()
	promhttp.HandlerFor(l.registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequestWithContext(l.t.Context(), http.MethodGet, "/", nil))
	if response.Code != http.StatusOK {
		l.t.Fatal(response.Body)
	}
	return strings.ReplaceAll(response.Body.String(), MetricPrefix, "")
}

func (l loadedScope) has(samples ...string) {
	l.t.Helper()
	lines := strings.Split(l.scrape(), "\n")
	for _, sample := range samples {
		if !slices.Contains(lines, sample) {
			l.t.Errorf("there is no sample %s", sample)
		}
	}
}

func (l loadedScope) lacks(parts ...string) {
	l.t.Helper()
	for line := range strings.Lines(l.scrape()) {
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(line, part) }) {
			l.t.Errorf("there is a sample %s", line)
		}
	}
}

func plainRequest() *Request {
	return &Request{
		API: "messages", Model: "m*", Class: "chat", Tenant: "acme", Stream: true, Outcome: Answered, Target: "west", FirstToken: 750, Total: 2000,
		Objectives: []Attainment{{Metric: admission.FirstToken, Percentile: "p99.9", Met: true}},
		Attempts: []Attempt{{
			Target: "west", Provider: "azure", Model: "m*", Kind: "first", Connected: 501, FirstToken: 750, Ended: 2000,
			Reused: true, Result: admission.Completed, Relayed: true, InputTokens: 40, OutputTokens: 11,
		}},
	}
}

// hedgedRequest is a degraded one whose hedge won.
func hedgedRequest() *Request {
	r := plainRequest()
	r.Degraded, r.Attempts[0].Kind = []string{"cap_output"}, "hedge"
	r.Objectives = []Attainment{{Metric: admission.FirstToken, Percentile: "p99.9"}, {Metric: admission.FirstToken, Percentile: "p99.9", Degraded: true, Met: true}}
	r.Attempts = slices.Insert(r.Attempts, 0, Attempt{Target: "east", Provider: "vllm", Model: "m*", Kind: "first", Connected: 3, Ended: 750, Result: admission.Cancelled, InputTokens: 38})
	return r
}

func TestARequestWhoseHedgeWon(t *testing.T) {
	metrics := load(t, twoTargets())
	CountRequest(hedgedRequest())
	const answer = `{class="chat",gen_ai_operation_name="chat",gen_ai_provider_name="azure.ai.openai",model="m*",target="west"}`
	metrics.has(
		`requests_total{class="chat",model="m*",outcome="answered"} 1`,
		`degraded_steps_total{class="chat",model="m*",step="cap_output"} 1`,
		`objective_requests_total{class="chat",metric="ttft",model="m*",objective="normal",percentile="p99.9",result="missed"} 1`,
		`objective_requests_total{class="chat",metric="ttft",model="m*",objective="degraded",percentile="p99.9",result="met"} 1`,
		`attempts_total{kind="first",model="m*",result="cancelled",target="east"} 1`,
		`attempts_total{kind="hedge",model="m*",result="completed",target="west"} 1`,
		`hedges_total{class="chat",result="won",target="west"} 1`,
		`hedges_total{class="chat",result="lost",target="east"} 0`,
		`connection_uses_total{reused="false",target="east"} 1`,
		`connection_uses_total{reused="true",target="west"} 1`,
		`tokens_total{model="m*",target="west",tenant="acme",type="input"} 40`,
		`tokens_total{model="m*",target="west",tenant="acme",type="output"} 11`,
		`abandoned_tokens_total{model="m*",target="east",tenant="acme",type="input"} 38`,
		`request_duration_seconds_sum{class="chat",error_type="",gen_ai_operation_name="chat",gen_ai_provider_name="azure.ai.openai",model="m*",target="west"} 2`,
		`time_to_first_token_seconds_sum`+answer+` 0.75`,
		`time_per_output_token_seconds_sum`+answer+` 0.125`,
	)
}

func TestAResumedAnswerCreditsEachTargetWithItsPart(t *testing.T) {
	metrics, r := load(t, twoTargets()), plainRequest()
	r.FirstToken, r.Attempts[0].Kind = 250, "resume"
	r.Attempts = slices.Insert(r.Attempts, 0, Attempt{Target: "east", Provider: "vllm", Model: "m*", Kind: "first", FirstToken: 250, Ended: 500, Result: admission.Failed, Relayed: true})
	CountRequest(r)
	metrics.has(
		`time_to_first_token_seconds_sum{class="chat",gen_ai_operation_name="chat",gen_ai_provider_name="vllm",model="m*",target="east"} 0.25`,
		`time_per_output_token_seconds_sum{class="chat",gen_ai_operation_name="chat",gen_ai_provider_name="azure.ai.openai",model="m*",target="west"} 0.125`,
	)
}

func TestWhatIsNotAStreamHasOnlyADuration(t *testing.T) {
	metrics, whole := load(t, twoTargets()), plainRequest()
	whole.Stream = false
	CountRequest(whole)
	CountRequest(&Request{API: "completions", Class: "chat", Stream: true, Outcome: Refused, Code: "model_not_found", Total: 1})
	metrics.has(
		`request_errors_total{class="chat",code="model_not_found",model=""} 1`,
		`request_duration_seconds_count{class="chat",error_type="refused",gen_ai_operation_name="text_completion",gen_ai_provider_name="",model="",target=""} 1`,
	)
	metrics.lacks("time_to_first_token", "time_per_output_token")
}

func TestAJobsRunSpendsTokensButIsNoRequest(t *testing.T) {
	metrics, run := load(t, twoTargets()), plainRequest()
	run.Job = true
	CountRequest(run)
	metrics.has(`tokens_total{model="m*",target="west",tenant="acme",type="output"} 11`, `requests_total{class="chat",model="m*",outcome="answered"} 0`)
	metrics.lacks("_seconds")
}

func TestRareEventsStartAtZero(t *testing.T) {
	load(t, twoTargets()).has(
		`requests_total{class="chat",model="m*",outcome="failed"} 0`,
		`degraded_steps_total{class="chat",model="m*",step="cap_output"} 0`,
		`objective_requests_total{class="chat",metric="ttft",model="m*",objective="normal",percentile="p99.9",result="missed"} 0`,
		`objective_requests_total{class="chat",metric="ttft",model="m*",objective="degraded",percentile="p99.9",result="missed"} 0`,
		`decisions_total{kind="held",target="east"} 0`,
		`dropped_events_total{target="west"} 0`,
	)
}

func TestOnlyAnAcceptedConfigurationRemovesSeries(t *testing.T) {
	for _, removed := range []struct {
		label  string
		remove func(*Scope)
	}{
		{`target="west"`, func(s *Scope) { s.Policy.Targets[1].Name = "new" }},
		{`class="chat"`, func(s *Scope) { s.Policy.Classes[0].Name = "new" }},
		{`model="m*"`, func(s *Scope) { s.Models[0] = "new" }},
		{`tenant="acme"`, func(s *Scope) { s.Tenants[0] = "new" }},
	} {
		t.Run(removed.label, func(t *testing.T) {
			old, changed := load(t, twoTargets()), twoTargets()
			removed.remove(&changed)
			traffic := func() {
				CountRequest(hedgedRequest())
				CountProbe("west", admission.Completed, wire.Usage{Input: 1})
				CountDecision(admission.Decision{Target: "east", Kind: "held"})
			}
			traffic()
			before := old.scrape()
			load(t, changed).release()
			if after := old.scrape(); after != before || !strings.Contains(after, removed.label) {
				t.Errorf("a rejected configuration changed the metrics from\n%s\nto\n%s", before, after)
			}

			accepted := load(t, changed)
			old.release()
			accepted.lacks(removed.label)
			traffic() // it began under the old configuration
			accepted.lacks(removed.label)
			accepted.has(`decisions_total{kind="held",target="east"} 2`)
		})
	}
}

func TestCountingARequestAllocatesNothing(t *testing.T) {
	load(t, twoTargets())
	r := hedgedRequest()
	if allocations := testing.AllocsPerRun(100, func() { CountRequest(r) }); allocations != 0 {
		t.Errorf("it made %v allocations", allocations)
	}
}

func BenchmarkCountRequest(b *testing.B) {
	load(b, twoTargets())
	for name, r := range map[string]*Request{"plain": plainRequest(), "hedged": hedgedRequest()} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				CountRequest(r)
			}
		})
	}
}

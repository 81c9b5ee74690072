package gauges_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/gauges"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator/operatortest"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func wantSamples(t *testing.T, b *operatortest.Backend, samples ...string) {
	t.Helper()
	registry, response := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(gauges.Collector(func() (gauges.Reading, bool) {
		return gauges.Reading{Report: b.Status(b.Now()), MemoryUsed: 10, MemoryLimit: 100}, true
	}))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	lines := strings.Split(response.Body.String(), "\n")
	for _, sample := range samples {
		if !slices.Contains(lines, telemetry.MetricPrefix+sample) {
			t.Errorf("there is no sample %s", sample)
		}
	}
	if t.Failed() {
		t.Fatal(response.Body)
	}
}

func TestGaugesFollowTheRouterThroughAnOutage(t *testing.T) {
	b := operatortest.New(t, operatortest.TwoRegions)
	b.Play(20, "llama", "chat")
	wantSamples(t, b,
		`admitted_targets{class="chat",model="llama"} 2`,
		`first_choice{class="chat",model="llama",target="own"} 1`,
		`tail_seconds{class="chat",metric="ttft",model="llama",percentile="p95",target="own"} 0.2`,
		`objective_ratio{class="chat",metric="ttft",percentile="p95"} 0.95`,
		`objective_limit_seconds{class="chat",metric="ttft",percentile="p95"} 0.8`,
		`in_use{class="chat",model="llama"} 1`, `in_use{class="batch",model="llama"} 0`,
		`capacity{model="llama",target="own"} 64`, `target_info{provider="vllm",region="us-east",target="own"} 1`,
		`jobs{class="batch",state="queued"} 0`, `store_up{kind="file"} 1`, `memory_used_bytes 10`, `memory_limit_bytes 100`,
	)

	b.Play(60, "llama", "chat", "own")
	b.Begin("llama", "chat").Next(b.Now())
	b.Router.Drain("own", true, b.Now())
	b.Degraded = []status.Degraded{{Class: "batch", Model: "llama"}}
	b.Jobs = jobs.Stats{
		Classes:  []jobs.ClassStats{{Class: "batch", Queued: 7, Running: 2, Oldest: time.Minute}, {Class: "removed", Queued: 1}},
		Finished: map[store.Status]uint64{store.Expired: 3}, Bytes: 900, Error: "the disk is full",
	}
	b.Connections = func(string) (open, busy int) { return 5, 1 }
	b.Inputs.Faults = new(upstream.Faults)
	if err := b.Faults().Set("own", upstream.Fault{Kind: "503", Share: 0.5, Until: time.Now().Add(30 * time.Minute)}); err != nil {
		t.Fatal(err)
	}
	wantSamples(t, b,
		`admitted_targets{class="chat",model="llama"} 1`,
		`first_choice{class="chat",model="llama",target="hosted"} 1`,
		`target_state{class="chat",model="llama",state="excluded",target="own"} 1`,
		`target_state{class="chat",model="llama",state="admitted",target="own"} 0`,
		`gate_passes{class="chat",gate="readiness",model="llama",target="own"} 0`,
		`gate_passes{class="chat",gate="readiness",model="llama",target="hosted"} 1`,
		`gate_failure{class="chat",code="failing",gate="readiness",model="llama",target="own"} 1`,
		`degraded{class="batch",model="llama"} 1`, `degraded{class="chat",model="llama"} 0`,
		`in_flight{target="hosted"} 1`, `connections_open{target="own"} 5`, `connections_busy{target="own"} 1`,
		`drained{target="own"} 1`, `drained{target="hosted"} 0`, `injected_fault_ratio{kind="503",target="own"} 0.5`,
		`jobs{class="batch",state="queued"} 7`, `jobs{class="batch",state="running"} 2`, `jobs{class="removed",state="queued"} 1`,
		`oldest_job_age_seconds{class="batch"} 60`, `jobs_bytes 900`, `jobs_finished_total{status="expired"} 3`, `store_up{kind="file"} 0`,
	)
}

func TestGaugesOfBudgets(t *testing.T) {
	b := operatortest.New(t, operatortest.Priced)
	b.Book.Target("hosted").Pay("llama", wire.Usage{Output: 30}, spend.Answer, b.Now())
	wantSamples(t, b,
		`budget_limit{period="day",target="hosted",tenant=""} 100`, `budget_left{period="day",target="hosted",tenant=""} 70`,
		`period_cost{period="month",target="hosted",tenant=""} 30`, `budget_left{period="month",target="",tenant="acme"} 50`,
	)
}

// catalogue is a registry that keeps descriptions, also those of metrics with no series yet.
type catalogue struct {
	prometheus.Registerer
	descriptions chan *prometheus.Desc
}

func (c catalogue) Register(collector prometheus.Collector) error {
	collector.Describe(c.descriptions)
	return nil
}

func TestTheManualListsEveryMetricWithItsLabels(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	documented := make(map[string]string)
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z_]+)` \\|(.*?)\\|").FindAllStringSubmatch(string(manual), -1) {
		documented[row[1]] = strings.NewReplacer("`", "", " ", "").Replace(row[2])
	}
	all := catalogue{descriptions: make(chan *prometheus.Desc, 1000)}
	release, err := telemetry.Scope{}.Register(all)
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	gauges.Collector(nil).Describe(all.descriptions)
	close(all.descriptions)

	parts := regexp.MustCompile(`fqName: "` + telemetry.MetricPrefix + `(\w+)".*variableLabels: \{(.*?)\}`)
	for description := range all.descriptions {
		match := parts.FindStringSubmatch(description.String())
		if match == nil {
			t.Fatalf("cannot read %s", description)
		}
		if labels, listed := documented[match[1]]; !listed || labels != match[2] {
			t.Errorf("docs/metrics.md lacks %s with the labels %s", match[1], match[2])
		}
		delete(documented, match[1])
	}
	for name := range documented {
		t.Errorf("docs/metrics.md lists %s, which does not exist", name)
	}
}

//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

const (
	prometheusConfig = `
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs:
  - job_name: caddy
    static_configs: [{targets: [%q]}]
`
	outageOptions = `
		fault_injection
		tenant acme {
			key ` + clientKey + `
		}
		probe {
			interval 500ms
		}
		hysteresis {
			dwell 1s
			ramp 0s
		}
		class default {
			ttft p95 1s
			degrade {
				reply "We are busy."
			}
		}
		class batch {
			total p95 10m
			degrade {
				async 1h
			}
		}
`
)

// scraper is a real Prometheus that scrapes one proxy and evaluates the shipped rules.
type scraper struct {
	*process
	proxy   *meteredProxy
	address string
	began   time.Time
}

func startScraper(t *testing.T, proxy *meteredProxy, rules string) *scraper {
	t.Helper()
	program, err := exec.LookPath("prometheus")
	if err != nil {
		testenv.Missing(t, "needs prometheus on PATH")
	}
	dir, s := t.TempDir(), &scraper{proxy: proxy, address: "127.0.0.1:" + freePort(t), began: time.Now()}
	config := filepath.Join(dir, "prometheus.yml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, prometheusConfig, rules, proxy.site()), 0o600))
	s.process = start(t, nil, program, "--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", s.address)
	s.untilServing(t, "http://"+s.address+"/-/ready")
	return s
}

// hasData reports whether the query has given a number at any time so far.
func (s *scraper) hasData(t *testing.T, query string) bool {
	t.Helper()
	form := url.Values{"query": {query}, "start": {s.began.Format(time.RFC3339)}, "end": {time.Now().Format(time.RFC3339Nano)}, "step": {"250ms"}}
	var answer struct {
		Data struct {
			Result []struct{ Values [][2]json.RawMessage }
		}
	}
	must(t, json.Unmarshal([]byte(s.proxy.wantOK(http.MethodGet, s.address+"/api/v1/query_range?"+form.Encode(), "")), &answer))
	for _, series := range answer.Data.Result {
		for _, point := range series.Values {
			if value := string(point[1]); value != `"NaN"` && !strings.Contains(value, "Inf") {
				return true
			}
		}
	}
	return false
}

// repeat plays traffic until Prometheus has seen each of its effects. A "$" stands for the metrics' prefix.
func (s *scraper) repeat(t *testing.T, traffic func(), effects ...string) {
	t.Helper()
	for _, effect := range effects {
		s.until(t, effect, func(context.Context) bool {
			traffic()
			return s.hasData(t, strings.ReplaceAll(effect, "$", metricPrefix))
		})
	}
}

func TestDashboardAndRulesAgainstPrometheus(t *testing.T) {
	folder := filepath.Join(testenv.Root(t), "monitoring")
	first, second := startRegion(t, "", sim.Fault{}), startRegion(t, "", sim.Fault{})
	p := startMetered(t, outageOptions+meteredTarget("first", first, "model tiny {\nprice 1 2\n}", "budget 100 per day", "capacity 8")+meteredTarget("second", second, "model tiny", "tier 1"))
	s := startScraper(t, p, filepath.Join(folder, "alerts.yml"))
	chat := func() { p.chat(model, true) }

	s.repeat(t, func() { chat(); p.chat("unknown", true) },
		`rate($time_per_output_token_seconds_count[1m]) > 0`, `rate($request_errors_total[1m])`, `$tail_seconds`)

	// Probes pass, so the target keeps returning until a hedge has won.
	must(t, first.SetFault(sim.Fault{Kind: sim.Stall, SpareTiny: true}))
	s.repeat(t, chat, `$hedges_total{target="second", result="won"} > 0`, `rate($abandoned_tokens_total{target="first", tenant="acme"}[1m])`)

	must(t, first.SetFault(sim.Fault{Kind: sim.Refuse}))
	fault := p.admin + "/llm_failover/targets/second/fault"
	p.wantOK(http.MethodPost, fault, `{"kind": "503", "duration_ms": 600000}`)
	s.repeat(t, chat,
		`ALERTS{alertname="LLMNoTargetAdmitted"}`, `ALERTS{alertname="LLMServiceDegraded"}`, `ALERTS{alertname="LLMTargetOutForLong"}`,
		`ALERTS{alertname="LLMFaultLeftOn"}`, `objective:llm_failover_burn:rate2m{objective="normal"} > 0`,
		`rate($objective_requests_total{objective="degraded", result="met"}[1m]) > 0`)
	if status := p.chat(model, false, "Prefer", "respond-async"); status != http.StatusAccepted {
		t.Fatalf("the batch request got %d", status)
	}
	s.repeat(t, chat, `$oldest_job_age_seconds{class="batch"} > 0`)

	p.wantOK(http.MethodDelete, fault, "")
	s.repeat(t, chat, `$jobs_finished_total{status="completed"} == 1`)

	for _, query := range dashboardQueries(t, filepath.Join(folder, "dashboard.json")) {
		if !s.hasData(t, query) {
			t.Errorf("the dashboard has no data for %s", query)
		}
	}
	rules, err := os.ReadFile(filepath.Join(folder, "alerts.yml"))
	must(t, err)
	selectors := regexp.MustCompile(`[\w:]*llm_failover_[\w:]+(\{.*?\})?`).FindAllString(string(rules), -1)
	if len(selectors) == 0 {
		t.Fatal("the rules name no metric")
	}
	for _, selector := range selectors {
		if !s.hasData(t, selector) {
			t.Errorf("the rules name %s, which does not exist", selector)
		}
	}
}

// dashboardQueries fills in the variables as Grafana does when "All" is chosen.
func dashboardQueries(t *testing.T, path string) (queries []string) {
	t.Helper()
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query, AllValue string }
		}
		Panels []struct {
			Title, Type string
			Targets     []struct{ Expr string }
		}
	}
	text, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(text, &dashboard))
	variables := []string{"$__rate_interval", "1m"}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			variables = append(variables, "$"+variable.Name, variable.AllValue)
			queries = append(queries, regexp.MustCompile(`label_values\((\w+), (\w+)\)`).ReplaceAllString(variable.Query, `$1{$2!=""}`))
		}
	}
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer(variables...).Replace(target.Expr))
		}
	}
	if len(dashboard.Panels) == 0 {
		t.Fatal("the dashboard has no panels")
	}
	return queries
}

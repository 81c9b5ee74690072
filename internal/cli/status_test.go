package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator/operatortest"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
)

func expectToFit(t *testing.T, text string, mostLines int) {
	t.Helper()
	lines := strings.Split(text, "\n")
	if len(lines) > mostLines {
		t.Errorf("got %d lines, want at most %d", len(lines), mostLines)
	}
	for _, line := range lines {
		if width(line) > screenWidth {
			t.Errorf("too wide: %s", line)
		}
	}
}

func TestStatusOfAFreshStart(t *testing.T) {
	out := newDesk(t, operatortest.TwoRegions).run("status")
	expectInOrder(t, out, "in us-east. Last minute: no requests", "TARGET REGION IN FLIGHT batch chat default", "own us-east 0/64 > unproven", "No decisions")
	if strings.Contains(out, "!") {
		t.Error("it raises an alarm")
	}
}

func TestStatusOfAnOutage(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	d.Play(10, "llama", "batch")
	d.Play(20, "llama", "chat")
	d.Play(60, "llama", "chat", "own")
	d.Degraded = []status.Degraded{{Class: "batch", Model: "llama", Since: d.Now().Add(-time.Minute), Steps: []string{"async", "reject"}}}
	d.Jobs.Classes = []jobs.ClassStats{{Class: "batch", Queued: 7, Running: 2, Oldest: 90 * time.Second}, {Class: "night", Queued: 3, Oldest: time.Minute, WaitsFor: "own is full"}}
	d.Store = status.Store{Kind: "redis", Error: "connection refused"}
	out := d.run("status")
	expectInOrder(t, out,
		"!! DEGRADED class batch on llama, for 1m0s: async, reject", "!! STORE FAILING redis: connection refused", "!! JOBS WAITING 3 of class night",
		"Last minute: batch: 10 requests, 0 failed, 0 missed chat: 80 requests",
		"TARGET REGION IN FLIGHT batch chat own us-east 0/64", "FAILING 25% hosted eu-west 0", "> ok 75% 200ms",
		"chat: ttft p95 800ms. Goes to hosted", "! own fails readiness", "of the last", "Idle classes: default",
		"Jobs batch: 2 running, 7 queued, the oldest for 1m30s night: 0 running, 3 queued, the oldest for 1m0s. They wait because own is full", "Latest decisions", "own excluded (llama, chat)")
	expectToFit(t, out, 40)
}

func TestStatusSuggestsAnObjective(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	d.Play(5, "llama", "default")
	d.Play(60, "llama", "chat")
	if out := d.run("status"); strings.Contains(out, "Suggested") {
		t.Errorf("one class has little traffic, and the other a fitting objective:\n%s", out)
	}
	d.Play(60, "llama", "default")
	expectInOrder(t, d.run("status"), "default: ttft p95", "Suggested: ttft p95 400ms. The p95 at own is 200ms")
}

func TestStatusOfAHundredTargets(t *testing.T) {
	var targets, classes []string
	for i := range 100 {
		targets = append(targets, fmt.Sprintf(`"a-rather-long-name-for-a-server-in-a-rack-in-a-hall-%02d": {"url": "http://127.0.0.1:1/v1", "tier": %d, "models": [{"name": "big"}, {"name": "small-%d"}]}`, i, i, i/2))
	}
	for i := range 6 {
		classes = append(classes, fmt.Sprintf(`"class-%d": {"ttft": {"p95": "1s"}}`, i))
	}
	d := newDesk(t, `{"targets": {`+strings.Join(targets, ",")+`}, "classes": {`+strings.Join(classes, ",")+`}}`)
	for _, target := range d.Config.Policy.Targets[:59] {
		d.Router.Drain(target.Name, true, d.Now())
	}
	d.Play(20, "big", "class-1")
	out := d.run("status")
	expectInOrder(t, out, "!! NONE ADMITTED", "!! DRAINED", "and 51 more", "Model big", "hall-59 - 0 > ok 100%", "Not shown: 59 DRAINED, 31 admitted", "Model small-0", "Idle models in trouble:", "Idle models:")
	expectToFit(t, out, 100)

	out = d.run("status", "--all")
	expectToFit(t, out, 5000)
	for _, part := range []string{"hall-99", "Model small-49", "class-5"} {
		if !strings.Contains(out, part) {
			t.Errorf("--all lacks %s", part)
		}
	}
}

func TestWatchGoesOnUntilInterrupted(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	d.onOutput = func(printed string, interrupt func()) {
		d.Router.Drain("own", true, d.Now())
		if strings.Count(printed, "\n") == 2 {
			interrupt()
		}
	}
	lines := json.NewDecoder(strings.NewReader(d.run("status", "--watch", "--json", "--interval", "1ms")))
	for _, want := range []string{"own", "hosted"} {
		var report status.Report
		if err := lines.Decode(&report); err != nil || report.Lineups[0].Choice != want {
			t.Fatalf("got %+v, %v; want %s", report, err, want)
		}
	}
}

func TestWatchOutlastsAnEndpointThatStops(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	var calls atomic.Int32
	handler := operator.Handler(func() (operator.Backend, bool) { return d.Backend, true })
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) == 2 || handler.ServeHTTP(w, r) != nil {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	d.address = server.Listener.Addr().String()
	d.onOutput = func(printed string, interrupt func()) {
		if strings.Count(printed, "Model llama") == 2 {
			interrupt()
		}
	}
	expectInOrder(t, d.run("status", "--watch", "--interval", "1ms"), "Model llama", "!! NO STATUS cannot reach", "Model llama")
}

func TestAShortWindowKeepsTheTop(t *testing.T) {
	s := screen{lines: strings.Fields("a b c d e")}
	s.fit(3)
	if s.String() != "a\nb\n(3 more lines need a taller window)\n" {
		t.Errorf("got %q", s.String())
	}
}

func TestHostileTextCannotActOnTheTerminal(t *testing.T) {
	const hostile = "é\x1b[2J\x1b]0;title\a\r\n!! FORGED\u009b31m\u202e\x7f\U000e0041%s"
	d := newDesk(t, operatortest.TwoRegions)
	d.Store.Error, d.DrainError = hostile, operator.Errorf(http.StatusServiceUnavailable, "%w", errors.New(hostile))
	d.Degraded = []status.Degraded{{Class: hostile, Model: hostile, Steps: []string{hostile}}}
	d.Config.Endpoints["own"].Region = hostile
	d.Decide(admission.Decision{Kind: hostile, Target: hostile, Reason: hostile})
	_, refusal := d.try("drain", "own")
	document := d.run("status", "--json")

	for _, out := range []string{d.run("status"), document, d.run("explain", "--model", hostile, "--tenant", hostile), fmt.Sprint(refusal)} {
		harmful := strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
		if harmful || strings.Contains(out, "\n!! FORGED") || strings.Contains(out, "%!") || !strings.Contains(out, "é") {
			t.Errorf("got %q", out)
		}
	}
	var report status.Report
	if err := json.Unmarshal([]byte(document), &report); err != nil || report.Store.Error != hostile {
		t.Errorf("the JSON changed its meaning: %q, %v", report.Store.Error, err)
	}
}

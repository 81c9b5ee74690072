package cli

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/drill"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

func execute(t *testing.T, args ...string) (stdout string, err error) {
	t.Helper()
	var out strings.Builder
	cmd := &cobra.Command{Use: "llm-failover", SilenceUsage: true}
	addSubcommands(cmd)
	cmd.SetArgs(args)
	cmd.SetOut(&out)
	cmd.SetErr(io.Discard)
	err = cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func TestPrintConfig(t *testing.T) {
	t.Setenv("LLM_KEY_1", "")
	t.Setenv("LLM_KEY_2", "secret")
	got, err := execute(t, "run", "--print-config", "--ttft", "800ms", "--model", "*", "--model", "big=org/My Model",
		"--to", "http://127.0.0.1:1/v1", "--to", "https://api.groq.com/openai/v1")
	const want = `{
	admin off
	persist_config off
	auto_https off
	servers {
		protocols h1
	}

	llm_failover {
		target target-1 http://127.0.0.1:1/v1 {
			tier 0
			model *
			model big ` + "`org/My Model`" + `
		}
		target target-2 https://api.groq.com/openai/v1 {
			tier 1
			provider groq
			api_key {env.LLM_KEY_2}
			model *
			model big ` + "`org/My Model`" + `
		}
		class default {
			ttft p95 800ms
		}
	}
}

http://:8080 {
	bind 127.0.0.1
	llm_proxy
}
`
	if err != nil || got != want {
		t.Errorf("got %v\n%s", err, got)
	}
}

func TestFlagErrors(t *testing.T) {
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	addr := taken.Addr().String()
	to := "run --to http://" + addr + "/v1"
	const bare = "run --print-config --model m --to "

	for args, message := range map[string]string{
		"dril":                                   `unknown command "dril"`,
		"run --model m":                          "no --to given",
		to:                                       "no --model given",
		to + " --model m=":                       "empty name",
		to + " --model m --model m=n":            "given twice",
		to + " --model {$HOME}":                  "holds a brace",
		to + " --model m --ttft 0":               "--ttft is 0s",
		to + " --model m --listen 8080":          "not HOST:PORT",
		to + " --model m --listen " + addr:       "choose another address with --listen",
		bare + "localhost:8000":                  "not a base URL",
		bare + "http://me:secret@a.test/v1":      "holds credentials",
		bare + "me:secret@a.test/v1":             "not a base URL",
		bare + "http://a.test:99999/v1":          "the port is 99999",
		bare + "http://a.test/{env.X}":           "holds a brace",
		bare + "http://a.test/v1/embeddings/":    "ends in /embeddings",
		to + " --model m --admin --print-config": "--admin picks its port at start",
		"demo --duration -1s":                    "--duration is -1s",
		"demo --listen " + addr:                  "choose another address with --listen",
		"drill flood":                            "choose from none, 503",
		"drill --rate 0":                         "--rate is 0",
		"drill --rate NaN":                       "--rate is NaN",
		"drill --rate 1e-300":                    "no request would be sent",
		"drill --rate 10000 --incident 1h":       "over 1000000 requests",
		"drill --metric p95":                     "use ttft, total or none",
		"drill --calm -1s":                       "--calm is -1s",
		"drill --speedup 2":                      "--speedup needs --trace",
		"drill --trace t --rate 2":               "use --speedup instead",
		"drill --trace absent.csv":               "--trace: open absent.csv",
	} {
		_, err := execute(t, strings.Fields(args)...)
		if err == nil || !strings.Contains(err.Error(), message) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", args, err, message)
		}
	}
}

func TestReportsShowWhatNeverHappened(t *testing.T) {
	results := []drill.Result{{
		Incident: "stall", Proxy: drill.Stock, Requests: 600, MissedPercent: 12.5, P50Millis: new(170.4),
		AttemptsPerRequest: 1.02, LocalPercent: 50, RouteChanges: 2, Lost: 3, Garbled: 1, LongestPauseSeconds: 2.5,
	}}
	var table, document strings.Builder
	if err := writeTable(&table, results); err != nil {
		t.Fatal(err)
	}
	_, row, _ := strings.Cut(table.String(), "\n")
	if !slices.Equal(strings.Fields(row), strings.Fields("stall stock 600 12.5% 3 (1 garbled) 170ms never never 0.0s 2.5s 1.020 50.0% 2 not seen 0ms")) {
		t.Errorf("got\n%s", table.String())
	}

	if err := writeJSON(&document, drillFlags{settings: drill.DefaultSettings()}, results); err != nil {
		t.Fatal(err)
	}
	var report drillReport
	if err := json.Unmarshal([]byte(document.String()), &report); err != nil {
		t.Fatal(err)
	}
	if report.Settings.Objective != "800ms" || len(report.Results) != 1 || !strings.Contains(document.String(), `"p95_ms": null`) {
		t.Errorf("got\n%s", document.String())
	}
}

func TestDemoRepeatsItsPhases(t *testing.T) {
	for second, want := range map[int]string{0: "calm", 5: "outage", 15: "recovery", 30: "calm", 36: "outage"} {
		if got := demoPhaseAt(time.Duration(second) * time.Second).name; got != want {
			t.Errorf("at %ds: got %s, want %s", second, got, want)
		}
	}
}

func newBoard(t *testing.T) *board {
	t.Helper()
	b := new(board)
	for _, opts := range demoRegions() {
		region, err := sim.Start(opts)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(region.Close)
		b.regions = append(b.regions, boardRegion{region, healthy})
	}
	return b
}

func TestAPressPausesTheDemoScript(t *testing.T) {
	b, start := newBoard(t), time.Now()
	want := func(second int, phase, local, near string) {
		t.Helper()
		got, err := b.advance(start.Add(time.Duration(second) * time.Second))
		if regions := b.view().Regions; err != nil || got.name != phase || regions[0].Condition != local || regions[1].Condition != near {
			t.Errorf("at %ds: got %s with %v, %v; want %s with %s and %s", second, got.name, regions, err, phase, local, near)
		}
	}
	want(0, "calm", "healthy", "healthy")
	want(6, "outage", "stall", "healthy")
	for _, c := range conditions {
		if err := b.press(drill.NearRegion, c.Name); err != nil {
			t.Fatal(err)
		}
		want(20, "manual", "stall", c.Name)
	}
	if err := b.resume(); err != nil {
		t.Fatal(err)
	}
	want(36, "recovery", "healthy", "healthy")
	want(52, "calm", "healthy", "healthy")
	want(57, "outage", "stall", "healthy")
}

func TestOnlyTheDemoPageCanPressItsButtons(t *testing.T) {
	const own, press = "http://127.0.0.1:8080", "/demo/regions/us-east/503"
	for _, c := range []struct {
		method, url, origin, site string
		want                      int
	}{
		{"POST", own + press, own, "same-origin", http.StatusOK},
		{"POST", "http://localhost:8080" + press, "http://localhost:8080", "", http.StatusOK},
		{"POST", "http://[::1]:8080" + press, "", "", http.StatusOK},
		{"POST", own + press, "https://other.test", "cross-site", http.StatusForbidden},
		{"POST", own + press, "http://127.0.0.1:3000", "same-site", http.StatusForbidden},
		{"POST", own + press, "null", "", http.StatusForbidden},
		{"POST", "http://rebound.test:8080" + press, "http://rebound.test:8080", "same-origin", http.StatusForbidden},
		{"GET", own + press, "", "cross-site", http.StatusMethodNotAllowed},
		{"POST", own + "/demo/regions/mars/503", own, "same-origin", http.StatusBadRequest},
		{"POST", own + "/demo/regions/us-east/flood", own, "same-origin", http.StatusBadRequest},
	} {
		b, response := newBoard(t), httptest.NewRecorder()
		request := httptest.NewRequestWithContext(t.Context(), c.method, c.url, http.NoBody)
		request.Header.Set("Origin", c.origin)
		request.Header.Set("Sec-Fetch-Site", c.site)
		buttons(b).ServeHTTP(response, request)
		if pressed := b.view().Paused; response.Code != c.want || pressed != (c.want == http.StatusOK) {
			t.Errorf("%+v: got %d (pressed: %v)", c, response.Code, pressed)
		}
	}
}

func TestDescribeRound(t *testing.T) {
	line, missed := describeRound([]drill.Outcome{
		{Answered: true, Complete: true, Target: "b", FirstToken: 100 * time.Millisecond},
		{Answered: true, Complete: true, Target: "a", FirstToken: 900 * time.Millisecond},
		{},
	}, 800*time.Millisecond)
	if missed != 2 || line != "first token 100-900 ms  missed 2/3  from a x1, b x1" {
		t.Errorf("got %d, %q", missed, line)
	}
}

//go:build linux

package bench

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryProxyIsMeasured(t *testing.T) {
	proxies, nginx, err := SelectProxies([]string{"plugin", "caddy", "nginx"})
	if err != nil {
		testenv.Missing(t, "needs nginx: "+err.Error())
	}
	caddy := os.Getenv("LLM_FAILOVER_CADDY")
	if caddy == "" {
		caddy, err = BuildCaddy(t.Context(), t.TempDir())
		must(t, err)
	}
	profiles := filepath.Join(t.TempDir(), "profiles")
	results, err := Run(t.Context(), Options{
		Caddy: caddy, Nginx: nginx, Proxies: proxies, Rounds: 2, Turn: 20 * time.Millisecond, ProfileDir: profiles,
		Workloads: []Workload{
			{Name: "load", promptBytes: 400_000, tokens: 100, escapes: true},
			{Name: "held", promptBytes: 4_000, tokens: 20, streams: 50},
			{Name: "steady", promptBytes: 4_000, longestPrompt: 20_000, tokens: 5, arrivals: Clients, spacing: time.Millisecond, tokenGap: time.Millisecond},
		},
	})
	must(t, err)
	if len(results) != 9 {
		t.Fatalf("got %d results, want one for each of 3 workloads and 3 proxies", len(results))
	}
	for _, r := range results {
		if r.Requests < 2*Clients || r.CPU.Min <= 0 || r.Memory.Min <= 0 || r.CPU.Ratio <= 0 || (r.AddedP99 != nil) == (r.Workload == "held") || (r.OfStream != nil) != (r.Workload == "held") {
			t.Errorf("incomplete result: %+v", r)
		}
	}
	for _, name := range []string{"load.cpu.pprof", "load.heap.pprof", "held.heap.pprof"} {
		if content, err := os.ReadFile(filepath.Join(profiles, name)); !strings.HasPrefix(string(content), "\x1f\x8b") {
			t.Errorf("%s is not a compressed profile (%v)", name, err)
		}
	}
	var table strings.Builder
	must(t, WriteTable(&table, results))
	if got := strings.Count(table.String(), "nginx"); got != 3 {
		t.Errorf("the table has %d rows for nginx, want 3:\n%s", got, &table)
	}
}

func TestAnAnswerThatIsNotWholeIsAnError(t *testing.T) {
	w := Workload{promptBytes: 4_000, tokens: 20}
	whole := string(newAnswer(w.tokens).bytes())
	for name, c := range map[string]struct {
		status int
		body   string
	}{
		"whole":             {body: whole},
		"cut":               {body: whole[:len(whole)-1]},
		"cut at once":       {body: whole[:10]},
		"too long":          {body: whole + whole},
		"changed":           {body: strings.Replace(whole, "coffee", "toffee", 1)},
		"changed at first":  {body: strings.Replace(whole, "The", "Tea", 1)},
		"a probe's answer":  {body: string(newAnswer(probeTokens).bytes())},
		"whole, but failed": {status: http.StatusBadGateway, body: whole},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(cmp.Or(c.status, http.StatusOK))
			_, _ = io.WriteString(w, c.body)
		}))
		if _, err := newLoad(server.Listener.Addr().String(), w).run(t.Context(), 0); (err == nil) != (name == "whole") {
			t.Errorf("%s: the error is %v", name, err)
		}
		server.Close()
	}
}

func TestRequestsAreValidAndOfTheStatedSize(t *testing.T) {
	for _, w := range Workloads() {
		body, size := w.request(Clients-1), max(w.promptBytes, w.longestPrompt)
		if !json.Valid(body) || len(body) < size || len(body) > size+200 {
			t.Errorf("%s: valid %t, %d bytes", w.Name, json.Valid(body), len(body))
		}
		if dense := strings.Count(string(body), `\`) > len(body)/5; dense != w.escapes {
			t.Errorf("%s: dense with escapes is %t", w.Name, dense)
		}
	}
}

func TestRatiosPairTheRounds(t *testing.T) {
	own, bare := []reading{{cpu: 20}, {cpu: 90}, {cpu: 30}}, []reading{{cpu: 10}, {cpu: 30}, {cpu: 30}}
	cpu := func(r reading) float64 { return r.cpu }
	if got, want := *figure(own, bare, cpu), (Figure{Median: 30, Min: 20, Max: 90, Ratio: 2}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := figure(own, nil, cpu).Ratio; got != 0 {
		t.Errorf("without bare Caddy the ratio is %v", got)
	}
}

func TestSelectWorkloads(t *testing.T) {
	usual, err := SelectWorkloads(nil, false)
	must(t, err)
	if len(usual) != 6 || slices.ContainsFunc(usual, func(w Workload) bool { return w.Scaling }) {
		t.Errorf("the usual workloads are %+v", usual)
	}
	if all, _ := SelectWorkloads(nil, true); len(all) != len(Workloads()) {
		t.Errorf("with scaling there are %d workloads", len(all))
	}
	if _, err := SelectWorkloads([]string{"prompt-4K"}, false); err == nil || !strings.Contains(err.Error(), "prompt-4k") {
		t.Errorf("an unknown name gives %v", err)
	}
}

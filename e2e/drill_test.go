//go:build unix

package e2e

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// The objective is out of reach of a slow machine, so only failures can miss.
func TestDrillReportsJSON(t *testing.T) {
	drill := start(t, nil, caddy, "llm-failover", "drill", "error-in-stream", "batch-overflow", "--json",
		"--objective", "1m", "--rate", "20", "--answer", "100ms", "--calm", "500ms", "--incident", "1s", "--recovery", "0s")
	must(t, drill.wait(t))
	// The commentary comes first, in the same file.
	_, text, _ := strings.Cut(drill.output(t), "\n{\n")
	if text = "{" + text; !gjson.Valid(text) {
		t.Fatal("the report is not JSON")
	}
	for path, want := range map[string]string{
		"settings.objective":   `"1m0s"`,
		"results.#.incident":   `["error-in-stream","batch-overflow"]`,
		"results.#.proxy":      `["plugin","plugin"]`,
		"results.#.missed":     `[0,0]`,
		"results.0.batch":      ``,
		"results.1.batch.lost": `0`,
	} {
		if got := gjson.Get(text, path).Raw; got != want {
			t.Errorf("%s is %s, want %s", path, got, want)
		}
	}
	count := func(path string) float64 { return gjson.Get(text, "results."+path).Num }
	if count("0.requests") == 0 || count("0.attempts_per_request") < 1 || count("0.p50_ms") <= 0 || count("0.p50_ms") > count("0.p99_ms") {
		t.Error("the chats' figures are not sound")
	}
	if count("0.local_percent") > 100*count("0.under_way")/count("0.requests")+0.01 {
		t.Error("local answered more than what was under way at the onset")
	}
	if requests := count("1.batch.requests"); requests == 0 || requests != count("1.batch.live")+count("1.batch.jobs_completed") {
		t.Error("the batch requests do not add up")
	}
}

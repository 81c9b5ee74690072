package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/qualify"
)

// qualifyRig is a region and a config that lists it, beside a target whose key is not at hand.
type qualifyRig struct {
	*sim.Region
	config string
}

func newQualifyRig(t *testing.T) qualifyRig {
	t.Helper()
	region, err := sim.Start(sim.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(region.Close)
	rig := qualifyRig{region, filepath.Join(t.TempDir(), "caddy.json")}
	config := fmt.Appendf(nil, `{"apps":{"llm_failover":{"classes":{"default":{"ttft":{"p95":"10m"}}},"targets":{
		"own":{"url":%[1]q,"models":[{"name":"chat"}]},
		"any":{"url":%[1]q,"models":[{"name":"*"}]},
		"hosted":{"url":%[1]q,"api_key":"{env.QUALIFY_UNSET_KEY}","models":[{"name":"chat"}]}}}}}`, region.URL())
	if err := os.WriteFile(rig.config, config, 0o600); err != nil {
		t.Fatal(err)
	}
	return rig
}

func (r qualifyRig) run(t *testing.T, typed, args string) (stdout, stderr string, err error) {
	var out, commentary strings.Builder
	cmd := qualifyCommand()
	cmd.SilenceUsage = true
	cmd.SetArgs(append([]string{"--config", r.config, "--max-concurrency", "1"}, strings.Fields(args)...))
	cmd.SetIn(strings.NewReader(typed))
	cmd.SetOut(&out)
	cmd.SetErr(&commentary)
	err = cmd.ExecuteContext(t.Context())
	return out.String(), commentary.String(), err
}

func TestQualifySendsNothingUnasked(t *testing.T) {
	rig := newQualifyRig(t)
	const spend = "All steps would spend 24 requests"
	for _, typed := range []string{"", "\n", "n\n", "yesterday\n"} {
		if _, stderr, err := rig.run(t, typed, "own"); err == nil || !strings.Contains(stderr, spend) {
			t.Errorf("after %q: error %v, and it said %q", typed, err, stderr)
		}
	}
	if stdout, _, err := rig.run(t, "y\n", "own --dry-run --yes"); err != nil || !strings.Contains(stdout, spend) {
		t.Errorf("a dry run: error %v, and it said %q", err, stdout)
	}
	if got := rig.Counters().Connections; got != 0 {
		t.Errorf("the target got %d connections", got)
	}
}

func TestQualifyReports(t *testing.T) {
	rig := newQualifyRig(t)
	stdout, _, err := rig.run(t, " Y\r\n", "own --rate default=0.001/s")
	for _, want := range []string{"unseen prompt", "Suggested objectives", "  total p95 ", "ttft p95 10m", "at 0.001/s  admitted", "Spent 24 requests", "No limit showed up to 1 at once", "no capacity to configure"} {
		if err != nil || !strings.Contains(stdout, want) {
			t.Errorf("error %v, and the report lacks %q:\n%s", err, want, stdout)
		}
	}
	stdout, _, err = rig.run(t, "", "any --model some-model --yes --json")
	var report qualify.Report
	if err != nil || json.Unmarshal([]byte(stdout), &report) != nil || report.Finding.Limit != qualify.NotFound || report.Plan.UpstreamModel != "some-model" {
		t.Errorf("error %v, with JSON %s", err, stdout)
	}
	rig.Close()
	if _, _, err := rig.run(t, "", "own --yes"); err == nil || !strings.Contains(err.Error(), "could not be tested: unreachable") {
		t.Errorf("a closed target gives %v", err)
	}
}

func TestQualifyNamesMistakes(t *testing.T) {
	rig := newQualifyRig(t)
	for args, want := range map[string]string{
		"":                                      "name the target to test: any, hosted, own",
		"onw":                                   `no target "onw"`,
		"hosted":                                "QUALIFY_UNSET_KEY",
		"any":                                   "name one model with --model",
		"own --model other":                     `does not serve "other"`,
		"own --api message":                     `not "message"`,
		"own --max-requests 23":                 "the first step needs --max-requests 24",
		"own --max-tokens 1000":                 "the first step needs",
		"own --output-tokens 0":                 "--output-tokens is 0",
		"own --rate NaN":                        "write N or CLASS=N",
		"own --rate batch=2":                    `no class "batch"`,
		"own --rate 1 --rate default=2":         "one overall rate",
		"own --rate default=1,default=2":        "given twice",
		"own --prompts absent.jsonl":            "absent.jsonl",
		"own --prompts a.txt --prompt-tokens 5": "remove --prompt-tokens",
	} {
		if _, _, err := rig.run(t, "y\n", args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", args, err, want)
		}
	}
	if got := rig.Counters().Connections; got != 0 {
		t.Errorf("the target got %d connections", got)
	}
}

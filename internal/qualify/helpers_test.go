package qualify

import (
	"fmt"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

var ample = Limits{Requests: 2000, Tokens: 10_000_000, Concurrency: 128}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// patient is a class that no busy machine makes a target miss.
const patient = `"default":{"ttft":{"p95":"10m"}}`

// configFor has one target, "own", with further members if given, and the given classes.
func configFor(url, members, classes string) []byte {
	return fmt.Appendf(nil, `{"apps":{"llm_failover":{"local_region":"here",
		"targets":{"own":{"url":%q,"models":[{"name":"chat","upstream":"theirs"}]%s}},"classes":{%s}}}}`, url, members, classes)
}

func loadTarget(t *testing.T, config []byte, choice Choice) *Target {
	t.Helper()
	target, err := Load(config, choice)
	must(t, err)
	return target
}

func planFor(t *testing.T, target *Target, limits Limits, rates Rates) *Plan {
	t.Helper()
	prompts, err := target.Generate(100, 10)
	must(t, err)
	plan, err := target.Plan(prompts, limits, rates)
	must(t, err)
	return plan
}

func runAt(t *testing.T, url, members string, limits Limits) *Report {
	t.Helper()
	report, err := planFor(t, loadTarget(t, configFor(url, members, patient), Choice{}), limits, Rates{}).Run(t.Context(), func(Step) {})
	must(t, err)
	return report
}

func startRegion(t *testing.T, options sim.Options) *sim.Region {
	t.Helper()
	region, err := sim.Start(options)
	must(t, err)
	t.Cleanup(region.Close)
	return region
}

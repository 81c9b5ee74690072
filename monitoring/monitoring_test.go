// Package monitoring_test checks the alert rules. e2e/metrics_test.go runs them, and the dashboard, against a real Prometheus.
package monitoring_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAlertsWithPromtool(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		testenv.Missing(t, "needs promtool, which comes with Prometheus, on PATH")
	}
	// Reading them here makes Go's test cache notice a change.
	read(t, "alerts.yml")
	read(t, "alerts_test.yml")
	if output, err := exec.CommandContext(t.Context(), promtool, "test", "rules", "alerts_test.yml").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestEveryAlertIsTestedBothWaysAndDocumented(t *testing.T) {
	tests, manual := read(t, "alerts_test.yml"), read(t, "../docs/metrics.md")
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, "alerts.yml"), -1)
	if len(alerts) == 0 {
		t.Fatal("found no alerts")
	}
	for _, alert := range alerts {
		name := alert[1]
		if !regexp.MustCompile(name + `\s+exp_alerts:\s+- `).MatchString(tests) {
			t.Errorf("no test shows %s firing", name)
		}
		if !strings.Contains(tests, name+", exp_alerts: []") {
			t.Errorf("no test shows %s staying quiet", name)
		}
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/metrics.md lacks %s", name)
		}
	}
}

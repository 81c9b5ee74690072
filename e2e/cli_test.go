//go:build unix

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// Each region refuses any key but its own.
func TestRunServesWithKeysFromTheEnvironment(t *testing.T) {
	first, second := startRegion(t, "secret-one", sim.Fault{}), startRegion(t, "secret-two", sim.Fault{})
	run := start(t, []string{"LLM_KEY_1=secret-one", "LLM_KEY_2=secret-two"}, caddy,
		"llm-failover", "run", "--listen", "127.0.0.1:0", "--to", first.URL(), "--to", second.URL(), "--model", model)
	origin := run.untilPrinted(t, `Serving (http://127\.0\.0\.1:\d+)/v1`)

	chat := call{"chat stream", streamChat}
	chat.wantRecital(t, origin, "target-1")
	first.Close()
	chat.wantRecital(t, origin, "target-2")

	run.signal(t, os.Interrupt)
	must(t, run.wait(t))
	if strings.Contains(run.output(t), "secret-") {
		t.Error("the output shows a key")
	}
}

func TestDemoPrintsACurlLineThatWorks(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		testenv.Missing(t, "needs curl")
	}
	demo := start(t, nil, caddy, "llm-failover", "demo", "--listen", "127.0.0.1:0", "--duration", "10s")
	curl := start(t, nil, "sh", "-c", demo.untilPrinted(t, `(curl \S+ http://127\.0\.0\.1:.*)\n`))
	must(t, curl.wait(t))
	output := strings.ToLower(curl.output(t))
	for _, want := range []string{"200 ok", "llm-target: ", `" alpha"`, "data: [done]"} {
		if !strings.Contains(output, want) {
			t.Errorf("curl's output lacks %q", want)
		}
	}
	must(t, demo.wait(t))
}

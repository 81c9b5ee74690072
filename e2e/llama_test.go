//go:build unix

package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// llamaCpp starts real servers. Its model recites the same words as the simulator.
type llamaCpp struct{ program, weights string }

func findLlamaCpp(t *testing.T) llamaCpp {
	t.Helper()
	weights := writeTinyModel(t)
	program, err := exec.LookPath(cmp.Or(os.Getenv("LLAMA_SERVER"), "llama-server"))
	if err != nil {
		testenv.Missing(t, "needs llama.cpp: set LLAMA_SERVER to its llama-server: "+err.Error())
	}
	return llamaCpp{program, weights}
}

func writeTinyModel(t *testing.T) string {
	t.Helper()
	script := testenv.Shared(t, "tools/make_tiny_gguf.py")
	if _, err := exec.LookPath("python3"); err != nil {
		testenv.Missing(t, "needs python3 to write the test model")
	}
	weights := filepath.Join(t.TempDir(), "tiny.gguf")
	write := exec.CommandContext(bounded(t), "python3", script, weights)
	if output, err := write.CombinedOutput(); err != nil {
		t.Fatalf("writing the test model: %v\n%s", err, output)
	}
	return weights
}

type realServer struct {
	*process
	url string
}

func (l llamaCpp) start(t *testing.T, options ...string) realServer {
	t.Helper()
	port := freePort(t)
	server := start(t, nil, l.program, append(options, "-m", l.weights, "--alias", model, "--host", "127.0.0.1", "--port", port,
		"--metrics", "--parallel", "2", "-c", "16384", "-t", "1", "--threads-http", "32", "--offline", "--cache-ram", "0", "--temp", "0")...)
	origin := "http://127.0.0.1:" + port
	server.untilServing(t, origin+"/health")
	return realServer{server, origin + "/v1"}
}

func TestLlamaCpp(t *testing.T) {
	llama := findLlamaCpp(t)
	second := llama.start(t)

	t.Run("frozen", func(t *testing.T) {
		first := llama.start(t)
		first.signal(t, syscall.SIGSTOP)
		for _, c := range calls {
			t.Run(c.name, func(t *testing.T) {
				got := c.wantRecital(t, startProxy(t, first.url, second.url, eager), "second")
				got.wantFailover(t)
			})
		}
	})

	t.Run("killed", func(t *testing.T) {
		first := llama.start(t)
		// With a proxy each, every call is the first to meet the dead server.
		proxies := make([]string, len(calls))
		for i, c := range calls {
			proxies[i] = startProxy(t, first.url, second.url, patient)
			c.wantRecital(t, proxies[i], "first")
		}
		first.kill(t)
		for i, c := range calls {
			t.Run(c.name, func(t *testing.T) { c.wantRecital(t, proxies[i], "second").wantFailover(t) })
		}
	})

	t.Run("killed mid-answer", func(t *testing.T) {
		const endless = 8000
		for _, c := range streamedCalls {
			t.Run(c.name, func(t *testing.T) {
				first := llama.start(t)
				proxy := startProxy(t, first.url, second.url, patient+"\nmidstream error")
				got, err := c.send(bounded(t), proxy, question{limit: endless, onFirstText: func() { first.kill(t) }})
				wantCutError(t, err)
				if got.text == "" || !strings.HasPrefix(sim.Recite(endless), got.text) {
					t.Errorf("before the error came %q, want the start of one answer", got.text)
				}
			})
		}
	})
}

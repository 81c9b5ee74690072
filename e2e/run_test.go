//go:build unix

package e2e

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

func TestRunRefusesForeignPagesAndFinishesStreamsAtCtrlC(t *testing.T) {
	region, err := sim.Start(sim.Options{TokenGap: 40 * time.Millisecond})
	must(t, err)
	defer region.Close()
	run := start(t, nil, caddy, "llm-failover", "run", "--listen", "127.0.0.1:0", "--to", region.URL(), "--model", "m")
	proxy := run.untilPrinted(t, `Serving (http://127\.0\.0\.1:\d+)/v1`)

	// callFrom calls begun once the response has started.
	callFrom := func(page string, begun func()) (int, string) {
		body := strings.NewReader(`{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"}]}`)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, proxy+"/v1/chat/completions", body)
		must(t, err)
		request.Header.Set("Origin", page)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer func() { _ = response.Body.Close() }()
		begun()
		text, err := io.ReadAll(response.Body)
		must(t, err)
		return response.StatusCode, string(text)
	}
	if status, _ := callFrom("https://localhost.example", func() {}); status != http.StatusForbidden {
		t.Errorf("a foreign page got %d", status)
	}
	if _, text := callFrom("http://localhost:3000", func() { run.signal(t, os.Interrupt) }); !strings.Contains(text, "[DONE]") {
		t.Errorf("the stream was %q", text)
	}
	must(t, run.wait(t))
}

//go:build unix

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// Ollama ignores max_completion_tokens, and this model never stops by itself.
const modelfile = `FROM %s
PARAMETER temperature 0
PARAMETER num_thread 1
PARAMETER num_predict %d
%s
`

// openEnded leaves a last assistant message open, as the templates of most published models do.
const openEnded = `TEMPLATE """{{ range $i, $m := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if not (and $last (eq .Role "assistant")) }}<|im_end|>
{{ if $last }}<|im_start|>assistant
{{ end }}{{ end }}{{ end }}"""`

func TestARestartByOllamaNeverReachesTheCaller(t *testing.T) {
	// The template that Ollama picks for this model closes every message.
	first, second := startOllamaWith(t, ""), startOllamaWith(t, "")
	origin := startUntunedProxy(t, "ollama", first, second)
	got, err := streamMessages(bounded(t), origin, question{limit: longAnswer, onFirstText: func() { first.signal(t, syscall.SIGKILL) }})
	if err == nil || got.ended || !strings.HasPrefix(sim.Recite(longAnswer), got.text) {
		t.Errorf("got %q (ended: %v) and error %v, want the opening once and an error", got.text, got.ended, err)
	}
}

func startOllama(t *testing.T) realServer { return startOllamaWith(t, openEnded) }

// startOllamaWith serves the model that llama.cpp runs. It is offline, and pulls nothing.
func startOllamaWith(t *testing.T, template string) realServer {
	t.Helper()
	weights := writeTinyModel(t)
	program, err := exec.LookPath(cmp.Or(os.Getenv("OLLAMA"), "ollama"))
	if err != nil {
		testenv.Missing(t, "needs Ollama: set OLLAMA to its program: "+err.Error())
	}
	host := "127.0.0.1:" + freePort(t)
	env := []string{"OLLAMA_HOST=" + host, "OLLAMA_NO_CLOUD=1"}
	// The model runs in a child, which must freeze and die with the server.
	server := startGroup(t, env, program, "serve")
	server.untilServing(t, "http://"+host+"/api/version")

	recipe := filepath.Join(t.TempDir(), "Modelfile")
	must(t, os.WriteFile(recipe, fmt.Appendf(nil, modelfile, weights, recitalTokens, template), 0o600))
	must(t, start(t, env, program, "create", model, "-f", recipe).wait(t))
	return realServer{server, "http://" + host + "/v1"}
}

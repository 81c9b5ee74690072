//go:build unix

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// Ollama ignores max_completion_tokens, and this model never stops by itself.
const modelfile = `FROM %s
PARAMETER temperature 0
PARAMETER num_thread 1
PARAMETER num_predict %d
`

// startOllama serves the model that llama.cpp runs. It is offline, and pulls nothing.
func startOllama(t *testing.T) realServer {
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
	must(t, os.WriteFile(recipe, fmt.Appendf(nil, modelfile, weights, recitalTokens), 0o600))
	must(t, start(t, env, program, "create", model, "-f", recipe).wait(t))
	return realServer{server, "http://" + host + "/v1"}
}

//go:build unix

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// model is the name that clients ask for.
const model = "tiny"

// caddy is the binary under test.
var caddy = os.Getenv("LLM_FAILOVER_CADDY")

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

func buildAndRun(m *testing.M) int {
	if caddy != "" {
		return m.Run()
	}
	dir, err := os.MkdirTemp("", "llm-failover-e2e")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()

	// Built in the parent module, so that the SDKs cannot change its dependencies.
	caddy = filepath.Join(dir, "caddy")
	build := exec.CommandContext(context.Background(), "go", "build", "-C", "..", "-o", caddy, "./cmd/caddy")
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building cmd/caddy: %v\n%s", err, output)
		return 1
	}
	return m.Run()
}

// Options for the default class.
const (
	// patient never leaves a target for being slow, however busy the machine is.
	patient = "ttft p95 10m"
	// eager soon starts a backup, for non-streamed calls too.
	eager = "ttft p95 500ms\n total p95 1s\n hedge all"
)

const caddyfile = `{
	admin off
	persist_config off
	llm_failover {
		probe {
			when never
		}
		target first %[1]s {
			provider llamacpp
			model %[3]s
		}
		target second %[2]s {
			provider llamacpp
			model %[3]s
			tier 1
		}
		class default {
			%[4]s
		}
	}
}

http://:%[5]s {
	bind 127.0.0.1
	llm_proxy
}
`

// startProxy serves two base URLs as the targets "first" and "second", in that
// order, and returns its own origin. It sends no probes, so only a client's
// request can discover a fault.
func startProxy(t *testing.T, first, second, class string) string {
	t.Helper()
	port, config := freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
	must(t, os.WriteFile(config, fmt.Appendf(nil, caddyfile, first, second, model, class, port), 0o600))
	origin := "http://127.0.0.1:" + port
	start(t, nil, caddy, "run", "--config", config).untilServing(t, origin+"/v1/models")
	return origin
}

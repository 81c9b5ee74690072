//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const probedCaddyfile = `{
	admin off
	persist_config off
	llm_failover {
		probe {
			interval 500ms
		}
		hysteresis {
			dwell 1s
			ramp 0s
		}
		target first %[1]s {
			provider llamacpp
			apis %[5]s
			model %[3]s
			metrics %[6]s/metrics
		}
		target second %[2]s {
			model %[3]s
			tier 1
		}
		class default {
			ttft p95 2s
		}
	}
}

http://:%[4]s {
	bind 127.0.0.1
	llm_proxy
}
`

// A call that is not streamed has no first token to be late, so only probes can show that its target is frozen.
func TestProbesRescueACallFromAFrozenLlamaCpp(t *testing.T) {
	llama := findLlamaCpp(t)
	second := llama.start(t)
	for _, c := range wholeCalls {
		t.Run(c.name, func(t *testing.T) {
			first, port, config := llama.start(t), freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
			text := fmt.Appendf(nil, probedCaddyfile, first.url, second.url, model, port, c.name, strings.TrimSuffix(first.url, "/v1"))
			must(t, os.WriteFile(config, text, 0o600))
			proxy, origin := start(t, nil, caddy, "run", "--config", config), "http://127.0.0.1:"+port
			proxy.untilServing(t, origin+"/v1/models")
			c.wantRecital(t, origin, "first")

			first.signal(t, syscall.SIGSTOP)
			c.wantRecital(t, origin, "second").wantFailover(t)

			first.signal(t, syscall.SIGCONT)
			proxy.untilPrinted(t, `(in a row met the objective)`)
			c.wantRecital(t, origin, "first")
		})
	}
}

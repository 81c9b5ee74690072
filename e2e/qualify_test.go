//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

const qualifyCaddyfile = `{
	llm_failover {
		target own %s/v1 {
			provider llamacpp
			model chat %s
		}
		class default {
			%s
		}
	}
}
`

func TestQualifyFindsTheSlotsOfLlamaCpp(t *testing.T) {
	llama := findLlamaCpp(t)
	for _, slots := range []int{2, 3} {
		t.Run(strconv.Itoa(slots), func(t *testing.T) {
			t.Parallel()
			port, config := freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
			origin := "http://127.0.0.1:" + port
			start(t, nil, llama.program, "-m", llama.weights, "--alias", model, "--host", "127.0.0.1", "--port", port, "--parallel", strconv.Itoa(slots),
				"-c", "4096", "-t", "1", "--threads-http", "64", "--offline", "--cache-ram", "0", "--temp", "0").untilServing(t, origin+"/health")
			must(t, os.WriteFile(config, fmt.Appendf(nil, qualifyCaddyfile, origin, model, patient), 0o600))

			qualify := start(t, nil, caddy, "llm-failover", "qualify", "--config", config, "--yes", "--json",
				"--prompt-tokens", "4", "--output-tokens", "16", "--max-concurrency", "32")
			// A hundred real answers may take a busy machine any time, and the command bounds each of them.
			<-qualify.exited
			must(t, qualify.err)
			var report struct {
				Finding struct {
					Limit    string
					Capacity int
				}
			}
			// The commentary comes first, in the same file.
			_, text, _ := strings.Cut(qualify.output(t), "\n{\n")
			must(t, json.Unmarshal([]byte("{"+text), &report))
			if got := report.Finding; got.Limit != "slots" || got.Capacity != slots {
				t.Errorf("found %+v", got)
			}
		})
	}
}

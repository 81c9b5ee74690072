//go:build unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// untuned names two targets and their order, and leaves all else to the defaults.
const untuned = `{
	admin off
	persist_config off
	llm_failover {
		target first %[2]s {
			provider %[1]s
			model %[4]s
		}
		target second %[3]s {
			provider %[1]s
			model %[4]s
			tier 1
		}
	}
}

http://:%[5]s {
	bind 127.0.0.1
	llm_proxy
}
`

func startUntunedProxy(t *testing.T, provider string, first, second realServer) string {
	t.Helper()
	port, config := freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
	must(t, os.WriteFile(config, fmt.Appendf(nil, untuned, provider, first.url, second.url, model, port), 0o600))
	origin := "http://127.0.0.1:" + port
	start(t, nil, caddy, "run", "--config", config).untilServing(t, origin+"/v1/models")
	return origin
}

// check makes one call through an SDK, and names the target that answered it rightly.
type check func(ctx context.Context, origin string) (target string, err error)

func (c call) recites(ctx context.Context, origin string) (string, error) {
	got, err := c.send(ctx, origin, question{limit: recitalTokens})
	if err != nil {
		return "", fmt.Errorf("%s: %w", c.name, err)
	}
	if got.text != sim.Recite(recitalTokens) || !got.ended {
		return "", fmt.Errorf("%s: got %q (ended: %v)", c.name, got.text, got.ended)
	}
	return got.response.Header.Get("LLM-Target"), nil
}

func embeds(ctx context.Context, origin string) (string, error) {
	var a answer
	service := openai.NewEmbeddingService(openAIOptions(origin, &a)...)
	list, err := service.New(ctx, openai.EmbeddingNewParams{Model: model, Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String(prompt)}})
	if err != nil {
		return "", fmt.Errorf("embeddings: %w", err)
	}
	if len(list.Data) != 1 || len(list.Data[0].Embedding) == 0 {
		return "", errors.New("embeddings: no vector came")
	}
	return a.response.Header.Get("LLM-Target"), nil
}

func recitals(calls []call) (checks []check) {
	for _, c := range calls {
		checks = append(checks, c.recites)
	}
	return checks
}

var outages = map[string]os.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP}

var realServers = map[string]func(*testing.T) realServer{
	"ollama":   startOllama,
	"llamacpp": func(t *testing.T) realServer { return findLlamaCpp(t).start(t, "--embeddings", "--pooling", "mean") },
}

func TestAnAnswerUnderWaySurvivesWithNoClass(t *testing.T) {
	for provider, startServer := range realServers {
		for outage, signal := range outages {
			t.Run(provider+"/"+outage, func(t *testing.T) {
				first, second := startServer(t), startServer(t)
				origin := startUntunedProxy(t, provider, first, second)
				got, err := streamMessages(bounded(t), origin, question{limit: longAnswer, onFirstText: func() { first.signal(t, signal) }})
				if err != nil || got.text != sim.Recite(longAnswer) || !got.ended {
					t.Fatalf("got %q (ended: %v) and error %v, want %d words in order", got.text, got.ended, err, longAnswer)
				}
				if began := got.response.Header.Get("LLM-Target"); began != "first" {
					t.Errorf("the answer began at %q, so the outage did not strike it", began)
				}
			})
		}
	}
}

func TestEveryKindOfCallSurvivesWithNoClass(t *testing.T) {
	for provider, startServer := range realServers {
		for outage, signal := range outages {
			t.Run(provider+"/"+outage, func(t *testing.T) {
				first, second := startServer(t), startServer(t)
				// Each kind has a proxy of its own, so that no other kind finds the outage for it.
				kinds := map[string][]check{}
				for _, checks := range [][]check{recitals(streamedCalls), recitals(wholeCalls), {embeds}} {
					origin := startUntunedProxy(t, provider, first, second)
					kinds[origin] = checks
					for _, c := range checks {
						_, err := c(bounded(t), origin)
						must(t, err)
					}
				}

				first.signal(t, signal)
				var callers sync.WaitGroup
				ctx := bounded(t)
				for origin, checks := range kinds {
					for _, c := range checks {
						callers.Go(func() {
							if target, err := c(ctx, origin); err != nil || target != "second" {
								t.Errorf("answered by %q, with error %v", target, err)
							}
						})
					}
				}
				callers.Wait()
			})
		}
	}
}

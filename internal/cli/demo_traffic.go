package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/drill"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

const (
	demoPatience = 10 * time.Second
	batchSpacing = 500 * time.Millisecond
	promptTokens = 300
	answerTokens = 2
)

// chat makes one streamed call. Every failure is an Outcome.
func (s *demoStage) chat(ctx context.Context, number int, due time.Time) (outcome drill.Outcome) {
	response, err := s.post(ctx, chatModel, number, http.Header{})
	if err != nil {
		return outcome
	}
	defer response.Body.Close()
	outcome.Target = response.Header.Get("LLM-Target")
	var text string
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		data := strings.TrimPrefix(lines.Text(), "data: ")
		text += gjson.Get(data, "choices.0.delta.content").Str
		if text != "" && !outcome.Answered {
			outcome.Answered, outcome.FirstToken = true, time.Since(due)
		}
		if data == "[DONE]" {
			outcome.Complete = text == sim.Recite(answerTokens)
		}
	}
	return outcome
}

// sendBatches sends work that may wait, until ctx ends. Only the status page tells what became of it.
func (s *demoStage) sendBatches(ctx context.Context) {
	var senders sync.WaitGroup
	defer senders.Wait()
	for number := 0; drill.WaitUntil(ctx, time.Now().Add(batchSpacing)) == nil; number++ {
		senders.Go(func() {
			header := http.Header{"X-Workload": {"batch"}, "Prefer": {"respond-async"}}
			if response, err := s.post(ctx, batchModel, number, header); err == nil {
				_, _ = io.Copy(io.Discard, response.Body) // so that the proxy sees no hang-up
				response.Body.Close()
			}
		})
	}
}

// post asks for a stream. Each prompt starts with its number, which makes it a conversation of its own.
func (s *demoStage) post(ctx context.Context, model string, number int, header http.Header) (*http.Response, error) {
	body := fmt.Sprintf(`{"model":%q,"stream":true,"max_tokens":%d,"messages":[{"role":"user","content":"%d%s"}]}`,
		model, answerTokens, number, strings.Repeat(" and", promptTokens))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.proxy.URL()+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	request.Header.Set("Content-Type", "application/json")
	return s.client.Do(request)
}

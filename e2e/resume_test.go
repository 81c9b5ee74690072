//go:build unix

package e2e

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// longAnswer takes llama.cpp far longer than a kill takes to arrive.
const longAnswer = 200

// tally is a streamed answer with each chunk's id, and each usage that was reported.
type tally struct {
	answer
	ids    []string
	usages [][3]int64 // prompt, completion and total
}

func (a *tally) note(id string, usage *openai.CompletionUsage) {
	if a.ids = append(a.ids, id); usage.TotalTokens > 0 {
		a.usages = append(a.usages, [3]int64{usage.PromptTokens, usage.CompletionTokens, usage.TotalTokens})
	}
}

func tallyChat(ctx context.Context, origin string, q question) (a tally, err error) {
	service, params := openai.NewChatCompletionService(openAIOptions(origin, &a.answer)...), chatParams(q)
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := service.NewStreaming(ctx, params)
	for stream.Next() {
		chunk := stream.Current()
		if a.note(chunk.ID, &chunk.Usage); len(chunk.Choices) > 0 {
			a.addText(q, chunk.Choices[0].Delta.Content)
			a.ended = a.ended || chunk.Choices[0].FinishReason == "length"
		}
	}
	return a, errors.Join(stream.Err(), stream.Close())
}

func tallyCompletions(ctx context.Context, origin string, q question) (a tally, err error) {
	service, params := openai.NewCompletionService(openAIOptions(origin, &a.answer)...), completionParams(q)
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := service.NewStreaming(ctx, params)
	for stream.Next() {
		chunk := stream.Current()
		if a.note(chunk.ID, &chunk.Usage); len(chunk.Choices) > 0 {
			a.addText(q, chunk.Choices[0].Text)
			a.ended = a.ended || chunk.Choices[0].FinishReason == "length"
		}
	}
	return a, errors.Join(stream.Err(), stream.Close())
}

func (s realServer) report(t *testing.T, path string) string {
	t.Helper()
	server := instance{client: &http.Client{Timeout: patience}, origin: strings.TrimSuffix(s.url, "/v1")}
	return server.get(path).want(t, http.StatusOK, "").body
}

// generated is the server's own count of the tokens in its finished answers.
func (s realServer) generated(t *testing.T) int {
	t.Helper()
	match := regexp.MustCompile(`(?m)^llamacpp:tokens_predicted_total (\d+)$`).FindStringSubmatch(s.report(t, "/metrics"))
	if match == nil {
		t.Fatal("llama.cpp reports no count of tokens")
	}
	count, err := strconv.Atoi(match[1])
	must(t, err)
	return count
}

func TestResumeAfterLlamaCppIsKilled(t *testing.T) {
	llama := findLlamaCpp(t)
	for name, send := range map[string]func(context.Context, string, question) (tally, error){"chat": tallyChat, "completions": tallyCompletions} {
		t.Run(name, func(t *testing.T) {
			first, second := llama.start(t), llama.start(t)
			proxy := startProxy(t, first.url, second.url, patient)
			got, err := send(bounded(t), proxy, question{limit: longAnswer, onFirstText: func() { first.kill(t) }})
			if err != nil || got.text != sim.Recite(longAnswer) || !got.ended {
				t.Fatalf("got %q (ended: %v) and error %v, want %d words in order", got.text, got.ended, err, longAnswer)
			}
			if rest := second.generated(t); rest == 0 || rest >= longAnswer {
				t.Errorf("the second server wrote %d of %d tokens, so the kill did not fall mid-answer", rest, longAnswer)
			}
			if ids := slices.Compact(got.ids); len(ids) != 1 || ids[0] == "" {
				t.Errorf("the stream has the ids %q", ids)
			}

			direct, err := send(bounded(t), strings.TrimSuffix(second.url, "/v1"), question{limit: 1})
			must(t, err)
			input := direct.usages[0][0]
			if want := [][3]int64{{input, longAnswer, input + longAnswer}}; !slices.Equal(got.usages, want) {
				t.Errorf("the usage is %v, want %v", got.usages, want)
			}
		})
	}
}

// The SDKs' own accumulators read these streams.
func TestMessagesAndResponsesResumeAfterLlamaCppIsKilled(t *testing.T) {
	llama := findLlamaCpp(t)
	for name, send := range map[string]func(context.Context, string, question) (answer, error){"messages": streamMessages, "responses": streamResponses} {
		t.Run(name, func(t *testing.T) {
			first, second := llama.start(t), llama.start(t)
			got, err := send(bounded(t), startProxy(t, first.url, second.url, patient), question{limit: longAnswer, onFirstText: func() { first.kill(t) }})
			if err != nil || got.text != sim.Recite(longAnswer) || !got.ended {
				t.Fatalf("got %q (ended: %v) and error %v, want %d words in order", got.text, got.ended, err, longAnswer)
			}
			if rest := second.generated(t); rest == 0 || rest >= longAnswer {
				t.Errorf("the second server wrote %d of %d tokens, so the kill did not fall mid-answer", rest, longAnswer)
			}
		})
	}
}

func TestHoldAfterLlamaCppIsKilled(t *testing.T) {
	llama := findLlamaCpp(t)
	first, second := llama.start(t), llama.start(t)
	proxy := startProxy(t, first.url, second.url, patient+"\nmidstream hold")
	var got answer
	ctx, ended := bounded(t), make(chan error, 1)
	go func() {
		var err error
		got, err = streamMessages(ctx, proxy, question{limit: longAnswer})
		ended <- err
	}()

	// The client sees nothing yet, so only the server can tell that it has begun.
	first.until(t, "the answer to be under way", func(context.Context) bool {
		return gjson.Get(first.report(t, "/slots"), "#(is_processing==true).next_token.0.n_decoded").Int() >= 20
	})
	first.kill(t)
	if err := <-ended; err != nil || got.text != sim.Recite(longAnswer) || !got.ended {
		t.Fatalf("got %q (ended: %v) and error %v, want %d words in order", got.text, got.ended, err, longAnswer)
	}
	got.wantFailover(t)
	if from, wrote := got.response.Header.Get("LLM-Target"), second.generated(t); from != "second" || wrote != longAnswer {
		t.Errorf("%q answered and the second server wrote %d tokens, so the kill did not fall mid-answer", from, wrote)
	}
}

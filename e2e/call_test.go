//go:build unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

const (
	prompt        = "Hello"
	recitalTokens = 30
	clientKey     = "the-clients-own-key"
)

// question is a request in no API's terms.
type question struct {
	limit int64
	// tool, if set, is the name of a function that the model may call.
	tool string
	// onFirstText, if set, runs when a stream yields its first text.
	onFirstText func()
}

// answer is what an SDK gave its caller, up to any error.
type answer struct {
	text, tool, arguments string
	// ended is set by a finish reason, or by the API's equivalent.
	ended    bool
	response *http.Response
}

func (a *answer) addText(q question, text string) {
	if a.text == "" && text != "" && q.onFirstText != nil {
		q.onFirstText()
	}
	a.text += text
}

// call is one way to ask through an official SDK, with its retries off.
type call struct {
	name string
	send func(ctx context.Context, origin string, q question) (answer, error)
}

var (
	streamedToolCalls = []call{{"chat stream", streamChat}, {"responses stream", streamResponses}, {"messages stream", streamMessages}}
	wholeCalls        = []call{{"chat", askChat}, {"responses", askResponses}, {"messages", askMessages}}
	toolCalls         = slices.Concat(streamedToolCalls, wholeCalls)
	streamedCalls     = slices.Concat(streamedToolCalls, []call{{"completions stream", streamCompletions}})
	calls             = slices.Concat(streamedCalls, wholeCalls)
)

// wantRecital asks for a short answer and requires all of it, from one target.
func (c call) wantRecital(t *testing.T, origin, target string) *answer {
	t.Helper()
	got, err := c.send(bounded(t), origin, question{limit: recitalTokens})
	if err != nil || got.text != sim.Recite(recitalTokens) || !got.ended {
		t.Fatalf("%s: got %q (ended: %v) and error %v, want all of %q", c.name, got.text, got.ended, err, sim.Recite(recitalTokens))
	}
	if from := got.response.Header.Get("LLM-Target"); from != target {
		t.Fatalf("%s: answered by %q, want %q", c.name, from, target)
	}
	return &got
}

func (a *answer) wantFailover(t *testing.T) {
	t.Helper()
	header := a.response.Header.Get("LLM-Attempts")
	if attempts, err := strconv.Atoi(header); err != nil || attempts < 2 {
		t.Errorf("LLM-Attempts is %q, so the faulty target was not tried first", header)
	}
}

// wantCutError requires the proxy's own error, not a parser's or a transport's.
func wantCutError(t *testing.T, err error) {
	t.Helper()
	raised := fmt.Sprint(err)
	if fromAnthropic, ok := errors.AsType[*anthropic.Error](err); ok {
		raised = fromAnthropic.RawJSON() // its message leaves the code out
	}
	if !strings.Contains(raised, `"upstream_cut"`) {
		t.Errorf("the SDK raised %s, want the code upstream_cut", raised)
	}
}

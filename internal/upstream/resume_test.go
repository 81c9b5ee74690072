package upstream

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

var prefills = config.Endpoint{Resume: "prefill"}

func resumableCall(t *testing.T, api *wire.API, body string) Call {
	call := callOf(t, api, body)
	call.Transcript = wire.NewTranscript(call.Request, wire.ResumePrefill)
	return call
}

// continuing asks for the rest of a broken answer to a call.
func continuing(call Call, broken *Answer) Call {
	call.Transcript, call.Request = broken.Transcript.Continue(call.Request, wire.ResumePrefill)
	return call
}

// counts continues " 1 2 3 …" up to the request's limit, and breaks off after so many tokens.
func counts(name string, breakAfter int) http.HandlerFunc {
	const promptTokens = 7
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		had, limit := len(strings.Fields(gjson.GetBytes(body, "messages.1.content").Str)), int(gjson.GetBytes(body, "max_tokens").Int())
		send := func(chunk string) {
			flush(w, events(fmt.Sprintf(`{"id":%q,"created":%d,"model":%[1]q,`, name, len(name))+chunk[1:]))
		}
		send(`{"choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}`)
		for i := range limit {
			if i == breakAfter {
				return
			}
			send(delta(fmt.Sprint(" ", had+i+1)))
		}
		send(finish)
		send(fmt.Sprintf(`{"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}`, promptTokens+had, limit, promptTokens+had+limit))
		flush(w, events(done))
	}
}

const countToEight = `{"model":"m","stream":true,"max_tokens":8,"messages":[{"role":"user","content":"count"}]}`

func wantOneStream(t *testing.T, stream string) {
	t.Helper()
	for _, field := range []string{"id", "created", "model"} {
		equal(t, "values of "+field, len(slices.Compact(values(stream, field))), 1)
	}
	if roles := values(stream, "choices.0.delta.role"); len(roles) > 1 {
		t.Errorf("%d chunks name a role", len(roles))
	}
	equal(t, "finishes", len(values(stream, "choices.0.finish_reason")), 1)
	equal(t, "errors", len(values(stream, "error")), 0)
	equal(t, "ends with [DONE]", strings.HasSuffix(stream, events(done)), true)
}

func TestAnswerIsContinuedTwiceAndInParallel(t *testing.T) {
	original, stream := resumableCall(t, wire.Chat, countToEight), ""
	call, broken := original, (*Answer)(nil)
	for _, name := range []string{"first", "second"} {
		answer := mustSend(t, serve(t, prefills, counts(name, 3)), call)
		stream += drain(t, answer)
		equal(t, "our error is withheld", strings.Contains(string(answer.Withheld), "upstream_cut"), true)
		equal(t, "the result", answer.Outcome().Result, admission.Failed)
		call, broken = continuing(original, answer), answer
	}
	last := serve(t, prefills, counts("the third", -1))
	var attempts sync.WaitGroup
	for range 4 {
		attempts.Go(func() {
			answer, failure := last.Send(t.Context(), continuing(original, broken))
			if failure != nil {
				t.Error(failure)
				return
			}
			whole := stream + drain(t, answer)
			wantOneStream(t, whole)
			equal(t, "the text", textOf(whole), " 1 2 3 4 5 6 7 8")
			equal(t, "the usage", strings.Join(values(whole, "usage"), ""), `{"prompt_tokens":7,"completion_tokens":8,"total_tokens":15}`)
			equal(t, "the target's own usage", answer.Usage, wire.Usage{Input: 13, Output: 2})
		})
	}
	attempts.Wait()
}

func TestErrorIsWithheldOnlyIfTheAnswerCanGoOn(t *testing.T) {
	for name, c := range map[string]struct {
		after    []string
		withheld bool
	}{
		"cut":            {nil, true},
		"target's error": {[]string{`{"error":{"message":"x","type":"server_error"}}`}, true},
		"content policy": {[]string{`{"error":{"message":"x","code":"content_filter"}}`}, false},
		"limit spent":    {slices.Repeat([]string{delta("a")}, 7), false},
		"reasoning":      {[]string{`{"choices":[{"index":0,"delta":{"reasoning":"hm"}}]}`}, false},
		"after the end":  {[]string{finish, `{"error":{"message":"x"}}`}, false},
	} {
		t.Run(name, func(t *testing.T) {
			client := serve(t, prefills, streams(events(append([]string{delta("a")}, c.after...)...)))
			answer := mustSend(t, client, resumableCall(t, wire.Chat, countToEight))
			equal(t, "an error in the stream", len(values(drain(t, answer), "error")) == 1, !c.withheld)
			equal(t, "an error withheld", len(values(string(answer.Withheld), "error")) == 1, c.withheld)
		})
	}
}

func TestOnlyTheTargetsSilenceIsContinued(t *testing.T) {
	client := serve(t, prefills, hangs(events(delta("a"))))
	for _, cause := range []error{context.Canceled, context.DeadlineExceeded, nil} {
		ctx, cancel := context.WithCancelCause(t.Context())
		defer cancel(nil)
		answer, failure := client.Send(ctx, resumableCall(t, wire.Chat, countToEight))
		if failure != nil {
			t.Fatal(failure)
		}
		if cause != nil {
			cancel(cause)
		} else {
			answer.relay.call.StallTimeout = time.Millisecond
		}
		equal(t, fmt.Sprint("an error in the stream after ", cause), len(values(drain(t, answer), "error")) == 1, cause != nil)
		equal(t, fmt.Sprint("withheld after ", cause), answer.Withheld != nil, cause == nil)
	}
}

func TestContinuationThatDoesNotBeginIsAFailure(t *testing.T) {
	call := resumableCall(t, wire.Chat, countToEight)
	broken := mustSend(t, serve(t, prefills, counts("first", 3)), call)
	drain(t, broken)
	for name, c := range map[string]struct {
		client *Client
		result admission.Result
	}{
		"refuses the prefill": {serve(t, prefills, answers(http.StatusBadRequest, `{"error":{"message":"the last role must be user"}}`)), admission.Skipped},
		"starts to reason":    {serve(t, prefills, streams(events(`{"choices":[{"index":0,"delta":{"reasoning":"hm"}}]}`))), admission.Skipped},
		"refuses it with 500": {serve(t, prefills, answers(http.StatusInternalServerError, `{"error":{"message":"no prefill here"}}`)), admission.Skipped},
		"starts again":        {serve(t, prefills, hangs(events(delta(" 1"), delta(" 2"), delta(" 3")))), admission.Skipped},
		"has nothing to add":  {serve(t, prefills, streams(events(finish, done))), admission.Skipped},
		"breaks at once":      {serve(t, prefills, counts("second", 0)), admission.Failed},
		"is overloaded":       {serve(t, prefills, answers(http.StatusServiceUnavailable, "{}")), admission.Failed},
	} {
		failure := mustFail(t, c.client, continuing(call, broken))
		equal(t, name+": the result", failure.Outcome().Result, c.result)
		equal(t, name+": blames the request", failure.Cause == wire.Rejected, false)
	}
}

//go:build unix

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

var everyCall = slices.Concat(calls, []call{{"completions", askCompletions}})

// startStranded returns a proxy whose targets are all down.
func startStranded(t *testing.T, step string) string {
	down := startRegion(t, "", sim.Fault{Kind: sim.Status, Status: http.StatusServiceUnavailable})
	return startProxy(t, down.URL(), down.URL(), patient+"\ndegrade {\n"+step+"\n}")
}

func TestSDKsParseAReply(t *testing.T) {
	const text = "Busy: \"}],\"x\":1} \\n \\u0041 %s </script><b>&amp; {env.HOME} {llm.model}\n\ndata: [DONE]\n\nevent: error\n\tcafé 忙 🙂\u2028\x1b[31m."
	proxy := startStranded(t, "reply `"+text+"`")
	for _, c := range everyCall {
		t.Run(c.name, func(t *testing.T) {
			got, err := c.send(bounded(t), proxy, question{limit: 100})
			if err != nil || got.text != text || !got.ended {
				t.Fatalf("got %q (ended: %v) and error %v, want all of %q", got.text, got.ended, err, text)
			}
			if steps := got.response.Header.Get("LLM-Degraded"); steps != "reply" {
				t.Errorf("LLM-Degraded is %q", steps)
			}
		})
	}
}

func TestSDKsRaiseOnReject(t *testing.T) {
	proxy := startStranded(t, "reject")
	for _, c := range everyCall {
		t.Run(c.name, func(t *testing.T) {
			got, err := c.send(bounded(t), proxy, question{limit: 100})
			var status int
			var code string
			if raised, ok := errors.AsType[*openai.Error](err); ok {
				status, code = raised.StatusCode, raised.Code
			} else if raised, ok := errors.AsType[*anthropic.Error](err); ok {
				status, code = raised.StatusCode, gjson.Get(raised.RawJSON(), "error.code").Str
			}
			if status != http.StatusServiceUnavailable || code != "service_degraded" || got.text != "" {
				t.Fatalf("got %q and error %v, want the SDK's own error for 503 service_degraded", got.text, err)
			}
			if header := got.response.Header; header.Get("Retry-After") == "" || header.Get("LLM-Degraded") != "reject" {
				t.Errorf("the headers are %v", header)
			}
		})
	}
}

// startTap relays to a base URL, and keeps the latest body that it passed on.
func startTap(t *testing.T, base string) (string, *atomic.Pointer[string]) {
	origin, err := url.Parse(strings.TrimSuffix(base, "/v1"))
	must(t, err)
	latest, relay := new(atomic.Pointer[string]), httputil.NewSingleHostReverseProxy(origin)
	relay.Transport = &http.Transport{DisableKeepAlives: true}
	tap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			t.Error(err)
		}
		latest.Store(new(string(body)))
		r.Body = io.NopCloser(bytes.NewReader(body))
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(tap.Close)
	return tap.URL + "/v1", latest
}

// toolHistories give a body around its history, and one exchange with a tool call by its id and question.
var toolHistories = []struct{ path, body, exchange, text string }{
	{
		"/chat/completions",
		`{"model":"tiny","max_tokens":60,"messages":[{"role":"system","content":"Be brief."},%s{"role":"user","content":"Hello"}]}`,
		`{"role":"user","content":%[2]q},
		{"role":"assistant","content":null,"tool_calls":[{"id":%[1]q,"type":"function","function":{"name":"spell","arguments":"{}"}}]},
		{"role":"tool","tool_call_id":%[1]q,"content":"done"},{"role":"assistant","content":"Done."},`,
		"choices.0.message.content",
	}, {
		"/responses",
		`{"model":"tiny","max_output_tokens":60,"instructions":"Be brief.","input":[%s{"role":"user","content":"Hello"}]}`,
		`{"role":"user","content":%[2]q},{"type":"function_call","call_id":%[1]q,"name":"spell","arguments":"{}"},
		{"type":"function_call_output","call_id":%[1]q,"output":"done"},
		{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Done."}]},`,
		"output.0.content.0.text",
	}, {
		"/messages",
		`{"model":"tiny","max_tokens":60,"system":"Be brief.","messages":[%s{"role":"user","content":"Hello"}]}`,
		`{"role":"user","content":%[2]q},{"role":"assistant","content":[{"type":"tool_use","id":%[1]q,"name":"spell","input":{}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":%[1]q,"content":"done"}]},{"role":"assistant","content":"Done."},`,
		"content.0.text",
	},
}

func TestLlamaCppAcceptsCappedAndTrimmedRequests(t *testing.T) {
	const (
		capped = 16
		// No server meets the objective, so the class is degraded once the proxy has timed a few answers.
		class = "total p95 1ms\n hedge off\n degrade {\n cap_output %d\n trim_context 250\n objective total p95 10m\n }"
	)
	llama := findLlamaCpp(t).start(t)
	tap, sent := startTap(t, llama.url)
	proxy := &instance{client: &http.Client{Timeout: patience}, origin: startProxy(t, tap, tap, fmt.Sprintf(class, capped))}
	post := func(base, path, body string) exchange { return proxy.do(http.MethodPost, base+path, body, "") }
	llama.until(t, "degraded service", func(ctx context.Context) bool {
		got, err := askChat(ctx, proxy.origin, question{limit: capped + 1})
		must(t, err)
		return strings.Contains(got.response.Header.Get("LLM-Degraded"), "cap_output")
	})

	for _, c := range everyCall {
		t.Run("capped "+c.name, func(t *testing.T) {
			if got, err := c.send(bounded(t), proxy.origin, question{limit: 60}); err != nil || got.text != sim.Recite(capped) || !got.ended {
				t.Errorf("got %q (ended: %v) and error %v, want %q", got.text, got.ended, err, sim.Recite(capped))
			}
		})
	}

	for path, input := range map[string]string{"/chat/completions": `"messages":[{"role":"user","content":"Hello"}]`, "/completions": `"prompt":"Hello"`} {
		for _, limits := range []string{`"n_predict":60`, `"max_tokens":5,"n_predict":60`, `"max_tokens":60,"n_predict":-1`, `"n\u005fpredict":60`} {
			t.Run("n_predict "+path+" "+limits, func(t *testing.T) {
				got := post(proxy.origin+"/v1", path, `{"model":"tiny",`+limits+","+input+"}").want(t, http.StatusOK, "")
				if tokens := gjson.Get(got.body, "usage.completion_tokens").Int(); tokens < 1 || tokens > capped {
					t.Errorf("%s gave %d tokens", *sent.Load(), tokens)
				}
			})
		}
	}

	for _, api := range toolHistories {
		t.Run("trimmed "+api.path, func(t *testing.T) {
			const exchanges = 60
			var history strings.Builder
			for n := range exchanges {
				fmt.Fprintf(&history, api.exchange, fmt.Sprintf("call_%02d", n), strings.Repeat("Spell it. ", 20))
			}
			body := fmt.Sprintf(api.body, history.String())
			post(llama.url, api.path, body).want(t, http.StatusBadRequest, "context size")

			got := post(proxy.origin+"/v1", api.path, body).want(t, http.StatusOK, "")
			if steps := got.header.Get("LLM-Degraded"); gjson.Get(got.body, api.text).Str != sim.Recite(capped) || !strings.Contains(steps, "trim_context") {
				t.Errorf("got %s after the steps %q", got.body, steps)
			}
			trimmed := *sent.Load()
			for n := range exchanges {
				// An id stands in the call and in its result.
				if uses := strings.Count(trimmed, fmt.Sprintf("call_%02d", n)); uses != 2 && (uses != 0 || n == exchanges-1) {
					t.Errorf("call %d stands %d times in %s", n, uses, trimmed)
				}
			}
			if !strings.Contains(trimmed, "Be brief.") || !strings.Contains(trimmed, "Hello") {
				t.Errorf("the system text or the current turn is missing from %s", trimmed)
			}
		})
	}
}

func completionParams(q question) openai.CompletionNewParams {
	return openai.CompletionNewParams{
		Model: model, Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String(prompt)}, MaxTokens: openai.Int(q.limit),
	}
}

func askCompletions(ctx context.Context, origin string, q question) (a answer, err error) {
	service := openai.NewCompletionService(openAIOptions(origin, &a)...)
	completion, err := service.New(ctx, completionParams(q))
	if err == nil && len(completion.Choices) > 0 {
		a.text, a.ended = completion.Choices[0].Text, completion.Choices[0].FinishReason != ""
	}
	return a, err
}

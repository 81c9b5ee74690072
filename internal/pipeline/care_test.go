package pipeline_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

const (
	messagesPath  = "/v1/messages"
	withFallbacks = `{"model":"m","max_tokens":9000,"fallbacks":[{"model":"other","max_tokens":64000}],"messages":[]}`
)

func TestFallbacksCannotGetRoundATenantsModels(t *testing.T) {
	a := newTarget(t, answers(http.StatusOK, "{}"))
	p := startProxy(t, a.block("a"), "tenant held {\nkey held-key-0123456789\nmodels m\n}", "tenant free {\nkey free-key-0123456789\n}")
	for _, path := range []string{messagesPath, chatPath} {
		p.post(path, withFallbacks, "X-Api-Key", "held-key-0123456789").fails(http.StatusForbidden, "reroute_forbidden")
	}
	wantRequests(t, a, 0)
	p.post(messagesPath, withFallbacks, "X-Api-Key", "free-key-0123456789").from("a", 1)
}

// shrunkAt serves m only in degraded form, as the model small.
func shrunkAt(t *testing.T, step string) (*proxy, *target) {
	a, small := newTarget(t, resets), newTarget(t, answers(http.StatusOK, "{}"))
	return startProxy(t, a.block("a"), small.block("small", "model small"), classBlock("default", ladder(step, "model m small"))), small
}

func TestACapCoversFallbacks(t *testing.T) {
	p, small := shrunkAt(t, "cap_output 100")
	p.post(messagesPath, withFallbacks).has("LLM-Degraded", "cap_output, model")
	if got := lastBody(small).Get("[max_tokens,fallbacks.0.max_tokens]").Raw; got != "[100,100]" {
		t.Errorf("the limits sent are %s", got)
	}
}

func TestATrimmedConversationLosesItsThinking(t *testing.T) {
	const exchange = `{"role":"user","content":"q"},{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"c2ln"},{"type":"text","text":"a"}]},`
	a := newTarget(t, answers(http.StatusOK, "{}"))
	a.set(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); gjson.GetBytes(body, "model").Str == "m" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, "{}")
	})
	p := startProxy(t, a.block("a", "model m", "model small"), classBlock("default", ladder("trim_context 100", "model m small")))
	p.post(messagesPath, `{"model":"m","messages":[`+strings.Repeat(exchange, 20)+`{"role":"user","content":"q"}]}`).has("LLM-Degraded", "trim_context, model")
	if sent := lastBody(a).Raw; strings.Contains(sent, "thinking") || !strings.Contains(sent, `"text":"a"`) {
		t.Errorf("the target got %s", sent)
	}
}

func TestARepeatedLimitIsRefused(t *testing.T) {
	a := newTarget(t, resets)
	startProxy(t, a.block("a")).post(chatPath, `{`+strings.Repeat(`"max_tokens":999,`, 100_000)+`"model":"m"}`).fails(http.StatusBadRequest, "ambiguous_field")
	wantRequests(t, a, 0)
}

func TestBackgroundWorkGetsNoBackupAndItsIDAtOnce(t *testing.T) {
	created := typed("response.created", `,"response":{"id":"resp_1","status":"queued","background":true}`)
	const request = `{"model":"m","stream":true,"background":true,"input":"hi"}`
	for _, midstream := range []string{"resume", "hold"} {
		t.Run(midstream, func(t *testing.T) {
			a, b := newTarget(t, after(500*time.Millisecond, streamsThenHangs(created))), newTarget(t, streams(shapes["responses"].stream("b")))
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "ttft p95 100ms", "midstream "+midstream))
			p.wantOpening("/v1/responses", request, created)
			wantRequests(t, b, 0)

			p.post("/v1/responses", strings.Replace(request, `"background":true,`, "", 1)).from("b", 2)
		})
	}
}

func TestALimitOnFastLeavesStandardRequests(t *testing.T) {
	for _, tier := range []string{`"speed":"fast"`, `"service_tier":"flex"`} {
		t.Run(tier, func(t *testing.T) {
			a, b := newTarget(t, answers(http.StatusTooManyRequests, errorBody("rate_limit_error", "too fast"), "Retry-After", "60")), newTarget(t, answers(http.StatusOK, "{}"))
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
			special := `{"model":"m",` + tier + `}`
			p.post(messagesPath, special).from("b", 2)
			a.set(answers(http.StatusOK, "{}"))
			p.post(messagesPath, plainBody).from("a", 1)
			p.post(messagesPath, special).from("b", 1)
		})
	}
}

func TestAPlaceholderSignatureHoldsNoConversation(t *testing.T) {
	const thinking = `{"type":"thinking","thinking":"hm","signature":"0f1e2d3c4b5a69788796a5b4c3d2e1f0"}`
	a, b := newTarget(t, answers(http.StatusOK, `{"content":[`+thinking+`]}`)), newTarget(t, answers(http.StatusOK, "{}"))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
	p.post(messagesPath, plainBody).from("a", 1)
	a.set(answers(http.StatusServiceUnavailable, "{}"))
	next := `{"model":"m","messages":[{"role":"assistant","content":[` + thinking + `]}]}`
	p.post(messagesPath, next).from("b", 2)
	if got := lastBody(b).Raw; got != next {
		t.Errorf("b got %s", got)
	}
}

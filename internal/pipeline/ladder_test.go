package pipeline_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

var isDown = answers(http.StatusInternalServerError, errorBody("down", "down"))

func ladder(steps ...string) string { return "degrade {\n" + strings.Join(steps, "\n") + "\n}" }

func lastBody(s *target) gjson.Result {
	seen := s.seen()
	return gjson.Parse(seen[len(seen)-1].body)
}

func longChat() string {
	old := fmt.Sprintf(`{"role":"user","content":%q},{"role":"assistant","content":"ok"},`, strings.Repeat("old ", 500))
	return `{"model":"m","stream":true,"messages":[{"role":"system","content":"rules"},` + old + `{"role":"user","content":"now"}]}`
}

func TestNormalServiceIsUntouched(t *testing.T) {
	a, b := newTarget(t, isDown), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "ttft p95 9s", ladder("cap_output 5", "trim_context 50", "reject")))
	p.post(chatPath, longChat()).from("b", 2).has("LLM-Degraded", "")
	if got := b.seen()[0].body; got != longChat() {
		t.Errorf("b got %s", got)
	}
}

func TestAnotherModelGetsTheCappedAndTrimmedRequestInItsOwnField(t *testing.T) {
	a, b := newTarget(t, isDown), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "model small their-small", "cap_field max_completion_tokens"),
		classBlock("default", "ttft p95 9s", ladder("cap_output 20", "trim_context 100", "model m small", "reject")))
	p.post(chatPath, longChat()).has("LLM-Target", "b").has("LLM-Degraded", "cap_output, trim_context, model").is(wholeStream("b"))
	if got := lastBody(b).Get("[model,max_completion_tokens,max_tokens,messages.#.content]").Raw; got != `["their-small",20,["rules","now"]]` {
		t.Errorf("b got %s", lastBody(b).Raw)
	}
	// A step that changes nothing is not reported.
	p.post(chatPath, `{"model":"m","stream":true,"max_tokens":7,"messages":[]}`).has("LLM-Degraded", "model")
	p.post(chatPath, `{"model":"m","stream":true,"max_completion_tokens":7,"messages":[]}`).has("LLM-Degraded", "model")
}

func TestAnEmbeddingIsNeverSwappedOrFaked(t *testing.T) {
	a, b := newTarget(t, isDown), newTarget(t, answers(http.StatusOK, `{"data":[]}`))
	p := startProxy(t, a.block("a"), b.block("b", "model small"), classBlock("default", "ttft p95 9s", ladder("cap_output 20", "model m small", "reply busy")))
	p.post("/v1/embeddings", `{"model":"m","input":"x"}`).fails(http.StatusInternalServerError, "down").has("LLM-Degraded", "")
	wantRequests(t, b, 0)
}

func TestAReplyIsTextInTheCallersAPI(t *testing.T) {
	const text = `Busy "now" {env.HOME} <b>\n`
	a := newTarget(t, isDown)
	p := startProxy(t, a.block("a", "apis chat completions responses messages"), classBlock("default", "ttft p95 9s", ladder("cap_output 20", "reply `"+text+"`", "reject")))
	for path, at := range map[string]string{
		chatPath: "choices.0.message.content", "/v1/completions": "choices.0.text", "/v1/responses": "output.0.content.0.text", "/v1/messages": "content.0.text",
	} {
		p.post(path, plainBody).holds(at, text).holds("model", "m").has("LLM-Degraded", "reply").has("LLM-Target", "")
		p.post(path, streamBody).has("Content-Type", "text/event-stream").has("LLM-Degraded", "reply")
	}
	// Plain text would break a caller that asked for a schema.
	p.post(chatPath, `{"model":"m","response_format":{"type":"json_object"}}`).
		fails(http.StatusServiceUnavailable, "service_degraded").has("LLM-Degraded", "reject").has("Retry-After", "5")
}

func TestARequestsOwnFaultIsNeverDegraded(t *testing.T) {
	a := newTarget(t, answers(http.StatusBadRequest, errorBody("context_length_exceeded", "too long")))
	p := startProxy(t, a.block("a"), classBlock("default", "ttft p95 9s", ladder("reply busy")))
	p.chat().fails(http.StatusBadRequest, "context_length_exceeded")
	p.post(chatPath, `{"model":"unknown"}`).fails(http.StatusNotFound, "model_not_found")
	a.set(answers(http.StatusBadRequest, errorBody("invalid", "no")))
	p.chat().fails(http.StatusBadRequest, "invalid")
}

func TestALooserObjectiveAdmitsASlowTarget(t *testing.T) {
	a := newTarget(t, func(w http.ResponseWriter, _ *http.Request) {
		<-time.After(60 * time.Millisecond)
		send(w, wholeStream("a"))
	})
	p := startProxy(t, a.block("a"), classBlock("default", "ttft p95 20ms", ladder("objective ttft p95 20s", "reject")))
	var last reply
	eventually(t, "a is excluded as slow", func() bool {
		last = p.chat().from("a", 1)
		return last.header.Get("LLM-Degraded") == "objective"
	})
	p.record(last).holds("objectives.#.[limit_ms,met]", `[[20,false],[20000,true]]`)
}

func TestAClassEntersAndLeavesDegradedServiceSlowly(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	p := startProxy(t, a.block("a"), classBlock("default", "ttft p95 9s", "hysteresis {\ndwell 2s\nrecover 3\n}", ladder("cap_output 20", "reject")))
	shortOf := func(requests int) {
		p.ask(http.MethodPost, "/llm_failover/targets/a/drain", "")
		for range requests {
			p.chat().fails(http.StatusServiceUnavailable, "service_degraded")
		}
		p.ask(http.MethodDelete, "/llm_failover/targets/a/drain", "")
	}
	shortOf(1)
	p.chat().from("a", 1).has("LLM-Degraded", "")

	shortOf(3)
	p.chat().from("a", 1).has("LLM-Degraded", "cap_output")
	p.status().holds("degraded.#.class", `["default"]`)
	eventually(t, "service is normal again", func() bool { return p.chat().from("a", 1).header.Get("LLM-Degraded") == "" })
	if log := p.log(); strings.Count(log, `"msg":"degraded"`) != 1 || strings.Count(log, `"msg":"restored"`) != 1 {
		t.Error("the log does not show one entry and one exit")
	}
}

func TestTheLowerPriorityIsShedFirst(t *testing.T) {
	a := newTarget(t, streamsThenHangs(delta("a")))
	p := startSite(t, "@low header X-Low 1\nllm_proxy {\nclassify @low low\n}", noProbes+a.block("a", "capacity 4")+
		classBlock("default", "priority 9", "ttft p95 9s", ladder("reject"))+classBlock("low", "ttft p95 50ms", ladder("reject")))
	p.hold(2)
	p.chat("X-Low", "1").fails(http.StatusServiceUnavailable, "service_degraded")
	p.hold(2)
	wantRequests(t, a, 4)
}

// hold opens streams that last until the test ends.
func (p *proxy) hold(streams int) {
	p.t.Helper()
	for range streams {
		response, err := p.open(p.t.Context(), http.MethodPost, chatPath, strings.NewReader(streamBody))
		if err != nil || response.StatusCode != http.StatusOK {
			p.t.Fatalf("opening a stream: %v, %v", response, err)
		}
		p.t.Cleanup(func() { _ = response.Body.Close() })
	}
}

// record waits for the timeline of a request, which is written after its response.
func (p *proxy) record(of reply) (record reply) {
	p.t.Helper()
	eventually(p.t, "the request is recorded", func() bool {
		record = p.ask(http.MethodGet, "/llm_failover/requests/"+of.header.Get("LLM-Request-Id"), "")
		return record.status == http.StatusOK
	})
	return record
}

func TestAnotherModelIsSoughtOnlyWhereTheRequestMayGo(t *testing.T) {
	us, eu, near := newTarget(t, isDown), newTarget(t, streams(wholeStream("eu"))), newTarget(t, streams(wholeStream("near")))
	p := startProxy(t, us.block("us", "region us"), eu.block("eu", "region eu", "model small"), near.block("near", "region us", "tier 1", "model small"),
		classBlock("default", "ttft p95 9s", ladder("model m small", "reject")))
	p.chat("X-Failover", "same-region").has("LLM-Target", "near")
	p.chat("X-Failover", "none").fails(http.StatusServiceUnavailable, "service_degraded")
	wantRequests(t, eu, 0)
	p.chat().has("LLM-Target", "eu")
}

func TestOneTargetsObjectionDoesNotEndTheLadder(t *testing.T) {
	objects := answers(http.StatusBadRequest, errorBody("invalid", "no images"))
	t.Run("a lesser model's", func(t *testing.T) {
		p := startProxy(t, newTarget(t, isDown).block("a"), newTarget(t, objects).block("b", "model small"),
			classBlock("default", "ttft p95 9s", ladder("model m small", "reply busy")))
		p.chat().has("LLM-Degraded", "reply")
	})
	t.Run("a small window's, while a larger one is down", func(t *testing.T) {
		small := newTarget(t, answers(http.StatusBadRequest, errorBody("context_length_exceeded", "too long")))
		p := startProxy(t, small.block("a", "model m {\ncontext_window 1000\n}"), newTarget(t, isDown).block("b", "tier 1", "model m {\ncontext_window 9000\n}"),
			classBlock("default", "ttft p95 9s", ladder("reply busy")))
		p.chat().has("LLM-Degraded", "reply")
	})
}

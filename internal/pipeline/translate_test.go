package pipeline_test

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

const (
	translatedMessagesPath, translatedResponsesPath = "/v1/messages", "/v1/responses"

	chatOnly, messagesOnly = "apis chat\ntranslate", "apis messages\ntranslate"

	claudeHello = `{"id":"msg_1","type":"message","role":"assistant","model":"claude","content":[{"type":"text","text":"Hello"}],"stop_reason":"end_turn",` +
		`"usage":{"input_tokens":3,"cache_read_input_tokens":8,"output_tokens":2}}`
	chatHello = `{"choices":[{"index":0,"message":{"role":"assistant","content":"Hello"},"finish_reason":"stop"}],"usage":{"prompt_tokens":11,"completion_tokens":2}}`
)

func claudeEvents(data ...string) (events string) {
	for _, one := range data {
		events += "event: " + gjson.Get(one, "type").Str + "\ndata: " + one + "\n\n"
	}
	return events
}

var (
	claudeOpens = claudeEvents(`{"type":"message_start","message":{"id":"msg_1","model":"claude","usage":{"input_tokens":11}}}`,
		`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`)
	claudeCloses = claudeEvents(`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":2}}`, `{"type":"message_stop"}`)
)

func claudeSays(text string) string {
	return claudeEvents(fmt.Sprintf(`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":%q}}`, text))
}

func bodyWith(body, members string) string {
	return strings.TrimSuffix(body, "}") + "," + members + "}"
}

// eventsAt joins what each event of a stream has at a path.
func (r reply) eventsAt(path, want string) reply {
	r.t.Helper()
	got := ""
	for line := range strings.Lines(r.body) {
		if data, found := strings.CutPrefix(line, "data: "); found {
			got += gjson.Get(data, path).String()
		}
	}
	if got != want {
		r.t.Errorf("the events have %q at %s, want %q, in\n%s", got, path, want, r.body)
	}
	return r
}

func wantSent(t *testing.T, s *target, path, want string) {
	t.Helper()
	seen := s.seen()
	if len(seen) == 0 {
		t.Fatal("the target got no request")
	}
	if body := seen[len(seen)-1].body; gjson.Get(body, path).Raw != want {
		t.Errorf("%s is %s, want %s, in %.600s", path, gjson.Get(body, path).Raw, want, body)
	}
}

func TestAChatCallerFallsBackToMessages(t *testing.T) {
	a, b := newTarget(t, streams(wholeStream("native"))), newTarget(t, streams(claudeOpens+claudeSays("Hello")+claudeCloses))
	p := startProxy(t, a.block("a", chatOnly), b.block("b", "provider anthropic", "api_key the-targets-key", "model m claude", "translate", "tier 1"))

	odd := bodyWith(streamBody, ` "novel" : 1.0`)
	p.post(chatPath, odd).from("a", 1).has("LLM-Translated", "").is(wholeStream("native"))
	if got := a.seen()[0].body; got != odd {
		t.Errorf("the native target got %s", got)
	}

	a.set(answers(http.StatusServiceUnavailable, errorBody("down", "Down.")))
	got := p.chat("OpenAI-Beta", "x").from("b", 2).has("LLM-Translated", "messages").eventsAt("choices.0.delta.content", "Hello").eventsAt("choices.0.finish_reason", "stop")
	if sent := b.seen()[0]; sent.URL.Path != translatedMessagesPath || sent.Header.Get("Anthropic-Version") == "" || sent.Header.Get("OpenAI-Beta") != "" || !strings.HasSuffix(got.body, doneChunk) {
		t.Errorf("sent %s with %v, and got %s", sent.URL, sent.Header, got.body)
	}
	wantSent(t, b, "[model,messages.0.content.0.text]", `["claude","hi"]`)

	// The record has the target's counts, though the caller did not ask for them.
	p.record(got).holds("attempts.1.[translated,input_tokens,output_tokens]", `["messages",11,2]`)
}

func TestARequestThatCannotBeCarriedPassesTheTargetOver(t *testing.T) {
	b, c := newTarget(t, answers(http.StatusOK, claudeHello)), newTarget(t, answers(http.StatusOK, claudeHello))
	p := startProxy(t, b.block("b", messagesOnly), c.block("c", "apis messages", "tier 1", "translate {\nignore seed\n}"))
	seeded := bodyWith(plainBody, `"seed":1`)

	p.post(chatPath, seeded).from("c", 1).holds("choices.0.message.content", "Hello").holds("usage.prompt_tokens", "11")
	if explained := p.ask(http.MethodPost, "/llm_failover/explain", seeded).body; !strings.Contains(explained, `\"seed\" has no equivalent`) {
		t.Errorf("explain says %s", explained)
	}
	refused := p.post(chatPath, bodyWith(plainBody, `"logprobs":true`)).fails(http.StatusBadRequest, "unsupported_feature")
	if !strings.Contains(refused.body, `\"logprobs\" has no equivalent`) {
		t.Errorf("the error is %s", refused.body)
	}
	p.post("/v1/completions", `{"model":"m","prompt":"hi"}`).fails(http.StatusBadRequest, "api_not_served")
	p.post("/v1/responses/compact", `{"model":"m","input":"hi"}`).fails(http.StatusBadRequest, "unsupported_feature")
	wantRequests(t, b, 0)
	wantRequests(t, c, 1)
}

func TestWhenTheNativeTargetFailsTheErrorNamesWhatKeptTheOtherOut(t *testing.T) {
	a, b := newTarget(t, answers(http.StatusServiceUnavailable, errorBody("down", "Down."))), newTarget(t, answers(http.StatusOK, claudeHello))
	got := startProxy(t, a.block("a"), b.block("b", messagesOnly, "tier 1")).post(chatPath, bodyWith(plainBody, `"seed":1`)).fails(http.StatusServiceUnavailable, "down")
	if passed := got.header.Get("LLM-Passed-Over"); !strings.HasPrefix(passed, "b: ") || !strings.Contains(passed, `"seed"`) {
		t.Errorf("LLM-Passed-Over is %q", passed)
	}
}

func TestATranslatedAttemptIsGatedAndBackedUp(t *testing.T) {
	for name, script := range map[string]http.HandlerFunc{
		"an error before the first token": streams(claudeOpens + claudeEvents(`{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`)),
		"only pings":                      streamsThenHangs(claudeOpens + claudeEvents(`{"type":"ping"}`)),
		"a refusal of the translation":    answers(http.StatusBadRequest, `{"type":"error","error":{"type":"invalid_request_error","message":"temperature: not supported"}}`),
		"content with no equivalent":      streams(claudeOpens + claudeEvents(`{"type":"content_block_start","index":1,"content_block":{"type":"novel"}}`)),
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, script), newTarget(t, streams(wholeStream("native")))
			startProxy(t, a.block("a", messagesOnly), b.block("b", "tier 1"), classBlock("default", "ttft p95 300ms")).chat().from("b", 2).has("LLM-Translated", "").is(wholeStream("native"))
		})
	}
}

func TestTranslatedEventsDoNotWaitForTheEnd(t *testing.T) {
	a := newTarget(t, streamsThenHangs(roleChunk+delta("early")+": ping\n\n"))
	p := startProxy(t, a.block("a", chatOnly))
	response, err := p.open(t.Context(), http.MethodPost, translatedMessagesPath+"?beta=true", strings.NewReader(streamBody), "Anthropic-Beta", "x")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	seen := ""
	for lines := bufio.NewScanner(response.Body); !strings.Contains(seen, "event: ping") && lines.Scan(); {
		seen += lines.Text()
	}
	if !strings.Contains(seen, `"text":"early"`) || !strings.Contains(seen, "event: ping") {
		t.Errorf("got %s", seen)
	}
	if sent := a.seen()[0]; sent.URL.RequestURI() != chatPath || sent.Header.Get("Anthropic-Beta") != "" {
		t.Errorf("sent %s with %v", sent.URL, sent.Header)
	}
}

func TestATranslatedStreamEndsAsItsTargetsDid(t *testing.T) {
	a := newTarget(t, streams(roleChunk+delta("all")+finishChunk))
	p := startProxy(t, a.block("a", chatOnly), classBlock("default", "ttft p95 10s", "midstream error"))
	p.post(translatedMessagesPath, streamBody).from("a", 1).eventsAt("delta.stop_reason", "end_turn")

	a.set(streams(roleChunk + delta("half")))
	p.post(translatedMessagesPath, streamBody).eventsAt("delta.text", "half").eventsAt("delta.stop_reason", "").eventsAt("error.code", "upstream_cut")

	a.set(streams(roleChunk + delta("half") + `data: {"error":{"code":503,"message":"Engine died"}}` + "\n\n"))
	p.post(translatedMessagesPath, streamBody).eventsAt("error.type", "overloaded_error").eventsAt("error.message", "Engine died")
}

func TestHoldHidesATranslatedBreak(t *testing.T) {
	a, b := newTarget(t, streams(claudeOpens+claudeSays("half"))), newTarget(t, streams(claudeOpens+claudeSays("whole")+claudeCloses))
	startProxy(t, a.block("a", messagesOnly), b.block("b", messagesOnly, "tier 1"), classBlock("default", "ttft p95 10s", "midstream hold")).
		chat().from("b", 2).eventsAt("choices.0.delta.content", "whole").eventsAt("error", "")
}

func TestAnAnswerIsContinuedAcrossAPIs(t *testing.T) {
	t.Run("a translated start, by a native target", func(t *testing.T) {
		a, b := newTarget(t, streams(claudeOpens+claudeSays("One"))), newTarget(t, streams(wholeStream(" two")))
		startProxy(t, a.block("a", messagesOnly, "resume off"), b.block("b", "resume prefill", "tier 1")).
			chat().eventsAt("choices.0.delta.content", "One two").eventsAt("choices.0.finish_reason", "stop").eventsAt("error", "")
		wantSent(t, b, "messages.1", `{"role":"assistant","content":"One"}`)
	})
	t.Run("a native start, by a translating target", func(t *testing.T) {
		a, b := newTarget(t, streams(claudeOpens+claudeSays("One"))), newTarget(t, streams(wholeStream(" two")))
		startProxy(t, a.block("a", "resume off"), b.block("b", chatOnly, "resume continue_final_message", "tier 1")).
			post(translatedMessagesPath, streamBody).eventsAt("delta.text", "One two").eventsAt("message.id", "msg_1").eventsAt("delta.stop_reason", "end_turn")
		wantSent(t, b, "[continue_final_message,messages.1.content]", `[true,"One"]`)
	})
	t.Run("not by a target that would start again", func(t *testing.T) {
		a, b := newTarget(t, streams(roleChunk+delta("One"))), newTarget(t, streams(claudeOpens+claudeSays("Anew")+claudeCloses))
		startProxy(t, a.block("a", "resume off"), b.block("b", messagesOnly, "resume auto", "tier 1")).
			chat().eventsAt("choices.0.delta.content", "One").eventsAt("error.code", "upstream_cut")
		wantRequests(t, b, 0)
	})
}

func TestATargetsErrorComesInTheCallersShape(t *testing.T) {
	a := newTarget(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(http.StatusBadRequest)
		zipped := gzip.NewWriter(w)
		_, _ = io.WriteString(zipped, `{"error":{"code":400,"type":"exceed_context_size_error","message":"Too many tokens"}}`)
		_ = zipped.Close()
	})
	p := startProxy(t, a.block("a", chatOnly))
	p.post(translatedMessagesPath, plainBody).fails(http.StatusBadRequest, "context_length_exceeded").has("LLM-Translated", "chat").has("Content-Encoding", "").
		holds("type", "error").holds("error.type", "invalid_request_error").holds("error.message", "prompt is too long: Too many tokens")

	// Refusals of a translation are no mark against the target.
	a.set(answers(http.StatusBadRequest, errorBody("unsupported_parameter", "No reasoning_effort here.")))
	for range 8 {
		p.post(translatedMessagesPath, plainBody).fails(http.StatusBadRequest, "unsupported_parameter").holds("type", "error").has("LLM-Attempts", "1")
	}
	if log := p.log(); strings.Contains(log, `"excluded"`) {
		t.Errorf("the target was excluded:\n%s", log)
	}
}

func TestAVerdictOnContentIsNotSentOnFromATranslatingTarget(t *testing.T) {
	a, b := newTarget(t, answers(http.StatusBadRequest, errorBody("content_filter", "Filtered."))), newTarget(t, answers(http.StatusOK, claudeHello))
	startProxy(t, a.block("a", chatOnly), b.block("b", "tier 1")).post(translatedMessagesPath, plainBody).fails(http.StatusBadRequest, "content_filter").holds("type", "error")
	wantRequests(t, b, 0)
}

func TestTheLadderWorksThroughTranslation(t *testing.T) {
	a, b := newTarget(t, answers(http.StatusServiceUnavailable, errorBody("down", "Down."))), newTarget(t, answers(http.StatusOK, claudeHello))
	p := startProxy(t, a.block("a"), b.block("b", messagesOnly, "model small"),
		classBlock("default", "ttft p95 10s", "degrade {\ncap_output 100\ntrim_context 200\nmodel m small\n}"))
	long := `{"model":"m","max_tokens":4000,"messages":[{"role":"user","content":"` + strings.Repeat("old ", 1000) + `"},{"role":"assistant","content":"ok"},{"role":"user","content":"new"}]}`
	p.post(chatPath, long).has("LLM-Target", "b").has("LLM-Degraded", "cap_output, trim_context, model").holds("choices.0.message.content", "Hello")
	wantSent(t, b, "[model,max_tokens,messages.#.content.0.text]", `["small",100,["new"]]`)

	// The lesser model's target is judged too.
	p.post(chatPath, bodyWith(long, `"seed":1`)).fails(http.StatusServiceUnavailable, "down")
	wantRequests(t, b, 1)
}

func TestAJobIsTranslated(t *testing.T) {
	a := newTarget(t, answers(http.StatusServiceUnavailable, errorBody("down", "Down.")))
	p := startProxy(t, a.block("a", messagesOnly), "store file `"+t.TempDir()+"/store`", classBlock("default", "ttft p95 10s", "degrade {\nasync 1m\n}"))
	queued := p.post(chatPath, plainBody, "Prefer", "respond-async")
	if queued.status != http.StatusAccepted {
		t.Fatalf("got %d %s", queued.status, queued.body)
	}
	a.set(answers(http.StatusOK, claudeHello))
	eventually(t, "the job has a chat answer", func() bool {
		return strings.Contains(p.do(http.MethodGet, queued.header.Get("Location"), nil).body, `"message":{"role":"assistant","content":"Hello"`)
	})
}

func TestAToolLoopMovesBetweenNativeAndTranslatingTargets(t *testing.T) {
	const (
		down       = `{"error":{"message":"Down."}}`
		chatCall   = `{"choices":[{"message":{"reasoning_content":"Plan.","tool_calls":[{"id":"call_0","function":{"name":"f","arguments":"{}"}}]},"finish_reason":"tool_calls"}]}`
		claudeCall = `{"content":[{"type":"thinking","thinking":"Own.","signature":"U0lHTkVE"},{"type":"tool_use","id":"toolu_1A","name":"f","input":{}}],"stop_reason":"tool_use"}`
	)
	a, b := newTarget(t, answers(http.StatusServiceUnavailable, down)), newTarget(t, answers(http.StatusOK, chatCall))
	p := startProxy(t, a.block("a"), b.block("b", chatOnly, "tier 1"))
	history := `{"role":"user","content":"hi"}`
	turn := func(from string) reply {
		t.Helper()
		got := p.post(translatedMessagesPath, `{"model":"m","max_tokens":99,"thinking":{"type":"adaptive"},"tools":[{"name":"f"}],"messages":[`+history+`]}`).has("LLM-Target", from)
		history += `,{"role":"assistant","content":` + gjson.Get(got.body, "content").Raw + `},{"role":"user","content":[{"type":"tool_result","tool_use_id":` +
			gjson.Get(got.body, `content.#(type=="tool_use").id`).Raw + `,"content":"ok"}]}`
		return got
	}
	turn("b").has("LLM-Degraded", "")

	a.set(answers(http.StatusOK, claudeCall))
	turn("a")
	wantSent(t, a, "messages.1.content.#.type", `["tool_use"]`)

	a.set(answers(http.StatusServiceUnavailable, down))
	turn("b").has("LLM-Degraded", "drop_reasoning")
	wantSent(t, b, "[messages.#.role,messages.1.reasoning_content]", `[["user","assistant","tool","assistant","tool"],"Plan."]`)

	a.set(answers(http.StatusOK, claudeCall))
	turn("a")
	wantSent(t, a, "messages.#.content.#.type", `[["tool_use"],["tool_result"],["thinking","tool_use"],["tool_result"],["tool_use"],["tool_result"]]`)
	if sent := a.seen(); gjson.Get(sent[len(sent)-1].body, "messages.1.content.0.id").Str == gjson.Get(sent[len(sent)-1].body, "messages.5.content.0.id").Str {
		t.Error("two calls have one id, which Anthropic refuses")
	}
}

func TestAResponsesConversationComesHomeFromATranslatingTarget(t *testing.T) {
	const call = `{"content":[{"type":"thinking","thinking":"Plan.","signature":"U0lHTkVE"},{"type":"text","text":"So."},{"type":"tool_use","id":"toolu_1A","name":"f","input":{}}],"stop_reason":"tool_use"}`
	a, b := newTarget(t, answers(http.StatusServiceUnavailable, errorBody("down", "Down."))), newTarget(t, answers(http.StatusOK, call))
	p := startProxy(t, a.block("a"), b.block("b", messagesOnly, "tier 1"))
	first := p.post(translatedResponsesPath, `{"model":"m","input":"hi"}`).from("b", 2).holds("store", "false")
	next := `{"model":"m","input":[{"role":"user","content":"hi"},` + strings.Trim(gjson.Get(first.body, "output").Raw, "[]") + `,{"type":"function_call_output","call_id":"toolu_1A","output":"ok"}]}`

	p.post(translatedResponsesPath, next).has("LLM-Target", "b")
	wantSent(t, b, "messages.1.content.0.signature", `"U0lHTkVE"`)

	a.set(answers(http.StatusOK, `{"object":"response","output":[{"type":"message","content":[{"type":"output_text","text":"Home."}]}]}`))
	p.post(translatedResponsesPath, next).from("a", 1)
	wantSent(t, a, "input.#.type", `["message","function_call","function_call_output"]`)
}

func TestATranslatingTargetThatRefusesItsOwnReasoningIsAskedWithoutIt(t *testing.T) {
	a := newTarget(t, answers(http.StatusOK, `{"content":[{"type":"thinking","thinking":"Plan.","signature":"U0lHTkVE"},{"type":"text","text":"So."}],"stop_reason":"end_turn"}`))
	p := startProxy(t, a.block("a", messagesOnly))
	said := gjson.Get(p.post(chatPath, plainBody).body, "choices.0.message").Raw
	a.set(func(w http.ResponseWriter, r *http.Request) {
		if seen := a.seen(); strings.Contains(seen[len(seen)-1].body, "U0lHTkVE") {
			answers(http.StatusBadRequest, `{"type":"error","error":{"type":"invalid_request_error","message":"messages.1.content.0: Invalid `+"`signature` in `thinking`"+` block"}}`)(w, r)
		} else {
			answers(http.StatusOK, claudeHello)(w, r)
		}
	})
	p.post(chatPath, `{"model":"m","messages":[{"role":"user","content":"hi"},`+said+`,{"role":"user","content":"more"}]}`).
		from("a", 2).has("LLM-Degraded", "drop_reasoning").holds("choices.0.message.content", "Hello")
}

func TestCountTokensIsEstimatedWithoutANativeTarget(t *testing.T) {
	const path = "/v1/messages/count_tokens"
	body := `{"model":"m","messages":[{"role":"user","content":"` + strings.Repeat("word", 1000) + `"}]}`
	a, b := newTarget(t, answers(http.StatusOK, `{"input_tokens":7}`)), newTarget(t, answers(http.StatusOK, chatHello))
	p := startProxy(t, a.block("a"), b.block("b", chatOnly, "model m", "model other"))
	p.post(path, body).from("a", 1).has("LLM-Estimated", "").is(`{"input_tokens":7}`)

	a.set(answers(http.StatusBadRequest, errorBody("invalid_value", "Bad.")))
	p.post(path, body).fails(http.StatusBadRequest, "invalid_value")

	a.set(answers(http.StatusServiceUnavailable, errorBody("down", "Down.")))
	for _, asked := range []string{body, strings.Replace(body, `"m"`, `"other"`, 1)} {
		got := p.post(path, asked).has("LLM-Estimated", "input_tokens").holds("estimated", "true")
		if tokens := gjson.Get(got.body, "input_tokens").Int(); got.status != http.StatusOK || tokens < 1000 || tokens > 1050 {
			t.Errorf("got %d %s", got.status, got.body)
		}
	}
	wantRequests(t, b, 0)
}

func TestATranslatingTargetIsProbedInItsOwnAPI(t *testing.T) {
	a := newTarget(t, streams(claudeOpens+claudeSays("Hello")+claudeCloses))
	startSite(t, "llm_proxy", "probe {\ninterval 50ms\n}\n"+a.block("a", messagesOnly)).chat().from("a", 1)
	before := len(a.seen())
	eventually(t, "more probes have come", func() bool { return len(a.seen()) > before+2 })
	for _, sent := range a.seen() {
		if sent.Method == http.MethodPost && sent.URL.Path != translatedMessagesPath {
			t.Errorf("the target was asked at %s", sent.URL.Path)
		}
	}
}

func TestATranslatedBodyIsChargedToTheMemoryUntilItIsSent(t *testing.T) {
	arrived := make(chan struct{}, 9)
	waits := newTarget(t, func(_ http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-r.Context().Done()
	})
	native, translating := newTarget(t, answers(http.StatusOK, chatHello)), newTarget(t, answers(http.StatusOK, claudeHello))
	p := startProxy(t, waits.block("waits", "model held"), native.block("native"), translating.block("translating", messagesOnly, "model other"), "max_body 1MiB\nmax_memory 1MiB")
	sized := func(model string, kib int) string {
		return `{"model":"` + model + `","messages":[{"role":"user","content":"` + strings.Repeat("x", kib<<10) + `"}]}`
	}
	go func() {
		if response, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(sized("held", 250))); err == nil {
			_ = response.Body.Close()
		}
	}()
	await(t, arrived, "the request that holds a quarter of the memory")

	p.post(chatPath, sized("m", 450)).from("native", 1)
	p.post(chatPath, sized("other", 450)).fails(http.StatusServiceUnavailable, "memory_full")
	wantRequests(t, translating, 0)
	for range 8 {
		p.post(chatPath, sized("other", 200)).from("translating", 1)
	}
}

func TestTranslationReachesTheClouds(t *testing.T) {
	for provider, c := range map[string]struct{ base, path, version string }{
		"bedrock":        {"/anthropic/v1", "/anthropic/v1/messages", ""},
		"bedrock_invoke": {"", "/model/claude-opus-5/invoke", `"bedrock-2023-05-31"`},
		"foundry":        {"/anthropic/v1", "/anthropic/v1/messages", ""},
		"vertex":         {"/v1/projects/p/locations/l", "/v1/projects/p/locations/l/publishers/anthropic/models/claude-opus-5:rawPredict", `"vertex-2023-10-16"`},
	} {
		t.Run(provider, func(t *testing.T) {
			a := newTarget(t, answers(http.StatusOK, claudeHello))
			p := startProxy(t, targetBlock("a", a.URL+c.base, "provider "+provider, "api_key the-targets-key", "model m claude-opus-5", "translate"))
			p.post(chatPath, plainBody).from("a", 1).holds("choices.0.message.content", "Hello")
			p.post(translatedResponsesPath, `{"model":"m","input":"hi"}`).from("a", 1).holds("output.0.content.0.text", "Hello")
			wantSent(t, a, "anthropic_version", c.version)
			if got := a.seen()[0].URL.Path; got != c.path {
				t.Errorf("sent to %s", got)
			}
			linked := p.post(chatPath, `{"model":"m","messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"https://example.com/a.png"}}]}]}`)
			if refused := strings.Contains(linked.body, "does not fetch"); refused != (provider != "foundry") {
				t.Errorf("an image's URL gave %d %s", linked.status, linked.body)
			}
		})
	}
	t.Run("gemini", func(t *testing.T) {
		a := newTarget(t, answers(http.StatusOK, chatHello))
		p := startProxy(t, targetBlock("a", a.URL+"/v1beta/openai", "provider gemini", "api_key the-targets-key", "translate"))
		p.post(translatedMessagesPath, `{"model":"m","messages":[{"role":"user","content":"hi"},{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":{}}]},`+
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"a"}]}]}`).from("a", 1).holds("content.0.text", "Hello")
		wantSent(t, a, "messages.1.tool_calls.0.extra_content.google.thought_signature", `"skip_thought_signature_validator"`)
	})
}

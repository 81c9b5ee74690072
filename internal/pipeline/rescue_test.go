package pipeline_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func textOf(stream string) (text string) {
	for line := range strings.Lines(stream) {
		text += gjson.Get(strings.TrimPrefix(line, "data: "), "choices.0.delta.content").Str
	}
	return text
}

func (r reply) isCutAfter(text string) {
	r.t.Helper()
	if _, last := lastEvent(r.body); textOf(r.body) != text || last.Get("error.code").Str != "upstream_cut" || strings.Count(r.body, `"error"`) != 1 {
		r.t.Errorf("want %q and one error, got %s", text, r.body)
	}
}

func TestAHeldAnswerIsRetriedUnseen(t *testing.T) {
	a := newTarget(t, streams(`data: {"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"{\"a"}}]}}]}`+"\n\n"))
	b := newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "midstream hold"))
	p.record(p.chat().from("b", 2).is(wholeStream("b"))).holds("attempts.#.[target,kind,result,relayed]", `[["a","first","failed",false],["b","retry","completed",true]]`)

	b.set(streams(delta("b")))
	p.chat().fails(http.StatusBadGateway, "upstream_bad_response")
}

func TestAnAnswerTooLargeToHoldFlowsOnAndEndsHonestly(t *testing.T) {
	a, b := newTarget(t, streams(strings.Repeat(delta("a"), 2000))), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "midstream hold 4KiB"))
	p.chat().from("a", 1).isCutAfter(strings.Repeat("a", 2000))
}

func TestAnAnswerIsContinuedAsOftenAsAttemptsAllow(t *testing.T) {
	a, b := newTarget(t, streams(roleChunk+delta("one"))), newTarget(t, streams(roleChunk+delta(" two")))
	unable, c := newTarget(t, resets), newTarget(t, streams(wholeStream(" three")))
	const able = "resume continue_final_message"
	p := startProxy(t, a.block("a"), unable.block("unable", "tier 1", "resume off"), b.block("b", "tier 2", able), c.block("c", "tier 3", able), classBlock("default", "midstream resume"))
	got := p.post(chatPath, `{"model":"m","stream":true,"max_tokens":10,"messages":[{"role":"user","content":"count"}]}`).from("a", 1)
	if textOf(got.body) != "one two three" || strings.Count(got.body, `"role"`) != 1 || !strings.HasSuffix(got.body, doneChunk) || strings.Contains(got.body, "error") {
		t.Errorf("the client got %s", got.body)
	}
	if sent := lastBody(c).Get("[max_tokens,messages.#.content]").Raw; sent != `[8,["count","one two"]]` {
		t.Errorf("c got %s", lastBody(c).Raw)
	}
	p.record(got).holds("outcome", "answered").holds("attempts.#.kind", `["first","resume","resume"]`)
	wantRequests(t, unable, 0)
}

func TestWhatCannotBeContinuedEndsInTheOriginalError(t *testing.T) {
	const able = "resume prefill"
	for name, c := range map[string]struct {
		body     string
		options  []string
		fallback http.HandlerFunc
		sent     int
	}{
		"tools":               {`{"model":"m","stream":true,"tools":[{}],"messages":[]}`, []string{able}, resets, 0},
		"several choices":     {`{"model":"m","stream":true,"n":2,"messages":[]}`, []string{able}, resets, 0},
		"no target is able":   {streamBody, []string{"resume off"}, resets, 0},
		"policy forbids it":   {streamBody, []string{able, "region far"}, resets, 0},
		"the other refuses":   {streamBody, []string{able}, answers(http.StatusBadRequest, errorBody("invalid", "no prefill")), 1},
		"the other also dies": {streamBody, []string{able}, resets, 1},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, streams(delta("one"))), newTarget(t, c.fallback)
			p := startProxy(t, "local_region near", a.block("a", "resume off"), b.block("b", append(c.options, "tier 1")...),
				classBlock("default", "midstream resume", "cross_region deny", ladder("reply busy")))
			got := p.post(chatPath, c.body).from("a", 1)
			got.isCutAfter("one")
			p.record(got).holds("outcome", "cut")
			wantRequests(t, b, c.sent)
		})
	}
}

func TestAHeldRefusalOnContentIsNotAskedOfAnotherTarget(t *testing.T) {
	a, b := newTarget(t, streams(delta("a")+"data: "+errorBody("content_filter", "refused")+"\n\n")), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "midstream hold"))
	if _, last := lastEvent(p.chat().from("a", 1).body); last.Get("error.code").Str != "content_filter" {
		t.Errorf("the stream ends with %s", last.Raw)
	}
	wantRequests(t, b, 0)
}

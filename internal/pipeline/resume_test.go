package pipeline_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
)

func TestAnEmptyAnswerIsAskedOfAnotherTarget(t *testing.T) {
	p := startPair(t)
	for name, s := range shapes {
		for _, stream := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " streamed ", stream), func(t *testing.T) {
				send, empty, good := func(body string) http.HandlerFunc { return answers(http.StatusOK, body) }, s.whole("", s.normal), s.whole("b", s.normal)
				if stream {
					send, empty, good = streams, s.opening+s.ending(s.normal), s.stream("b")
				}
				p.try(t, s.path, s.request(stream), send(empty), send(good)).from("b", 2).is(good)

				got := p.try(t, s.path, s.request(stream), send(empty), send(empty)).from("b", 2).is(empty)
				p.record(got).holds("outcome", "answered").holds("attempts.#.result", `["empty","empty"]`)

				got = p.try(t, s.path, s.request(stream), send(empty), answers(http.StatusServiceUnavailable, "{}")).is(empty).has("LLM-Target", "a")
				p.record(got).holds("outcome", "answered").holds("status", "200")
			})
		}
	}
}

func TestWhichAnswersAreEmpty(t *testing.T) {
	const overflowed = `{"content":[],"stop_reason":"model_context_window_exceeded","usage":{"input_tokens":9,"output_tokens":1}}`
	p, chat := startPair(t), shapes["chat"]
	p.try(t, messagesPath, plainBody, answers(http.StatusOK, overflowed), answers(http.StatusOK, "{}")).from("b", 2)
	for _, explained := range []string{
		chat.ending("length"), chat.ending("content_filter"),
		finishChunk + `data: {"choices":[],"usage":{"completion_tokens":1}}` + "\n\n" + doneChunk,
	} {
		p.try(t, chatPath, streamBody, streams(roleChunk+explained), resets).from("a", 1).is(roleChunk + explained)
	}
}

func TestEmptyAnswersCountOnlyWhereAnotherTargetHasOne(t *testing.T) {
	empty := streams(roleChunk + finishChunk + doneChunk)
	a, b := newTarget(t, empty), newTarget(t, empty)
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", ladder("reject")))
	for range 30 {
		p.chat().from("b", 2)
	}
	b.set(streams(wholeStream("b")))
	eventually(t, "a is left", func() bool { return p.chat().header.Get("LLM-Attempts") == "1" })
}

func TestALoneTargetsEmptyAnswerIsRelayed(t *testing.T) {
	a := newTarget(t, streams(roleChunk+finishChunk+doneChunk))
	startProxy(t, a.block("a"), classBlock("default", ladder("reject"))).chat().from("a", 1).is(roleChunk+finishChunk+doneChunk).has("Content-Type", "text/event-stream")
}

const (
	firstHalf  = "The capital of France is"
	secondHalf = " Paris, on the Seine."
)

// words streams a text a word at a time.
func (s shape) words(text string) (events string) {
	for i, word := range strings.Split(text, " ") {
		if i > 0 {
			word = " " + word
		}
		if word != "" {
			events += s.text(word)
		}
	}
	return events
}

func TestABrokenAnswerIsContinuedByDefault(t *testing.T) {
	p := startPair(t)
	for name, s := range shapes {
		breaks := map[string]string{"cut": "", "garbled": "data: {\"half\n\n" + s.words(" lost"), "error": typed("error", `,"error":{"type":"overloaded_error"}`)}
		if s.normal == "stop" {
			breaks["aborted"] = s.ending("abort")
		}
		for how, end := range breaks {
			t.Run(name+" "+how, func(t *testing.T) {
				got := p.try(t, s.path, s.request(true), streams(s.opening+s.words(firstHalf)+end), streams(s.opening+s.words(secondHalf)+s.ending(s.normal))).from("a", 1)
				if s.textOf(got.body) != firstHalf+secondHalf || strings.Contains(got.body, "error") || s.opening != "" && strings.Count(got.body, s.opening) != 1 {
					t.Errorf("the client got %s", got.body)
				}
				if sent := lastBody(p.b).Raw; !gjson.Valid(sent) || !strings.Contains(sent, firstHalf+`"`) {
					t.Errorf("b was sent %s", sent)
				}
				p.record(got).holds("outcome", "answered").holds("attempts.#.kind", `["first","resume"]`)
			})
		}
	}
}

func TestAFallbackThatStartsAgainIsNeverSeen(t *testing.T) {
	p := startPair(t)
	for name, s := range shapes {
		for how, text := range map[string]string{"in the same words": firstHalf + secondHalf, "in other words": "Paris is the capital."} {
			t.Run(name+" "+how, func(t *testing.T) {
				var asked atomic.Int32
				first := func(w http.ResponseWriter, r *http.Request) {
					if asked.Add(1) > 1 {
						resets(w, r)
					}
					send(w, s.opening+s.words(firstHalf))
				}
				got := p.try(t, s.path, s.request(true), first, streams(s.opening+s.words(text)+s.ending(s.normal)))
				s.wantCutAfter(t, got, firstHalf)
				p.record(got).holds("outcome", "cut").holds("attempts.1.[target,result]", `["b","skipped"]`)
			})
		}
	}
}

func TestTheNextTargetMayContinueWhatOneStartedAgain(t *testing.T) {
	s := shapes["chat"]
	a, b, c := newTarget(t, streams(s.words(firstHalf))), newTarget(t, streamsThenHangs(s.words(firstHalf))), newTarget(t, streams(s.stream(secondHalf)))
	got := startProxy(t, a.block("a"), b.block("b", "tier 1"), c.block("c", "tier 2")).chat()
	if textOf(got.body) != firstHalf+secondHalf || !strings.HasSuffix(got.body, doneChunk) {
		t.Errorf("the client got %s", got.body)
	}
}

func TestAStalledTargetIsNotAskedToContinue(t *testing.T) {
	a := newTarget(t, streamsThenHangs(delta("one")))
	got := startProxy(t, a.block("a"), classBlock("default", "stall_timeout 300ms")).chat()
	if _, last := lastEvent(got.body); last.Get("error.code").Str != "upstream_timeout" {
		t.Errorf("the stream ends with %s", last.Raw)
	}
	wantRequests(t, a, 1)
}

// response is a Responses stream as OpenAI writes it, in two parts: up to its text's end, and the rest.
func response(id, text string, stored bool) (opening, ending string) {
	sequence := -1
	event := func(kind, members string) string {
		sequence++
		return typed("response."+kind, fmt.Sprintf(`,"sequence_number":%d,%s`, sequence, members))
	}
	part := fmt.Sprintf(`{"type":"output_text","text":%q}`, text)
	item := fmt.Sprintf(`{"type":"message","id":"msg_%s","content":[%s]}`, id, part)
	place := fmt.Sprintf(`"item_id":"msg_%s","output_index":0,"content_index":0,`, id)
	envelope := fmt.Sprintf(`"response":{"id":"resp_%s","store":%t,`, id, stored)
	opening = event("created", envelope+`"output":[]}`) +
		event("output_item.added", `"output_index":0,"item":{"type":"message","id":"msg_`+id+`","content":[]}`) +
		event("content_part.added", place+`"part":{"type":"output_text","text":""}`)
	for _, word := range strings.SplitAfter(text, " ") {
		opening += event("output_text.delta", place+fmt.Sprintf(`"delta":%q`, word))
	}
	return opening, event("output_text.done", place+fmt.Sprintf(`"text":%q`, text)) + event("content_part.done", place+`"part":`+part) +
		event("output_item.done", `"output_index":0,"item":`+item) +
		event("completed", envelope+`"status":"completed","output":[`+item+`],"usage":{"input_tokens":15,"output_tokens":4,"total_tokens":19}}`)
}

func TestAContinuedResponseIsOneResponse(t *testing.T) {
	for stored, id := range map[bool]string{false: "resp_a", true: "resp_b"} {
		t.Run(id, func(t *testing.T) {
			begun, _ := response("a", firstHalf, stored)
			opening, ending := response("b", secondHalf, stored)
			a, b := newTarget(t, streams(begun)), newTarget(t, streams(opening+ending))
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
			got := p.post("/v1/responses", `{"model":"m","stream":true,"max_output_tokens":50,"input":"hi"}`)

			sequence := 0
			for line := range strings.Lines(got.body) {
				if data, ok := strings.CutPrefix(line, "data: "); ok {
					if gjson.Get(data, "sequence_number").Raw != fmt.Sprint(sequence) || strings.Contains(data, "msg_b") {
						t.Errorf("event %d is %s", sequence, data)
					}
					sequence++
				}
			}
			_, last := lastEvent(got.body)
			want := fmt.Sprintf(`[%q,"msg_a",%q,{"input_tokens":10,"output_tokens":9,"total_tokens":19}]`, id, firstHalf+secondHalf)
			if ended := last.Get("response.[id,output.0.id,output.0.content.0.text,usage]").Raw; ended != want || strings.Count(got.body, firstHalf+secondHalf) != 4 {
				t.Errorf("the response ends as %s, want %s, in\n%s", ended, want, got.body)
			}
			if sent := lastBody(b).Get("[max_output_tokens,input.0.content,input.1.content.0.text]").Raw; sent != `[45,"hi","`+firstHalf+`"]` {
				t.Errorf("b was sent %s", lastBody(b).Raw)
			}
			if stored {
				b.set(answers(http.StatusOK, "{}"))
				p.post("/v1/responses", `{"model":"m","previous_response_id":"resp_b","input":"and?"}`).from("b", 1)
			}
		})
	}
}

func TestABodyIsKeptOnlyWhileItsAnswerCanBeContinued(t *testing.T) {
	const series, size = "caddy_llm_failover_memory_used_bytes", 1 << 20
	const reasoning = `data: {"choices":[{"index":0,"delta":{"reasoning":"hm"}}]}` + "\n\n"
	for name, c := range map[string]struct {
		app, target, fields, events string
		kept                        bool
	}{
		"plain text":          {events: delta("a"), kept: true},
		"tools":               {fields: `"tools":[{}],`, events: delta("a")},
		"reasoning":           {events: delta("a") + reasoning},
		"no target is able":   {target: "provider openai", events: delta("a")},
		"memory is half full": {app: "max_body 1100KiB\nmax_memory 2200KiB\n", events: delta("a")},
	} {
		t.Run(name, func(t *testing.T) {
			a := newTarget(t, streamsThenHangs(c.events))
			p := startSite(t, "metrics /metrics\nllm_proxy", noProbes+c.app+a.block("a", c.target))
			body := `{"model":"m","stream":true,` + c.fields + `"messages":[{"role":"user","content":"` + strings.Repeat("a", size+70<<10) + `"}]}`
			stream, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(body))
			if err != nil {
				t.Fatal(err)
			}
			defer stream.Body.Close()
			if _, err := io.ReadFull(stream.Body, make([]byte, len(c.events))); err != nil {
				t.Fatal(err)
			}
			eventually(t, fmt.Sprint("the body is kept: ", c.kept), func() bool { return p.metric(series) >= size == c.kept })
		})
	}
}

package pipeline_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// shape writes the answers of one API, so that a test can be run on each.
type shape struct {
	path, prompt string
	// opening leads up to the text of a stream.
	opening string
	text    func(text string) string
	// ending and whole end for a reason, which is normal unless the target gave up.
	ending   func(reason string) string
	whole    func(text, reason string) string
	normal   string
	gaveUp   []string
	textPath string
}

func typed(kind, members string) string {
	return fmt.Sprintf("event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, members)
}

var choicesGaveUp = []string{"abort", "error", "network_error", "insufficient_system_resource"}

var shapes = map[string]shape{
	"chat": {
		path: chatPath, prompt: `"messages":[{"role":"user","content":"hi"}]`, opening: roleChunk, text: delta,
		ending: func(reason string) string {
			return `data: {"choices":[{"index":0,"delta":{"content":""},"finish_reason":"` + reason + `"}]}` + "\n\n" + doneChunk
		},
		whole: func(text, reason string) string {
			return fmt.Sprintf(`{"choices":[{"index":0,"message":{"role":"assistant","content":%q},"finish_reason":%q}]}`, text, reason)
		},
		normal: "stop", gaveUp: choicesGaveUp, textPath: "choices.0.delta.content",
	},
	"completions": {
		path: "/v1/completions", prompt: `"prompt":"hi"`,
		text: func(text string) string { return fmt.Sprintf(`data: {"choices":[{"index":0,"text":%q}]}`+"\n\n", text) },
		ending: func(reason string) string {
			return `data: {"choices":[{"index":0,"text":"","finish_reason":"` + reason + `"}]}` + "\n\n" + doneChunk
		},
		whole: func(text, reason string) string {
			return fmt.Sprintf(`{"choices":[{"index":0,"text":%q,"finish_reason":%q}]}`, text, reason)
		},
		normal: "stop", gaveUp: choicesGaveUp, textPath: "choices.0.text",
	},
	"messages": {
		path: "/v1/messages", prompt: `"messages":[{"role":"user","content":"hi"}]`,
		opening: typed("message_start", `,"message":{"id":"msg_1","content":[]}`) + typed("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
		text: func(text string) string {
			return typed("content_block_delta", fmt.Sprintf(`,"index":0,"delta":{"type":"text_delta","text":%q}`, text))
		},
		ending: func(reason string) string {
			return typed("content_block_stop", `,"index":0`) + typed("message_delta", `,"delta":{"stop_reason":"`+reason+`"}`) + typed("message_stop", "")
		},
		whole: func(text, reason string) string {
			return fmt.Sprintf(`{"type":"message","content":[{"type":"text","text":%q}],"stop_reason":%q}`, text, reason)
		},
		normal: "end_turn", gaveUp: []string{"abort", "error"}, textPath: "delta.text",
	},
	"responses": {
		path: "/v1/responses", prompt: `"input":"hi"`,
		opening: typed("response.created", `,"response":{"id":"resp_1"}`) + typed("response.output_item.added", `,"item":{"type":"message"}`),
		text:    func(text string) string { return typed("response.output_text.delta", fmt.Sprintf(`,"delta":%q`, text)) },
		ending: func(reason string) string {
			return typed("response.output_item.done", `,"item":{"type":"message","content":[]}`) + typed("response.completed", `,"response":{"id":"resp_1","status":"`+reason+`"}`)
		},
		whole: func(text, reason string) string {
			return fmt.Sprintf(`{"id":"resp_1","status":%q,"output":[{"type":"message","content":[{"type":"output_text","text":%q}]}]}`, reason, text)
		},
		normal: "completed", gaveUp: []string{"cancelled", "failed"}, textPath: "delta",
	},
}

func (s shape) request(stream bool) string {
	return fmt.Sprintf(`{"model":"m","stream":%t,%s}`, stream, s.prompt)
}

func (s shape) stream(text string) string { return s.opening + s.text(text) + s.ending(s.normal) }

func (s shape) textOf(stream string) (text string) {
	for line := range strings.Lines(stream) {
		text += gjson.Get(strings.TrimPrefix(line, "data: "), s.textPath).Str
	}
	return text
}

func (s shape) wantCutAfter(t *testing.T, got reply, text string) {
	t.Helper()
	if _, last := lastEvent(got.body); s.textOf(got.body) != text || last.Get("error.code").Str != "upstream_cut" {
		t.Errorf("want %q and then an error, got %s", text, got.body)
	}
}

// pair is a target and its fallback. Each trial asks for a model of its own, so that the failures of one exclude nothing for the next.
type pair struct {
	*proxy
	a, b   *target
	trials int
}

func startPair(t *testing.T, class ...string) *pair {
	t.Helper()
	a, b := newTarget(t, resets), newTarget(t, resets)
	var models []string
	for i := range 60 {
		models = append(models, fmt.Sprint("model m", i))
	}
	options := strings.Join(models, "\n")
	return &pair{a: a, b: b, proxy: startProxy(t, a.block("a", options), b.block("b", options, "tier 1"), classBlock("default", class...))}
}

func (p *pair) try(t *testing.T, path, body string, a, b http.HandlerFunc) reply {
	t.Helper()
	p.t = t
	p.a.set(a)
	p.b.set(b)
	p.trials++
	return p.post(path, strings.Replace(body, `"model":"m"`, fmt.Sprintf(`"model":"m%d"`, p.trials), 1))
}

func TestATargetThatGivesUpHasFailed(t *testing.T) {
	p := startPair(t, "midstream error")
	for name, s := range shapes {
		for _, reason := range s.gaveUp {
			t.Run(name+" "+reason, func(t *testing.T) {
				good := s.whole("b", s.normal)
				p.try(t, s.path, s.request(false), answers(http.StatusOK, s.whole("half", reason)), answers(http.StatusOK, good)).from("b", 2).is(good)
				p.try(t, s.path, s.request(true), streams(s.opening+s.ending(reason)), streams(s.stream("b"))).from("b", 2).is(s.stream("b"))

				got := p.try(t, s.path, s.request(true), streams(s.opening+s.text("half")+s.ending(reason)), resets).from("a", 1)
				s.wantCutAfter(t, got, "half")
				p.record(got).holds("outcome", "cut").holds("attempts.0.result", "failed")
			})
		}
	}
}

func TestAGarbledEventBreaksTheAnswer(t *testing.T) {
	p := startPair(t, "midstream error")
	for name, s := range shapes {
		event := s.text("/tmp/cache")
		for damage, garbled := range map[string]string{"cut short": event[:len(event)-6] + "\n\n", "its field lost": strings.Replace(event, "data: ", "ta: ", 1)} {
			t.Run(name+" "+damage, func(t *testing.T) {
				rest := garbled + s.text("/x") + s.ending(s.normal)
				p.try(t, s.path, s.request(true), streams(s.opening+rest), streams(s.stream("b"))).from("b", 2).is(s.stream("b"))
				s.wantCutAfter(t, p.try(t, s.path, s.request(true), streams(s.opening+s.text("/srv")+rest), resets).from("a", 1), "/srv")
			})
		}
	}
}

func TestGarbledToolArgumentsAreNeverGivenAsWhole(t *testing.T) {
	arguments := func(text string) string {
		return fmt.Sprintf(`data: {"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"function":{"arguments":%q}}]}}]}`, text)
	}
	first, middle, last := arguments(`{"path":"/srv`)+"\n\n", arguments("/tmp/cache"), arguments(`"}`)+"\n\n"+finishChunk+doneChunk
	garbled, good := streams(first+middle[:len(middle)-4]+"\n\n"+last), first+middle+"\n\n"+last
	t.Run("by default", func(t *testing.T) {
		got := startPair(t).try(t, chatPath, streamBody, garbled, streams(good)).from("a", 1)
		if rest, _ := strings.CutPrefix(got.body, first); strings.Count(rest, "data:") != 1 || !strings.Contains(rest, "upstream_cut") {
			t.Errorf("want the first piece and an error, got %s", got.body)
		}
	})
	t.Run("held", func(t *testing.T) {
		startPair(t, "midstream hold").try(t, chatPath, streamBody, garbled, streams(good)).from("b", 2).is(good)
	})
}

func TestWhatCanHoldNoOutputMayBeGarbled(t *testing.T) {
	sent := delta("a") + "event: ping\ndata: 12:00:00\n\n" + finishChunk + "data: {\"usage\n\n" + doneChunk
	startPair(t).try(t, chatPath, streamBody, streams(sent), resets).from("a", 1).is(delta("a") + finishChunk + doneChunk)
}

func TestEventsLabelledAsJSONAreAStream(t *testing.T) {
	p := startPair(t)
	for name, s := range shapes {
		t.Run(name, func(t *testing.T) {
			p.try(t, s.path, s.request(true), answers(http.StatusOK, s.stream("a")), resets).from("a", 1).is(s.stream("a")).has("Content-Type", "text/event-stream")
		})
	}

	p.t = t
	p.a.set(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, delta("a"))
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	p.wantOpening(chatPath, strings.Replace(streamBody, `"m"`, `"m0"`, 1), delta("a"))
}

// wantOpening reads the start of a stream that has not ended.
func (p *proxy) wantOpening(path, body, want string) {
	p.t.Helper()
	response, err := p.open(p.t.Context(), http.MethodPost, path, strings.NewReader(body))
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(response.Body, got); err != nil || string(got) != want {
		p.t.Errorf("the stream opens with %q and error %v, want %q", got, err, want)
	}
}

func TestAnErrorFieldIsThatError(t *testing.T) {
	const field = `error: {"code":400,"type":"invalid_request_error","message":"too many stops"}` + "\n\n" + doneChunk
	p := startPair(t)
	for name, s := range shapes {
		t.Run(name, func(t *testing.T) {
			got := p.try(t, s.path, s.request(true), streams(field), resets).holds("error.message", "too many stops")
			if got.status != http.StatusBadRequest {
				t.Errorf("status %d, want 400", got.status)
			}
			p.record(got).holds("attempts.#.result", `["rejected"]`)

			got = p.try(t, s.path, s.request(true), streams(s.opening+s.text("a")+field), resets)
			if _, last := lastEvent(got.body); last.Get("error.message").Str != "too many stops" {
				t.Errorf("after output, the client gets %s", got.body)
			}
		})
	}
}

func TestALateFilterVerdictReachesTheCaller(t *testing.T) {
	const (
		opening = `data: {"choices":[],"prompt_filter_results":[{"prompt_index":0}]}` + "\n\n"
		verdict = `data: {"choices":[{"index":0,"finish_reason":"content_filter","content_filter_results":{"hate":{"filtered":true}}}]}` + "\n\n" + doneChunk
	)
	before := opening + delta("a") + finishChunk
	startPair(t).try(t, chatPath, streamBody, func(w http.ResponseWriter, _ *http.Request) {
		send(w, before)
		time.Sleep(2500 * time.Millisecond) // longer than a finished answer is otherwise waited for
		send(w, verdict)
	}, resets).from("a", 1).is(before + verdict)
}

func TestPingsKeepOnlyAThinkingModelAlive(t *testing.T) {
	const stall = 400 * time.Millisecond
	pingsBetween := func(before, after string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			send(w, before)
			for range 30 {
				time.Sleep(stall / 20)
				send(w, ": ping\n\n")
			}
			send(w, after)
		}
	}
	p := startPair(t, "midstream error", fmt.Sprint("stall_timeout ", stall))
	for name, thinking := range map[string]string{
		"messages":  typed("content_block_start", `,"index":1,"content_block":{"type":"thinking","thinking":""}`),
		"responses": typed("response.output_item.added", `,"item":{"type":"reasoning"}`),
	} {
		t.Run(name, func(t *testing.T) {
			s := shapes[name]
			before, after := s.opening+s.text("a"), s.text("b")+s.ending(s.normal)
			if got := p.try(t, s.path, s.request(true), pingsBetween(before+thinking, after), resets); !strings.HasSuffix(got.body, after) {
				t.Errorf("a model that thinks was cut: %s", got.body)
			}
			if _, last := lastEvent(p.try(t, s.path, s.request(true), pingsBetween(before, after), resets).body); last.Get("error.code").Str != "upstream_timeout" {
				t.Errorf("an answer that only pings ends with %s", last.Raw)
			}
		})
	}
}

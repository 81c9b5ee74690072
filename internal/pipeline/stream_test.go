package pipeline_test

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// lastEvent returns the name and data of a stream's final event.
func lastEvent(stream string) (name string, data gjson.Result) {
	events := strings.Split(strings.TrimSpace(stream), "\n\n")
	for line := range strings.Lines(events[len(events)-1]) {
		if value, ok := strings.CutPrefix(line, "event: "); ok {
			name = strings.TrimSpace(value)
		} else if value, ok := strings.CutPrefix(line, "data: "); ok {
			data = gjson.Parse(value)
		}
	}
	return name, data
}

func TestABrokenAnswerEndsInAnErrorEvent(t *testing.T) {
	for path, api := range map[string]struct{ token, eventName string }{
		chatPath:          {delta("a"), ""},
		"/v1/completions": {`data: {"choices":[{"index":0,"text":"a"}]}` + "\n\n", ""},
		"/v1/responses":   {"event: response.output_text.delta\n" + `data: {"type":"response.output_text.delta","delta":"a"}` + "\n\n", "error"},
		"/v1/messages":    {"event: content_block_delta\n" + `data: {"type":"content_block_delta","delta":{"text":"a"}}` + "\n\n", "error"},
	} {
		five := strings.Repeat(api.token, 5)
		for name, test := range map[string]struct {
			fault http.HandlerFunc
			code  string
		}{
			"clean close": {streams(five), "upstream_cut"},
			"mid-event":   {streams(five + api.token[:len(api.token)-8]), "upstream_cut"},
			"reset": {func(w http.ResponseWriter, r *http.Request) {
				send(w, five)
				resets(w, r)
			}, "upstream_cut"},
			"stall": {streamsThenHangs(five), "upstream_timeout"},
		} {
			t.Run(path+" "+name, func(t *testing.T) {
				a, b := newTarget(t, test.fault), newTarget(t, resets)
				p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "stall_timeout 500ms"))
				got := p.post(path, streamBody).from("a", 1)
				rest, whole := strings.CutPrefix(got.body, five)
				event, data := lastEvent(rest)
				if !whole || strings.Count(rest, "\n\n") != 1 || event != api.eventName || data.Get("error.code").Str != test.code {
					t.Errorf("the stream is %q", got.body)
				}
			})
		}
	}
}

func TestBrokenAnswersCountAgainstTheTarget(t *testing.T) {
	a, b := newTarget(t, streams(delta("a"))), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "ttft p95 10s", "hedge off"))
	eventually(t, "traffic leaves a", func() bool { return p.chat().header.Get("LLM-Target") == "b" })
	if !strings.Contains(p.log(), "answers broke off") {
		t.Error("the log does not give the reason")
	}
}

func TestPingsDoNotKeepADeadAnswerAlive(t *testing.T) {
	a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		send(w, delta("a"))
		pingsForEver(w, r)
	})
	got := startProxy(t, a.block("a"), classBlock("default", "stall_timeout 300ms")).chat().from("a", 1)
	if _, data := lastEvent(got.body); data.Get("error.code").Str != "upstream_timeout" {
		t.Errorf("the stream ends with %s", data.Raw)
	}
}

func TestAnAnswerIsWhole(t *testing.T) {
	twoChoices := `{"model":"m","stream":true,"n":2}`
	usage := `data: {"choices":[],"usage":{"prompt_tokens":1,"completion_tokens":1}}` + "\n\n"
	secondFinish := strings.Replace(finishChunk, `"index":0`, `"index":1`, 1)
	for name, test := range map[string]struct {
		script     http.HandlerFunc
		body, want string
	}{
		"without DONE":             {streams(delta("a") + finishChunk), streamBody, delta("a") + finishChunk},
		"without DONE, left open":  {streamsThenHangs(delta("a") + finishChunk), streamBody, delta("a") + finishChunk},
		"with DONE, left open":     {streamsThenHangs(wholeStream("a")), streamBody, wholeStream("a")},
		"with no token":            {streams(roleChunk + finishChunk + doneChunk), streamBody, roleChunk + finishChunk + doneChunk},
		"with no last blank line":  {streams(delta("a") + strings.TrimSpace(finishChunk)), streamBody, delta("a") + finishChunk},
		"with both of two choices": {streams(delta("a") + finishChunk + secondFinish), twoChoices, delta("a") + finishChunk + secondFinish},
		"with an event of 5 MiB":   {streams(wholeStream(strings.Repeat("a", 5<<20))), streamBody, wholeStream(strings.Repeat("a", 5<<20))},
		"with usage that comes late": {func(w http.ResponseWriter, r *http.Request) {
			send(w, delta("a")+finishChunk)
			after(1500*time.Millisecond, streams(usage))(w, r)
		}, `{"model":"m","stream":true,"stream_options":{"include_usage":true}}`, delta("a") + finishChunk + usage},
		"after a pause beyond ttft": {func(w http.ResponseWriter, r *http.Request) {
			send(w, delta("a"))
			after(1500*time.Millisecond, streams(finishChunk))(w, r)
		}, streamBody, delta("a") + finishChunk},
	} {
		t.Run(name, func(t *testing.T) {
			a := newTarget(t, test.script)
			startProxy(t, a.block("a"), classBlock("default", "ttft p95 200ms")).post(chatPath, test.body).from("a", 1).is(test.want)
		})
	}
}

func TestOneFinishedChoiceOfTwoIsCut(t *testing.T) {
	a := newTarget(t, streams(delta("a")+finishChunk))
	got := startProxy(t, a.block("a")).post(chatPath, `{"model":"m","stream":true,"n":2}`)
	if _, data := lastEvent(got.body); data.Get("error.code").Str != "upstream_cut" {
		t.Errorf("the stream ends with %s", data.Raw)
	}
}

func TestAMalformedEventIsCounted(t *testing.T) {
	a := newTarget(t, streams("data: {oops\n\n"+wholeStream("a")))
	p := startSite(t, "metrics /metrics\nllm_proxy", noProbes+a.block("garbling")+classBlock("default", "max_attempts 1"))
	const series = `caddy_llm_failover_dropped_events_total{target="garbling"}`
	before := p.metric(series)
	p.chat().fails(http.StatusBadGateway, "upstream_bad_response")
	if got := p.metric(series) - before; got != 1 {
		t.Errorf("%v events were counted", got)
	}
}

func (p *proxy) metric(series string) (value float64) {
	p.t.Helper()
	for line := range strings.Lines(p.do(http.MethodGet, "/metrics", nil).body) {
		if number, ok := strings.CutPrefix(line, series+" "); ok {
			value = gjson.Parse(number).Float()
		}
	}
	return value
}

func TestAFailedResponseIsFollowedByAnErrorThatSDKsRaise(t *testing.T) {
	sent := `data: {"type":"response.output_text.delta","delta":"a"}` + "\n\n" +
		`data: {"type":"response.failed","response":{"error":{"code":"server_error","message":"it broke"}}}` + "\n\n"
	a := newTarget(t, streams(sent))
	got := startProxy(t, a.block("a")).post("/v1/responses", streamBody)
	if name, data := lastEvent(got.body); !strings.HasPrefix(got.body, sent) || name != "error" || data.Get("error.message").Str != "it broke" {
		t.Errorf("the stream is %q", got.body)
	}
}

func TestAClientThatLeavesCancelsTheWork(t *testing.T) {
	for name, first := range map[string]string{"before the first token": roleChunk, "after it": delta("a")} {
		t.Run(name, func(t *testing.T) {
			started, cancelled := make(chan struct{}), make(chan struct{})
			a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
				send(w, first)
				close(started)
				<-r.Context().Done()
				close(cancelled)
			})
			b := newTarget(t, streams(wholeStream("b")))
			p := startProxy(t, a.block("a", "capacity 1"), b.block("b", "tier 1", "use_on failure"), classBlock("default", "ttft p95 1m"))
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			var client sync.WaitGroup
			client.Go(func() {
				if response, err := p.open(ctx, http.MethodPost, chatPath, strings.NewReader(streamBody)); err == nil {
					_, _ = bufio.NewReader(response.Body).ReadString('\n')
					leave()
					_ = response.Body.Close()
				}
			})
			if await(t, started, "the attempt"); first == roleChunk {
				leave()
			}
			await(t, cancelled, "its cancellation")
			client.Wait()
			// The only slot is free again, and nothing was held against a.
			a.set(streams(wholeStream("a")))
			p.chat().from("a", 1)
			wantRequests(t, b, 0)
		})
	}
}

func TestTheClassTimeoutIsNotTheTargetsFault(t *testing.T) {
	a, b := newTarget(t, streamsThenHangs(delta("a"))), newTarget(t, resets)
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "timeout 400ms"))
	for range 6 {
		if _, data := lastEvent(p.chat().from("a", 1).body); data.Get("error.code").Str != "upstream_timeout" {
			t.Fatalf("the stream ends with %s", data.Raw)
		}
	}
}

func TestAClientThatStopsReadingLosesItsSlotAtTheTimeout(t *testing.T) {
	a, b := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			send(w, delta(strings.Repeat("a", 1<<16)))
		}
	}), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a", "capacity 1"), b.block("b", "tier 1"), classBlock("default", "timeout 1s"))
	p.client.Timeout = 0
	unread, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(streamBody))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unread.Body.Close() }()
	a.set(streams(wholeStream("a")))
	p.chat().from("b", 1)
	eventually(t, "the slot is free", func() bool { return p.chat().header.Get("LLM-Target") == "a" })
}

func TestNearTiesNeverSpliceAnswers(t *testing.T) {
	a := newTarget(t, after(12*time.Millisecond, streams(wholeStream("a"))))
	b := newTarget(t, after(2*time.Millisecond, streams(wholeStream("b"))))
	p := startSite(t, "llm_proxy {\nheader_down X-Via {http.reverse_proxy.upstream.hostport}\n}",
		noProbes+a.block("a")+b.block("b", "tier 1")+classBlock("default", "ttft p95 20ms", "hysteresis {\ndwell 0s\nramp 0s\n}"))
	hosts := map[string]string{"a": a.Listener.Addr().String(), "b": b.Listener.Addr().String()}
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for range 25 {
				got := p.chat()
				winner := got.header.Get("LLM-Target")
				got.is(wholeStream(winner)).has("X-Via", hosts[winner])
			}
		})
	}
	clients.Wait()
	if len(b.seen()) == 0 {
		t.Error("no backup was started")
	}
}

func TestRecordedStreamsAreRelayedByteForByte(t *testing.T) {
	hosted, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data/sse"), "*.sse"))
	local, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data/llama.cpp"), "*_stream*.http"))
	var good []string
	for _, file := range append(hosted, local...) {
		if name := filepath.Base(file); !strings.Contains(name, "error") && !strings.Contains(name, "_sig") {
			good = append(good, file)
		}
	}
	if len(good) != 20 {
		t.Fatalf("found %d good recordings, want 20", len(good))
	}
	a := newTarget(t, nil)
	p := startProxy(t, a.block("a"))
	for _, file := range good {
		contents, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		name, stream, path := filepath.Base(file), string(contents), chatPath
		if strings.HasSuffix(name, ".http") {
			_, stream, _ = strings.Cut(strings.ReplaceAll(stream, "\r\n", "\n"), "\n\n")
		}
		for word, api := range map[string]string{"responses": "responses", "anthropic": "messages", "messages": "messages", "completions": "completions"} {
			if strings.Contains(name, word) {
				path = "/v1/" + api
			}
		}
		for _, size := range []int{7, 512, len(stream)} {
			a.set(func(w http.ResponseWriter, _ *http.Request) {
				for rest := stream; rest != ""; rest = rest[min(size, len(rest)):] {
					send(w, rest[:min(size, len(rest))])
				}
			})
			body := fmt.Sprintf(`{"model":"m","stream":true,"n":%d}`, 1+strings.Count(name, "_n2"))
			if got := p.post(path, body); got.body != stream {
				t.Errorf("%s in writes of %d bytes: got %d bytes, want %d", name, size, len(got.body), len(stream))
			}
		}
	}
}

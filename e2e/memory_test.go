//go:build linux

package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

const (
	memoryLimit = 128 << 20
	largeSize   = 30_000_000
	smallChat   = `{"model":"tiny","messages":[{"role":"user","content":"Hello"}]}`
	smallAnswer = `{"choices":[{"message":{"content":"ok"},"finish_reason":"stop"}]}`
)

// boundedHost is a process with max_memory 128MiB. Its test fails if it peaks above idle plus 2.5 times that.
type boundedHost struct {
	*instance
	t *testing.T
}

func startBounded(t *testing.T, target http.HandlerFunc, options, class string) boundedHost {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		target(w, r)
	}))
	t.Cleanup(server.Close)
	host, _ := startHost(t, "", fmt.Sprintf("max_memory 128MiB\n%s\ntarget first %s {\nmodel tiny\ncapacity 100\n}\nclass default {\nttft p95 10m\ntotal p95 10m\n%s\n}", options, server.URL, class))
	return boundedHost{host, t}
}

// resident reads VmRSS or VmHWM, in bytes.
func (h boundedHost) resident(field string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", h.cmd.Process.Pid))
	must(h.t, err)
	kibibytes, err := strconv.Atoi(string(regexp.MustCompile(field + `:\s*(\d+) kB`).FindSubmatch(status)[1]))
	must(h.t, err)
	return kibibytes << 10
}

func (h boundedHost) wantBounded(load func()) {
	h.t.Helper()
	idle := h.resident("VmRSS")
	load()
	peak := h.resident("VmHWM")
	times := float64(peak-idle) / memoryLimit
	if h.t.Logf("idle %d MiB, peak %d MiB: idle plus %.2f times the limit", idle>>20, peak>>20, times); times > 2.5 {
		h.t.Error("the peak is too high")
	}
	h.until(h.t, "all memory to be given back", func(context.Context) bool {
		return strings.Contains(h.do(http.MethodGet, h.admin+"/metrics", "", "").body, "_memory_used_bytes 0\n")
	})
}

// post keeps only the start and the end of the response. Without one, as when a refusal resets an upload, status is 0.
func (h boundedHost) post(body []byte, header http.Header) exchange {
	request, _ := http.NewRequestWithContext(h.t.Context(), http.MethodPost, h.origin+"/v1/chat/completions", bytes.NewReader(body))
	request.Header = header.Clone()
	response, err := h.client.Do(request)
	if err != nil {
		return exchange{body: err.Error()}
	}
	defer response.Body.Close()
	start, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
	_, _ = io.Copy(io.Discard, response.Body)
	return exchange{response.StatusCode, response.Header, string(start)}
}

// flood sends a body from many clients, twice each. Each gets one of the statuses, or a refusal for memory.
func (h boundedHost) flood(clients int, body []byte, header http.Header, statuses ...int) {
	var group sync.WaitGroup
	for range clients {
		group.Go(func() {
			for range 2 {
				got := h.post(body, header)
				refused := strings.Contains(got.body, "memory_full") || got.status == 0 && len(body) > 1<<20
				if !refused && !slices.Contains(statuses, got.status) {
					h.t.Errorf("got %d %.300s", got.status, got.body)
				}
			}
		})
	}
	group.Wait()
}

func answering(body []byte, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		_, _ = w.Write(body)
	}
}

func compressed(t *testing.T, encoding, text string) []byte {
	var packed bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&packed)
	if encoding == "zstd" {
		var err error
		w, err = zstd.NewWriter(&packed, zstd.WithWindowSize(8<<20))
		must(t, err)
	}
	_, err := io.WriteString(w, text)
	must(t, err)
	must(t, w.Close())
	return packed.Bytes()
}

func largeChat(size int) string {
	turn := `{"role":"user","content":"` + strings.Repeat("word ", 200) + `"},{"role":"assistant","content":"Yes."},`
	return `{"model":"tiny","max_tokens":999,"messages":[` + strings.Repeat(turn, size/len(turn)) + `{"role":"user","content":"Hello"}]}`
}

func TestMemoryUnderCapAndTrim(t *testing.T) {
	for name, body := range map[string]string{
		"30 MB prompts":       largeChat(largeSize),
		"tiny turns":          `{"model":"tiny","messages":[` + strings.Repeat(`{"role":"user"},`, largeSize/16) + `{"role":"user","content":"Hello"}]}`,
		"repeated max_tokens": `{"model":"tiny",` + strings.Repeat(`"max_tokens":999,`, 33_000_000/17) + `"messages":[]}`,
		"repeated model":      `{` + strings.Repeat(`"model":"tiny",`, largeSize/15) + `"messages":[]}`,
	} {
		t.Run(name, func(t *testing.T) {
			h := startBounded(t, answering([]byte(smallAnswer)), "", "degrade {\ncap_output 5\ntrim_context 7000000\n}")
			// With its target drained, the class enters degraded service.
			h.drain(t, http.MethodPost, "first")
			for range 10 {
				h.chat(model, "")
			}
			h.drain(t, http.MethodDelete, "first")
			h.wantBounded(func() {
				if got := h.post([]byte(body), http.Header{}); got.status != http.StatusBadRequest && got.header.Get("LLM-Degraded") == "" {
					t.Errorf("got %d, not degraded: %s", got.status, got.body)
				}
				h.flood(12, []byte(body), http.Header{}, http.StatusOK, http.StatusBadRequest)
			})
		})
	}
}

func TestMemoryUnderCompressedRequests(t *testing.T) {
	for _, encoding := range []string{"gzip", "zstd"} {
		t.Run(encoding, func(t *testing.T) {
			h, header := startBounded(t, answering([]byte(smallAnswer)), "", ""), http.Header{"Content-Encoding": {encoding}}
			fits, bomb := compressed(t, encoding, largeChat(largeSize)), compressed(t, encoding, strings.Repeat(" ", 2*largeSize))
			h.wantBounded(func() {
				h.flood(100, bomb, header, http.StatusRequestEntityTooLarge)
				h.flood(30, fits, header, http.StatusOK)
				h.post(fits, header).want(t, http.StatusOK, "ok")
			})
		})
	}
}

func TestMemoryUnderCompressedAnswers(t *testing.T) {
	text := strings.Repeat("x", largeSize)
	streamed := `{"model":"tiny","stream":true,"messages":[]}`
	for name, test := range map[string]struct{ request, contentType, answer string }{
		"whole":     {smallChat, "application/json", `{"choices":[{"message":{"content":"` + text + `"},"finish_reason":"stop"}]}`},
		"one event": {streamed, "text/event-stream", `data: {"choices":[{"delta":{"content":"` + text + `"},"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n"},
		"preamble":  {streamed, "text/event-stream", strings.Repeat(": "+text[:1000]+"\n\n", 25_000) + `data: {"choices":[{"delta":{"content":"x"},"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n"},
	} {
		for _, encoding := range []string{"gzip", "zstd"} {
			t.Run(name+" "+encoding, func(t *testing.T) {
				h := startBounded(t, answering(compressed(t, encoding, test.answer), "Content-Encoding", encoding, "Content-Type", test.contentType), "", "")
				h.wantBounded(func() {
					h.flood(24, []byte(test.request), http.Header{}, http.StatusOK)
					h.post([]byte(test.request), http.Header{}).want(t, http.StatusOK, "xxx")
				})
			})
		}
	}
}

func TestMemoryUnderLargeJobs(t *testing.T) {
	const jobs = 16
	answer := []byte(`{"choices":[{"message":{"content":"` + strings.Repeat("x", largeSize) + `"},"finish_reason":"stop"}]}`)
	async := http.Header{"Prefer": {"respond-async"}}
	for _, kind := range []string{"file", "redis"} {
		start := func(t *testing.T, target http.HandlerFunc) boundedHost {
			store := ""
			if kind == "redis" {
				store = "store redis " + testenv.StartRedis(t).URL()
			}
			h := startBounded(t, target, store, "degrade {\nasync 1h\n}")
			h.drain(t, http.MethodPost, "first")
			return h
		}
		t.Run(kind+" results", func(t *testing.T) {
			// Answers come together, as far as the proxy sends their jobs together.
			h := start(t, func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
				answering(answer)(w, r)
			})
			h.wantBounded(func() {
				var paths []string
				for range jobs {
					paths = append(paths, h.post([]byte(smallChat), async).want(t, http.StatusAccepted, "").header.Get("Location"))
				}
				h.finishJobs(jobs)
				h.leaveUnread(paths)
				for _, path := range paths {
					var got exchange
					h.until(t, "a result", func(context.Context) bool {
						got = h.get(path)
						return got.status != http.StatusServiceUnavailable
					})
					if !strings.Contains(got.body, `"tries":1,`) || !strings.HasSuffix(got.body, string(answer)+"}}") {
						t.Errorf("got %d %.300s", got.status, got.body)
					}
				}
			})
		})
		t.Run(kind+" prompts", func(t *testing.T) {
			h, body := start(t, answering([]byte(smallAnswer))), []byte(largeChat(largeSize))
			h.wantBounded(func() {
				for range jobs / 2 {
					h.post(body, async).want(t, http.StatusAccepted, "")
				}
				h.flood(8, body, async, http.StatusAccepted)
				h.finishJobs(jobs / 2)
			})
		})
	}
}

func (h boundedHost) finishJobs(atLeast int) {
	h.drain(h.t, http.MethodDelete, "first")
	h.until(h.t, "the jobs' end", func(context.Context) bool {
		return gjson.Get(h.do(http.MethodGet, h.admin+"/llm_failover/status", "", "").body, "jobs.finished.completed").Int() >= int64(atLeast)
	})
}

// leaveUnread asks for each result four times, and reads none. Other requests must go on meanwhile.
func (h boundedHost) leaveUnread(paths []string) {
	refused := 0
	for _, path := range slices.Repeat(paths, 4) {
		request, _ := http.NewRequestWithContext(h.t.Context(), http.MethodGet, h.origin+path, http.NoBody)
		response, err := h.client.Do(request)
		must(h.t, err)
		defer response.Body.Close()
		if response.StatusCode == http.StatusServiceUnavailable {
			refused++
		}
	}
	if refused == 0 {
		h.t.Error("no read was refused")
	}
	h.post([]byte(`{"model":"unknown","pad":"`+strings.Repeat("x", largeSize)+`"}`), http.Header{}).want(h.t, http.StatusNotFound, "")
}

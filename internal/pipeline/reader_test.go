package pipeline_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestAReaderThatHasStoppedLosesItsSlot(t *testing.T) {
	for name, test := range map[string]struct{ request, contentType, start, piece string }{
		"streamed":     {streamBody, "text/event-stream", "", delta(strings.Repeat("x", 10_000))},
		"not streamed": {plainBody, "application/json", `{"choices":[{"message":{"content":"`, strings.Repeat("x", 10_000)},
	} {
		t.Run(name, func(t *testing.T) {
			left := make(chan struct{})
			a := newTarget(t, func(w http.ResponseWriter, _ *http.Request) {
				defer close(left)
				w.Header().Set("Content-Type", test.contentType)
				_, err := io.WriteString(w, test.start)
				for err == nil {
					_, err = io.WriteString(w, test.piece)
				}
			})
			p := startProxy(t, a.block("a", "capacity 1"), classBlock("default", "ttft p95 1s", "stall_timeout 2s", "timeout 1h"))
			p.client.Timeout = 0
			unread, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(test.request))
			if err != nil {
				t.Fatal(err)
			}
			defer unread.Body.Close()
			await(t, left, "the target to be let go")
			a.set(streams(wholeStream("a")))
			eventually(t, "the slot is free", func() bool { return p.chat().status == http.StatusOK })
			if _, err := io.Copy(io.Discard, unread.Body); err == nil {
				t.Error("the cut answer passed for whole")
			}
		})
	}
}

func TestAnUnreadResultGivesUpItsMemory(t *testing.T) {
	a := newTarget(t, answers(http.StatusOK, `{"choices":[{"message":{"content":"`+strings.Repeat("x", 20<<20)+`"}}]}`))
	// The result is larger than the memory, and is kept and read all the same.
	p := startProxy(t, a.block("a"), "max_body 1MiB\nmax_memory 16MiB", classBlock("default", "ttft p95 1s", "total p95 30s", "stall_timeout 2s", ladder("async 1h")))
	p.drain(http.MethodPost, "a")
	job := p.chat(async...).queued()
	p.drain(http.MethodDelete, "a")
	p.awaitJob(job, "completed")

	p.client.Timeout = 0
	var unread *http.Response
	eventually(t, "the result is being sent", func() bool {
		unread = must(p.open(t.Context(), http.MethodGet, job, nil)) //nolint:bodyclose // the one that is kept is closed below
		return unread.StatusCode == http.StatusOK || unread.Body.Close() != nil
	})
	defer unread.Body.Close()
	p.do(http.MethodGet, job, nil).fails(http.StatusServiceUnavailable, "memory_full")
	p.awaitJob(job, "completed").holds("tries", "1")
}

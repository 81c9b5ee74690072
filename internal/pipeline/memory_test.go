package pipeline_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

const oneMiB = "max_body 1MiB\nmax_memory 1MiB"

var largeBody = `{"model":"m","stream":true,"messages":[{"role":"user","content":"` + strings.Repeat("x", 700<<10) + `"}]}`

func TestWaitingBodiesFillTheMemoryButStreamingOnesDoNot(t *testing.T) {
	arrived, begin := make(chan struct{}, 9), make(chan struct{})
	a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-begin
		streamsThenHangs(delta("a"))(w, r)
	})
	p := startProxy(t, a.block("a"), oneMiB)
	streaming := make(chan struct{})
	go func() {
		if response, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(largeBody)); err == nil {
			close(streaming)
			_, _ = io.Copy(io.Discard, response.Body)
			_ = response.Body.Close()
		}
	}()
	await(t, arrived, "the first request")
	// Small enough for the server to read it all, so that the refusal is not lost in a reset.
	second := `{"model":"m","stream":true,"pad":"` + strings.Repeat("x", 200<<10) + `"}`
	p.reload("llm_proxy", a.block("a"), "max_body 800KiB\nmax_memory 800KiB")
	p.post(chatPath, second).fails(http.StatusServiceUnavailable, "memory_full").has("Retry-After", "1")

	close(begin)
	await(t, streaming, "the first token")
	a.set(streams(wholeStream("a")))
	p.post(chatPath, second).from("a", 1)
}

func TestASlowUploadCannotKeepTheMemory(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	p := startProxy(t, a.block("a"), oneMiB)
	body, sender := io.Pipe()
	defer func() { _ = sender.Close() }()
	go func() {
		if response, err := p.open(t.Context(), http.MethodPost, chatPath, body); err == nil {
			_ = response.Body.Close()
		}
	}()
	if _, err := io.WriteString(sender, largeBody[:600<<10]); err != nil {
		t.Fatal(err)
	}
	for range 5 {
		p.post(chatPath, largeBody).from("a", 1)
	}
}

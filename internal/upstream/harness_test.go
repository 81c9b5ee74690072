package upstream

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/tidwall/gjson"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// patience bounds a wait for something that must happen.
const patience = time.Minute

const (
	chatBody = `{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"}]}`
	finish   = `{"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}`
	done     = "[DONE]"
)

func clientOf(t testing.TB, address string, endpoint config.Endpoint) *Client {
	t.Helper()
	var err error
	if endpoint.URL, err = url.Parse(address); err != nil {
		t.Fatal(err)
	}
	if endpoint.Name = "a"; endpoint.AuthHeader == "" {
		endpoint.AuthHeader = "Authorization"
	}
	endpoint.Provider = cmp.Or(endpoint.Provider, provider.Generic)
	ctx, cancel := caddy.NewContext(caddy.Context{Context: t.Context()})
	t.Cleanup(cancel)
	client, err := NewClient(ctx, &endpoint)
	if err != nil {
		t.Fatal(err)
	}
	client.log = zap.NewNop()
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func serve(t testing.TB, endpoint config.Endpoint, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return clientOf(t, server.URL+"/v1", endpoint)
}

func serveHTTP2(t testing.TB, endpoint config.Endpoint, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	endpoint.Transport = &reverseproxy.HTTPTransport{TLS: &reverseproxy.TLSConfig{InsecureSkipVerify: true}}
	return clientOf(t, server.URL+"/v1", endpoint)
}

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func delta(text string) string {
	return fmt.Sprintf(`{"choices":[{"index":0,"delta":{"content":%q}}]}`, text)
}

func flush(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, text)
	w.(http.Flusher).Flush()
}

// streams sends the text and ends the response cleanly.
func streams(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		flush(w, text)
	}
}

// hangs sends the text and then nothing.
func hangs(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		streams(text)(w, r)
		<-r.Context().Done()
	}
}

func answers(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func callOf(t testing.TB, api *wire.API, body string) Call {
	t.Helper()
	request, problem := wire.ReadRequest(api, []byte(body))
	if problem != nil {
		t.Fatal(problem.Message)
	}
	return Call{Request: request, StallTimeout: patience}
}

func mustSend(t testing.TB, client *Client, call Call) *Answer {
	t.Helper()
	answer, failure := client.Send(t.Context(), call)
	if failure != nil {
		t.Fatalf("Send failed: %v %s", failure, failure.Body)
	}
	t.Cleanup(func() { _ = answer.Response.Body.Close() })
	return answer
}

func mustFail(t testing.TB, client *Client, call Call) *Failure {
	t.Helper()
	answer, failure := client.Send(t.Context(), call)
	if failure == nil {
		t.Fatalf("Send gave an answer: %s", drain(t, answer))
	}
	return failure
}

func drain(t testing.TB, answer *Answer) string {
	t.Helper()
	defer answer.Response.Body.Close()
	body, err := io.ReadAll(answer.Response.Body)
	if err != nil {
		t.Errorf("reading the answer: %v", err)
	}
	return string(body)
}

// values lists what the events of a stream hold at a path.
func values(stream, path string) (found []string) {
	for line := range strings.Lines(stream) {
		if value := gjson.Get(strings.TrimPrefix(line, "data: "), path); value.Type != gjson.Null {
			found = append(found, value.String())
		}
	}
	return found
}

func textOf(stream string) string {
	return strings.Join(append(values(stream, "choices.0.delta.content"), values(stream, "choices.0.text")...), "")
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

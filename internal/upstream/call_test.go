package upstream

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const callerKey = "sk-the-callers-own"

func TestCallerKeyGoesOnlyToPassthroughTargets(t *testing.T) {
	own, err := config.NewSecret("sk-the-proxys")
	if err != nil {
		t.Fatal(err)
	}
	for want, endpoint := range map[string]config.Endpoint{
		"Bearer " + callerKey + "|": {Passthrough: true},
		"|" + callerKey:             {Passthrough: true, AuthHeader: "X-Api-Key"},
		"Bearer sk-the-proxys|":     {Key: own},
		"|":                         {},
	} {
		client := serve(t, endpoint, func(w http.ResponseWriter, r *http.Request) {
			equal(t, "the key sent", r.Header.Get("Authorization")+"|"+r.Header.Get("X-Api-Key"), want)
			answers(http.StatusOK, "{}")(w, r)
		})
		call := callOf(t, wire.Chat, `{"model":"m"}`)
		call.CallerKey = CallerKey{Value: callerKey}
		mustSend(t, client, call)
	}
}

func TestRefusedCallerKeyIsTheCallersOwn(t *testing.T) {
	const refusal = `{"error":{"message":"Incorrect key %s","code":"invalid_api_key"}}`
	sent, scrubbed := fmt.Sprintf(refusal, callerKey), fmt.Sprintf(refusal, "[redacted]")
	call := func() Call {
		call := callOf(t, wire.Chat, chatBody)
		call.CallerKey, call.Transcript = CallerKey{Value: callerKey}, wire.NewTranscript(call.Request, wire.ResumePrefill)
		return call
	}
	passthrough := config.Endpoint{Passthrough: true}

	failure := mustFail(t, serve(t, passthrough, answers(http.StatusUnauthorized, sent)), call())
	equal(t, "CallersOwn", failure.CallersOwn, true)
	equal(t, "the body", string(failure.Body), scrubbed)

	answer := mustSend(t, serve(t, passthrough, streams(events(delta("a"), sent))), call())
	equal(t, "the stream", drain(t, answer), events(delta("a"), scrubbed))

	equal(t, "CallersOwn for a 500", mustFail(t, serve(t, passthrough, answers(http.StatusInternalServerError, "{}")), call()).CallersOwn, false)
	equal(t, "CallersOwn for our key", mustFail(t, serve(t, config.Endpoint{}, answers(http.StatusUnauthorized, sent)), call()).CallersOwn, false)
}

func TestCallsOnAStoredResponse(t *testing.T) {
	const failed = `{"id":"resp_1","object":"response","status":"failed","error":{"code":"server_error","message":"x"}}`
	for _, c := range []struct {
		method, address, body string
		status                int
	}{
		{http.MethodGet, "/v1/responses/resp_1", failed, http.StatusOK},
		{http.MethodGet, "/v1/responses/resp_1/input_items?limit=2", `{"data":[]}`, http.StatusOK},
		{http.MethodGet, "/v1/responses/resp_1?stream=true", halves[2].first + halves[2].second, http.StatusOK},
		{http.MethodPost, "/v1/responses/resp_1/cancel", `{"id":"resp_1"}`, http.StatusOK},
		{http.MethodDelete, "/v1/responses/resp_1", "", http.StatusNoContent},
	} {
		t.Run(c.method+c.address, func(t *testing.T) {
			client := serve(t, config.Endpoint{}, func(w http.ResponseWriter, r *http.Request) {
				equal(t, "the request", r.Method+r.RequestURI, c.method+c.address)
				equal(t, "its length", r.ContentLength, 0)
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.body)
			})
			address, _ := url.Parse(c.address)
			request, problem := wire.ResponseCall(c.method, address.Path, address.Query())
			if problem != nil {
				t.Fatal(problem.Message)
			}
			answer := mustSend(t, client, Call{Request: request, Query: address.RawQuery, StallTimeout: patience})
			equal(t, "the answer", drain(t, answer), c.body)
		})
	}
}

func TestTrace(t *testing.T) {
	client := serve(t, config.Endpoint{}, answers(http.StatusTooManyRequests, "{}"))
	for _, reused := range []bool{false, true} {
		call, before := callOf(t, wire.Chat, chatBody), time.Now()
		call.Trace = new(Trace)
		_ = mustFail(t, client, call)
		if got := *call.Trace; got.Connected.Before(before) || got.Reused != reused || got.Status != http.StatusTooManyRequests {
			t.Errorf("the trace is %+v, want a 429 with Reused %t", got, reused)
		}
	}
}

type onClose func()

func (f onClose) Close() error {
	f()
	return nil
}

func TestOpenStreamDoesNotKeepTheRequestsBody(t *testing.T) {
	for protocol, start := range map[int]func(testing.TB, config.Endpoint, http.HandlerFunc) *Client{1: serve, 2: serveHTTP2} {
		t.Run(fmt.Sprint("HTTP", protocol), func(t *testing.T) {
			body := `{"model":"m","stream":true,"prompt":"` + strings.Repeat("x", 300<<10) + `"}`
			client := start(t, config.Endpoint{}, func(w http.ResponseWriter, r *http.Request) {
				got, _ := io.ReadAll(r.Body)
				equal(t, "intact", string(got) == body, true)
				equal(t, "the protocol", r.ProtoMajor, protocol)
				hangs(events(delta("a")))(w, r)
			})
			var freed atomic.Int32
			answer, kept := func() (*Answer, weak.Pointer[byte]) {
				call := callOf(t, wire.Chat, body)
				call.BodyLease = onClose(func() { freed.Add(1); clear(call.Request.Body()) })
				return mustSend(t, client, call), weak.Make(&call.Request.Body()[0])
			}()
			equal(t, "closes of the lease while the stream is open", freed.Load(), 1)
			runtime.GC()
			equal(t, "the body", kept.Value(), nil)
			_ = answer.Response.Body.Close()
			equal(t, "closes of the lease", freed.Load(), 1)
		})
	}
}

func TestBodyIsFreedOnceWhenSendFails(t *testing.T) {
	injected := serve(t, config.Endpoint{}, answers(http.StatusOK, "{}"))
	injected.Faults = new(Faults)
	if err := injected.Faults.Set("a", Fault{Kind: FaultReset, Share: 1, Until: time.Now().Add(time.Hour)}); err != nil {
		t.Fatal(err)
	}
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.StartTLS()
	defer untrusted.Close()
	for name, client := range map[string]*Client{
		"refused unread": serve(t, config.Endpoint{}, answers(http.StatusRequestEntityTooLarge, "{}")),
		"aborted":        serveHTTP2(t, config.Endpoint{}, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
		"no connection":  clientOf(t, untrusted.URL, config.Endpoint{}),
		"never sent":     injected,
	} {
		call := callOf(t, wire.Chat, `{"model":"m","prompt":"`+strings.Repeat("x", 8<<20)+`"}`)
		var freed atomic.Int32
		// The race detector sees any later read.
		call.BodyLease = onClose(func() { freed.Add(1); clear(call.Request.Body()) })
		_ = mustFail(t, client, call)
		equal(t, name+": closes of the lease", freed.Load(), 1)
	}
}

func TestBodyStaysForARetryAndItsReader(t *testing.T) {
	freed := 0
	body := newRequestBody([][]byte{[]byte("ab"), nil, []byte("c")}, onClose(func() { freed++ }))
	first, _ := body.open()
	_, _ = first.Read(make([]byte, 1))
	_, _ = first.Close(), first.Close()
	second, _ := body.open()
	body.giveBack()
	equal(t, "frees with a reader open", freed, 0)
	got, err := io.ReadAll(second)
	equal(t, "the retry's body", string(got), "abc")
	equal(t, "its error", err, nil)
	body.recall()
	equal(t, "frees", freed, 1)
	if _, err := body.open(); err == nil {
		t.Error("a freed body was opened")
	}
}

func BenchmarkRelay(b *testing.B) {
	for _, tokens := range []int{20, 1000} {
		b.Run(fmt.Sprint(tokens, " tokens"), func(b *testing.B) {
			stream := []byte(strings.Repeat(events(delta(" word")), tokens) + events(finish, done))
			client := serve(b, config.Endpoint{}, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				_, _ = w.Write(stream)
			})
			call := callOf(b, wire.Chat, `{"model":"m","stream":true,"prompt":"`+strings.Repeat("x", 4<<10)+`"}`)
			b.ReportAllocs()
			for b.Loop() {
				answer, failure := client.Send(b.Context(), call)
				if failure != nil {
					b.Fatal(failure)
				}
				_, _ = io.Copy(io.Discard, answer.Response.Body)
				_ = answer.Response.Body.Close()
			}
		})
	}
}

func TestAClosedConnectionIsReplacedOnce(t *testing.T) {
	var arrivals, drops atomic.Int32
	client := serve(t, config.Endpoint{}, func(w http.ResponseWriter, r *http.Request) {
		arrivals.Add(1)
		if body, _ := io.ReadAll(r.Body); string(body) != chatBody || drops.Add(-1) >= 0 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, events(delta("a"), finish, done))
	})
	request, _ := wire.ReadRequest(wire.Chat, []byte(chatBody))
	send := func(dropped int32) (sent int32, failure *Failure) {
		arrivals.Store(0)
		drops.Store(dropped)
		answer, failure := client.Send(t.Context(), Call{Request: request, StallTimeout: patience})
		if failure == nil {
			_, _ = io.Copy(io.Discard, answer.Response.Body)
			_ = answer.Response.Body.Close()
		}
		return arrivals.Load(), failure
	}
	if sent, failure := send(1); sent != 1 || failure == nil {
		t.Errorf("a new connection that closed was tried %d times, and gave %v", sent, failure)
	}
	for _, dropped := range []int32{1, 9} {
		// On a slow machine the close may come too late to look stale, so it gets several chances.
		var sent int32
		var failure *Failure
		for tries := 0; sent < 2 && tries < 20; tries++ {
			_, _ = send(0)
			sent, failure = send(dropped)
		}
		if sent != 2 || (failure == nil) != (dropped == 1) {
			t.Errorf("with %d drops, the request was sent %d times and gave %v", dropped, sent, failure)
		}
	}
}

package pipeline_test

import (
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

func pingsForEver(w http.ResponseWriter, r *http.Request) {
	send(w, roleChunk)
	for {
		select {
		case <-r.Context().Done():
			return
		case <-time.After(10 * time.Millisecond):
			send(w, ": ping\n\n")
		}
	}
}

func resets(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func deadURL() string {
	server := httptest.NewServer(nil)
	server.Close()
	return server.URL + "/v1"
}

func TestEveryFaultBeforeTheFirstTokenIsInvisible(t *testing.T) {
	hugeComment := ":" + strings.Repeat("x", 1<<20) + "\n\n"
	for name, fault := range map[string]http.HandlerFunc{
		"no headers":              func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"a role chunk then pings": pingsForEver,
		"reset":                   resets,
		"empty stream":            streams(""),
		"only DONE":               streams(roleChunk + doneChunk),
		"half an event":           streams(roleChunk + delta("a")[:30]),
		"overload as first event": streams("data: " + errorBody("overloaded", "busy") + "\n\n"),
		"error after preamble":    streams(roleChunk + "event: error\ndata: " + errorBody("server_error", "oops") + "\n\n" + doneChunk),
		"error in a JSON 200":     answers(200, errorBody("server_error", "oops")),
		"JSON for a stream":       answers(200, `{"choices":[]}`),
		"a login page":            answers(200, "<html>sign in</html>", "Content-Type", "text/html"),
		"500":                     answers(500, "oops"),
		"503":                     answers(503, errorBody("unavailable", "loading")),
		"529":                     answers(529, errorBody("overloaded_error", "busy")),
		"429":                     answers(429, ""),
		"401":                     answers(401, errorBody("invalid_api_key", "no")),
		"404":                     answers(404, errorBody("model_not_found", "no")),
		"413":                     answers(413, "too large for me"),
		"403":                     answers(403, "<html>blocked</html>"),
		"unknown encoding":        answers(200, "x", "Content-Encoding", "compress"),
		"endless preamble": func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				send(w, hugeComment)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, fault), newTarget(t, streams(wholeStream("from b")))
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "ttft p95 400ms"))
			p.chat().from("b", 2).is(wholeStream("from b"))
			if got := b.seen()[0].body; got != streamBody {
				t.Errorf("b got the body %q", got)
			}
		})
	}
}

func TestLimitsEndAnAttemptWithoutAnyClock(t *testing.T) {
	megabyte := strings.Repeat("x", 1<<20)
	for name, piece := range map[string]string{"preamble": ":" + megabyte + "\n\n", "event": megabyte} {
		t.Run(name, func(t *testing.T) {
			a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
				for r.Context().Err() == nil {
					send(w, piece)
				}
			})
			startProxy(t, a.block("a"), classBlock("default", "max_attempts 1")).chat().fails(502, "upstream_bad_response")
		})
	}
}

func TestEveryAPIFailsOverStreamedOrNot(t *testing.T) {
	const messages = `"messages":[{"role":"user","content":"hi"}],"max_tokens":20`
	start := func(name string) *sim.Region {
		region, err := sim.Start(sim.Options{Name: name})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(region.Close)
		return region
	}
	broken, healthy := start("broken"), start("healthy")
	if err := broken.SetFault(sim.Fault{Kind: sim.StreamError}); err != nil {
		t.Fatal(err)
	}
	for path, fields := range map[string]string{
		"chat/completions": messages, "messages": messages, "completions": `"prompt":"hi"`,
		"responses": `"input":"hi"`, "responses/compact": `"input":"hi"`, "embeddings": `"input":"hi"`,
	} {
		for _, stream := range []string{"true", "false"} {
			if stream == "true" && (path == "embeddings" || path == "responses/compact") {
				continue
			}
			t.Run(path+" stream "+stream, func(t *testing.T) {
				p := startProxy(t, "local_region eu", targetBlock("a", broken.URL()), targetBlock("b", healthy.URL(), "tier 1"))
				got := p.post("/v1/"+path, `{"model":"m","stream":`+stream+`,`+fields+`}`).from("b", 2)
				got.has("LLM-Region", "eu").has("LLM-Class", "default")
				if strings.Contains(got.body, "broken") || len(got.header.Get("LLM-Request-Id")) != 36 {
					t.Errorf("header %v, body %.300s", got.header, got.body)
				}
			})
		}
	}
}

func TestTheLastTargetGetsTheWholeLargeBody(t *testing.T) {
	halfReader := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
		panic(http.ErrAbortHandler)
	}))
	defer halfReader.Close()
	vectors := `{"data":[{"embedding":[` + strings.Repeat("0.125,", 5<<20/6) + `1]}]}`
	c := newTarget(t, answers(200, vectors))
	p := startProxy(t, targetBlock("a", deadURL()), targetBlock("b", halfReader.URL+"/v1", "tier 1"), c.block("c", "tier 2", "model m theirs"))
	prompt := strings.Repeat("long ", 3<<20/5)
	p.post("/v1/embeddings", `{"input":"`+prompt+`", "model" : "m"}`).from("c", 3).is(vectors)
	want := `{"input":"` + prompt + `", "model" : "theirs"}`
	if got := c.seen()[0]; got.body != want || got.ContentLength != int64(len(want)) {
		t.Errorf("c got %d bytes with Content-Length %d, want %d", len(got.body), got.ContentLength, len(want))
	}
}

func TestATargetThatCannotServeIsLeftAlone(t *testing.T) {
	for name, test := range map[string]struct {
		fault  http.HandlerFunc
		logged string
	}{
		"429 with no headers":   {answers(429, ""), "out for 5s"},
		"Retry-After of a day":  {answers(429, "", "Retry-After", "86400"), "out for 1m0s"},
		"Retry-After as a date": {answers(503, "", "Retry-After", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)), "out for 1m0s"},
		"negative Retry-After":  {answers(429, "", "Retry-After", "-3"), "out for 5s"},
		"junk Retry-After":      {answers(429, "", "Retry-After", "soon"), "out for 5s"},
		"rate limit in-stream":  {streams("data: " + errorBody("rate_limit_exceeded", "slow down") + "\n\n"), "rate limited"},
		"insufficient quota":    {answers(429, errorBody("insufficient_quota", "pay")), "out of credit"},
		"402":                   {answers(402, errorBody("", "pay")), "out of credit"},
		"400 for no credit":     {answers(400, errorBody("", "Your credit balance is too low to access the API")), "out of credit"},
		"revoked key":           {answers(401, errorBody("invalid_api_key", "no")), "refuses the key"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, test.fault), newTarget(t, streams(wholeStream("b")))
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
			p.chat().from("b", 2)
			p.chat().from("b", 1)
			if !strings.Contains(p.log(), test.logged) {
				t.Errorf("the log does not say %q", test.logged)
			}
		})
	}
}

func TestOneModelsQuotaDoesNotStopAnother(t *testing.T) {
	for _, models := range []string{"model m\nmodel other", "model *"} {
		t.Run(models, func(t *testing.T) {
			a, b := newTarget(t, answers(429, "")), newTarget(t, streams(wholeStream("b")))
			p := startProxy(t, a.block("a", models), b.block("b", "tier 1", models))
			p.chat().from("b", 2)
			a.set(streams(wholeStream("a")))
			p.post(chatPath, `{"model":"other","stream":true}`).from("a", 1)
			p.chat().from("b", 1)
		})
	}
}

func TestRateLimitHeadersMoveTrafficBeforeThe429(t *testing.T) {
	a := newTarget(t, answers(200, `{}`, "X-Ratelimit-Remaining-Requests", "0", "X-Ratelimit-Reset-Requests", "6m0s"))
	b := newTarget(t, answers(200, `{}`))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
	p.post(chatPath, plainBody).from("a", 1)
	p.post(chatPath, plainBody).from("b", 1)
}

func TestARejectionIsRelayedAndNotHeldAgainstTheTarget(t *testing.T) {
	for name, test := range map[string]struct {
		status int
		body   string
	}{
		"invalid":        {400, errorBody("invalid_value", "temperature is too high")},
		"content policy": {400, errorBody("content_filter", "refused")},
		"moderation":     {403, errorBody("", "Your input was flagged by moderation")},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, answers(test.status, test.body)), newTarget(t, streams(wholeStream("b")))
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
			for range 10 {
				if got := p.chat().is(test.body).has("LLM-Target", "a").has("LLM-Attempts", "1"); got.status != test.status {
					t.Fatalf("status %d", got.status)
				}
			}
			wantRequests(t, b, 0)
		})
	}
}

func TestABackupsRejectionDoesNotEndTheFirstAttempt(t *testing.T) {
	rejected := make(chan struct{})
	a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		<-rejected
		select {
		case <-r.Context().Done():
		case <-time.After(100 * time.Millisecond):
			send(w, wholeStream("a"))
		}
	})
	b := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		answers(400, errorBody("unsupported_parameter", "no"))(w, r)
		close(rejected)
	})
	startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "ttft p95 100ms")).chat().from("a", 2)
}

func TestAPromptTooLongGoesOnlyToALargerWindow(t *testing.T) {
	tooLong := errorBody("context_length_exceeded", "too long")
	a, same, larger := newTarget(t, answers(400, tooLong)), newTarget(t, resets), newTarget(t, streams(wholeStream("c")))
	small := a.block("a", "model m {\ncontext_window 8000\n}") + same.block("b", "tier 1", "model m {\ncontext_window 8000\n}")
	t.Run("there is one", func(t *testing.T) {
		startProxy(t, small, larger.block("c", "tier 2", "model m {\ncontext_window 32000\n}")).chat().from("c", 2)
	})
	t.Run("there is none", func(t *testing.T) {
		startProxy(t, small).chat().fails(400, "context_length_exceeded").is(tooLong)
	})
	wantRequests(t, same, 0)
}

func TestWhenAllTargetsCool(t *testing.T) {
	limited := errorBody("rate_limit_exceeded", "slow down")
	t.Run("a class without time gets the shortest wait", func(t *testing.T) {
		a, b := newTarget(t, answers(429, limited, "Retry-After", "20")), newTarget(t, answers(429, limited, "Retry-After", "9"))
		p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "ttft p95 5s"))
		p.chat().fails(429, "rate_limit_exceeded").has("Retry-After", "9")
		p.chat().fails(429, "rate_limited").has("LLM-Attempts", "0")
	})
	t.Run("a class with time waits", func(t *testing.T) {
		a, b := newTarget(t, nil), newTarget(t, answers(429, limited, "Retry-After", "20"))
		a.set(func(w http.ResponseWriter, r *http.Request) {
			a.set(streams(wholeStream("a")))
			answers(429, limited, "Retry-After-Ms", "300")(w, r)
		})
		startProxy(t, a.block("a"), b.block("b", "tier 1")).chat().from("a", 3)
	})
}

func TestWhenEveryTargetFails(t *testing.T) {
	overloaded := errorBody("overloaded", "try later")
	a, b, spare := newTarget(t, answers(401, errorBody("invalid_api_key", "no"))), newTarget(t, answers(503, overloaded)), newTarget(t, answers(503, overloaded))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), targetBlock("c", deadURL(), "tier 2"), spare.block("d", "tier 3"))
	p.chat().fails(503, "overloaded").is(overloaded).has("LLM-Attempts", "3").has("X-Should-Retry", "false").has("Retry-After", "1")
	wantRequests(t, spare, 0)

	for range 20 {
		p.chat().fails(503, "overloaded")
	}
	for _, s := range []*target{a, b, spare} {
		s.set(streams(wholeStream("back")))
	}
	p.chat().is(wholeStream("back"))
}

func TestAProvidersRefusedKeyIsNotTheClients(t *testing.T) {
	a := newTarget(t, answers(401, errorBody("invalid_api_key", "no"), "WWW-Authenticate", "Bearer"))
	startProxy(t, a.block("a")).chat().fails(502, "upstream_credentials").has("WWW-Authenticate", "")
}

func TestAOneOffFailureIsRepeatedBeforeCrossingARegion(t *testing.T) {
	a, b := newTarget(t, nil), newTarget(t, streams(wholeStream("b")))
	a.set(func(w http.ResponseWriter, r *http.Request) {
		a.set(streams(wholeStream("a")))
		answers(500, "")(w, r)
	})
	startProxy(t, "local_region us", a.block("a"), b.block("b", "region eu")).chat().from("a", 2)
	wantRequests(t, b, 0)
}

func TestAStreamGzippedUnaskedIsDecoded(t *testing.T) {
	a := newTarget(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("Content-Type", "text/event-stream")
		compressor := gzip.NewWriter(w)
		_, _ = io.WriteString(compressor, wholeStream("a"))
		_ = compressor.Close()
	})
	startProxy(t, a.block("a")).chat("Accept-Encoding", "gzip").from("a", 1).is(wholeStream("a")).has("Content-Encoding", "")
}

func after(wait time.Duration, script http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(wait):
			script(w, r)
		case <-r.Context().Done():
		}
	}
}

func TestSlownessAloneDoesNotAlwaysStartABackup(t *testing.T) {
	for name, test := range map[string]struct{ body, answer, class, target string }{
		"a call that is not streamed": {body: plainBody, answer: `{}`},
		"hedge off":                   {body: streamBody, answer: wholeStream("a"), class: "hedge off"},
		"a model that is loading":     {body: streamBody, answer: wholeStream("a"), target: "cold_start 1m"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, after(300*time.Millisecond, streams(test.answer))), newTarget(t, resets)
			p := startProxy(t, a.block("a", test.target), b.block("b", "tier 1"), classBlock("default", "ttft p95 20ms", test.class))
			p.post(chatPath, test.body).from("a", 1).is(test.answer)
		})
	}
}

func TestTheOnlyAttemptIsNeverCancelledForBeingSlow(t *testing.T) {
	a := newTarget(t, after(300*time.Millisecond, streams(wholeStream("a"))))
	startProxy(t, a.block("a"), classBlock("default", "ttft p95 20ms")).chat().from("a", 1)
}

func TestTheLoserOfARaceIsCancelled(t *testing.T) {
	for _, hedge := range []string{"streams", "replace"} {
		t.Run(hedge, func(t *testing.T) {
			cancelled := make(chan struct{})
			a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
				pingsForEver(w, r)
				close(cancelled)
			})
			b := newTarget(t, func(w http.ResponseWriter, _ *http.Request) {
				if hedge == "replace" {
					<-cancelled
				}
				send(w, delta("b"))
				<-cancelled
				send(w, finishChunk)
			})
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "ttft p95 400ms", "hedge "+hedge))
			p.chat().from("b", 2).is(delta("b") + finishChunk)
		})
	}
}

func TestAStallEndsAnAttemptThatIsNeverHedged(t *testing.T) {
	for name, test := range map[string]struct {
		fault http.HandlerFunc
		stall string
	}{
		"pings": {pingsForEver, "300ms"},
		"an error with no body": {func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
			streamsThenHangs("")(w, r)
		}, "5m"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, test.fault), newTarget(t, streams(wholeStream("b")))
			startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "hedge off", "stall_timeout "+test.stall)).chat().from("b", 2)
		})
	}
}

func TestOneRequestsRefusalDoesNotCoolTheTarget(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"429": answers(429, errorBody("rate_limit_exceeded", "Request too large for m"), "Retry-After", "30"),
		"403": answers(403, errorBody("", "This feature is in a closed beta")),
		"404": answers(404, errorBody("", "No endpoints found that support tool use")),
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, fault), newTarget(t, streams(wholeStream("b")))
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
			p.chat().from("b", 2)
			a.set(streams(wholeStream("a")))
			p.chat().from("a", 1)
		})
	}
}

func TestTheClassTimeoutEndsTheWait(t *testing.T) {
	a := newTarget(t, pingsForEver)
	startProxy(t, a.block("a"), classBlock("default", "ttft p95 50ms", "timeout 200ms")).chat().fails(504, "upstream_timeout")
}

func TestARouteThatATargetLacksDoesNotMoveItsOtherTraffic(t *testing.T) {
	for path, fault := range map[string]http.HandlerFunc{
		"/v1/responses":             answers(404, `{"detail":"Not Found"}`),
		"/v1/messages/count_tokens": answers(403, errorBody("", "This API key may not count tokens")),
	} {
		t.Run(path, func(t *testing.T) {
			a, b := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == chatPath {
					send(w, wholeStream("a"))
					return
				}
				fault(w, r)
			}), newTarget(t, answers(200, `{}`))
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
			for range 5 {
				p.chat().from("a", 1)
				p.post(path, plainBody).from("b", 2)
			}
		})
	}
}

package qualify

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

var oneStep = Limits{Requests: requestsAt(1), Tokens: ample.Tokens, Concurrency: 1}

func TestFindsTheSlots(t *testing.T) {
	t.Parallel()
	// The runs mostly sleep, so they share one test rather than wait for a turn at running in parallel.
	var runs sync.WaitGroup
	for _, slots := range []int{1, 3, 8, 13} {
		runs.Go(func() {
			t.Run(fmt.Sprint(slots), func(t *testing.T) {
				region := startRegion(t, sim.Options{Slots: slots, FirstToken: 10 * time.Millisecond, Spread: 0.3, TokenGap: 15 * time.Millisecond})
				report := runAt(t, region.URL(), "", ample)
				if got := report.Finding; got.Limit != Slots || got.Capacity != slots {
					t.Errorf("found %+v in steps %+v", got, report.Steps)
				}
			})
		})
	}
	runs.Wait()
}

func TestCallsAsConfiguredOnEveryAPI(t *testing.T) {
	t.Setenv("QUALIFY_KEY", "the-secret-key")
	for _, api := range wire.Names() {
		t.Run(api, func(t *testing.T) {
			var mu sync.Mutex
			uses := map[string]int{}
			region := startRegion(t, sim.Options{APIKey: "the-secret-key", Models: []string{"theirs"}, Observe: func(a sim.Arrival) {
				mu.Lock()
				defer mu.Unlock()
				if a.Header.Get("X-Team") == "blue" && a.Query == "version=2" {
					uses[string(a.Body)]++
				}
			}})
			members := fmt.Sprintf(`,"apis":[%q],"api_key":"{env.QUALIFY_KEY}","headers":{"X-Team":"blue"}`, api)
			report := runAt(t, region.URL()+"?version=2", members, oneStep)
			if step := report.Steps[0]; !step.Complete || step.Failed > 0 || report.Classes[0].Verdict != Admitted {
				t.Fatalf("step %+v, finding %+v, classes %+v", step, report.Finding, report.Classes)
			}
			byUses := map[int]int{}
			for _, n := range uses {
				byUses[n]++
			}
			if byUses[1] != leastSamples || byUses[2] != leastSamples {
				t.Errorf("prompts by how often they were sent: %v; want %d cold ones once, and as many twice", byUses, leastSamples)
			}
			if got := region.Counters().Connections; got < leastSamples+linkRounds {
				t.Errorf("%d connections, want a new one for each cold request", got)
			}
		})
	}
}

// Provisioning uses a transport's settings up, and a test provisions one for each round.
func TestTrustsTheConfiguredAuthorityInEveryRound(t *testing.T) {
	region := startRegion(t, sim.Options{})
	front := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: region.Addr()})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise the answer's first write closes a body that is still being forwarded, which cuts the answer.
		if err := http.NewResponseController(w).EnableFullDuplex(); err != nil {
			t.Error(err)
		}
		front.ServeHTTP(w, r)
	}))
	defer server.Close()
	trust := fmt.Sprintf(`,"transport":{"tls":{"ca":{"provider":"inline","trusted_ca_certs":[%q]}}}`, base64.StdEncoding.EncodeToString(server.Certificate().Raw))
	if report := runAt(t, server.URL+"/v1", trust, oneStep); !report.Steps[0].Complete || report.Steps[0].Failed > 0 {
		t.Errorf("with the authority: %+v, %v", report.Steps, report.Finding.Failure)
	}
	if got := runAt(t, server.URL+"/v1", "", oneStep).Finding; got.Limit != Failed || !strings.Contains(got.Failure.Message, "certificate") {
		t.Errorf("without it: %+v", got)
	}
}

// serveChat answers inference through the given function.
func serveChat(t *testing.T, answer func(w http.ResponseWriter, body []byte)) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPost {
			w.Header().Set("Content-Type", "text/event-stream")
			answer(w, body)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/v1"
}

const (
	tokenEvent = `data: {"choices":[{"delta":{"content":"a"}}]}` + "\n\n"
	endEvents  = `data: {"choices":[{"delta":{},"finish_reason":"length"}]%s}` + "\n\ndata: [DONE]\n\n"
)

func TestStaysWithinTheLimits(t *testing.T) {
	for name, c := range map[string]struct {
		hidden  int
		reports bool
	}{
		"a token for each byte": {0, true},
		"no usage":              {0, false},
		"a hidden prompt":       {1500, true},
	} {
		for _, limits := range []Limits{{1000, 5000, 64}, {1000, 40_000, 64}, {1000, 111_111, 64}, {60, 1_000_000, 64}} {
			var requests, tokens atomic.Int64
			address := serveChat(t, func(w http.ResponseWriter, body []byte) {
				requests.Add(1)
				tokens.Add(int64(len(body) + c.hidden + 10))
				usage := ""
				if c.reports {
					usage = fmt.Sprintf(`,"usage":{"prompt_tokens":%d,"completion_tokens":10}`, len(body)+c.hidden)
				}
				_, _ = fmt.Fprintf(w, strings.Repeat(tokenEvent, 10)+endEvents, usage)
			})
			spent := runAt(t, address, "", limits).Spent
			if spent.Requests != int(requests.Load()) || spent.Requests > limits.Requests || int(tokens.Load()) > spent.Tokens || spent.Tokens > limits.Tokens {
				t.Errorf("%s, within %+v: reported %+v, and was billed for %d requests and %d tokens", name, limits, spent, requests.Load(), tokens.Load())
			}
		}
	}
}

func TestStopsAtAnAnswerThatIgnoresItsLimit(t *testing.T) {
	report := runAt(t, serveChat(t, func(w http.ResponseWriter, _ []byte) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, tokenEvent)
		}
	}), "", ample)
	if got := report.Finding; got.Limit != Failed || got.Failure.Cause != causeOverrun || report.Spent.Requests != 1 {
		t.Errorf("found %+v after %+v", got, report.Spent)
	}
}

func TestAConnectionClosedOnReuseIsNoFailure(t *testing.T) {
	var answered sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if _, again := answered.LoadOrStore(r.RemoteAddr, true); again {
			answered.Delete(r.RemoteAddr)
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = fmt.Fprintf(w, tokenEvent+endEvents, "")
	}))
	defer server.Close()
	report := runAt(t, server.URL+"/v1", "", Limits{ample.Requests, ample.Tokens, 1})
	if step := report.Steps[0]; !step.Complete || step.Failed > 0 || report.Dropped == 0 || report.Spent.Requests != step.Requests+report.Dropped {
		t.Errorf("step %+v, with %d dropped and %+v spent", step, report.Dropped, report.Spent)
	}
}

func TestSaysWhatEndedTheTest(t *testing.T) {
	for status, want := range map[int]Finding{
		http.StatusTooManyRequests:    {Limit: RateLimited},
		http.StatusServiceUnavailable: {Limit: Errors, Capacity: 2},
		http.StatusUnauthorized:       {Limit: Failed},
	} {
		region := startRegion(t, sim.Options{})
		report, err := planFor(t, loadTarget(t, configFor(region.URL(), "", patient), Choice{}), ample, Rates{}).Run(t.Context(), func(s Step) {
			if s.Concurrency == 2 {
				must(t, region.SetFault(sim.Fault{Kind: sim.Status, Status: status}))
			}
		})
		must(t, err)
		if got := report.Finding; got.Limit != want.Limit || got.Capacity != want.Capacity || got.Failure.Status != status {
			t.Errorf("status %d: found %+v", status, got)
		}
		if last := report.Steps[len(report.Steps)-1]; last.Concurrency != 4 || last.Requests >= requestsAt(4)/2 {
			t.Errorf("status %d: it went on to %+v", status, last)
		}
	}
}

func TestAnInterruptionKeepsTheStepsSoFar(t *testing.T) {
	region := startRegion(t, sim.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	report, err := planFor(t, loadTarget(t, configFor(region.URL(), "", patient), Choice{}), ample, Rates{}).Run(ctx, func(Step) { cancel() })
	must(t, err)
	if report.Finding.Limit != Interrupted || !report.Steps[0].Complete || region.Counters().Requests != requestsAt(1) {
		t.Errorf("found %+v after %d requests", report.Finding, region.Counters().Requests)
	}
}

func TestAProvidersErrorIsHarmless(t *testing.T) {
	t.Setenv(KeyVariable, "the-secret-key")
	address := serveChat(t, func(w http.ResponseWriter, _ []byte) {
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, `{"error":{"message":"no\u001b[2J\r\n\u009b\u202e\tway for the-secret-key or url-secret `+strings.Repeat("x", 5000)+`"}}`)
	})
	report := runAt(t, address+"?api-key=url-secret", `,"api_key":"passthrough"`, ample)
	if got := report.Finding.Failure.String(); !strings.Contains(got, "no [2J     way for [redacted] or [redacted] x") || len(got) > 2*longestQuote {
		t.Errorf("the failure reads %q", got)
	}
	if text, err := json.Marshal(report); err != nil || strings.Contains(string(text), "secret") {
		t.Errorf("the report is %s (%v)", text, err)
	}
}

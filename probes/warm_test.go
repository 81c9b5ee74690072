package probes

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// httpClient touches a real server.
type httpClient struct {
	fakeClient
	server *httptest.Server
	opened atomic.Int64
}

func newHTTPClient(t *testing.T, handler http.HandlerFunc) *httpClient {
	t.Helper()
	c := &httpClient{server: httptest.NewUnstartedServer(handler)}
	c.server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			c.opened.Add(1)
		}
	}
	c.server.Start()
	c.server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = 100
	t.Cleanup(c.server.Close)
	return c
}

func (c *httpClient) Touch(ctx context.Context) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server.URL, http.NoBody)
	if err != nil {
		return nil, err
	}
	return c.server.Client().Do(request)
}

func (c *httpClient) Connections() (open, busy int) { return int(c.opened.Load()), 0 }

func listsModels(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"data":[]}`) }

func TestARoundOpensEachConnectionOnce(t *testing.T) {
	client := newHTTPClient(t, listsModels)
	w := warmer{Options: Options{Monitor: watched(newRouter(0)), Client: client}}
	for range 3 {
		if w.round(t.Context(), 20); client.opened.Load() != 20 || w.rest != shortestRest {
			t.Fatalf("%d connections were opened, and the rest is %s", client.opened.Load(), w.rest)
		}
	}
}

func TestWarmingBacksOffFromAServerThatKeepsNoConnection(t *testing.T) {
	client := newHTTPClient(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		listsModels(w, r)
	})
	w := warmer{Options: Options{Monitor: watched(newRouter(0)), Client: client}}
	for range 5 {
		w.round(t.Context(), 2)
	}
	if w.rest < time.Minute {
		t.Errorf("the rest is only %s", w.rest)
	}
}

func TestAFallbackIsWarmedForTheLoadElsewhere(t *testing.T) {
	const inFlight = 16
	router, client := newRouter(0), newHTTPClient(t, listsModels)
	for range inFlight {
		if step := router.Begin(request, time.Now()).Next(time.Now()); step.Action != admission.Start || step.Attempt.Target() != "home" {
			t.Fatalf("the step is %+v", step)
		}
	}
	watch(t, Options{Monitor: watched(router), Client: client, Warm: true})
	for giveUp := time.After(30 * time.Second); client.opened.Load() < inFlight; {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-giveUp:
			t.Fatalf("only %d connections were opened", client.opened.Load())
		}
	}
}

func TestARoundDoesNotBlockACappedPool(t *testing.T) {
	client := newHTTPClient(t, listsModels)
	client.server.Client().Transport.(*http.Transport).MaxConnsPerHost = 2
	w := warmer{Options: Options{Monitor: watched(newRouter(0)), Client: client}}
	// A round that held both connections would run out of time before its check.
	w.rest = longestRest
	if w.round(t.Context(), 6); w.rest != shortestRest {
		t.Errorf("the round failed, and the rest is %s", w.rest)
	}
}

type countingClient struct {
	fakeClient
	open, busy int
}

func (c *countingClient) Connections() (open, busy int) { return c.open, c.busy }

func TestWhenARoundIsDue(t *testing.T) {
	for name, test := range map[string]struct {
		open, busy, limit int
		rested            time.Duration
		multiplexed       bool
		want              int
	}{
		"idle and short":          {open: 60, rested: time.Second, want: 100},
		"not yet rested":          {open: 60},
		"idle and warm":           {open: 80, rested: time.Second},
		"idle for long":           {open: 80, rested: longestRest, want: 100},
		"carrying":                {open: 60, busy: 30, rested: longestRest},
		"carrying, and far short": {open: 20, busy: 10, rested: time.Second, want: 90},
		"limited":                 {limit: 2, rested: time.Second, want: 2},
		"HTTP/2":                  {multiplexed: true, rested: time.Second, want: 1},
	} {
		w := warmer{Options: Options{Client: &countingClient{open: test.open, busy: test.busy}, WarmLimit: test.limit}}
		w.multiplexed, w.rest, w.roundAt = test.multiplexed, shortestRest, time.Now().Add(-test.rested)
		if got := w.due(80); got != test.want {
			t.Errorf("%s: a round of %d, want %d", name, got, test.want)
		}
	}
}

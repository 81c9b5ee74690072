//go:build unix

package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

const fleetCaddyfile = `{
	admin 127.0.0.1:%[1]s
	persist_config off
	llm_failover {
		store redis %[3]s
		probe {
			when never
		}
		target first %[4]s {
			provider llamacpp
			model tiny
		}
		target second %[5]s {
			provider llamacpp
			model tiny
			tier 1
		}
		target limited %[6]s {
			model scarce
			capacity %[7]d
		}
		class default {
			ttft p95 10m
			total p95 10m
			degrade {
				async 1h
			}
		}
	}
}

http://:%[2]s {
	bind 127.0.0.1
	llm_proxy
}
`

// fleetCapacity does not divide by three, so that one slot must go round.
const fleetCapacity = 10

// fleet is what its instances have in common.
type fleet struct {
	redis                  *testenv.Redis
	first, second, limited *sim.Region
	client                 *http.Client
}

func startFleet(t *testing.T) *fleet {
	limited, err := sim.Start(sim.Options{FirstToken: 100 * time.Millisecond, Spread: 0.25, DefaultTokens: 2})
	must(t, err)
	t.Cleanup(limited.Close)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}, Timeout: patience}
	t.Cleanup(client.CloseIdleConnections)
	return &fleet{
		redis: testenv.StartRedis(t), client: client,
		first: startRegion(t, "", sim.Fault{}), second: startRegion(t, "", sim.Fault{}), limited: limited,
	}
}

// instance is one Caddy process of a fleet.
type instance struct {
	*process
	client        *http.Client
	origin, admin string
}

func (f *fleet) startInstance(t *testing.T) *instance {
	admin, port, config := freePort(t), freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
	text := fmt.Appendf(nil, fleetCaddyfile, admin, port, f.redis.URL(), f.first.URL(), f.second.URL(), f.limited.URL(), fleetCapacity)
	must(t, os.WriteFile(config, text, 0o600))
	i := &instance{start(t, nil, caddy, "run", "--config", config), f.client, "http://127.0.0.1:" + port, "http://127.0.0.1:" + admin}
	i.untilServing(t, i.origin+"/v1/models")
	return i
}

// exchange is a whole response. Without one, status is 0 and body says why.
type exchange struct {
	status int
	header http.Header
	body   string
}

func (e exchange) target() string { return e.header.Get("LLM-Target") }

func (e exchange) want(t *testing.T, status int, text string) exchange {
	t.Helper()
	if e.status != status || !strings.Contains(e.body, text) {
		t.Fatalf("got %d %s; want %d with %s", e.status, e.body, status, text)
	}
	return e
}

func (i *instance) do(method, url, body, prefer string) exchange {
	request, err := http.NewRequestWithContext(context.Background(), method, url, strings.NewReader(body))
	if err != nil {
		return exchange{body: err.Error()}
	}
	request.Header.Set("Content-Type", "application/json")
	if prefer != "" {
		request.Header.Set("Prefer", prefer)
	}
	response, err := i.client.Do(request)
	if err != nil {
		return exchange{body: err.Error()}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return exchange{body: err.Error()}
	}
	return exchange{response.StatusCode, response.Header, string(text)}
}

func (i *instance) get(path string) exchange { return i.do(http.MethodGet, i.origin+path, "", "") }

func (i *instance) chat(model, prefer string) exchange {
	body := fmt.Sprintf(`{"model":%q,"messages":[{"role":"user","content":"Hello"}]}`, model)
	return i.do(http.MethodPost, i.origin+"/v1/chat/completions", body, prefer)
}

// respond continues an earlier response, if one is given.
func (i *instance) respond(previous string) exchange {
	body := `{"model":"tiny","input":"Hello"}`
	if previous != "" {
		body = fmt.Sprintf(`{"model":"tiny","input":"Hello","previous_response_id":%q}`, previous)
	}
	return i.do(http.MethodPost, i.origin+"/v1/responses", body, "")
}

// drain sets a drain with POST, and clears it with DELETE.
func (i *instance) drain(t *testing.T, method string, targets ...string) {
	t.Helper()
	for _, target := range targets {
		i.do(method, i.admin+"/llm_failover/targets/"+target+"/drain", "", "").want(t, http.StatusOK, "")
	}
}

// untilAllUse returns how long it took for every instance to send requests to a target.
func untilAllUse(t *testing.T, instances []*instance, target string) time.Duration {
	t.Helper()
	began := time.Now()
	for _, i := range instances {
		i.until(t, "an answer from "+target, func(context.Context) bool { return i.chat(model, "").target() == target })
	}
	return time.Since(began)
}

// steadyLoad keeps requests for the limited target in flight. Each must succeed.
type steadyLoad struct {
	stop func()

	mu        sync.Mutex
	latencies []time.Duration
}

// startLoad gives each instance its number of clients.
func startLoad(t *testing.T, instances []*instance, clients ...int) *steadyLoad {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	load := &steadyLoad{stop: func() { cancel(); running.Wait() }}
	t.Cleanup(load.stop)
	for n, count := range clients {
		for range count {
			running.Go(func() {
				for ctx.Err() == nil {
					began := time.Now()
					if got := instances[n].chat("scarce", ""); got.status != http.StatusOK {
						t.Errorf("an ordinary request got %d %s", got.status, got.body)
						return
					}
					load.mu.Lock()
					load.latencies = append(load.latencies, time.Since(began))
					load.mu.Unlock()
				}
			})
		}
	}
	return load
}

// median logs and forgets the latencies so far.
func (l *steadyLoad) median(t *testing.T, phase string) time.Duration {
	t.Helper()
	l.mu.Lock()
	latencies := l.latencies
	l.latencies = nil
	l.mu.Unlock()
	if len(latencies) == 0 {
		t.Fatalf("%s: no request ended", phase)
	}
	slices.Sort(latencies)
	median := latencies[len(latencies)/2]
	t.Logf("%s: %d requests, median %s, longest %s", phase, len(latencies), median.Round(time.Millisecond), slices.Max(latencies).Round(time.Millisecond))
	return median
}

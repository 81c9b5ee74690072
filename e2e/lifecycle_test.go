//go:build unix

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

const balancedCaddyfile = `{
	admin 127.0.0.1:%s
	persist_config off
	%s
	llm_failover {
		class default {
			ttft p95 10m
			degrade {
				async 1h
			}
		}
		%s
	}
}

http://:%s {
	bind 127.0.0.1
	llm_health /ready
	llm_proxy
}
`

// startBalanced runs an instance with a readiness route, some global options and some of the plugin's.
func startBalanced(t *testing.T, global, app string) *instance {
	t.Helper()
	admin, port, config := freePort(t), freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
	must(t, os.WriteFile(config, fmt.Appendf(nil, balancedCaddyfile, admin, global, app, port), 0o600))
	i := &instance{start(t, nil, caddy, "run", "--config", config), forgetfulClient(), "http://127.0.0.1:" + port, "http://127.0.0.1:" + admin}
	i.untilServing(t, i.origin+"/ready")
	return i
}

// forgetfulClient keeps no connection.
func forgetfulClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
}

// terminate returns once the instance says that it is not ready. A refused connection is too late.
func (i *instance) terminate(t *testing.T) {
	t.Helper()
	i.signal(t, syscall.SIGTERM)
	i.until(t, "a 503 from /ready", func(context.Context) bool { return i.get("/ready").status == http.StatusServiceUnavailable })
}

func TestAnInstanceThatIsLeavingStillWorks(t *testing.T) {
	var probes atomic.Int64
	first := startRegion(t, "", sim.Fault{})
	second, err := sim.Start(sim.Options{Observe: func(sim.Arrival) { probes.Add(1) }})
	must(t, err)
	t.Cleanup(second.Close)
	app := fmt.Sprintf("store redis %s\ntarget first %s {\nmodel tiny\n}\ntarget second %s {\nmodel tiny\ntier 1\n}\n", testenv.StartRedis(t).URL(), first.URL(), second.URL())
	leaving, staying := startBalanced(t, "shutdown_delay 1h", app+"probe {\ninterval 100ms\n}"), startBalanced(t, "", app+"probe {\nwhen never\n}")
	leaving.terminate(t)

	before := probes.Load()
	leaving.until(t, "further probes", func(context.Context) bool { return probes.Load() > before+3 })
	leaving.do(http.MethodGet, leaving.admin+"/llm_failover/status", "", "").want(t, http.StatusOK, `"second"`)
	response, err := http.DefaultClient.Do(mustRequest(t, leaving.origin+"/v1/models"))
	must(t, err)
	must(t, response.Body.Close())
	if !response.Close {
		t.Error("a caller was left with its connection")
	}

	staying.drain(t, http.MethodPost, "first")
	untilAllUse(t, []*instance{leaving}, "second")

	// It takes jobs, and leaves them to an instance that has the time.
	leaving.drain(t, http.MethodPost, "second")
	job := leaving.chat(model, "respond-async").want(t, http.StatusAccepted, "job_").header.Get("Location")
	leaving.drain(t, http.MethodDelete, "second")
	staying.until(t, "the job's end", func(context.Context) bool { return gjson.Get(staying.get(job).body, "status").Str == "completed" })
	staying.until(t, "the count of the job's run", func(context.Context) bool {
		return strings.Contains(staying.do(http.MethodGet, staying.admin+"/metrics", "", "").body, `jobs_finished_total{status="completed"} 1`)
	})
}

func mustRequest(t *testing.T, url string) *http.Request {
	t.Helper()
	request, err := http.NewRequestWithContext(bounded(t), http.MethodGet, url, http.NoBody)
	must(t, err)
	return request
}

// nginxConfig repeats no request, so that it hides none that an instance drops.
const nginxConfig = `daemon off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	upstream instances {
		%s
		keepalive 16;
	}
	server {
		listen 127.0.0.1:%s;
		location / {
			proxy_pass http://instances;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_set_header Host $host;
			proxy_buffering off;
			proxy_next_upstream off;
		}
	}
}
`

// balancer is nginx. It has no active checks, so it is told which instances are ready, as a cluster would tell it.
type balancer struct {
	instance
	dir, port string
}

func startBalancer(t *testing.T, ready []*instance) *balancer {
	t.Helper()
	nginx, err := exec.LookPath("nginx")
	if err != nil {
		testenv.Missing(t, "needs nginx on PATH")
	}
	b := &balancer{dir: t.TempDir(), port: freePort(t)}
	b.write(t, ready)
	b.instance = instance{process: startGroup(t, nil, nginx, "-p", b.dir, "-c", "nginx.conf", "-e", "stderr"), client: forgetfulClient(), origin: "http://127.0.0.1:" + b.port}
	b.untilServing(t, b.origin+"/ready")
	return b
}

func (b *balancer) write(t *testing.T, ready []*instance) {
	t.Helper()
	var servers strings.Builder
	for _, i := range ready {
		fmt.Fprintf(&servers, "server %s max_fails=0;\n", strings.TrimPrefix(i.origin, "http://"))
	}
	must(t, os.WriteFile(filepath.Join(b.dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, &servers, b.port), 0o600))
}

func (b *balancer) sendTo(t *testing.T, ready []*instance) {
	t.Helper()
	b.write(t, ready)
	must(t, b.cmd.Process.Signal(syscall.SIGHUP))
}

// recite reports what is wrong with a stream of so many tokens.
func (i *instance) recite(tokens int) error {
	got := i.do(http.MethodPost, i.origin+"/v1/chat/completions", fmt.Sprintf(`{"model":"tiny","stream":true,"max_tokens":%d,"messages":[{"role":"user","content":"Hello"}]}`, tokens), "")
	var text strings.Builder
	for line := range strings.Lines(got.body) {
		text.WriteString(gjson.Get(strings.TrimPrefix(line, "data: "), "choices.0.delta.content").Str)
	}
	if got.status != http.StatusOK || text.String() != sim.Recite(tokens) || !strings.HasSuffix(got.body, "data: [DONE]\n\n") {
		return fmt.Errorf("got %d, ending in %q", got.status, got.body[max(0, len(got.body)-300):])
	}
	return nil
}

func TestARollingRestartLosesNoRequest(t *testing.T) {
	// A long stream takes 8 s, and so outlasts the default shutdown delay.
	const longTokens, shortTokens, clientsOfEach = 160, 2, 6
	region, err := sim.Start(sim.Options{TokenGap: 50 * time.Millisecond})
	must(t, err)
	t.Cleanup(region.Close)
	app := fmt.Sprintf("target only %s {\nmodel tiny\n}", region.URL())
	instances := []*instance{startBalanced(t, "", app), startBalanced(t, "", app), startBalanced(t, "", app)}
	front := startBalancer(t, instances)

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	var long, short atomic.Int64
	defer clients.Wait()
	defer stop()
	for tokens, count := range map[int]*atomic.Int64{longTokens: &long, shortTokens: &short} {
		for range clientsOfEach {
			clients.Go(func() {
				for ; ctx.Err() == nil; count.Add(1) {
					if err := front.recite(tokens); err != nil {
						t.Errorf("a stream of %d tokens: %v", tokens, err)
						return
					}
				}
			})
		}
	}
	for range len(instances) {
		old := instances[0]
		// Whatever the balancer does, each instance leaves with a long stream just begun.
		direct, begun := make(chan error, 1), make(chan struct{})
		go func() {
			got, err := streamChat(bounded(t), old.origin, question{limit: longTokens, onFirstText: func() { close(begun) }})
			if err == nil && got.text != sim.Recite(longTokens) {
				err = fmt.Errorf("the stream gave %q", got.text)
			}
			direct <- err
		}()
		select {
		case <-begun:
		case err := <-direct:
			t.Fatalf("the stream did not begin: %v", err)
		}
		old.terminate(t)
		// A balancer learns late.
		for seen := short.Load(); short.Load() < seen+2*clientsOfEach && !t.Failed(); {
			must(t, front.recite(1))
		}
		front.sendTo(t, instances[1:])
		must(t, <-direct)
		must(t, old.wait(t))
		instances = append(instances[1:], startBalanced(t, "", app))
		front.sendTo(t, instances)
	}
	stop()
	clients.Wait()
	t.Logf("through nginx: %d long streams and %d short ones", long.Load(), short.Load())
}

package soak

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyllmfailover/caddy-llm-failover"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

var (
	duration = flag.Duration("soak.for", 8*time.Second, "the least time for which the soak keeps up its load")
	seed     = flag.Uint64("soak.seed", 1, "the seed of the requests and disturbances")
)

const (
	// giveUp only keeps a broken test from hanging.
	giveUp  = 2 * time.Minute
	clients = 16
	// classTimeout ends calls that are not streamed when their target stalls. The default class has none so short.
	classTimeout = 1500 * time.Millisecond
	outputCap    = 16
	replyText    = "Very busy."
	tenantKey    = "the-key-of-the-soak"
)

// rig is a real Caddy in front of simulated regions, and a tally of what became of the requests.
type rig struct {
	t     *testing.T
	proxy *embedded.Proxy
	// regions holds the three targets, and then a second replica of west.
	regions []*sim.Region
	client  *http.Client
	// underWay holds calls by their marker, and jobs by their path.
	underWay, jobs sync.Map

	mu    sync.Mutex
	tally map[string]int
}

func startRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{t: t, tally: make(map[string]int), client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}}
	t.Cleanup(func() {
		r.client.CloseIdleConnections()
		r.eventually("goroutines outlive the proxy", noneOfOursRuns)
	})
	for i, name := range []string{"east", "west", "north", "west-2"} {
		region, err := sim.Start(sim.Options{
			Name: name, Seed: *seed + uint64(i), Slots: 12, Gauges: true, Observe: r.observe, Continues: name != "east",
			FirstToken: 3 * time.Millisecond, Spread: 0.5, TokenGap: 500 * time.Microsecond, PingInterval: 20 * time.Millisecond,
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(region.Close)
		r.regions = append(r.regions, region)
	}
	var err error
	if r.proxy, err = embedded.Start(t.Context(), r.config(0, roomy)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		t.Logf("seed %d:\n%s", *seed, r.summary())
		if err := r.proxy.Stop(); err != nil {
			t.Error(err)
		}
	})
	return r
}

func (r *rig) observe(got sim.Arrival) {
	if c, ok := r.underWay.Load(got.Header.Get("User-Agent")); ok {
		c.(*call).arrived.Store(true)
		if bytes.Contains(got.Body, []byte(" "+words[0])) {
			c.(*call).continued.Store(true)
		}
	}
	if err := checkArrival(got); err != nil {
		r.t.Errorf("%s%s: %v: %.300q", got.Region, got.Path, err, got.Body)
	}
}

// The values of max_memory. The clients can fill the tight one.
const roomy, tight = "256MiB", "1MiB"

var faultyClasses = []string{"error", "hold", "resume", "auto", "ladder", "jobs"}

func (r *rig) targets() []*sim.Region { return r.regions[:3] }

// config differs with each version, so that a reload has something to change.
func (r *rig) config(version int, memory string) embedded.Config {
	app := fmt.Sprintf("max_body 1MiB\nmax_memory %s\nprobe {\ninterval 200ms\n}\nhysteresis {\nrecover 2\ndwell 50ms\nramp 100ms\n}\n", memory)
	app += fmt.Sprintf("tenant soak {\nkey %s\nbudget 1000000 per hour\nrate_limit 100000000 tokens per second\n}\n", tenantKey)
	particulars := []string{"", "replicas " + r.regions[1].Addr() + " " + r.regions[3].Addr(), "apis chat completions embeddings\ntranslate\nbudget 1000000 per hour"}
	for i, region := range r.targets() {
		app += fmt.Sprintf("target %s %s {\nprovider vllm\nresume auto\ntier %d\ncapacity %d\nmetrics %s\n%s\n", region.Name(), region.URL(), i/2, 7+version%3, region.MetricsURL(), particulars[i])
		for _, model := range []string{"large their-large", "small their-small", "own-*"} {
			app += fmt.Sprintf("model %s {\nprice 1 2\n}\n", model)
		}
		app += "}\n"
	}
	app += fmt.Sprintf("class default {\nttft p95 %ds\nstall_timeout 10m\n}\n", 600+version)
	site := "metrics /metrics\n"
	rules := ""
	for class, options := range map[string]string{
		"error":  "hedge all\nmidstream error",
		"hold":   "midstream hold 16KiB",
		"resume": "hedge replace",
		"auto":   "heartbeat 1s",
		"ladder": fmt.Sprintf("priority 1\ndegrade {\ncap_output %d\ntrim_context 50\nobjective ttft p95 600ms\nmodel large small\nreply %q\nreject\n}", outputCap, replyText),
		"jobs":   "degrade {\nasync 30s\nreject\n}",
	} {
		objective := fmt.Sprintf("%dms", 250+version%50)
		if class == "auto" {
			objective = "auto"
		}
		app += fmt.Sprintf("class %s {\nttft p95 %s\nstall_timeout 500ms\ntimeout %s\n%s\n}\n", class, objective, classTimeout, options)
		site += fmt.Sprintf("@%s header X-Class %[1]s\n", class)
		rules += fmt.Sprintf("classify @%s %[1]s\n", class)
	}
	return embedded.Config{Listen: "127.0.0.1:0", Global: "llm_failover {\n" + app + "}", Site: site + "llm_proxy {\n" + rules + "}", Quiet: true, Admin: true}
}

func (r *rig) reload(memory string) {
	r.count("reloads")
	if err := r.proxy.Reload(r.config(r.counted("reloads"), memory)); err != nil {
		r.t.Errorf("reloading: %v", err)
	}
}

// fetch repeats a request whose connection a reload has dropped, or for which a busy disk was too slow.
func (r *rig) fetch(method, url string) (body string) {
	r.t.Helper()
	r.eventually(method+" "+url, func() error {
		request, err := http.NewRequestWithContext(r.t.Context(), method, url, nil)
		if err != nil {
			return err
		}
		request.Close, request.Header = true, http.Header{"X-Api-Key": {tenantKey}}
		response, err := r.client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		switch body = string(text); {
		case response.StatusCode == http.StatusServiceUnavailable:
			r.count("store too slow")
			return errors.New(body)
		case err == nil && response.StatusCode != http.StatusOK:
			r.t.Errorf("%s %s: %d %s", method, url, response.StatusCode, body)
		}
		return err
	})
	return body
}

func (r *rig) admin(method, route string) string {
	r.t.Helper()
	return r.fetch(method, "http://"+r.proxy.AdminAddress()+"/llm_failover/"+route)
}

// eventually reports the last complaint of a check that does not come to pass.
func (r *rig) eventually(what string, check func() error) {
	r.t.Helper()
	for limit := time.Now().Add(giveUp); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(limit) || r.t.Failed() {
			r.t.Errorf("%s: %v", what, err)
			return
		}
	}
}

func (r *rig) count(events ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, event := range events {
		r.tally[event]++
	}
}

func (r *rig) counted(event string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.tally[event]
}

func (r *rig) summary() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var text strings.Builder
	for _, event := range slices.Sorted(maps.Keys(r.tally)) {
		fmt.Fprintf(&text, "%8d %s\n", r.tally[event], event)
	}
	return text.String()
}

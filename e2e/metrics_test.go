//go:build unix

package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

const (
	metricPrefix = "caddy_llm_failover_"

	meteredCaddyfile = `{
	admin %[1]s
	persist_config off
	llm_failover {
		%[3]s
	}
}

http://:%[2]s {
	bind 127.0.0.1
	metrics /metrics
	@batch header Prefer respond-async
	llm_proxy {
		classify @batch batch
	}
}
`
	// unhurried has no probes, and never leaves a target for being slow.
	unhurried = "probe {\n when never\n}\nclass default {\n" + patient + "\n}\nclass batch {\n total p95 10m\n}\n"
)

// meteredProxy is a Caddy with an admin endpoint and a metrics handler.
type meteredProxy struct {
	*process
	t           *testing.T
	admin, port string
	client      *http.Client
}

func startMetered(t *testing.T, options string) *meteredProxy {
	t.Helper()
	p := &meteredProxy{t: t, admin: "127.0.0.1:" + freePort(t), port: freePort(t)}
	p.client = &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	t.Cleanup(p.client.CloseIdleConnections)
	config := filepath.Join(t.TempDir(), "Caddyfile")
	must(t, os.WriteFile(config, []byte(p.caddyfile(options)), 0o600))
	p.process = start(t, nil, caddy, "run", "--config", config)
	p.untilPrinted(t, `(serving initial configuration)`)
	return p
}

func (p *meteredProxy) caddyfile(options string) string {
	return fmt.Sprintf(meteredCaddyfile, p.admin, p.port, options)
}

func (p *meteredProxy) site() string { return "127.0.0.1:" + p.port }

// send may be called from any goroutine. The header is given as names and values in turn.
func (p *meteredProxy) send(method, address, body string, header ...string) (status int, text string) {
	request, err := http.NewRequestWithContext(p.t.Context(), method, "http://"+address, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	for ; len(header) > 0; header = header[2:] {
		request.Header.Set(header[0], header[1])
	}
	response, err := p.client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	read, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(read)
}

func (p *meteredProxy) wantOK(method, address, body string, header ...string) string {
	p.t.Helper()
	got, text := p.send(method, address, body, header...)
	if got != http.StatusOK {
		p.t.Fatalf("%s %s: got %d: %s", method, address, got, text)
	}
	return text
}

func (p *meteredProxy) chat(model string, stream bool, header ...string) (status int) {
	body := fmt.Sprintf(`{"model":%q,"stream":%t,"max_tokens":8,"messages":[{"role":"user","content":%q}]}`, model, stream, strings.Repeat("a", sim.TinyPrompt))
	status, _ = p.send(http.MethodPost, p.site()+"/v1/chat/completions", body, append(header, "Authorization", "Bearer "+clientKey)...)
	return status
}

// samples gives the plugin's series, without the prefix, and their values.
func (p *meteredProxy) samples() map[string]string {
	p.t.Helper()
	samples := make(map[string]string)
	for _, match := range regexp.MustCompile(`(?m)^`+metricPrefix+`(.*) (\S+)$`).FindAllStringSubmatch(p.wantOK(http.MethodGet, p.site()+"/metrics", ""), -1) {
		samples[match[1]] = match[2]
	}
	return samples
}

// untilSample waits because a request is counted after its client has the answer.
func (p *meteredProxy) untilSample(series, value string) {
	p.t.Helper()
	p.until(p.t, series+" to be "+value, func(context.Context) bool { return p.samples()[series] == value })
}

func meteredTarget(name string, region *sim.Region, options ...string) string {
	return fmt.Sprintf("target %s %s {\n%s\n}\n", name, region.URL(), strings.Join(options, "\n"))
}

func TestMetricsAcrossReloads(t *testing.T) {
	region := startRegion(t, "", sim.Fault{})
	first, second := meteredTarget("first", region, "model tiny"), meteredTarget("second", region, "model tiny", "tier 1")
	p := startMetered(t, unhurried+first+second)
	const (
		answered = `requests_total{class="default",model="tiny",outcome="answered"}`
		atFirst  = `attempts_total{kind="first",model="tiny",result="completed",target="first"}`
	)
	reloadAndAsk := func(caddyfile string) {
		p.wantOK(http.MethodPost, p.admin+"/load", caddyfile, "Content-Type", "text/caddyfile")
		p.client.CloseIdleConnections() // they belong to the old servers
		p.chat(model, true)
	}
	lacks := func(target string) {
		for series := range p.samples() {
			if strings.Contains(series, `target="`+target+`"`) {
				t.Errorf("%s is still there", series)
			}
		}
	}
	p.chat(model, true)
	p.untilSample(atFirst, "1")

	reloadAndAsk(p.caddyfile(unhurried + first + second + "max_body 1MiB"))
	p.untilSample(atFirst, "2")

	// This one loads, and is rejected only when it cannot listen on the region's port.
	taken := fmt.Sprintf("http://%s {\n bind 127.0.0.1\n}\n", regexp.MustCompile(`:\d+`).FindString(region.URL()))
	p.send(http.MethodPost, p.admin+"/load", p.caddyfile(unhurried+meteredTarget("rejected", region, "model tiny"))+taken, "Content-Type", "text/caddyfile")
	p.untilPrinted(t, `(address already in use)`)
	p.client.CloseIdleConnections()
	p.chat(model, true)
	p.untilSample(atFirst, "3")
	lacks("rejected")

	reloadAndAsk(p.caddyfile(unhurried + second))
	p.untilSample(answered, "4")
	p.untilSample(`in_flight{target="second"}`, "0")
	lacks("first")
}

func TestClientsModelNamesAddNoSeriesAndNoMemory(t *testing.T) {
	picky, err := sim.Start(sim.Options{Models: []string{model}})
	must(t, err)
	t.Cleanup(picky.Close)
	p := startMetered(t, unhurried+meteredTarget("any", startRegion(t, "", sim.Fault{}), "model served-*")+meteredTarget("picky", picky, "model absent-*"))

	// The names are long, so that keeping those of even one kind would show.
	padding := strings.Repeat("x", 200)
	kinds := []struct {
		prefix string
		status int
	}{{"served", http.StatusOK}, {"absent", http.StatusNotFound}, {"unknown", http.StatusNotFound}}
	batch := func(from, to int) (series map[string]string, heap int) {
		const clients = 4
		var all sync.WaitGroup
		for client := range clients {
			all.Go(func() {
				for i := from + client; i < to; i += clients {
					kind := kinds[i%len(kinds)]
					if status := p.chat(fmt.Sprintf("%s-%d-%s", kind.prefix, i, padding), true); status != kind.status {
						t.Errorf("name %d, which is %s, got %d", i, kind.prefix, status)
						return
					}
				}
			})
		}
		all.Wait()
		return p.samples(), p.liveHeap()
	}
	// The first batch fills what is bounded, such as the record of recent requests.
	const warmUp, names = 4_000, 10_000
	before, heapBefore := batch(0, warmUp)
	after, heapAfter := batch(warmUp, warmUp+names)
	t.Logf("%d series, then %d; a heap of %d bytes, then %d", len(before), len(after), heapBefore, heapAfter)

	for series := range after {
		// A gate may fail for a moment on a busy machine.
		if _, known := before[series]; !known && !strings.HasPrefix(series, "gate_failure") || strings.Contains(series, padding) {
			t.Errorf("the names added %s", series)
		}
	}
	if grown, allowed := heapAfter-heapBefore, names/len(kinds)*len(padding)*3/4; grown > allowed {
		t.Errorf("the heap grew by %d bytes, which is more than %d", grown, allowed)
	}
	p.untilSample(`request_errors_total{class="default",code="model_not_found",model=""}`, strconv.Itoa((warmUp+names)/len(kinds)))
}

// liveHeap collects garbage several times, since pools outlive one collection, and gives the least that was left.
func (p *meteredProxy) liveHeap() (least int) {
	p.t.Helper()
	for i := range 3 {
		profile := p.wantOK(http.MethodGet, p.admin+"/debug/pprof/heap?gc=1&debug=1", "")
		_, stats, _ := strings.Cut(profile, "# HeapAlloc = ")
		var bytes int
		_, err := fmt.Sscan(stats, &bytes)
		must(p.t, err)
		if i == 0 || bytes < least {
			least = bytes
		}
	}
	return least
}

package pipeline_test

import (
	"bufio"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// poolURL names a host that is never looked up.
const poolURL = "http://pool.invalid/v1"

func listOf(servers ...*target) string {
	line := "replicas"
	for _, s := range servers {
		line += " " + s.Listener.Addr().String()
	}
	return line
}

func conversation(n int) string {
	return fmt.Sprintf(`{"model":"m","stream":true,"max_tokens":%d,"messages":[{"role":"user","content":"topic %d"}]}`, incidentTokens, n)
}

func (p *proxy) replicas(path string) string {
	p.t.Helper()
	return gjson.Get(p.ask(http.MethodGet, "/llm_failover/status", "").body, `targets.#(name=="pool").replicas.`+path).String()
}

func (p *proxy) stateOf(address string) string {
	p.t.Helper()
	return p.replicas(fmt.Sprintf("#(address==%q).state", address))
}

func TestAConversationKeepsItsReplicaThroughAReload(t *testing.T) {
	a, b := newTarget(t, streams(wholeStream("a"))), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, targetBlock("pool", poolURL, listOf(a, b), "api_key pool-key"))
	var first []string
	for n := range 40 {
		first = append(first, p.post(chatPath, conversation(n)).from("pool", 1).body)
	}
	added := newTarget(t, streams(wholeStream("added")))
	p.reload("llm_proxy", targetBlock("pool", poolURL, listOf(b, added), listOf(a), "api_key pool-key"))
	for n, body := range first {
		p.post(chatPath, conversation(n)).is(body)
	}
	if got := p.stateOf(added.Listener.Addr().String()); got != "ramping" {
		t.Errorf("the new replica is %s", got)
	}
	for _, s := range []*target{a, b} {
		if seen := s.seen(); len(seen) == 0 || seen[0].Host != "pool.invalid" || seen[0].URL.Path != chatPath || seen[0].Header.Get("Authorization") != "Bearer pool-key" {
			t.Errorf("a replica got %+v", seen)
		}
	}
}

func TestAFailingReplicasRequestsGoToASibling(t *testing.T) {
	for name, script := range map[string]http.HandlerFunc{
		"503": answers(503, ""), "reset": resets, "cut before the first token": streams(roleChunk), "closed": nil,
	} {
		t.Run(name, func(t *testing.T) {
			bad, good, other := newTarget(t, script), newTarget(t, streams(wholeStream("good"))), newTarget(t, resets)
			if script == nil {
				bad.Close()
			}
			p := startSite(t, "metrics /metrics\nllm_proxy", noProbes+targetBlock("pool", poolURL, listOf(bad, good, newTarget(t, streams(wholeStream("good")))))+other.block("other", "tier 1"))
			for n := range 80 {
				p.post(chatPath, conversation(n)).has("LLM-Target", "pool").is(wholeStream("good"))
			}
			if got := len(bad.seen()); script != nil && got != 3 || p.stateOf(bad.Listener.Addr().String()) != "aside" {
				t.Errorf("the failing replica got %d requests: %s", got, p.replicas("@this"))
			}
			wantRequests(t, other, 0)
			eventually(t, "the change is counted", func() bool {
				return p.metric(`caddy_llm_failover_decisions_total{kind="replica_aside",target="pool"}`) == 1
			})
			if p.metric(`caddy_llm_failover_replicas{state="serving",target="pool"}`) != 2 || p.metric("caddy_llm_failover_memory_used_bytes") != 0 {
				t.Error("the gauges are wrong, or memory is still held")
			}
		})
	}
}

func TestWhenAllReplicasFailTheTargetIsLeftAndExcluded(t *testing.T) {
	a, b, other := newTarget(t, answers(500, "")), newTarget(t, answers(500, "")), newTarget(t, streams(wholeStream("other")))
	p := startProxy(t, targetBlock("pool", poolURL, listOf(a, b)), other.block("other", "tier 1"))
	p.chat().from("other", 3)
	eventually(t, "the target is excluded", func() bool { return p.chat().header.Get("LLM-Attempts") == "1" })
}

func TestARejectedRequestIsNotTakenToSiblings(t *testing.T) {
	refuses := answers(400, errorBody("context_length_exceeded", "too long"))
	a, b := newTarget(t, refuses), newTarget(t, refuses)
	startProxy(t, targetBlock("pool", poolURL, listOf(a, b))).chat().fails(400, "context_length_exceeded")
	if got := len(a.seen()) + len(b.seen()); got != 1 {
		t.Errorf("it was sent %d times", got)
	}
}

func TestStoredStateIsFoundAtTheReplicaThatHasIt(t *testing.T) {
	const stored = `{"id":"resp_1","object":"response","status":"completed","output":[{"type":"message","content":[{"type":"output_text","text":"hi"}]}]}`
	var servers []*target
	for range 5 {
		var holds atomic.Bool
		servers = append(servers, newTarget(t, func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); !strings.Contains(string(body), "previous_response_id") {
				holds.Store(true)
			}
			if holds.Load() {
				answers(200, stored)(w, r)
			} else {
				answers(404, errorBody("not_found", "Response with id 'resp_1' not found."))(w, r)
			}
		}))
	}
	p := startProxy(t, targetBlock("pool", poolURL, listOf(servers...), "apis responses"))
	p.post("/v1/responses", `{"model":"m","input":"first"}`).from("pool", 1)
	for n := range 20 {
		p.post("/v1/responses", fmt.Sprintf(`{"model":"m","previous_response_id":"resp_1","input":"turn %d"}`, n)).is(stored)
	}
}

func TestAReplicasCertificateIsCheckedAgainstTheURLsHost(t *testing.T) {
	a := unstartedTarget(t, streams(wholeStream("a")))
	a.StartTLS()
	roots := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	trust := fmt.Sprintf("transport http {\ntls_trust_pool file `%s`\n}", roots)
	// The test certificate names example.com, and the replica's own address too.
	p := startProxy(t, targetBlock("pool", "https://example.com/v1", listOf(a), trust))
	p.chat().from("pool", 1)
	p.reload("llm_proxy", targetBlock("pool", "https://pool.invalid/v1", listOf(a), trust))
	if got := p.chat(); got.status != http.StatusBadGateway || a.seen()[0].TLS.ServerName != "example.com" {
		t.Errorf("a certificate for another name gave %d", got.status)
	}
}

func TestEachReplicasGaugesAreRead(t *testing.T) {
	withQueue := func(waiting int, text string) *target {
		return newTarget(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/metrics" {
				fmt.Fprintf(w, "vllm:num_requests_waiting %d\nvllm:num_requests_running 4\n", waiting)
			} else {
				send(w, wholeStream(text))
			}
		})
	}
	full, free := withQueue(7, "full"), withQueue(0, "free")
	p := startProxy(t, targetBlock("pool", poolURL, listOf(full, free), "metrics http://pool.invalid/metrics"))
	eventually(t, "twenty conversations in a row avoid the queue", func() bool {
		for n := range 20 {
			if p.post(chatPath, conversation(n)).body != wholeStream("free") {
				return false
			}
		}
		return p.replicas("#(waiting==7).address") == full.Listener.Addr().String()
	})
}

func TestARehearsedFaultHitsTheTargetAndNoReplica(t *testing.T) {
	a, b, other := newTarget(t, resets), newTarget(t, resets), newTarget(t, streams(wholeStream("other")))
	p := startProxy(t, "fault_injection", targetBlock("pool", poolURL, listOf(a, b)), other.block("other", "tier 1"))
	if got := p.ask(http.MethodPost, "/llm_failover/targets/pool/fault", `{"kind":"503","duration_ms":60000}`); got.status != http.StatusOK {
		t.Fatal(got.status, got.body)
	}
	p.chat().from("other", 2)
	if got := p.replicas("#.state"); got != `["serving","serving"]` {
		t.Errorf("the replicas are %s", got)
	}
}

func TestATranslatedAnswerStartsAfreshAtASibling(t *testing.T) {
	bad, good := newTarget(t, streams(claudeOpens)), newTarget(t, streams(claudeOpens+claudeSays("Hello")+claudeCloses))
	p := startProxy(t, targetBlock("pool", poolURL, listOf(bad, good), messagesOnly))
	for n := 0; len(bad.seen()) < 2; n++ {
		p.post(chatPath, conversation(n)).eventsAt("choices.0.delta.role", "assistant").eventsAt("choices.0.delta.content", "Hello")
	}
}

// incident is what callers saw while one of three replicas failed.
type incident struct {
	mu                               sync.Mutex
	requests, stayed, missed, broken int
}

const incidentTokens = 30

// playIncident sends 20 requests a second, each a new conversation. One replica gets the fault after a fifth of them.
func playIncident(t *testing.T, fault sim.FaultKind, requests int, objective time.Duration) *incident {
	regions := make([]*sim.Region, 4)
	for i := range regions {
		region, err := sim.Start(sim.Options{Seed: uint64(i), FirstToken: 80 * time.Millisecond, Spread: 0.25, TokenGap: 25 * time.Millisecond, DefaultTokens: incidentTokens, Prose: true, Continues: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(region.Close)
		regions[i] = region
	}
	p := startSite(t, "llm_proxy", classBlock("default", "ttft p95 "+objective.String())+
		targetBlock("pool", poolURL, "provider vllm", fmt.Sprintf("replicas %s %s %s", regions[0].Addr(), regions[1].Addr(), regions[2].Addr()))+
		targetBlock("other", regions[3].URL(), "provider vllm", "tier 1"))
	seen := new(incident)
	var calls sync.WaitGroup
	for n, ticks := 0, time.Tick(50*time.Millisecond); n < requests; n++ {
		if <-ticks; n == requests/5 {
			if err := regions[0].SetFault(sim.Fault{Kind: fault, Status: 503, Delay: 3 * time.Second}); err != nil {
				t.Fatal(err)
			}
		}
		calls.Go(func() { seen.call(p, n, objective) })
	}
	calls.Wait()
	t.Logf("of %d requests, %d stayed on the target, %d missed %s, and %d were not whole", seen.requests, seen.stayed, seen.missed, objective, seen.broken)
	return seen
}

func (seen *incident) call(p *proxy, n int, objective time.Duration) {
	began, text, target, firstToken := time.Now(), "", "", giveUp
	if response, err := p.open(p.t.Context(), http.MethodPost, chatPath, strings.NewReader(conversation(n))); err == nil {
		defer response.Body.Close()
		target = response.Header.Get("LLM-Target")
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			if text += gjson.Get(strings.TrimPrefix(lines.Text(), "data: "), "choices.0.delta.content").Str; text != "" {
				firstToken = min(firstToken, time.Since(began))
			}
		}
	}
	seen.mu.Lock()
	defer seen.mu.Unlock()
	seen.requests++
	if target == "pool" {
		seen.stayed++
	}
	if firstToken > objective {
		seen.missed++
	}
	if text != sim.Prose(incidentTokens) {
		seen.broken++
	}
}

func (seen *incident) check(t *testing.T) {
	if seen.stayed < seen.requests*95/100 || seen.missed > seen.requests/100 || seen.broken > 0 {
		t.Error("want 95% on the target, at most 1% missed, and all whole")
	}
}

func TestOneOfThreeReplicasFreezes(t *testing.T) {
	playIncident(t, sim.Freeze, 200, 10*time.Second).check(t)
}

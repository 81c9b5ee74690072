package pipeline_test

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

const wiredParts = "dynamic llm_failover\nlb_policy llm_failover\ntransport llm_failover\n"

func longForm(parts string) string { return "llm_failover\nreverse_proxy {\n" + parts + "\n}" }

func TestTheLongFormFailsOverAndHonoursPassiveChecks(t *testing.T) {
	a, b := newTarget(t, answers(500, "")), newTarget(t, streams(wholeStream("b")))
	p := startSite(t, longForm(wiredParts+"fail_duration 1m"), noProbes+a.block("a")+b.block("b", "tier 1"))
	p.chat().from("b", 2)
	p.chat().from("b", 1)
	wantRequests(t, a, 1)
}

func TestAHalfWiredLongFormRefusesToLoad(t *testing.T) {
	without := func(part string) string { return longForm(strings.Replace(wiredParts, part+" llm_failover", "", 1)) }
	for site, want := range map[string]string{
		"llm_failover":                         "no reverse_proxy with",
		"reverse_proxy {\n" + wiredParts + "}": "no llm_failover handler comes before",
		"llm_failover\nhandle {\nreverse_proxy {\n" + wiredParts + "}\n}": "no llm_failover handler comes before",
		"reverse_proxy {\ndynamic llm_failover\n}":                        "lacks `transport llm_failover`",
		without("transport"):                                 "no reverse_proxy with",
		without("dynamic"):                                   "lacks `dynamic llm_failover`",
		without("lb_policy"):                                 "lacks `lb_policy llm_failover`",
		longForm(wiredParts + "lb_retries 2"):                "remove lb_retries",
		longForm(wiredParts + "response_buffers 4k"):         "remove response_buffers",
		longForm(wiredParts + "to 127.0.0.1:1"):              "remove the static upstreams",
		longForm(wiredParts + "health_uri /health"):          "remove the active health checks",
		longForm(wiredParts + "rewrite /x"):                  "remove method and rewrite",
		longForm(wiredParts + "header_up Authorization abc"): "Authorization",
	} {
		config := embedded.Config{Listen: "127.0.0.1:0", Quiet: true, Site: site, Global: "llm_failover {\n" + noProbes + targetBlock("a", deadURL()) + "}"}
		running, err := embedded.Start(t.Context(), config)
		if err == nil {
			err = running.Stop()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", site, err, want)
		}
	}
}

func TestARequestThatSkipsTheHandlerGoesNowhere(t *testing.T) {
	a := newTarget(t, resets)
	p := startSite(t, "llm_failover /other\nreverse_proxy {\n"+wiredParts+"}", noProbes+a.block("a"))
	if got := p.chat(); got.status < 500 {
		t.Errorf("status %d", got.status)
	}
	wantRequests(t, a, 0)
}

func TestOtherHandlersTakePart(t *testing.T) {
	a := newTarget(t, answers(400, errorBody("invalid", "no")))
	t.Run("handle_response", func(t *testing.T) {
		p := startSite(t, "llm_proxy {\n@bad status 400\nhandle_response @bad {\nrespond `{llm.model} got {rp.status_code}` 422\n}\n}", noProbes+a.block("a"))
		p.chat().is("m got 400")
	})
	t.Run("one that answers in reverse_proxy's place", func(t *testing.T) {
		p := startSite(t, "route {\nllm_failover\nrespond /v1/embeddings canned\nreverse_proxy {\n"+wiredParts+"}\n}", noProbes+a.block("a"))
		p.post("/v1/embeddings", plainBody).is("canned")
	})
	t.Run("handle_path and the access log", func(t *testing.T) {
		p := startSite(t, "log\nlog_append via {http.reverse_proxy.upstream.hostport}\nhandle_path /llm/* {\nllm_proxy\n}", noProbes+a.block("a"))
		p.post("/llm"+chatPath, plainBody).fails(400, "invalid")
		eventually(t, "the access log names the upstream", func() bool {
			return strings.Contains(p.log(), `"via":"`+a.Listener.Addr().String())
		})
	})
}

func TestAReloadKeepsStreamsStateAndConnections(t *testing.T) {
	reloaded := make(chan struct{})
	a, b := newTarget(t, answers(500, "")), newTarget(t, streams(wholeStream("b")))
	app := a.block("a") + b.block("b", "tier 1")
	p := startProxy(t, app)
	eventually(t, "a is excluded", func() bool { return p.chat().header.Get("LLM-Attempts") == "1" })

	b.set(func(w http.ResponseWriter, _ *http.Request) {
		send(w, delta("before"))
		<-reloaded
		send(w, finishChunk)
	})
	response, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(streamBody))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	p.reload("llm_proxy", app+classBlock("default", "ttft p95 5s"))
	close(reloaded)
	if rest, err := io.ReadAll(bufio.NewReader(response.Body)); err != nil || string(rest) != delta("before")+finishChunk {
		t.Errorf("the stream gave %q, %v", rest, err)
	}

	p.settle()
	p.chat().from("b", 1)
	if seen := b.seen(); seen[len(seen)-1].RemoteAddr != seen[len(seen)-2].RemoteAddr {
		t.Error("the connection to b was not kept")
	}
}

func TestProbesFindAnOutageAndItsEnd(t *testing.T) {
	home, err := sim.Start(sim.Options{APIKey: "probe-key"})
	if err != nil {
		t.Fatal(err)
	}
	defer home.Close()
	b := newTarget(t, streams(wholeStream("b")))
	p := startSite(t, "metrics /metrics\nllm_proxy", "hysteresis {\ndwell 100ms\nramp 0s\n}\n"+
		targetBlock("probed", home.URL(), "api_key probe-key", "probe {\ninterval 100ms\n}")+b.block("b", "tier 1", noProbes))
	p.chat().from("probed", 1)
	eventually(t, "probe spend is counted", func() bool {
		return p.metric(`caddy_llm_failover_probe_tokens_total{target="probed",type="output"}`) >= 16
	})

	if err := home.SetFault(sim.Fault{Kind: sim.StreamError}); err != nil {
		t.Fatal(err)
	}
	eventually(t, "probes alone exclude the target", func() bool { return strings.Contains(p.log(), "probes failed") })
	p.chat().from("b", 1)

	if err := home.SetFault(sim.Fault{}); err != nil {
		t.Fatal(err)
	}
	eventually(t, "traffic is home", func() bool { return p.chat().header.Get("LLM-Target") == "probed" })
}

func TestAFailingDependencyHoldsATargetOut(t *testing.T) {
	a, b, database := newTarget(t, streams(wholeStream("a"))), newTarget(t, streams(wholeStream("b"))), newTarget(t, answers(503, ""))
	p := startProxy(t, a.block("a", "api_key key-of-a", "depends_on "+database.URL+"/health"), b.block("b", "tier 1"))
	eventually(t, "traffic leaves a", func() bool { return p.chat().header.Get("LLM-Target") == "b" })
	database.set(answers(204, ""))
	eventually(t, "traffic returns", func() bool { return p.chat().header.Get("LLM-Target") == "a" })
	if got := database.seen()[0].Header.Get("Authorization"); got != "" {
		t.Errorf("the dependency got %q", got)
	}
}

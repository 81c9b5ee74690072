package pipeline_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

const (
	statusPath = "/llm_failover/status"
	p95Path    = "/config/apps/llm_failover/classes/default/ttft/p95"
)

// standing is the path of a target's row in the default class's lineup.
func standing(target, field string) string {
	return fmt.Sprintf(`lineups.#(class=="default").targets.#(target==%q).%s`, target, field)
}

func summary(target, field string) string {
	return fmt.Sprintf(`targets.#(name==%q).%s`, target, field)
}

// change edits the configuration, and waits until the old one has stopped listening, after which it closes its idle connections.
func (p *proxy) change(method, path, body string) {
	p.t.Helper()
	idle := must(new(net.Dialer).DialContext(p.t.Context(), "tcp", strings.TrimPrefix(p.url, "http://")))
	defer idle.Close()
	_ = idle.SetDeadline(time.Now().Add(giveUp))
	must(io.WriteString(idle, "GET /v1/models HTTP/1.1\r\nHost: proxy\r\n\r\n"))
	must(idle.Read(make([]byte, 1)))
	p.ask(method, path, body).gives(http.StatusOK)
	if _, err := io.Copy(io.Discard, idle); err != nil {
		p.t.Fatalf("waiting for the old configuration to stop: %v", err)
	}
	p.client.CloseIdleConnections()
}

func (p *proxy) status() reply {
	p.t.Helper()
	return p.ask(http.MethodGet, statusPath, "").gives(http.StatusOK)
}

func (p *proxy) awaitStatus(path, want string) (got reply) {
	p.t.Helper()
	eventually(p.t, path+" is "+want, func() bool {
		got = p.status()
		return got.at(path) == want
	})
	return got
}

func (r reply) at(path string) string { return gjson.Get(r.body, path).String() }

func (r reply) gives(status int) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("status %d, want %d: %.300s", r.status, status, r.body)
	}
	return r
}

// excludeA sends requests until target a, which must be the first choice and failing, is out.
func (p *proxy) excludeA(header ...string) {
	p.t.Helper()
	eventually(p.t, "a is excluded", func() bool {
		p.chat(header...)
		return p.status().at(standing("a", "state")) == "excluded"
	})
}

func TestAPatchedObjectiveAppliesToTheNextRequest(t *testing.T) {
	a, b := newTarget(t, streams(wholeStream("a"))), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "ttft p95 10m"))
	p.record(p.chat().from("a", 1)).holds("objectives.#.limit_ms", "[600000]")

	// Under the old objective, the backup would start long after the client has given up.
	a.set(pingsForEver)
	p.change(http.MethodPatch, p95Path, `"400ms"`)
	p.record(p.chat().from("b", 2)).holds("objectives.#.limit_ms", "[400]").holds("attempts.#.kind", `["first","hedge"]`)
	p.status().holds("lineups.0.objectives.#.limit_ms", "[400]")
}

func TestWhatIsKnownAndUnderWayCarriesOverAReload(t *testing.T) {
	a, b, c := newTarget(t, isDown), newTarget(t, streams(wholeStream("b"))), newTarget(t, answersInKind("c"))
	const site = "@batch header X-Batch 1\nllm_proxy {\nclassify @batch batch\nrequire @batch pool spare\n}"
	app := a.block("a") + b.block("b", "tier 1") + c.block("c", "tier 2", "label pool spare") + "hysteresis {\ndwell 1h\n}\n" +
		classBlock("batch", "total p95 30s", ladder("async 1h", "reject"))
	p := startSite(t, site, noProbes+app+classBlock("default", "ttft p95 20s"))
	p.excludeA()
	for range 10 {
		p.record(p.chat().from("b", 1))
	}
	b.set(streamsThenHangs(delta("b")))
	p.hold(2)
	p.drain(http.MethodPost, "c")
	var jobs []string
	for range 3 {
		jobs = append(jobs, p.chat("X-Batch", "1", "Prefer", "respond-async").queued())
	}
	before := p.awaitStatus(`jobs.classes.#(class=="batch").queued`, "3").holds("degraded.#.class", `["batch"]`).holds(summary("b", "in_flight"), "2")
	if gjson.Get(before.body, standing("b", "budget.samples")).Int() == 0 {
		t.Fatalf("there is no evidence to carry over: %s", before.body)
	}

	a.set(streams(wholeStream("a")))
	failed := len(a.seen())
	p.reload(site, app, classBlock("default", "ttft p95 25s"))
	after := p.status().holds(`lineups.#(class=="default").objectives.#.limit_ms`, "[25000]")
	for _, path := range []string{
		standing("a", "state"), standing("b", "budget.samples"), standing("b", "in_flight"), summary("b", "in_flight"),
		summary("c", "drained"), "degraded.#.since", "jobs.classes.#.queued", `decisions.#(kind=="excluded")#.id`,
	} {
		if before.at(path) == "" {
			t.Errorf("the status has no %s", path)
		}
		after.holds(path, before.at(path))
	}

	// The mended target must still sit out its dwell.
	b.set(streams(wholeStream("b")))
	for range 10 {
		p.chat().from("b", 1)
	}
	wantRequests(t, a, failed)
	wantRequests(t, c, 0)
	p.drain(http.MethodDelete, "c")
	for _, job := range jobs {
		p.awaitJob(job, "completed")
	}
}

func TestASlotTakenBeforeAReloadIsFreedAfterIt(t *testing.T) {
	a, b := newTarget(t, streamsThenHangs(delta("a"))), newTarget(t, streams(wholeStream("b")))
	app := a.block("a", "capacity 1") + b.block("b", "tier 1")
	p := startProxy(t, app)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	response, err := p.open(ctx, http.MethodPost, chatPath, strings.NewReader(streamBody))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()

	p.reload("llm_proxy", app, classBlock("default", "ttft p95 9s"))
	a.set(streams(wholeStream("a")))
	p.chat().from("b", 1)
	leave()
	p.awaitStatus(summary("a", "in_flight"), "0")
	p.chat().from("a", 1)
}

func TestARejectedConfigurationChangesNothing(t *testing.T) {
	a, b, other := newTarget(t, isDown), newTarget(t, streams(wholeStream("b"))), newTarget(t, streams(wholeStream("other")))
	p := startSite(t, "metrics /metrics\nllm_proxy", noProbes+a.block("a")+b.block("b", "tier 1")+"hysteresis {\ndwell 1h\n}\n"+classBlock("default", "ttft p95 20s"))
	p.excludeA()
	running := p.ask(http.MethodGet, "/config/", "").body
	moved := edited(t, running, "apps.llm_failover.targets.a.url", `"`+other.URL+`/v1"`)
	moved = edited(t, moved, "apps.llm_failover.classes.default.ttft.p95", `"1ms"`)
	moved = edited(t, moved, "apps.llm_failover.fault_injection", "true")

	for stage, config := range map[string]string{
		"by the plugin":      edited(t, moved, "apps.llm_failover.targets.b.tier", "-1"),
		"by a later handler": edited(t, moved, "apps.http.servers.srv0.routes.-1", `{"handle":[{"handler":"no_such_handler"}]}`),
		// httptest's listener does not share its port.
		"at the start": edited(t, moved, "apps.http.servers.taken", fmt.Sprintf(`{"listen":[%q]}`, other.Listener.Addr())),
	} {
		t.Log("rejected", stage)
		const answered = `caddy_llm_failover_requests_total{class="default",model="m",outcome="answered"}`
		eventually(t, "every answer is counted", func() bool { return p.metric(answered) >= float64(len(b.seen())) })
		before, count := p.status(), p.metric(answered)

		p.ask(http.MethodPost, "/load", config).gives(http.StatusBadRequest)
		after := p.status()
		for _, path := range []string{"fault_injection", "targets.#.[name,tier]", "lineups.#.objectives", "lineups.0.targets.#.[target,state]", standing("b", "budget.samples")} {
			after.holds(path, before.at(path))
		}
		p.ask(http.MethodGet, "/config/", "").is(running)
		p.chat().from("b", 1)
		eventually(t, "the counter goes on", func() bool { return p.metric(answered) == count+1 })
		if limit := p.metric(`caddy_llm_failover_objective_limit_seconds{class="default",metric="ttft",percentile="p95"}`); limit != 20 {
			t.Errorf("the objective's gauge is %v", limit)
		}
	}
	wantRequests(t, other, 0)
}

func edited(t *testing.T, config, path, value string) string {
	t.Helper()
	config, err := sjson.SetRaw(config, path, value)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestAMovedTargetStartsAfreshAndARemovedOneIsReleased(t *testing.T) {
	var open atomic.Int32
	counted := func(script http.HandlerFunc) *target {
		s := unstartedTarget(t, script)
		s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			open.Add(map[http.ConnState]int32{http.StateNew: 1, http.StateClosed: -1}[state])
		}
		s.Start()
		return s
	}
	old, removed, moved := counted(isDown), counted(streams(wholeStream("b"))), newTarget(t, streams(wholeStream("a")))
	const longDwell = "hysteresis {\ndwell 1h\n}"
	p := startProxy(t, old.block("a"), removed.block("b", "tier 1"), longDwell)
	p.excludeA()

	// One of the removed target's connections is idle, and one is in use.
	finish := make(chan struct{})
	removed.set(func(w http.ResponseWriter, r *http.Request) {
		send(w, delta("b"))
		select {
		case <-finish:
			send(w, finishChunk+doneChunk)
		case <-r.Context().Done():
		}
	})
	response, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(streamBody))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	removed.set(streams(wholeStream("b")))
	p.chat().from("b", 1)
	if open.Load() < 2 {
		t.Fatalf("only %d connections are open", open.Load())
	}

	p.reload("llm_proxy", moved.block("a"), longDwell)
	p.status().holds("targets.#.name", `["a"]`).holds(standing("a", "admitted"), "true").holds(standing("a", "error_rate"), "0")
	p.chat().from("a", 1).is(wholeStream("a"))
	close(finish)
	if text, err := io.ReadAll(response.Body); err != nil || string(text) != delta("b")+finishChunk+doneChunk {
		t.Errorf("the removed target's stream gave %q, %v", text, err)
	}
	eventually(t, "the old connections are closed", func() bool { return open.Load() == 0 })
}

package pipeline_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/tidwall/gjson"
)

// subscriber is a handler for Caddy's events app. It keeps the latest event of each name as JSON.
type subscriber struct{}

var heard sync.Map

func init() { caddy.RegisterModule(subscriber{}) }

func (subscriber) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "events.handlers.test_subscriber", New: func() caddy.Module { return new(subscriber) }}
}

func (subscriber) Handle(_ context.Context, event caddy.Event) error {
	data, err := json.Marshal(event.Data)
	heard.Store(event.Name(), string(data))
	return err
}

func (p *proxy) subscribe() {
	p.t.Helper()
	heard.Clear()
	p.change(http.MethodPut, "/config/apps/events", `{"subscriptions":[{"handlers":[{"handler":"test_subscriber"}]}]}`)
}

func (p *proxy) event(name string) reply {
	p.t.Helper()
	var data any
	eventually(p.t, "the event "+name+" is emitted", func() (ok bool) {
		data, ok = heard.Load(name)
		return ok
	})
	return reply{t: p.t, body: data.(string)}
}

// logged waits for the first record of the log that has a value.
func (p *proxy) logged(path, value string) reply {
	p.t.Helper()
	var record gjson.Result
	eventually(p.t, "the log has "+value, func() bool {
		record = gjson.Get(p.log(), fmt.Sprintf("..#(%s==%q)", path, value))
		return record.Exists()
	})
	return reply{t: p.t, body: record.Raw}
}

func TestADecisionReachesTheLogTheAdminAPIAndSubscribers(t *testing.T) {
	a, b := newTarget(t, isDown), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
	p.subscribe()
	p.excludeA()
	p.chat().from("b", 1)
	p.drain(http.MethodPost, "b")

	for kind, want := range map[string]map[string]string{
		"excluded": {"target": "a", "model": "m", "class": "default", "gate": "readiness"},
		"shifted":  {"target": "b", "from": "a", "model": "m", "class": "default"},
		"drained":  {"target": "b"},
	} {
		event, record := p.event("llm_"+kind).holds("kind", kind), p.logged("msg", kind).holds("logger", "llm_failover")
		listed := reply{t: t, body: p.ask(http.MethodGet, "/llm_failover/decisions", "").at(fmt.Sprintf("decisions.#(kind==%q)", kind))}
		if want["reason"] = listed.at("reason"); want["reason"] == "" {
			t.Errorf("%s has no reason", kind)
		}
		for field, value := range want {
			event.holds(field, value)
			record.holds(field, value)
			listed.holds(field, value)
		}
		record.holds("level", listed.at("level"))
	}
}

func TestARequestsTimelineIsFoundByItsID(t *testing.T) {
	a, b := newTarget(t, isDown), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), tenantBlock("acme"))
	answered := p.chat(as("acme")...).from("b", 2)
	record := p.record(answered).holds("[class,tenant,outcome,status,target]", `["default","acme","answered",200,"b"]`).
		holds("attempts.#.[target,kind,result,status,relayed]", `[["a","first","failed",500,false],["b","retry","completed",200,true]]`)
	var last float64
	for _, path := range []string{"attempts.0.started_ms", "attempts.0.connected_ms", "attempts.1.started_ms", "attempts.1.connected_ms", "attempts.1.first_token_ms", "attempts.1.ended_ms", "total_ms"} {
		moment := gjson.Get(record.body, path)
		if !moment.Exists() || moment.Num < last {
			t.Errorf("%s is missing or out of order in %s", path, record.body)
		}
		last = moment.Num
	}

	b.set(streams(delta("b")))
	broken := p.chat(as("acme")...)
	p.record(broken).holds("outcome", "cut")
	p.ask(http.MethodGet, "/llm_failover/requests?limit=1", "").holds("requests.0.id", broken.header.Get("LLM-Request-Id"))
	p.ask(http.MethodGet, "/llm_failover/requests?troubled=true&limit=2", "").holds("requests.1.id", answered.header.Get("LLM-Request-Id"))
	p.ask(http.MethodGet, "/llm_failover/requests/unknown", "").gives(http.StatusNotFound)
}

func TestAnErrorIsRecordedUnderAFixedCode(t *testing.T) {
	for _, c := range []struct {
		script   http.HandlerFunc
		status   int
		told     string
		recorded string
	}{
		{resets, http.StatusBadGateway, "upstream_unreachable", "upstream_unreachable"},
		{answers(http.StatusBadRequest, errorBody("their_word", "No.")), http.StatusBadRequest, "their_word", "upstream_error"},
		{answers(http.StatusServiceUnavailable, errorBody("their_word", "No.")), http.StatusServiceUnavailable, "their_word", "upstream_error"},
	} {
		t.Run(http.StatusText(c.status), func(t *testing.T) {
			p := startProxy(t, newTarget(t, c.script).block("a"))
			p.record(p.chat().fails(c.status, c.told)).holds("code", c.recorded)
		})
	}
}

func TestTheAccessLogHasTheRequestsFieldsAndPlaceholders(t *testing.T) {
	usage := `data: {"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":3}}` + "\n\n"
	a, b := newTarget(t, isDown), newTarget(t, streams(delta("b")+finishChunk+usage+doneChunk))
	want := map[string]string{
		"model": "m", "api": "chat", "stream": "true", "tools": "false", "tenant": "acme", "class": "default",
		"target": "b", "region": "west", "attempts": "2", "degraded": "", "outcome": "answered",
	}
	site := "log\nllm_proxy\n"
	for _, name := range append(slices.Collect(maps.Keys(want)), "request_id", "ttft_ms", "prompt_tokens") {
		site += fmt.Sprintf("log_append own_%s {llm.%[1]s}\n", name)
	}
	p := startSite(t, site, noProbes+a.block("a", "region west")+b.block("b", "tier 1", "region west")+tenantBlock("acme"))
	id := p.chat(as("acme")...).from("b", 2).header.Get("LLM-Request-Id")

	entry := p.logged("llm.request_id", id).holds("own_request_id", id).
		holds("llm.[api,model,class,tenant,target,outcome,attempts,input_tokens,output_tokens]", `["chat","m","default","acme","b","answered",2,7,3]`)
	for name, value := range want {
		entry.holds("own_"+name, value)
	}
	if entry.holds("own_ttft_ms", entry.at("llm.ttft_ms")); gjson.Get(entry.body, "llm.ttft_ms").Num <= 0 || gjson.Get(entry.body, "own_prompt_tokens").Num <= 0 {
		t.Errorf("the first token's time or the prompt's size is missing: %s", entry.body)
	}

	id = p.post(chatPath, `{"model":"unheard-of"}`, as("acme")...).header.Get("LLM-Request-Id")
	p.logged("llm.request_id", id).holds("llm.[outcome,code,attempts]", `["refused","model_not_found",0]`).holds("llm.model", "").holds("own_target", "")
}

// anotherSite is text for the end of a site: it closes that one and opens another on the same listener.
func (p *proxy) anotherSite(host, site string) string {
	return fmt.Sprintf("\n}\n%s {\nbind 127.0.0.1\n%s", strings.Replace(p.url, "127.0.0.1", host, 1), site)
}

func TestExplainFollowsTenantClassAndSiteAndSendsNothing(t *testing.T) {
	a, b := newTarget(t, streams(wholeStream("a"))), newTarget(t, streams(wholeStream("b")))

	p := startProxy(t, a.block("a"))
	site := p.anotherSite("day.test", "@batch header X-Batch 1\nllm_proxy {\nclassify @batch batch\n}") + p.anotherSite("night.test", "llm_proxy {\nclassify batch\n}")
	p.reload(site, a.block("a"), b.block("b", "tier 1", "label residency eu"), tenantBlock("acme"), tenantBlock("bank", "require residency eu", "classes default"),
		classBlock("batch", "total p95 1m", ladder("reject")))
	explain := func(query string, header ...string) reply {
		t.Helper()
		return p.ask(http.MethodPost, "/llm_failover/explain?"+query, streamBody, header...)
	}
	const gist = "[class,tenant,choice]"

	plain := explain("host=day.test&tenant=acme").holds(gist, `["default","acme","a"]`).holds("backup", "b").holds("targets.#.verdicts.#", "[5,5]")
	if gjson.Get(plain.body, "hedge_after_ms").Num <= 0 {
		t.Errorf("there is no hedge time: %s", plain.body)
	}
	explain("host=day.test", as("bank")...).holds(gist, `["default","bank","b"]`).holds("requirements.#.key", `["residency"]`).holds(`targets.#(target=="a").admitted`, "false")
	explain("host=day.test&tenant=acme", "X-Batch", "1").holds(gist, `["batch","acme","a"]`).holds("objectives.#.metric", `["total"]`).holds("ladder", `["reject"]`)
	explain("host=day.test&tenant=acme&class=batch").holds("class", "batch")
	explain("host=night.test&tenant=acme").holds("class", "batch")
	explain("host=night.test&tenant=bank").gives(http.StatusForbidden)
	explain("host=day.test", as("nobody")...).gives(http.StatusUnauthorized)
	explain("tenant=acme").gives(http.StatusNotFound)
	explain("host=day.test&tenant=nobody").gives(http.StatusBadRequest)
	explain("host=day.test&class=nothing").gives(http.StatusBadRequest)

	wantRequests(t, a, 0)
	wantRequests(t, b, 0)
	p.status().holds("targets.#.[in_flight,connections.open]", "[[0,0],[0,0]]")
}

func TestExplainTakesTheSiteThatARequestWouldReach(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	p := startProxy(t, a.block("a"))
	site := "llm_proxy\n" + p.anotherSite("night.test", "llm_proxy {\nclassify batch\n}")
	p.reload(site, a.block("a"), classBlock("batch", "total p95 1m"))
	p.ask(http.MethodPost, "/llm_failover/explain?host=night.test", streamBody).holds("class", "batch")
	p.ask(http.MethodPost, "/llm_failover/explain?host=day.test", streamBody).holds("class", "default")
}

const faultPath = "/llm_failover/targets/a/fault"

func TestAnInjectedFaultFailsOverAndShowsUntilItIsCleared(t *testing.T) {
	for kind, order := range map[string]string{"503": "", "reset": "", "stall": "", "delay": `,"delay_ms":600000`} {
		t.Run(kind, func(t *testing.T) {
			a, b := newTarget(t, streams(wholeStream("a"))), newTarget(t, streams(wholeStream("b")))
			app := a.block("a") + b.block("b", "tier 1") + "fault_injection\n"
			p := startProxy(t, app, classBlock("default", "ttft p95 400ms"))
			p.ask(http.MethodPost, faultPath, fmt.Sprintf(`{"kind":%q,"duration_ms":600000%s}`, kind, order)).gives(http.StatusOK)
			p.status().holds(summary("a", "fault.[kind,share]"), fmt.Sprintf("[%q,1]", kind)).holds(summary("b", "fault"), "").holds(`decisions.0.kind`, "fault_injected")
			p.chat().from("b", 2).is(wholeStream("b"))
			wantRequests(t, a, 0)

			p.reload("llm_proxy", app, classBlock("default", "ttft p95 20s"))
			p.status().holds(summary("a", "fault.kind"), kind)
			p.ask(http.MethodDelete, faultPath, "").gives(http.StatusOK).holds("fault", "")
			p.drain(http.MethodPost, "b")
			p.chat().from("a", 1)
		})
	}
}

func TestAFaultNeedsTheOptionAndExpires(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	p := startProxy(t, a.block("a"))
	const order = `{"kind":"503","duration_ms":100}`
	p.ask(http.MethodPost, faultPath, order).gives(http.StatusForbidden)
	p.status().holds("fault_injection", "false").holds(summary("a", "fault"), "")
	p.chat().from("a", 1)

	p.reload("llm_proxy", a.block("a"), "fault_injection")
	p.ask(http.MethodPost, faultPath, `{"kind":"503"}`).gives(http.StatusBadRequest)
	p.ask(http.MethodPost, faultPath, order).gives(http.StatusOK)
	p.awaitStatus(summary("a", "fault"), "").holds("fault_injection", "true").holds("decisions.0.kind", "fault_injected")
	p.chat().from("a", 1)
}

func TestNoReportHoldsAPromptOrAKey(t *testing.T) {
	const prompt, targetKey, urlKey, tenantKey = "private-prompt", "target-secret", "url-secret", "acme-secret"
	quoting := func(status int) http.HandlerFunc {
		return answers(status, errorBody("bad", strings.Join([]string{prompt, targetKey, urlKey}, " ")))
	}
	a, b := newTarget(t, quoting(http.StatusInternalServerError)), newTarget(t, streams(wholeStream("b")))
	p := startSite(t, "log\nmetrics /metrics\nllm_proxy", noProbes+tenantBlock("acme")+
		targetBlock("a", a.URL+"/v1?key="+urlKey, "api_key "+targetKey)+b.block("b", "tier 1", "api_key "+targetKey))
	p.subscribe()
	body := strings.Replace(streamBody, "hi", prompt, 1)
	outputs := make(map[string]string)
	for i, script := range []http.HandlerFunc{streams(wholeStream(prompt)), streams(delta(prompt)), quoting(http.StatusBadRequest), quoting(http.StatusUnauthorized)} {
		b.set(script)
		got := p.post(chatPath, body, as("acme")...)
		outputs[fmt.Sprint("timeline ", i)] = p.record(got).body
		p.logged("llm.request_id", got.header.Get("LLM-Request-Id"))
		if i == 0 {
			p.excludeA(as("acme")...)
		}
	}
	p.event("llm_excluded")
	p.event("llm_held")
	for name, data := range heard.Range {
		outputs[name.(string)] = data.(string)
	}
	for _, route := range []string{"status?series=true", "decisions", "requests?troubled=true"} {
		outputs[route] = p.ask(http.MethodGet, "/llm_failover/"+route, "").gives(http.StatusOK).body
	}
	outputs["explain"] = p.ask(http.MethodPost, "/llm_failover/explain", body, as("acme")...).gives(http.StatusOK).body
	outputs["metrics"] = p.do(http.MethodGet, "/metrics", nil).gives(http.StatusOK).body
	outputs["log"] = p.log()
	for name, text := range outputs {
		for line := range strings.Lines(text) {
			for _, secret := range []string{prompt, targetKey, urlKey, tenantKey} {
				if strings.Contains(line, secret) {
					t.Errorf("%s holds %s: %.900s", name, secret, line)
				}
			}
		}
	}
}

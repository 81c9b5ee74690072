package pipeline_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func tenantBlock(name string, options ...string) string {
	return "tenant " + name + " {\nkey " + name + "-secret\n" + strings.Join(options, "\n") + "\n}\n"
}

func as(tenant string, header ...string) []string {
	return append(header, "Authorization", "Bearer "+tenant+"-secret")
}

func TestOnceATenantHasAKeyEveryRouteNeedsOne(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	p := startProxy(t, a.block("a"), tenantBlock("acme", "key acme-next"))
	for _, header := range [][]string{nil, {"Authorization", "Bearer wrong"}, {"Authorization", "Bearer"}, {"X-Api-Key", "acme-secre"}, {"Authorization", "Basic acme-secret"}} {
		p.chat(header...).fails(http.StatusUnauthorized, "invalid_api_key").has("WWW-Authenticate", "Bearer")
		for _, path := range []string{"/v1/models", "/v1/jobs/x", "/v1/responses/resp_1", "/elsewhere"} {
			p.do(http.MethodGet, path, nil, header...).fails(http.StatusUnauthorized, "invalid_api_key")
		}
	}
	p.post("/v1/messages", streamBody).holds("error.type", "authentication_error")
	wantRequests(t, a, 0)
	for _, header := range [][]string{
		as("acme"), {"Authorization", "bearer   acme-next "}, {"X-Api-Key", "acme-secret"}, {"Api-Key", "acme-secret"},
		{"X-Api-Key", "left-over", "Authorization", "Bearer acme-secret"},
	} {
		p.chat(header...).from("a", 1)
	}
	for _, request := range a.seen() {
		if sent := request.Header; sent.Get("Authorization")+sent.Get("X-Api-Key")+sent.Get("Api-Key") != "" {
			t.Errorf("the target got a tenant's key: %v", sent)
		}
	}
}

func TestTheKeyIsCheckedBeforeTheBodyIsRead(t *testing.T) {
	p := startProxy(t, newTarget(t, resets).block("a"), tenantBlock("acme"))
	p.post(chatPath, "not JSON", "Content-Encoding", "unknown").fails(http.StatusUnauthorized, "invalid_api_key")
}

func TestATenantKeepsToItsClassesAndModels(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	p := startSite(t, "@vip header X-Class vip\nllm_proxy {\nclassify @vip vip\n}",
		noProbes+a.block("a", "model m", "model secret-model", "model open-*")+classBlock("vip", "priority 9")+
			tenantBlock("acme", "classes default", "models m open-one")+tenantBlock("root"))
	p.chat(as("acme")...).from("a", 1)
	p.chat(as("acme", "X-Class", "vip")...).fails(http.StatusForbidden, "class_forbidden")
	p.chat(as("root", "X-Class", "vip")...).from("a", 1)
	p.post(chatPath, `{"model":"secret-model"}`, as("acme")...).fails(http.StatusForbidden, "model_forbidden")
	p.post(chatPath, `{"model":"m","models":["secret-model"]}`, as("acme")...).fails(http.StatusForbidden, "reroute_forbidden")
	p.post(chatPath, `{"model":"m","models":["secret-model"],"provider":{"sort":"price"}}`, as("acme")...).fails(http.StatusForbidden, "reroute_forbidden")
	p.do(http.MethodGet, "/v1/models", nil, as("acme")...).holds("data.#.id", `["m","open-one"]`)
	p.do(http.MethodGet, "/v1/models/secret-model", nil, as("acme")...).fails(http.StatusNotFound, "model_not_found")
	wantRequests(t, a, 2)
}

func TestATenantsOnlyTargetFailsAndNoPathLeadsElsewhere(t *testing.T) {
	eu := newTarget(t, answers(http.StatusInternalServerError, errorBody("down", "down")))
	us := newTarget(t, answersInKind("us"))
	p := startProxy(t, eu.block("eu", "label residency eu"), us.block("us", "tier 1", "label residency us", "model m", "model small"),
		classBlock("default", "ttft p95 200ms", "degrade {\nobjective ttft p95 9s\nmodel m small\nasync 1h\n}"),
		tenantBlock("acme", "require residency eu"), tenantBlock("other"))
	for range 5 {
		p.chat(as("acme", "X-Failover", "cross-region-allowed")...).fails(http.StatusInternalServerError, "down")
	}
	job := p.chat(as("acme", "Prefer", "respond-async")...).queued()
	p.do(http.MethodGet, job, nil, as("acme")...).holds("response", "")
	wantRequests(t, us, 0)
	// Another tenant, who can go elsewhere, is not degraded with it.
	p.chat(as("other")...).has("LLM-Target", "us").has("LLM-Degraded", "")
}

func TestTenantFromTakesCaddysOwnIdentity(t *testing.T) {
	eu, us := newTarget(t, streams(wholeStream("eu"))), newTarget(t, streams(wholeStream("us")))
	p := startSite(t, "vars user {header.X-User}\nllm_proxy {\ntenant_from {vars.user}\nheader_down X-Tenant {llm.tenant}\n}",
		noProbes+us.block("us")+eu.block("eu", "tier 1", "label residency eu")+"tenant acme {\nrequire residency eu\n}")
	p.chat("X-User", "acme").from("eu", 1).has("X-Tenant", "acme")
	p.chat("X-User", "stranger").fails(http.StatusForbidden, "unknown_tenant")
	p.chat().fails(http.StatusUnauthorized, "invalid_api_key")
	wantRequests(t, us, 0)
}

func TestALoginTokenIsNotPassedThrough(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	p := startSite(t, "vars user {header.X-User}\nllm_proxy {\ntenant_from {vars.user}\n}", a.block("a", "api_key passthrough")+"tenant acme")
	login := []string{"X-User", "acme", "Authorization", "Bearer login-token"}
	p.chat(login...).fails(http.StatusUnauthorized, "invalid_api_key")
	wantRequests(t, a, 0)
	p.chat(append(login, "X-Api-Key", "own-key")...).from("a", 1)
	if got := a.seen()[0].Header.Get("Authorization"); got != "Bearer own-key" {
		t.Errorf("the target was sent %q", got)
	}
}

func TestOneCallersOwnKeyAffectsNobodyElse(t *testing.T) {
	a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("Authorization") {
		case "Bearer good-key":
			send(w, wholeStream("a"))
		case "Bearer spent-key":
			answers(http.StatusTooManyRequests, `{"error":{"type":"insufficient_quota","code":"insufficient_quota"}}`)(w, r)
		case "Bearer busy-key":
			answers(http.StatusTooManyRequests, errorBody("rate_limit_exceeded", "slow down"), "Retry-After", "60")(w, r)
		default:
			answers(http.StatusUnauthorized, errorBody("bad_key", "no such key"))(w, r)
		}
	})
	p := startSite(t, "llm_proxy", a.block("a", "api_key passthrough")+classBlock("default", "ttft p95 5s", "degrade {\ncap_output 5\nreply busy\n}"))
	p.chat().fails(http.StatusUnauthorized, "invalid_api_key")
	p.chat("X-Api-Key", "busy-key").fails(http.StatusTooManyRequests, "rate_limit_exceeded")
	for range 6 {
		p.chat("X-Api-Key", "wrong-key").fails(http.StatusUnauthorized, "bad_key")
		p.chat("X-Api-Key", "spent-key").fails(http.StatusTooManyRequests, "insufficient_quota")
		p.chat("X-Api-Key", "busy-key").fails(http.StatusTooManyRequests, "rate_limited")
	}
	p.chat("Authorization", "Bearer good-key").from("a", 1).has("LLM-Degraded", "")
	wantRequests(t, a, 14) // with no probe
	if log := p.log(); strings.Contains(log, "-key") {
		t.Errorf("the log holds a caller's key: %.2000s", log)
	}
}

func TestATenantsKeyInItsOwnHeaderStaysApartFromTheProvidersKey(t *testing.T) {
	a, b := newTarget(t, resets), newTarget(t, streams(wholeStream("b")))
	p := startSite(t, "llm_proxy", "client_key_header X-Proxy-Key\n"+a.block("a", "api_key passthrough")+b.block("b", "tier 1", noProbes)+tenantBlock("acme"))
	p.chat(as("acme")...).fails(http.StatusUnauthorized, "invalid_api_key")
	p.chat("X-Proxy-Key", "acme-secret", "Authorization", "Bearer own-key").has("LLM-Target", "b")
	if own, other := a.seen()[0].Header, b.seen()[0].Header; own.Get("Authorization") != "Bearer own-key" || own.Get("X-Proxy-Key")+other.Get("X-Proxy-Key")+other.Get("Authorization") != "" {
		t.Errorf("a got %v, and b %v", own, other)
	}
	if log := p.log(); strings.Contains(log, "acme-secret") {
		t.Errorf("the log holds the tenant's key: %.2000s", log)
	}
}

// answersInKind streams only when it is asked to.
func answersInKind(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), `"stream":true`) {
			send(w, wholeStream(text))
			return
		}
		answers(http.StatusOK, `{"choices":[{"message":{"content":"`+text+`"}}]}`)(w, r)
	}
}

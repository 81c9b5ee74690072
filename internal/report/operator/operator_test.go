package operator_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator/operatortest"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

// ask sends a line such as "POST explain {}", and gives the status with the body or the error's sentence.
func ask(t *testing.T, backend operator.Backend, line string, header ...string) (int, string) {
	t.Helper()
	method, rest, _ := strings.Cut(line, " ")
	route, body, _ := strings.Cut(rest, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), method, operator.Prefix+route, strings.NewReader(body))
	for pair := range slices.Chunk(header, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	err := operator.Handler(func() (operator.Backend, bool) { return backend, backend != nil }).ServeHTTP(w, r)
	if refusal, ok := err.(caddy.APIError); ok { //nolint:errorlint // as Caddy does it
		return refusal.HTTPStatus, refusal.Error()
	} else if err != nil {
		return http.StatusInternalServerError, err.Error()
	}
	return w.Code, w.Body.String()
}

func expect(t *testing.T, backend operator.Backend, line, path, want string) {
	t.Helper()
	if code, body := ask(t, backend, line); code != http.StatusOK || gjson.Get(body, path).Raw != want {
		t.Errorf("%s: got %d with %s = %s, want %s, in %.300s", line, code, path, gjson.Get(body, path).Raw, want, body)
	}
}

func TestReports(t *testing.T) {
	b := operatortest.New(t, operatortest.TwoRegions)
	expect(t, b, "GET decisions", "decisions", "[]")
	expect(t, b, "GET requests", "requests", "[]")
	b.Play(1, "llama", "chat", "own", "hosted")
	b.Play(10, "llama", "chat", "own")
	expect(t, b, "GET status/", "[lineups.1.choice,series]", `["hosted"]`)
	expect(t, b, "GET status?series", "series.1.requests.#", "180")
	expect(t, b, "GET decisions?limit=1", "decisions.#", "1")
	expect(t, b, "GET decisions", `decisions.#(kind=="excluded").[target,gate,level]`, `["own","readiness","warn"]`)
	expect(t, b, "GET requests", "requests.#.id", `["1"]`)
	expect(t, b, "GET requests?troubled=true", "requests.@reverse|[0.id,1.id]", `["1","2"]`)
	expect(t, b, "GET requests/2", "attempts.@reverse|0.[target,result]", `["hosted","completed"]`)
}

func TestDrain(t *testing.T) {
	b := operatortest.New(t, operatortest.TwoRegions)
	for range 2 {
		expect(t, b, "POST targets/own/drain", "[name,drained]", `["own",true]`)
	}
	expect(t, b, "GET status", "lineups.0.choice", `"hosted"`)
	expect(t, b, "DELETE targets/own/drain", "drained", "false")
	expect(t, b, "GET status", "[lineups.0.choice,decisions.#.kind]", `["own",["undrained","drained"]]`)

	for want, err := range map[int]error{
		http.StatusServiceUnavailable:  fmt.Errorf("saving: %w", operator.Errorf(http.StatusServiceUnavailable, "the store is down")),
		http.StatusInternalServerError: errors.New("saving: the store is down"),
	} {
		b.DrainError = err
		if code, message := ask(t, b, "POST targets/own/drain"); code != want || message != "saving: the store is down" {
			t.Errorf("got %d %s, want %d", code, message, want)
		}
	}
}

func TestFault(t *testing.T) {
	b := operatortest.New(t, operatortest.TwoRegions)
	for _, line := range []string{`POST targets/own/fault {"kind":"503","duration_ms":1000}`, "DELETE targets/own/fault"} {
		if code, message := ask(t, b, line); code != http.StatusForbidden || !strings.Contains(message, "fault_injection") {
			t.Errorf("%s: got %d %s", line, code, message)
		}
	}
	b.Inputs.Faults = new(upstream.Faults)
	expect(t, b, `POST targets/own/fault {"kind":"stall","duration_ms":3600000}`, "fault.[kind,share]", `["stall",1]`)
	expect(t, b, `POST targets/own/fault {"kind":"delay","share":0.25,"delay_ms":1500,"duration_ms":600000}`, "fault.[share,delay_ms]", `[0.25,1500]`)
	expect(t, b, "GET decisions", "decisions.0.reason", `"25% of attempts are delayed by 1.5s for 10m0s, on an operator's order"`)
	for range 2 {
		expect(t, b, "DELETE targets/own/fault", "[name,fault]", `["own"]`)
	}
	expect(t, b, "GET decisions", "decisions.#.kind", `["fault_cleared","fault_injected","fault_injected"]`)
}

func TestExplainPassesTheClientsRequest(t *testing.T) {
	b := operatortest.New(t, operatortest.TwoRegions)
	const body = `{"model":"llama","stream":true,"messages":[]}`
	expect(t, b, "POST explain "+body, "[class,api,choice,targets.0.verdicts.#]", `["default","chat","own",5]`)

	code, answer := ask(t, b, "POST explain?host=llm.test&tenant=acme&path=/v1/messages%3Fbeta=true%26class=batch "+body, "X-Class", "chat", "Origin", "http://admin.test")
	got := fmt.Sprintln(code, gjson.Get(answer, "[class,tenant]"), b.Explained.Host, b.Explained.RequestURI, b.Explained.Header, b.ExplainedBody)
	if want := `200 ["chat","acme"] llm.test /v1/messages?beta=true&tenant=acme map[X-Class:[chat]] ` + body + "\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestRefusalsGiveTheFix(t *testing.T) {
	b := operatortest.New(t, operatortest.TwoRegions)
	b.Inputs.Faults = new(upstream.Faults)
	const fault = "POST targets/own/fault "
	for line, want := range map[string]string{
		"GET ":                             "404 there is no such route; those under /llm_failover/ are decisions, explain",
		"GET targets/own":                  "404 there is no such route",
		"GET targets/own/drain":            "405 this route does not take GET; use DELETE or POST",
		"POST targets/Own/drain":           `404 there is no target "Own"; the targets are hosted, own`,
		"DELETE targets/x/fault":           `404 there is no target "x"`,
		"GET requests/7":                   "404 no finished request has that LLM-Request-Id",
		"GET requests?limit=-1":            `400 limit is "-1"`,
		"GET status?series=maybe":          "400 series is",
		"POST explain?tennant=a {}":        `400 "tennant" is not a parameter of explain; use path, host, tenant, class`,
		"POST explain?path=v1/messages {}": "400 path is not a path",
		"POST explain?path=/v2 {}":         "404 no such API",

		fault:                                    "400 the body does not describe a fault",
		fault + `{"kind":"503"}`:                 "400 a fault must end by itself",
		fault + `{"kind":"503","duration":"1m"}`: `400 the body does not describe a fault (json: unknown field "duration"); send JSON such as`,
		fault + `{"kind":"503","duration_ms":1e300}`:            "400 a fault or its delay may last 60 minutes at most",
		fault + `{"kind":"500","duration_ms":600000}`:           `400 the kind of fault is "500"; use delay, 503, reset or stall`,
		fault + `{"kind":"503","duration_ms":600000,"share":0}`: "400 the share is 0",
		fault + `{"kind":"` + strings.Repeat("x", 5000) + `"}`:  "400 the body does not describe a fault (http: request body too large)",
	} {
		if code, message := ask(t, b, line); !strings.HasPrefix(fmt.Sprint(code, " ", message), want) {
			t.Errorf("%.80s: got %d %s, want %s", line, code, message, want)
		}
	}
	expect(t, b, "GET status", "[decisions,targets.#.fault]", "[[],[]]")
	if code, message := ask(t, nil, "GET status"); code != http.StatusServiceUnavailable || !strings.Contains(message, "no llm_failover app") {
		t.Errorf("with no app: got %d %s", code, message)
	}
}

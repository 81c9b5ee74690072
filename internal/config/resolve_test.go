package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// app gives the JSON of an app with one target, "a". Each argument is more members, with a leading comma.
func app(inTarget, inApp string) string {
	return `{"targets":{"a":{"url":"http://127.0.0.1/v1","models":[{"name":"m"}]` + inTarget + `}}` + inApp + `}`
}

func withClass(members string) string { return app("", `,"classes":{"chat":{`+members+`}}`) }

func withURL(url string) string { return strings.Replace(app("", ""), "http://127.0.0.1/v1", url, 1) }

// resolveJSON encodes and decodes once more, as the options are on their way from a Caddyfile.
func resolveJSON(text string) (*Resolved, error) {
	var first, second Options
	if err := caddy.StrictUnmarshalJSON([]byte(text), &first); err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(first)
	if err != nil {
		return nil, err
	}
	if err := caddy.StrictUnmarshalJSON(encoded, &second); err != nil {
		return nil, err
	}
	return Resolve(&second)
}

func mustResolve(t *testing.T, text string) *Resolved {
	t.Helper()
	r, err := resolveJSON(text)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got %v\nwant %s", err, want)
	}
}

func TestDefaults(t *testing.T) {
	r := mustResolve(t, app("", ""))
	equal(t, "policy", r.Policy, admission.Policy{
		Targets: []admission.Target{{
			Name: "a", Address: "http://127.0.0.1/v1", Weight: 1, ProbeInterval: 30 * time.Second,
			Models: []admission.Model{{Pattern: "m", APIs: wire.Names()}},
		}},
		Classes: []admission.Class{{
			Name: "default", Hedge: admission.HedgeStreams, MaxAttempts: 3,
			Objectives: []admission.Objective{{Metric: admission.FirstToken, Percentile: 95, Limit: 10 * time.Second, Auto: true}},
			Hysteresis: admission.Hysteresis{Enter: 3, Recover: 5, RecoverBelow: 0.8, Dwell: 30 * time.Second, Ramp: time.Minute},
		}},
	})
	equal(t, "rules", r.Classes["default"], ClassRules{
		CrossRegion: CrossRegionAllow, StallTimeout: 5 * time.Minute, Timeout: 30 * time.Minute, Heartbeat: 25 * time.Second, MoveReasoning: true, Midstream: MidstreamResume, Admission: r.Policy.Classes[0],
	})
	equal(t, "max_body", r.MaxBody, 32<<20)
	e := r.Endpoints["a"]
	equal(t, "endpoint", *e, Endpoint{models: e.models, Name: "a", Provider: provider.Generic, URL: e.URL, AuthHeader: "Authorization", Resume: wire.ResumeAuto, CapField: "max_tokens", ProbePrompt: "Count from 1 to 5."})
}

func TestTargetSettings(t *testing.T) {
	t.Setenv("LLM_TEST_HOST", "127.0.0.1:9")
	r := mustResolve(t, `{"local_region":"us","probe":{"interval":"1s","prompt":"Hi"},"targets":{
		"b":{"url":"https://{env.LLM_TEST_HOST}/v1//?v=1","region":"eu","apis":["responses"],"tier":1,"weight":3,"capacity":9,
			"use_on":["slow","failure"],"labels":{"k":"v"},"probe":{"when":"suspect"},"headers":{"host":"llm.internal"},
			"metrics":"http://{env.LLM_TEST_HOST}/metrics","depends_on":["http://127.0.0.1/up/"],"transport":{"dial_timeout":"2s"},
			"models":[{"name":"z","upstream":"Z"},{"name":"m*","apis":["embeddings"],"capacity":2,"context_window":512}]},
		"a":{"url":"http://127.0.0.1/v1","probe":{"when":"never"},"models":[{"name":"z"}]}}}`)
	equal(t, "target", r.Policy.Targets[1], admission.Target{
		Name: "b", Address: "https://127.0.0.1:9/v1?v=1", Region: "eu", Labels: map[string]string{"k": "v"},
		Tier: 1, Weight: 3, Capacity: 9, UseOn: admission.OnSlow | admission.OnFailure, ProbeInterval: time.Second, ProbeOnlySuspect: true,
		Models: []admission.Model{
			{Pattern: "z", Upstream: "Z", APIs: []string{"responses"}},
			{Pattern: "m*", APIs: []string{"embeddings"}, Capacity: 2, ContextWindow: 512},
		},
	})
	b := r.Endpoints["b"]
	equal(t, "endpoint",
		[]string{b.Region, b.ProbePrompt, b.MetricsURL, b.DependsOn[0], b.Headers[0].Name, b.Headers[0].Value.Value()},
		[]string{"eu", "Hi", "http://127.0.0.1:9/metrics", "http://127.0.0.1/up/", "Host", "llm.internal"})
	equal(t, "dial timeout", b.Transport.DialTimeout, caddy.Duration(2*time.Second))
	equal(t, "region of a local target", r.Endpoints["a"].Region, "us")
	equal(t, "interval of when never", r.Policy.Targets[0].ProbeInterval, 0)
	equal(t, "models", r.Models, []string{"m*", "z"})
}

func TestClassSettings(t *testing.T) {
	r := mustResolve(t, app("", `,"hysteresis":{"enter":2,"dwell":"0s","recover_below":0.5},"classes":{"chat":{
		"token_gap":{"p95":"3s"},"total":{"p99":60000000000},"ttft":{"P99.9":"2s","p50":"500ms"},"priority":-1,"client_network":"40ms",
		"transition":{"duration":"30s","factor":1.5},"hedge":"off","cross_region":"opt_in","unproven":"deny","max_attempts":1,
		"stall_timeout":"1m","timeout":"1d","hysteresis":{"ramp":0,"recover":9}}}`))
	equal(t, "class", r.Policy.Classes[0], admission.Class{
		Name: "chat", Priority: -1, ClientNetwork: 40 * time.Millisecond, Transition: 30 * time.Second, TransitionFactor: 1.5,
		Hedge: admission.HedgeOff, DenyUnproven: true, MaxAttempts: 1,
		Hysteresis: admission.Hysteresis{Enter: 2, Recover: 9, RecoverBelow: 0.5},
		Objectives: []admission.Objective{
			{Metric: admission.FirstToken, Percentile: 50, Limit: 500 * time.Millisecond},
			{Metric: admission.FirstToken, Percentile: 99.9, Limit: 2 * time.Second},
			{Metric: admission.Total, Percentile: 99, Limit: time.Minute},
			{Metric: admission.TokenGap, Percentile: 95, Limit: 3 * time.Second},
		},
	})
	equal(t, "rules", r.Classes["chat"], ClassRules{
		CrossRegion: CrossRegionOptIn, StallTimeout: time.Minute, Timeout: 24 * time.Hour, Heartbeat: 25 * time.Second, MoveReasoning: true, Midstream: MidstreamResume, Admission: r.Policy.Classes[0],
	})
	equal(t, "the default class's hysteresis", r.Policy.Classes[1].Hysteresis,
		admission.Hysteresis{Enter: 2, Recover: 5, RecoverBelow: 0.5, Ramp: time.Minute})
}

func TestOnlyTheDefaultClassIsGivenAnObjective(t *testing.T) {
	for classes, want := range map[string][]admission.Objective{
		`{"default":{"priority":1}}`:         {defaultObjective},
		`{"default":{"total":{"p95":"1m"}}}`: {{Metric: admission.Total, Percentile: 95, Limit: time.Minute}},
		`{"batch":{}}`:                       nil,
	} {
		equal(t, classes, mustResolve(t, app("", `,"classes":`+classes)).Policy.Classes[0].Objectives, want)
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{`"32MiB"`: 32 << 20, `"32MB"`: 32e6, `"1.5kb"`: 1500, `4096`: 4096} {
		equal(t, text, mustResolve(t, app("", `,"max_body":`+text)).MaxBody, want)
	}
}

func TestPresets(t *testing.T) {
	const all = "[chat completions responses embeddings messages]"
	want := map[string]string{
		"generic":    all + " Authorization max_tokens 0s false 0",
		"vllm":       all + " Authorization max_tokens 0s false 0",
		"sglang":     all + " Authorization max_tokens 0s false 0",
		"openrouter": all + " Authorization max_tokens 0s false 0",
		"llamacpp":   all + " Authorization max_tokens 0s false 2",
		"ollama":     all + " Authorization max_tokens 2m0s true 0",
		"openai":     "[chat completions responses embeddings] Authorization max_completion_tokens 0s false 0",
		"azure":      "[chat completions responses embeddings] Api-Key max_completion_tokens 0s false 0",
		"anthropic":  "[messages] X-Api-Key max_tokens 0s false 0",
		"bedrock":    "[chat responses] Authorization max_completion_tokens 0s false 0",
		"foundry":    "[chat completions responses embeddings] Api-Key max_completion_tokens 0s false 0",
		"gemini":     "[chat embeddings] Authorization max_tokens 0s false 0",
		"groq":       "[chat responses] Authorization max_completion_tokens 0s false 0",
		"tgi":        "[chat completions] Authorization max_tokens 0s false 0",
	}
	describe := func(members string) string {
		r := mustResolve(t, app(members, ""))
		target, e := r.Policy.Targets[0], r.Endpoints["a"]
		return fmt.Sprintf("%v %s %s %s %t %d", target.Models[0].APIs, e.AuthHeader, e.CapField, target.ColdStart, target.ProbeOnlySuspect, e.Provider.WarmLimit)
	}
	for _, name := range provider.Names() {
		if name != "bedrock_invoke" && name != "vertex" { // these need URLs of their own
			equal(t, name, describe(`,"provider":"`+name+`"`), want[name])
		}
	}
	equal(t, "overridden ollama",
		describe(`,"provider":"ollama","apis":["chat"],"auth":"x-key","cap_field":"n_predict","cold_start":"0s","probe":{"when":"always"}`),
		"[chat] X-Key n_predict 0s false 0")
	equal(t, "azure with a token", mustResolve(t, app(`,"provider":"azure","auth":"Bearer"`, "")).Endpoints["a"].AuthHeader, "Authorization")
}

func TestBaseURLsThatOnlyLookLikeAPIPaths(t *testing.T) {
	for _, url := range []string{"https://127.0.0.1/models", "http://embeddings", "http://127.0.0.1/deployments/my-embeddings", "http://[::1]:8000"} {
		equal(t, url, mustResolve(t, withURL(url)).Endpoints["a"].URL.String(), url)
	}
}

// The mistakes that a Caddyfile can make too are in testdata/refused at the root.
func TestJSONMistakes(t *testing.T) {
	t.Setenv("LLM_TEST_URL", "http://user:SECRET@127.0.0.1/v1")
	t.Setenv("LLM_TEST_PATH", "http://127.0.0.1/SECRET/embeddings")
	for text, want := range map[string]string{
		`{}`:                                        "there are no targets",
		`{"targets":[{"name":"a"}]}`:                "each target goes under its name",
		`{"targets":{"a":null}}`:                    `target a: the URL is ""`,
		app(`,"state_grop":"x"`, ""):                `target a: json: unknown field "state_grop"`,
		app(`,"weight":"2"`, ""):                    "target a: json: cannot unmarshal string",
		app(`,"headers":{"x-a":"1","X-A":"2"}`, ""): "target a: header X-A is set twice",
		app(`,"api_key":"SECRET\r\nX: 1"`, ""):      "target a: api_key has a line break",
		app(`,"api_key":"{env.SECRET"`, ""):         "target a: api_key has a placeholder that does not work",
		app("", `,"max_body":-1`):                   `max_body is "-1"`,
		app("", `,"max_body":"1,5MB"`):              `max_body is "1,5MB"`,
		withClass(`"degrade":{"reject":true}`):      `class chat: json: unknown field "reject"`,
		withClass(`"ttft":{"p95":800}`):             "class chat: ttft p95 is 800, which has no unit",
		withClass(`"ttft":{"p95":null}`):            `class chat: ttft p95 is ""`,
		withClass(`"ttft":{"pNaN":"1s"}`):           `class chat: ttft percentile is "pNaN"`,
		withClass(`"max_attempts":0`):               "class chat: max_attempts is 0",
		withClass(`"transition":{"factor":2}`):      `class chat: transition is ""`,
		withURL("{env.LLM_TEST_URL}"):               "target a: the URL holds a user name or password",
		withURL("{env.LLM_TEST_PATH}"):              "ends in /embeddings",
		withURL("http://{env.LLM_TEST_UNSET}/v1"):   "target a: the URL: {env.LLM_TEST_UNSET} is unset",
	} {
		_, err := resolveJSON(text)
		refused(t, err, want)
	}
}

func TestEmptyListIsNotTakenForTheDefault(t *testing.T) {
	var o Options
	if err := json.Unmarshal([]byte(app(`,"use_on":[]`, "")), &o); err != nil {
		t.Fatal(err)
	}
	_, err := Resolve(&o)
	refused(t, err, "target a: use_on is empty")
}

func TestResolvedListsAreNotShared(t *testing.T) {
	slices.Reverse(mustResolve(t, app("", "")).Policy.Targets[0].Models[0].APIs)
	equal(t, "first API", mustResolve(t, app("", "")).Policy.Targets[0].Models[0].APIs[0], "chat")
}

func TestResume(t *testing.T) {
	for members, want := range map[string]string{
		`,"provider":"vllm"`:                wire.ResumeContinue,
		`,"provider":"sglang"`:              wire.ResumeContinue,
		`,"provider":"llamacpp"`:            wire.ResumePrefill,
		`,"provider":"openai"`:              "",
		`,"provider":"ollama"`:              wire.ResumeAuto,
		``:                                  wire.ResumeAuto,
		`,"provider":"vllm","resume":"off"`: "",
		`,"resume":"prefill"`:               wire.ResumePrefill,
	} {
		equal(t, members, mustResolve(t, app(members, "")).Endpoints["a"].Resume, want)
	}
}

func TestPassthroughTarget(t *testing.T) {
	r := mustResolve(t, app(`,"api_key":"Passthrough","state_group":"g"`, `,"probe":{"interval":"1s"}`))
	e := r.Endpoints["a"]
	equal(t, "endpoint", fmt.Sprint(e.Passthrough, e.Key == nil, " ", e.StateGroup), "true true g")
	equal(t, "passthrough for admission", r.Policy.Targets[0].Passthrough, true)
	equal(t, "probe interval", r.Policy.Targets[0].ProbeInterval, 0)
}

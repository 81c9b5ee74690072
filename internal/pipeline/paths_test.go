package pipeline_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestEverySpellingOfAPathReachesItsRoute(t *testing.T) {
	a := newTarget(t, answersInKind("a"))
	p := startSite(t, "llm_proxy {\npass /v1/rerank /v1/v1/score\n}", noProbes+a.block("a"))
	for _, base := range []string{"", "/v1/v1", "/openai", "/openai/v1", "/openai/deployments/m"} {
		for _, route := range []string{"/chat/completions", "/rerank"} {
			p.post(base+route+"?api-version=2024-10-21", plainBody).from("a", 1)
			if got := a.seen()[len(a.seen())-1]; got.RequestURI != "/v1"+route || got.body != plainBody {
				t.Errorf("%s was sent as %s %s", base+route, got.RequestURI, got.body)
			}
		}
		p.do(http.MethodGet, base+"/models", nil).holds("data.0.id", "m")
		p.do(http.MethodGet, base+"/responses/resp_1", nil).fails(404, "state_not_found")
		p.post(base+"/files", plainBody).fails(404, "unknown_route")
		p.post(base+"/chat%2Fcompletions", plainBody).fails(400, "invalid_path")
		p.post(base+"/messages", "{").holds("type", "error")
	}
	p.post("/v1/v1/score", plainBody).from("a", 1)
	for _, path := range []string{"/", "/v1", "/openai", "/openai/deployments/m", "/openai/deployments//chat/completions", "/openaichat/completions"} {
		p.post(path, plainBody).fails(404, "unknown_route")
	}
}

func TestADeploymentIsTheModel(t *testing.T) {
	a := newTarget(t, answersInKind("a"))
	p := startProxy(t, a.block("a", "model m", "model org/big theirs", "model secret"), asyncClass, "tenant one {\nkey key-of-one\nmodels m org/big\n}")
	key := []string{"Api-Key", "key-of-one"}
	const messages = `"messages":[{"role":"user","content":"hi"}]`
	for _, test := range []struct{ deployment, body, want string }{
		{"m", `{` + messages + `}`, `{` + messages + `,"model":"m"}`},
		{"m", `{"model":null,` + messages + `}`, plainBody},
		{"m", `{"model":"secret",` + messages + `}`, plainBody},
		{"org/big", `{` + messages + `}`, `{` + messages + `,"model":"theirs"}`},
		{"org%2Fbig", plainBody, `{"model":"theirs",` + messages + `}`},
	} {
		p.post("/openai/deployments/"+test.deployment+"/chat/completions", test.body, key...).from("a", 1)
		if got := a.seen()[len(a.seen())-1].body; got != test.want {
			t.Errorf("%s at %s was sent as %s", test.body, test.deployment, got)
		}
	}
	p.post("/openai/deployments/secret/chat/completions", plainBody, key...).fails(403, "model_forbidden")
	p.post("/openai/deployments/m%0A/chat/completions", plainBody, key...).fails(400, "invalid_field")
	p.post("/openai/deployments/"+strings.Repeat("m", 300)+"/chat/completions", plainBody, key...).fails(400, "invalid_field")
	p.post("/openai/deployments/m/chat/completions", "{}", key...).fails(400, "missing_model")

	p.drain(http.MethodPost, "a")
	job := p.post("/openai/deployments/org%2Fbig/chat/completions", `{`+messages+`}`, append(key, async...)...).queued()
	p.drain(http.MethodDelete, "a")
	p.awaitJob(job, "completed", key...)
	if got := lastBody(a).Get("model").Str; got != "theirs" {
		t.Errorf("the job asked for %q", got)
	}
}

func TestNoSpellingGetsRoundARuleOfTheSite(t *testing.T) {
	for name, test := range map[string]struct{ site, prefix string }{
		"a path":          {"respond /v1/chat/* 403\nllm_proxy", ""},
		"a regexp":        {"@no path_regexp ^/v\\d/chat\nrespond @no 403\nllm_proxy", ""},
		"an expression":   {"vars closed yes\n@no `{vars.closed} == 'yes' && {path}.startsWith('/v1/chat')`\nrespond @no 403\nllm_proxy", ""},
		"another handle":  {"handle /v1/chat/* {\nrespond 403\n}\nhandle {\nllm_proxy\n}", ""},
		"before a prefix": {"route {\nrespond /llm/v1/chat/* 403\nhandle_path /llm/* {\nllm_proxy\n}\n}", "/llm"},
		"within a prefix": {"handle_path /llm/* {\nrespond /v1/chat/* 403\nllm_proxy\n}", "/llm"},
	} {
		t.Run(name, func(t *testing.T) {
			a := newTarget(t, resets)
			p := startSite(t, test.site, noProbes+a.block("a"))
			if got := p.post(test.prefix+chatPath, plainBody); got.status != http.StatusForbidden {
				t.Fatalf("the rule gave %d", got.status)
			}
			for _, base := range []string{"", "/v1/v1", "/openai", "/openai/v1", "/openai/deployments/m"} {
				p.post(test.prefix+base+"/chat/completions", plainBody).fails(404, "unknown_route")
				p.do(http.MethodGet, test.prefix+base+"/models", nil).holds("data.0.id", "m")
			}
			wantRequests(t, a, 0)
		})
	}
}

func TestRequireSeesTheCanonicalPath(t *testing.T) {
	a, b := newTarget(t, answersInKind("a")), newTarget(t, answersInKind("b"))
	p := startSite(t, "@chat `{path} == '/v1/chat/completions'`\nllm_proxy {\nrequire @chat zone eu\n}", noProbes+a.block("a")+b.block("b", "tier 1", "label zone eu"))
	p.post("/openai/deployments/m/chat/completions", plainBody).from("b", 1)
}

func TestUnderAPrefixAJobIsWhereItsLocationSays(t *testing.T) {
	a := newTarget(t, answersInKind("a"))
	p := startSite(t, "handle /v1/* {\nrespond another-service\n}\nhandle_path /llm/* {\nllm_proxy\n}", noProbes+a.block("a")+asyncClass)
	p.drain(http.MethodPost, "a")
	for _, path := range []string{"/llm" + chatPath, "/llm/chat/completions"} {
		got := p.post(path, plainBody, async...)
		got.has("Location", "/llm/v1/jobs/"+gjson.Get(got.body, "id").Str)
		p.do(http.MethodGet, got.header.Get("Location"), nil).holds("status", "queued")
	}
}

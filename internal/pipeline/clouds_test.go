package pipeline_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv/cloud"
)

const claudeBody = `{"model":"m","max_tokens":5,"messages":[{"role":"user","content":"hi"}]}`

// with adds members to the start of a JSON object.
func with(members, body string) string { return "{" + members + "," + body[1:] }

// sky is the clouds of one test, each in front of the same simulated model.
type sky struct {
	*cloud.Issuer
	model *sim.Region
	// proof is the file of the federated token.
	proof string
}

func newSky(t *testing.T, tokenLife time.Duration) *sky {
	t.Helper()
	model, err := sim.Start(sim.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(model.Close)
	s := &sky{Issuer: cloud.NewIssuer(t, tokenLife), model: model}
	s.Confine()
	s.proof = s.File(cloud.FirstProof)
	return s
}

func (s *sky) credentials(provider string) string {
	switch provider {
	case "bedrock", "bedrock_invoke":
		return fmt.Sprintf("credentials aws {\nfile %s\nrole %s\nexternal_id %s\nregion %s\n}", s.AWSKeys(), cloud.Role, cloud.ExternalID, cloud.AWSRegion)
	case "vertex", "gemini":
		return fmt.Sprintf("credentials google {\nfile %s\n}", s.WorkloadIdentity(s.proof))
	}
	return fmt.Sprintf("credentials azure {\ntenant %s\nclient %s\nfile %s\nauthority %s\n}", cloud.Tenant, cloud.Client, s.proof, s.Secure.URL)
}

// target starts a cloud's endpoint, and configures it under the provider's name with that cloud's credentials.
func (s *sky) target(provider string, options ...string) (*cloud.Endpoint, string) {
	endpoint := s.Endpoint(provider, s.model.URL())
	return endpoint, targetBlock(provider, endpoint.Base(), append(options, "provider "+provider, s.credentials(provider))...)
}

// keyed does the same with an API key.
func (s *sky) keyed(provider string, options ...string) (*cloud.Endpoint, string) {
	endpoint := s.Endpoint(provider, s.model.URL())
	return endpoint, targetBlock(provider, endpoint.Base(), append(options, "provider "+provider, "api_key "+cloud.Key)...)
}

func (r reply) says(text string) reply {
	r.t.Helper()
	if !strings.Contains(r.body, text) {
		r.t.Errorf("the body lacks %q: %d %.900s", text, r.status, r.body)
	}
	return r
}

func lastAt(t *testing.T, endpoint *cloud.Endpoint) cloud.Received {
	t.Helper()
	all := endpoint.Received()
	if len(all) == 0 {
		t.Fatal("the cloud got no call")
	}
	return all[len(all)-1]
}

func TestEachCloudServesItsAPIsWithATokenOrAKey(t *testing.T) {
	s := newSky(t, time.Hour)
	for provider, paths := range map[string][]string{
		"bedrock": {messagesPath}, "bedrock_invoke": {messagesPath}, "foundry": {messagesPath},
		"vertex": {messagesPath, chatPath}, "gemini": {chatPath}, "azure": {chatPath},
	} {
		for name, configure := range map[string]func(string, ...string) (*cloud.Endpoint, string){"token": s.target, "key": s.keyed} {
			t.Run(provider+" "+name, func(t *testing.T) {
				_, block := configure(provider, "model m arn:aws:bedrock:eu-west-1:1:inference-profile/eu.claude-v1:0 {\napis messages chat\n}")
				p := startProxy(t, block)
				for _, path := range paths {
					p.post(path, claudeBody).from(provider, 1).says(sim.Recite(5))
					p.post(path+"?beta=true", with(`"stream":true`, claudeBody)).from(provider, 1).says("\ndata: ").says("charlie")
				}
				if paths[0] == messagesPath {
					counted := p.post(messagesPath+"/count_tokens", `{"model":"m","messages":[{"role":"user","content":"hello there"}]}`).from(provider, 1)
					if gjson.Get(counted.body, "input_tokens").Int() == 0 {
						t.Errorf("counted %s", counted.body)
					}
				}
			})
		}
	}
}

func TestWhatInvokeModelAndVertexAreSent(t *testing.T) {
	s := newSky(t, time.Hour)
	invoke, first := s.keyed("bedrock_invoke", "model m us.anthropic.claude-v1:0")
	vertex, second := s.keyed("vertex", "model v claude@1", "model *", "tier 1")
	p := startProxy(t, first, second)
	const betas, rest = "interleaved-thinking-2025-05-14, oauth-2025-04-20,advanced-tool-use-2025-11-20,prompt-caching-scope-2026-01-05", `"max_tokens":5,"messages":[{"role":"user","content":"hi"}]`
	system := func(scope string) string {
		return `"system":[{"type":"text","text":"s","cache_control":{"type":"ephemeral"` + scope + `}}],`
	}

	p.post(messagesPath, `{"model":"m","stream":true,`+system(`,"scope":"global"`)+rest+`}`, "Anthropic-Beta", betas).from("bedrock_invoke", 1)
	want := `{` + system("") + rest + `,"anthropic_version":"bedrock-2023-05-31","anthropic_beta":["interleaved-thinking-2025-05-14","tool-search-tool-2025-10-19"]}`
	if got := lastAt(t, invoke); got.URI != "/model/us.anthropic.claude-v1:0/invoke-with-response-stream" || got.Body != want || got.Header.Get("Anthropic-Beta") != "" {
		t.Errorf("InvokeModel got %+v", got)
	}

	p.post(messagesPath+"/count_tokens", `{"thinking":{"type":"enabled","budget_tokens":2000},"messages":[{"role":"user","content":"hi"}],"model":"m"}`).from("bedrock_invoke", 1)
	got := lastAt(t, invoke)
	inner, _ := base64.StdEncoding.DecodeString(gjson.Get(got.Body, "input.invokeModel.body").Str)
	if got.URI != "/model/anthropic.claude-v1:0/count-tokens" || gjson.GetBytes(inner, "max_tokens").Int() != 2001 || !gjson.ValidBytes(inner) {
		t.Errorf("counting sent %s to %s", inner, got.URI)
	}

	p.post(messagesPath, `{"model":"v",`+rest+`}`, "Anthropic-Beta", betas, "Anthropic-Version", "2026-10-21").from("vertex", 1)
	if got := lastAt(t, vertex); got.URI != cloud.VertexPath+"/publishers/anthropic/models/claude@1:rawPredict" || got.Body != `{`+rest+`,"anthropic_version":"2026-10-21"}` ||
		got.Header.Get("Anthropic-Beta") != "interleaved-thinking-2025-05-14,tool-search-tool-2025-10-19" {
		t.Errorf("Vertex got %+v", got)
	}

	// A caller's name for a model stays one segment of the path.
	p.post(messagesPath, `{"model":"../../x?y#z%",`+rest+`}`).from("vertex", 1)
	if got := lastAt(t, vertex).URI; got != cloud.VertexPath+"/publishers/anthropic/models/..%2F..%2Fx%3Fy%23z%25:rawPredict" {
		t.Errorf("Vertex was asked at %s", got)
	}
}

func recorded(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(testenv.Shared(t, "data/clouds/"+name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// replays sends a recording with its own status and headers, so many bytes at a time.
func replays(t *testing.T, name string, size int) http.HandlerFunc {
	t.Helper()
	body, about := recorded(t, name), gjson.Get(recorded(t, "headers.json"), gjson.Escape(name))
	return func(w http.ResponseWriter, _ *http.Request) {
		for name, value := range about.Get("headers").Map() {
			w.Header().Set(name, value.Str)
		}
		w.WriteHeader(int(about.Get("status").Int()))
		for at := 0; at < len(body); at += size {
			_, _ = w.Write([]byte(body[at:min(len(body), at+size)]))
			w.(http.Flusher).Flush()
		}
	}
}

func TestEveryRecordedCloudStreamArrivesWholeAtAnyChunking(t *testing.T) {
	s := newSky(t, time.Hour)
	for name, tc := range map[string]struct{ provider, path string }{
		"bedrock_invoke_text.eventstream":           {"bedrock_invoke", messagesPath},
		"bedrock_invoke_parallel_tools.eventstream": {"bedrock_invoke", messagesPath},
		"bedrock_invoke_thinking.eventstream":       {"bedrock_invoke", messagesPath},
		"bedrock_mantle_responses_tool_call.sse":    {"bedrock", "/v1/responses"},
		"vertex_claude_tool_use.sse":                {"vertex", messagesPath},
		"foundry_claude_text.sse":                   {"foundry", messagesPath},
		"gemini_openai_tool_call.sse":               {"gemini", chatPath},
		"gemini_openai_after_tool.sse":              {"gemini", chatPath},
	} {
		t.Run(name, func(t *testing.T) {
			endpoint, block := s.keyed(tc.provider)
			if tc.path == "/v1/responses" {
				block = strings.Replace(block, "/anthropic/v1", "/openai/v1", 1)
			}
			p, want := startProxy(t, block), recorded(t, name)
			if tc.provider == "bedrock_invoke" {
				payloads := strings.Split(want, `"bytes":"`)[1:]
				want = ""
				for _, payload := range payloads {
					data, _ := base64.StdEncoding.DecodeString(payload[:strings.IndexByte(payload, '"')])
					want += fmt.Sprintf("event: %s\ndata: %s\n\n", gjson.GetBytes(data, "type").Str, data)
				}
			}
			for _, size := range []int{1, 7, 100, 1 << 20} {
				endpoint.Script(replays(t, name, size))
				p.post(tc.path, with(`"stream":true`, claudeBody)).from(tc.provider, 1).is(want)
			}
		})
	}
}

func TestEveryRecordedCloudErrorIsReadRightlyAndGivenInTheCallersShape(t *testing.T) {
	s := newSky(t, time.Hour)
	for _, tc := range []struct {
		name, provider, path, cause string
		status                      int
		words                       string
	}{
		{"bedrock_error_400_too_long.json", "bedrock_invoke", messagesPath, "context_too_long", 400, "Input is too long"},
		{"bedrock_error_403_bad_token.json", "bedrock", messagesPath, "bad_key", 502, "refused this proxy's key"},
		{"bedrock_converse_exception.eventstream", "bedrock_invoke", messagesPath, "", 400, ""},
		{"vertex_error_400_too_long.json", "vertex", messagesPath, "context_too_long", 400, "The input token count"},
		{"vertex_error_400_too_long.json", "vertex", chatPath, "context_too_long", 400, "The input token count"},
		{"gemini_error_429.json", "gemini", chatPath, "rate_limited", 429, "You exceeded your current quota"},
	} {
		t.Run(tc.name+tc.path, func(t *testing.T) {
			endpoint, block := s.keyed(tc.provider)
			endpoint.Script(replays(t, tc.name, 3))
			p := startProxy(t, block)
			got := p.post(tc.path, with(`"stream":true`, claudeBody))
			message := gjson.Get(got.body, "error.message").Str
			if got.status != tc.status || message == "" || !strings.Contains(message, tc.words) || gjson.Get(got.body, "error.type").Str == "" {
				t.Errorf("got %d %s", got.status, got.body)
			}
			if tc.path == messagesPath {
				got.holds("type", "error")
			}
			if tc.status == 429 {
				got.has("Retry-After", "48")
			}
			eventually(t, "the cause is logged", func() bool { return strings.Contains(p.log(), `"error":"`+tc.cause) })
		})
	}
	endpoint, block := s.keyed("bedrock_invoke")
	endpoint.Script(replays(t, "bedrock_count_tokens.json", 3))
	startProxy(t, block).post(messagesPath+"/count_tokens", claudeBody).is(`{"input_tokens":18}`)
}

func TestInvokeModelsExceptionsFailOverOrEndTheAnswer(t *testing.T) {
	s := newSky(t, time.Hour)
	begun, _, _ := strings.Cut(claudeStream, "event: content_block_stop")
	opening := cloud.Chunks(begun)
	frames := func(parts ...[]byte) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", cloud.EventStream)
			for _, part := range parts {
				_, _ = w.Write(part)
			}
		}
	}
	for name, tc := range map[string]struct {
		script    http.HandlerFunc
		from, end string
	}{
		"throttled at once": {frames(cloud.Exception("throttlingException", "Too many")), "b", "message_stop"},
		"quota as a 400":    {answers(400, `{"message":"Quota"}`, "X-Amzn-Errortype", "ServiceQuotaExceededException:x"), "b", "message_stop"},
		"not frames":        {answers(200, "<html>A portal's page</html>"), "b", "message_stop"},
		"failed part way":   {frames(opening, cloud.Exception("modelStreamErrorException", "It broke")), "bedrock_invoke", "It broke"},
		"cut in a frame":    {frames(opening, opening[:20]), "bedrock_invoke", "upstream_cut"},
	} {
		t.Run(name, func(t *testing.T) {
			endpoint, block := s.keyed("bedrock_invoke")
			endpoint.Script(tc.script)
			p := startProxy(t, block, newTarget(t, streams(claudeStream)).block("b", "tier 1"), classBlock("default", "midstream error"))
			got := p.post(messagesPath, streamBody).has("LLM-Target", tc.from).says(tc.end)
			if strings.Contains(got.body, "event: error") != (tc.from != "b") {
				t.Errorf("got %s", got.body)
			}
		})
	}
}

func TestProbesCapsAndJobsWorkOnEachCloud(t *testing.T) {
	for provider, path := range map[string]string{
		"bedrock": messagesPath, "bedrock_invoke": messagesPath, "vertex": messagesPath, "foundry": messagesPath, "gemini": chatPath,
	} {
		t.Run(provider, func(t *testing.T) {
			s := newSky(t, time.Hour)
			endpoint, block := s.target(provider, "probe {\nwhen always\n}")
			store := filepath.Join(t.TempDir(), "store.db")
			p := startProxy(t, "store file "+store, block, newTarget(t, isDown).block("down", "model large"),
				classBlock("default", ladder("cap_output 2", "model large m", "async 1h")))
			eventually(t, "a probe has passed on a warm connection", func() bool {
				return strings.Contains(p.ask(http.MethodGet, "/metrics", "").body, `probes_total{result="completed",target="`+provider+`"`) && endpoint.Touches() > 1
			})

			capped := p.post(path, strings.Replace(claudeBody, `"m"`, `"large"`, 1)).has("LLM-Target", provider).has("LLM-Degraded", "cap_output, model")
			capped.says(sim.Recite(2) + `"`)

			endpoint.Script(answers(http.StatusServiceUnavailable, `{"message":"Busy"}`))
			queued := p.post(path, with(`"stream":true`, claudeBody), "Prefer", "respond-async")
			if queued.status != http.StatusAccepted {
				t.Fatalf("got %d %s", queued.status, queued.body)
			}
			endpoint.Script(nil)
			eventually(t, "the job is done", func() bool {
				return strings.Contains(p.do(http.MethodGet, queued.header.Get("Location"), nil).body, sim.Recite(5))
			})
			stored, err := os.ReadFile(store)
			if err != nil {
				t.Fatal(err)
			}
			s.wantNoSecretIn(t, string(stored))
		})
	}
}

func (s *sky) wantNoSecretIn(t *testing.T, text string) {
	t.Helper()
	for _, secret := range append(s.Issued(), cloud.SecretKey, cloud.FirstProof) {
		if at := strings.Index(text, secret); at >= 0 {
			t.Errorf("a secret shows in: %s", text[max(0, at-300):at+len(secret)])
		}
	}
}

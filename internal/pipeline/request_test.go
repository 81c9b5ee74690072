package pipeline_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/tidwall/gjson"
)

func gzipped(text string) string {
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	_, _ = io.WriteString(compressor, text)
	_ = compressor.Close()
	return out.String()
}

func TestBadRequestsNeverReachATarget(t *testing.T) {
	a := newTarget(t, resets)
	p := startProxy(t, "max_body 4KiB", a.block("a", "apis chat messages", "model m", "model claude-*"))
	large := `{"model":"m","x":"` + strings.Repeat("x", 5000) + `"}`
	for _, test := range []struct {
		path, body string
		header     []string
		status     int
		code       string
	}{
		{chatPath, `{"model":"m",}`, nil, 400, "invalid_json"},
		{chatPath, ``, nil, 400, "invalid_json"},
		{chatPath, `{"messages":[]}`, nil, 400, "missing_model"},
		{chatPath, `{"model":"claude-\r\nX-Evil: 1"}`, nil, 400, "invalid_field"},
		{chatPath, `{"model":"m","model":"other"}`, nil, 400, "ambiguous_field"},
		{chatPath, `{"model":"m","Stream":true}`, nil, 400, "ambiguous_field"},
		{chatPath, `{"model":"m","x":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}`, nil, 400, "too_deep"},
		{chatPath, `{"model":"gpt"}`, nil, 404, "model_not_found"},
		{chatPath, large, nil, 413, "body_too_large"},
		{chatPath, gzipped(large), []string{"Content-Encoding", "gzip"}, 413, "body_too_large"},
		{chatPath, plainBody, []string{"Content-Encoding", "gzip"}, 400, "unreadable_body"},
		{chatPath, plainBody, []string{"Content-Encoding", "br"}, 415, "unsupported_encoding"},
		{chatPath, plainBody, []string{"X-Failover", "anywhere"}, 400, "invalid_header"},
		{chatPath, plainBody, []string{"Connection", "Upgrade", "Upgrade", "websocket"}, 426, "websocket_unsupported"},
		{"/v1/embeddings", plainBody, nil, 400, "api_not_served"},
		{"/v1/files", plainBody, nil, 404, "unknown_route"},
		{"/v1/models", plainBody, nil, 405, "method_not_allowed"},
		{"/v1/chat/completions/../../files", plainBody, nil, 400, "invalid_path"},
		{"/v1/chat/%2e%2e/files", plainBody, nil, 400, "invalid_path"},
		{"/v1/chat%2Fcompletions", plainBody, nil, 400, "invalid_path"},
	} {
		p.post(test.path, test.body, test.header...).fails(test.status, test.code)
	}
	p.do(http.MethodGet, chatPath, nil).fails(405, "method_not_allowed")
	p.do(http.MethodPost, chatPath, io.MultiReader(strings.NewReader(large))).fails(413, "body_too_large")

	got := gjson.Parse(p.post("/v1/messages", `{"model":"gpt"}`).body)
	if got.Get("type").Str != "error" || got.Get("error.type").Str != "not_found_error" || !strings.Contains(got.Get("error.message").Str, "claude-*, m") {
		t.Errorf("an Anthropic client gets %s", got.Raw)
	}
	wantRequests(t, a, 0)
}

func TestOrdinaryVariationReachesTheTargetIntact(t *testing.T) {
	a := newTarget(t, answers(200, `{}`))
	p := startProxy(t, a.block("a"))
	pretty := "{\r\n\t\"messages\": [ ],\r\n\t\"model\": \"m\",\r\n\t\"seed\": 12345678901234567890, \"x\": \"\\u00e9é\"\r\n}\r\n"
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		body   io.Reader
		header []string
	}{
		"no Content-Type":   {strings.NewReader(pretty), nil},
		"form Content-Type": {strings.NewReader(pretty), []string{"Content-Type", "application/x-www-form-urlencoded"}},
		"byte order mark":   {strings.NewReader("\ufeff" + pretty), nil},
		"chunked":           {io.MultiReader(strings.NewReader(pretty)), nil},
		"Expect":            {strings.NewReader(pretty), []string{"Expect", "100-continue"}},
		"gzip":              {strings.NewReader(gzipped(pretty)), []string{"Content-Encoding", "gzip"}},
		"zstd":              {bytes.NewReader(encoder.EncodeAll([]byte(pretty), nil)), []string{"Content-Encoding", "zstd"}},
	} {
		p.do(http.MethodPost, chatPath, test.body, test.header...).from("a", 1)
		seen := a.seen()
		if got := seen[len(seen)-1]; got.body != pretty || got.Header.Get("Content-Type") != "application/json" || got.Header.Get("Content-Encoding") != "" {
			t.Errorf("%s: the target got %q with %v", name, got.body, got.Header)
		}
	}
}

func TestModelsAreAnsweredFromTheConfiguration(t *testing.T) {
	a := newTarget(t, resets)
	p := startProxy(t, a.block("a", "model org/m theirs", "model claude-*", "model b"))
	if got := gjson.Get(p.do(http.MethodGet, "/v1/models", nil).body, "data.#.id").Raw; got != `["b","org/m"]` {
		t.Errorf("the list is %s", got)
	}
	for path, want := range map[string]string{"org%2Fm": "org/m", "claude-x": "claude-x", "gpt": ""} {
		if got := gjson.Get(p.do(http.MethodGet, "/v1/models/"+path, nil).body, "id").Str; got != want {
			t.Errorf("%s gives the model %q", path, got)
		}
	}
	wantRequests(t, a, 0)
}

func TestSideRoutesReachTheirPathUnderTheBaseURL(t *testing.T) {
	a := newTarget(t, answers(200, `{"ok":1}`))
	p := startSite(t, "llm_proxy {\npass /v1/rerank\n}", noProbes+targetBlock("a", a.URL+"/openai/deployments/d/?api-version=7"))
	p.post("/v1/rerank?key=clients", plainBody).from("a", 1).is(`{"ok":1}`)
	p.post("/v1/messages/count_tokens?beta=true", plainBody).from("a", 1)
	seen := a.seen()
	for i, want := range []string{"/openai/deployments/d/rerank?api-version=7", "/openai/deployments/d/messages/count_tokens?api-version=7&beta=true"} {
		if seen[i].RequestURI != want {
			t.Errorf("the target was asked for %s, want %s", seen[i].RequestURI, want)
		}
	}
}

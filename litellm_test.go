package llmfailover_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/litellm"
)

// Imported configs name outside hosts, so they are validated and never run.
func TestImportedLiteLLMConfigsValidate(t *testing.T) {
	eachFixture(t, "testdata/litellm/*.yaml", func(t *testing.T, path, text string) {
		result, err := litellm.Import(strings.NewReader(text), "")
		if err != nil {
			t.Fatal(err)
		}
		expected := strings.TrimSuffix(path, ".yaml") + ".caddyfile"
		if *rewriteFixtures {
			writeFixture(t, expected, result.Caddyfile)
		}
		if result.Caddyfile != readFixture(t, expected) || strings.Contains(result.Caddyfile, "hunter2") {
			t.Errorf("got:\n%s", result.Caddyfile)
		}
		for _, match := range regexp.MustCompile(`\{env\.(\w+)\}`).FindAllStringSubmatch(result.Caddyfile, -1) {
			t.Setenv(match[1], "example")
		}
		t.Setenv("OLLAMA_URL", "http://127.0.0.1:11434")
		if err := validateJSON(t, mustAdapt(t, result.Caddyfile)); err != nil {
			t.Error(err)
		}
	})
}

func TestWhateverIsImportedAdapts(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b", "c", "a*", "*", "x/*", "my model", "#1", `q"`, "<<EOF", "}", "{$HOME}", "a\nb", "@m", `a\`, "import", "embed"})
	params := map[string][]string{
		"model": {
			"gpt-4o", "openai/*", "openai/a*", "openai/o p", "anthropic/claude", "azure/d", "azure/", "azure_ai/claude", "bedrock/global.anthropic.c", "bedrock/openai.o",
			"vertex_ai/gemini", "vertex_ai/claude@1", "ollama/embed", "gemini/g", "mistral/m", "cohere/c", "os.environ/M",
		},
		"api_base":        {"", "", "http://h:1/v1/", "https://h/v1/chat/completions", "os.environ/B", "${B}/v1", "h:1", "http://u:p@h", "<your url>", "http://h:99999", "http://h/v1/models"},
		"api_key":         {"", "k", "os.environ/K", "a b", "#k", `"`, `k\`, "Bearer k"},
		"weight":          {"", "0", "1", "0.0001", "1e30", "os.environ/W"},
		"order":           {"", "1", "2"},
		"aws_region_name": {"", "us-east-1", "os.environ/R"},
		"vertex_location": {"", "global", "eu", "us-east5"},
	}
	type object = map[string]any
	rapid.Check(t, func(t *rapid.T) {
		var models []object
		for range rapid.IntRange(1, 6).Draw(t, "models") {
			drawn := object{"extra_headers": object{rapid.SampledFrom([]string{"X-A", "X-B", "X-C", "Authorization", "api-key", "Content-Length", "a b"}).Draw(t, "header"): "v"}}
			for _, name := range []string{"model", "api_base", "api_key", "weight", "order", "aws_region_name", "vertex_location"} {
				if value := rapid.SampledFrom(params[name]).Draw(t, name); value != "" {
					drawn[name] = value
				}
			}
			models = append(models, object{"model_name": names.Draw(t, "name"), "litellm_params": drawn})
		}
		config, err := json.Marshal(object{"model_list": models, "router_settings": object{
			"fallbacks":         []any{rapid.MapOf(names, rapid.SliceOfN(names, 0, 3)).Draw(t, "fallbacks")},
			"model_group_alias": rapid.MapOfN(names, names, 0, 2).Draw(t, "aliases"),
		}})
		if err != nil {
			t.Fatal(err)
		}
		result, err := litellm.Import(strings.NewReader(string(config)), "")
		if err != nil {
			if !strings.Contains(err.Error(), "none of its models") {
				t.Fatal(err)
			}
			return
		}
		if _, err := adaptCaddyfile(result.Caddyfile); err != nil {
			t.Fatalf("%v\n%s", err, result.Caddyfile)
		}
	})
}

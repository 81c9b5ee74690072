package litellm_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/caddyllmfailover/caddy-llm-failover"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/litellm"
)

const oneModel = "model_list:\n- model_name: m\n  litellm_params:\n    model: openai/gpt-4o\n"

func mustImport(t *testing.T, config, dir string) string {
	t.Helper()
	result, err := litellm.Import(strings.NewReader(config), dir)
	if err != nil {
		t.Fatal(err)
	}
	return result.Caddyfile
}

func TestMistakesNameTheirCause(t *testing.T) {
	for config, want := range map[string]string{
		"":                                     "no model_list",
		"model_list: []":                       "in its database",
		"model_list:\n\t- a":                   "line 2 is indented with a tab",
		"```yaml\n" + oneModel:                 "line 1 is a Markdown fence",
		"a:\u00a0b\nc: d":                      "line 1 has a no-break space",
		"just words":                           "line 1: the file must hold settings",
		"model_list:\n- model_name: m":         "line 2: an entry of model_list needs a model_name, and a model",
		oneModel + "    weight: 1,5":           `line 5: weight is "1,5"`,
		oneModel + "    api_key: a{b":          "line 5: api_key holds a brace",
		oneModel + "    api_key: [a]":          "line 5: api_key must be one value",
		oneModel + "---\n" + oneModel:          "second YAML document begins at line 6",
		oneModel + "include: [absent]":         "line 5 includes absent",
		strings.Repeat("#", litellm.MaxSize+1): "larger than 1 MiB",
		strings.Replace(oneModel, "openai", "sagemaker", 1): "none of its models can be carried over: the model m (line 2): the provider sagemaker",
	} {
		if _, err := litellm.Import(strings.NewReader(config), t.TempDir()); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "a{b") {
			t.Errorf("%.60q: got %v, want %q", config, err, want)
		}
	}
}

func TestOtherSpellingsGiveTheSameCaddyfile(t *testing.T) {
	want := mustImport(t, oneModel, "")
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "models.yaml"), []byte(oneModel), 0o600); err != nil {
		t.Fatal(err)
	}
	var utf16 strings.Builder
	for _, c := range []byte(oneModel) {
		utf16.Write([]byte{c, 0})
	}
	for name, config := range map[string]string{
		"saved on Windows":         "\ufeff" + strings.ReplaceAll(oneModel, "\n", "\r\n"),
		"redirected by PowerShell": "\xff\xfe" + utf16.String(),
		"JSON":                     `{"model_list": [{"model_name": "m", "litellm_params": {"model": "gpt-4o"}}]}`,
		"between markers":          "---\n" + oneModel + "---\n",
		"a repeated key":           "model_list: []\n" + oneModel,
		"included":                 "include: [models.yaml]",
		"the default key":          oneModel + "    api_key: ${OPENAI_API_KEY}",
		"the default URL":          oneModel + "    api_base: https://api.openai.com/v1/chat/completions",
		"empty sections":           oneModel + "litellm_settings:\nrouter_settings: {fallbacks: []}\nguardrails: []",
		"an anchor in itself":      strings.Replace(oneModel, "params:", "params: &p\n    <<: *p", 1),
	} {
		if got := mustImport(t, config, dir); got != want {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}

func TestFallbacksAreTriedInLiteLLMsOrder(t *testing.T) {
	config := "model_list:\n"
	for _, name := range []string{"a", "b", "c", "d", "embed"} {
		config += "- {model_name: " + name + ", litellm_params: {model: openai/" + name + ", api_base: 'http://" + name + "'}}\n"
	}
	config += "litellm_settings: {fallbacks: [{a: [b, d]}, {b: [c, a]}, {c: [a]}], default_fallbacks: [c]}"
	got := map[string]string{}
	for line := range strings.Lines(mustImport(t, config, "")) {
		// Targets are written by tier.
		if words := strings.Fields(line); len(words) > 1 && words[0] == "model" {
			got[words[1]] += strings.TrimSuffix(strings.Join(words[2:], ""), "{")
		}
	}
	for name, want := range map[string]string{"a": "bcd", "b": "cad", "c": "abd", "d": "cab", "embed": ""} {
		if got[name] != want {
			t.Errorf("%s falls back to %q, want %q", name, got[name], want)
		}
	}
}

func TestOpenAIsKeyIsNotAssumedForAnotherServer(t *testing.T) {
	for _, base := range []string{"http://gpu:8000/v1", "os.environ/BASE"} {
		if got := mustImport(t, oneModel+"    api_base: "+base, ""); strings.Contains(got, "\tapi_key") || !strings.Contains(got, "OPENAI_API_KEY at another server") {
			t.Errorf("got:\n%s", got)
		}
	}
}

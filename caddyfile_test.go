package llmfailover_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/standard"
	"github.com/tidwall/gjson"

	_ "github.com/caddyllmfailover/caddy-llm-failover"
)

var rewriteFixtures = flag.Bool("rewrite-fixtures", false, "rewrite the expected results in testdata")

func adaptCaddyfile(text string) ([]byte, error) {
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(text), map[string]any{"filename": "Caddyfile"})
	return adapted, err
}

func mustAdapt(t *testing.T, text string) []byte {
	t.Helper()
	adapted, err := adaptCaddyfile(text)
	if err != nil {
		t.Fatal(err)
	}
	return adapted
}

// validateJSON provisions a config, and starts nothing.
func validateJSON(t *testing.T, adapted []byte) error {
	t.Helper()
	var cfg caddy.Config
	if err := caddy.StrictUnmarshalJSON(adapted, &cfg); err != nil {
		t.Fatal(err)
	}
	cfg.StorageRaw = caddyconfig.JSON(map[string]string{"module": "file_system", "root": t.TempDir()}, nil)
	return caddy.Validate(&cfg)
}

func readFixture(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

func writeFixture(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func eachFixture(t *testing.T, pattern string, test func(t *testing.T, path, text string)) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no files match %s: %v", pattern, err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { test(t, path, readFixture(t, path)) })
	}
}

func TestCaddyfileAdaptsToJSON(t *testing.T) {
	eachFixture(t, "testdata/adapt/*.caddyfile", func(t *testing.T, path, text string) {
		var got bytes.Buffer
		if err := json.Indent(&got, append(mustAdapt(t, text), '\n'), "", "\t"); err != nil {
			t.Fatal(err)
		}
		path = strings.TrimSuffix(path, ".caddyfile") + ".json"
		if *rewriteFixtures {
			writeFixture(t, path, got.String())
		}
		if got.String() != readFixture(t, path) {
			t.Errorf("differs from %s:\n%s", path, &got)
		}
	})
}

func TestCaddyfileSavedByOtherEditorsAdaptsAlike(t *testing.T) {
	eachFixture(t, "testdata/adapt/*.caddyfile", func(t *testing.T, _, text string) {
		saved := "\uFEFF" + strings.NewReplacer("\n", " \r\n", "\t", "  ").Replace(text)
		if got, want := mustAdapt(t, saved), mustAdapt(t, text); !bytes.Equal(got, want) {
			t.Errorf("got %s\nwant %s", got, want)
		}
	})
}

// Each file starts with its message in a comment, and marks the line at fault with "# here".
func TestCaddyfileMistakesNameTheLine(t *testing.T) {
	eachFixture(t, "testdata/refused/*.caddyfile", func(t *testing.T, path, text string) {
		_, err := adaptCaddyfile(text)
		if err == nil {
			t.Fatal("was accepted")
		}
		line := 1 + slices.IndexFunc(strings.Split(text, "\n"), func(l string) bool { return strings.HasSuffix(l, "# here") })
		got, located := strings.CutSuffix(err.Error(), fmt.Sprintf(", at Caddyfile:%d", line))
		if !located {
			t.Fatalf("does not name line %d: %v", line, err)
		}
		if strings.Contains(got, "SECRET") {
			t.Fatalf("shows a secret: %v", err)
		}
		if strings.HasPrefix(got, "parsing caddyfile tokens") {
			_, got, _ = strings.Cut(got, ": ")
		}
		want, rest, _ := strings.Cut(text, "\n")
		if *rewriteFixtures {
			writeFixture(t, path, "# "+got+"\n"+rest)
		} else if "# "+got != want {
			t.Errorf("got  # %s\nwant %s", got, want)
		}
	})
}

func TestUnsetVariableIsFoundAtLoadAndNamesTheLine(t *testing.T) {
	t.Setenv("LLM_TEST_KEY", "")
	adapted := mustAdapt(t, `{
		llm_failover {
			target a http://127.0.0.1:8000/v1 {
				model m
				api_key {env.LLM_TEST_KEY}
			}
		}
	}`)
	if bytes.Contains(adapted, []byte("Caddyfile")) {
		t.Errorf("the JSON names the Caddyfile: %s", adapted)
	}
	const want = "target a: api_key: {env.LLM_TEST_KEY} is unset or empty; set LLM_TEST_KEY in the environment of the Caddy server"
	if err := validateJSON(t, adapted); err == nil || !strings.HasSuffix(err.Error(), want+", at Caddyfile:5") {
		t.Errorf("the adapted config gave %v", err)
	}
	other := bytes.Replace(adapted, []byte("8000"), []byte("8001"), 1)
	if err := validateJSON(t, other); err == nil || !strings.HasSuffix(err.Error(), want) {
		t.Errorf("a config from elsewhere gave %v", err)
	}
	t.Setenv("LLM_TEST_KEY", "key")
	if err := validateJSON(t, adapted); err != nil {
		t.Errorf("with the variable set: %v", err)
	}
}

func TestCaddyfileSnippetsWorkInsideBlocks(t *testing.T) {
	dir := t.TempDir()
	models, rules := filepath.Join(dir, "models"), filepath.Join(dir, "rules")
	const modelsText, rulesText = "model a {\ncapacity 2\n}\nmodel b\n", "header_up X-A 1\nclassify default\nheader_down -Server\n"
	writeFixture(t, models, modelsText)
	writeFixture(t, rules, rulesText)
	const text = "{\nllm_failover {\ntarget a http://127.0.0.1/v1 {\n%s\n}\n}\n}\n:8080 {\nllm_proxy {\n%s\n}\n}\n"
	got := mustAdapt(t, fmt.Sprintf(text, "import `"+models+"`", "import `"+rules+"`"))
	if want := mustAdapt(t, fmt.Sprintf(text, modelsText, rulesText)); !bytes.Equal(got, want) {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

// The examples name outside hosts, so they are validated and never run.
func TestExamplesValidate(t *testing.T) {
	for _, name := range []string{
		"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GROQ_API_KEY", "AZURE_EASTUS_KEY", "AZURE_SWEDEN_KEY", "CLINIC_SECRET", "ANALYTICS_SECRET", "APP_KEY", "REDIS_PASSWORD",
	} {
		t.Setenv(name, "example")
	}
	eachFixture(t, "examples/*.caddyfile", func(t *testing.T, _, text string) {
		if err := validateJSON(t, mustAdapt(t, text)); err != nil {
			t.Error(err)
		}
	})
	eachFixture(t, "examples/*.json", func(t *testing.T, _, text string) {
		if err := validateJSON(t, []byte(text)); err != nil {
			t.Error(err)
		}
	})
}

func TestReplyTextIsLiteral(t *testing.T) {
	for written, want := range map[string]string{
		`"{host} {env.HOME} {llm.model}"`: "{host} {env.HOME} {llm.model}",
		"`{\"busy\": true}`":              `{"busy": true}`,
		`"}"`:                             "}",
		`"{ busy"`:                        "{ busy",
		"\"one\ntwo\"":                    "one\ntwo",
		"<<TEXT\n\t\tBusy {path}\n\n\t\t  # }\n\t\tTEXT": "Busy {path}\n\n  # }",
	} {
		text := "{\nllm_failover {\ntarget a http://127.0.0.1/v1 {\nmodel m\n}\nclass default {\ndegrade {\nreply " + written + "\nreject\n}\n}\n}\n}\n"
		for _, saved := range []string{text, strings.ReplaceAll(text, "\n", "\r\n")} {
			adapted, err := adaptCaddyfile(saved)
			got := gjson.GetBytes(adapted, "apps.llm_failover.classes.default.degrade.steps")
			if err != nil || got.Get("0.reply").Str != want || !got.Get("1.reject").Bool() {
				t.Errorf("%q gave %s, %v", saved, got, err)
			}
		}
	}
}

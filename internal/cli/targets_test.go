package cli

import (
	"slices"
	"strings"
	"testing"
)

type environment map[string]string

func (e environment) get(name string) string { return e[name] }

func TestKeysGoOnlyWhereTheyBelong(t *testing.T) {
	const azureA, azureB = "https://a.openai.azure.com/openai/v1", "https://b.openai.azure.com/openai/v1"
	for _, tc := range []struct {
		name string
		env  environment
		urls []string
		want []string // preset:variable
	}{
		{"by position", environment{"LLM_KEY_2": "k"},
			[]string{"http://a.test/v1", "http://b.test/v1", "http://c.test/v1"},
			[]string{":", ":LLM_KEY_2", ":"}},
		{"own hosts", nil,
			[]string{"https://API.openai.com:443/v1", "https://api.anthropic.com/v1", "https://openrouter.ai/api/v1", "https://api.groq.com/openai/v1", azureA},
			[]string{"openai:OPENAI_API_KEY", "anthropic:ANTHROPIC_API_KEY", "openrouter:OPENROUTER_API_KEY", "groq:GROQ_API_KEY", "azure:AZURE_OPENAI_API_KEY"}},
		{"position wins", environment{"LLM_KEY_1": "k", "OPENAI_API_KEY": "k"},
			[]string{"https://api.openai.com/v1"},
			[]string{"openai:LLM_KEY_1"}},
		{"lookalikes", environment{"OPENAI_API_KEY": "k", "AZURE_OPENAI_API_KEY": "k"},
			[]string{"http://api.openai.com/v1", "https://api.openai.com:8443/v1", "https://api.openai.com.a.test/v1", "https://a.test/api.openai.com", "https://notopenai.azure.com/v1"},
			[]string{":", ":", ":", ":", ":"}},
		{"two Azure resources", environment{"AZURE_OPENAI_API_KEY": "k"},
			[]string{azureA, azureB},
			[]string{"azure:LLM_KEY_1", "azure:LLM_KEY_2"}},
		{"a named Azure resource", environment{"AZURE_OPENAI_ENDPOINT": "https://b.openai.azure.com/"},
			[]string{azureA, azureB},
			[]string{"azure:LLM_KEY_1", "azure:AZURE_OPENAI_API_KEY"}},
	} {
		targets, err := parseTargets(tc.urls, tc.env.get)
		var got []string
		for _, target := range targets {
			got = append(got, target.provider+":"+target.keyVariable)
		}
		if err != nil || !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %v, %v", tc.name, got, err)
		}
	}
}

func TestHostedProviderNeedsAKey(t *testing.T) {
	env := environment{}
	targets, err := parseTargets([]string{"http://a.test/v1", "https://api.openai.com/v1"}, env.get)
	if err != nil {
		t.Fatal(err)
	}
	if err := checkKeys(targets, env.get); err == nil || !strings.Contains(err.Error(), "set LLM_KEY_2 or OPENAI_API_KEY") {
		t.Errorf("without the key: %v", err)
	}
	env["OPENAI_API_KEY"] = "k"
	if err := checkKeys(targets, env.get); err != nil {
		t.Errorf("with the key: %v", err)
	}
}

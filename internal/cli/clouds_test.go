package cli

import (
	"strings"
	"testing"
)

func TestRunKnowsEachCloudByItsOwnHostsAlone(t *testing.T) {
	const vertex = "/v1/projects/p/locations/l"
	for address, want := range map[string]string{
		"https://bedrock-runtime.us-east-1.amazonaws.com":               "provider bedrock_invoke\ncredentials aws",
		"https://bedrock-runtime.us-east-1.amazonaws.com/anthropic/v1/": "provider bedrock\ncredentials aws",
		"https://bedrock-mantle.us-east-1.api.aws/openai/v1":            "provider bedrock\ncredentials aws",
		"https://us-east5-aiplatform.googleapis.com" + vertex:           "provider vertex\ncredentials google",
		"https://aiplatform.eu.rep.googleapis.com" + vertex:             "provider vertex\ncredentials google",
		"https://mine.services.ai.azure.com/anthropic":                  "provider foundry\ncredentials azure",
		"https://generativelanguage.googleapis.com/v1beta/openai/":      "provider gemini\napi_key {env.GEMINI_API_KEY}",

		"https://aiplatform.googleapis.com" + vertex + "/endpoints/openapi": "",
		"https://aiplatform.googleapis.com.example.com" + vertex:            "",
		"https://bedrock-runtime.s3.amazonaws.com":                          "",
		"https://bedrock-runtime.s3-us-west-2.amazonaws.com":                "",
		"http://bedrock-runtime.us-east-1.amazonaws.com":                    "",
	} {
		targets, err := parseTargets([]string{address}, func(string) string { return "" })
		if err != nil {
			t.Fatal(err)
		}
		config, err := runFlags{models: []string{"m"}}.config(targets)
		if _, got, _ := strings.Cut(config.Global, "tier 0\n"); err != nil || strings.TrimSpace(strings.TrimSuffix(got, "model m\n}\n}")) != want {
			t.Errorf("%s gave %q, %v", address, got, err)
		}
	}
}

func TestRunGivesEachTargetItsOwnKeyAndNameForAModel(t *testing.T) {
	const bedrock = "https://bedrock-runtime.us-east-1.amazonaws.com"
	keys := map[string]string{"LLM_KEY_1": "k", bedrockKey: "k"}
	targets, err := parseTargets([]string{bedrock, bedrock}, func(name string) string { return keys[name] })
	if err != nil {
		t.Fatal(err)
	}
	config, err := runFlags{models: []string{"m=first, second", "n=both"}}.config(targets)
	for _, want := range []string{"{env.LLM_KEY_1}\nmodel m first\nmodel n both", "{env." + bedrockKey + "}\nmodel m second\nmodel n both"} {
		if err != nil || !strings.Contains(config.Global, want) {
			t.Errorf("%v: %q is not in\n%s", err, want, config.Global)
		}
	}
	if _, err := (runFlags{models: []string{"m=a,b,c"}}).config(targets); err == nil || !strings.Contains(err.Error(), "3 names for 2 targets") {
		t.Errorf("got %v", err)
	}
}

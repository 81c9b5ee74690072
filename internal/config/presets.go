package config

import "time"

// preset is what a provider's name stands for.
type preset struct {
	// apis starts with the one to probe.
	apis      []string
	auth      string
	capField  string
	coldStart time.Duration
	resume    string
	// probeOnlySuspect suits a server on which a probe would load a model.
	probeOnlySuspect bool
	warmLimit        int
}

const (
	genericProvider = "generic"
	bearer          = "bearer"

	maxTokens           = "max_tokens"
	maxCompletionTokens = "max_completion_tokens"
)

var (
	capFields = []string{maxTokens, maxCompletionTokens, "n_predict"}

	openAIAPIs = []string{"chat", "completions", "responses", "embeddings"}
	allAPIs    = []string{"chat", "completions", "responses", "embeddings", "messages"}
)

var presets = map[string]preset{
	genericProvider: {apis: allAPIs, auth: bearer, capField: maxTokens},
	"anthropic":     {apis: []string{"messages"}, auth: "x-api-key", capField: maxTokens},
	"azure":         {apis: openAIAPIs, auth: "api-key", capField: maxCompletionTokens},
	"groq":          {apis: []string{"chat", "responses"}, auth: bearer, capField: maxCompletionTokens},
	"llamacpp":      {apis: allAPIs, auth: bearer, capField: maxTokens, resume: ResumePrefill, warmLimit: 2},
	"ollama":        {apis: allAPIs, auth: bearer, capField: maxTokens, coldStart: 2 * time.Minute, probeOnlySuspect: true},
	"openai":        {apis: openAIAPIs, auth: bearer, capField: maxCompletionTokens},
	"openrouter":    {apis: allAPIs, auth: bearer, capField: maxTokens},
	"sglang":        {apis: allAPIs, auth: bearer, capField: maxTokens, resume: ResumeContinue},
	"tgi":           {apis: []string{"chat", "completions"}, auth: bearer, capField: maxTokens},
	"vllm":          {apis: allAPIs, auth: bearer, capField: maxTokens, resume: ResumeContinue},
}

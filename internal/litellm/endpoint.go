package litellm

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// endpoint is a place to send requests, and the way in. Deployments with equal endpoints can share a target.
type endpoint struct {
	// label begins its targets' names.
	label, url string
	// lines holds the target's options on its provider, key and headers.
	lines
}

// service is a provider that takes a URL and a key.
type service struct {
	preset string // empty for one that follows OpenAI's API
	// base is its URL where no api_base is given, and keyVariable what LiteLLM reads where no api_key is.
	base, keyVariable string
	// suffix is added to an api_base that lacks it.
	suffix string
}

// services is by LiteLLM's prefix.
var services = map[string]service{
	"openai":        {"openai", "https://api.openai.com/v1", "OPENAI_API_KEY", ""},
	"anthropic":     {"anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "/v1"},
	"gemini":        {"gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", "/openai"},
	"groq":          {"groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", ""},
	"openrouter":    {"openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", ""},
	"ollama":        {"ollama", "http://localhost:11434/v1", "", "/v1"},
	"hosted_vllm":   {"vllm", env("HOSTED_VLLM_API_BASE"), "", ""},
	"llamafile":     {"llamacpp", "http://127.0.0.1:8080/v1", "", ""},
	"lm_studio":     {"", env("LM_STUDIO_API_BASE"), "", ""},
	"openai_like":   {"", env("OPENAI_LIKE_API_BASE"), "", ""},
	"litellm_proxy": {"", env("LITELLM_PROXY_API_BASE"), "LITELLM_PROXY_API_KEY", ""},
	"cerebras":      {"", "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", ""},
	"deepinfra":     {"", "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY", ""},
	"deepseek":      {"", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", ""},
	"fireworks_ai":  {"", "https://api.fireworks.ai/inference/v1", "FIREWORKS_AI_API_KEY", ""},
	"mistral":       {"", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "/v1"},
	"moonshot":      {"", "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", ""},
	"nvidia_nim":    {"", "https://integrate.api.nvidia.com/v1", "NVIDIA_NIM_API_KEY", ""},
	"perplexity":    {"", "https://api.perplexity.ai", "PERPLEXITYAI_API_KEY", ""},
	"sambanova":     {"", "https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY", ""},
	"together_ai":   {"", "https://api.together.xyz/v1", "TOGETHERAI_API_KEY", ""},
	"xai":           {"", "https://api.x.ai/v1", "XAI_API_KEY", ""},
}

// synonyms maps LiteLLM's other prefixes for one provider.
var synonyms = map[string]string{
	"text-completion-openai": "openai", "custom_openai": "openai", "ollama_chat": "ollama", "vertex_ai_beta": "vertex_ai", "bedrock_converse": "bedrock",
}

var (
	openAIName  = regexp.MustCompile(`^(gpt-|chatgpt-|o\d|text-embedding-|ft:|dall-e|whisper|tts-)`)
	bedrockName = regexp.MustCompile(`^([a-z-]+\.)?anthropic\.`)
)

// splitModel parts LiteLLM's PROVIDER/NAME. Without a provider, it knows the best-known names.
func splitModel(written, provider string, hasBase bool) (prefix, upstream string) {
	prefix, upstream, found := strings.Cut(written, "/")
	switch {
	case provider != "":
		return provider, strings.TrimPrefix(written, provider+"/")
	case found:
		return prefix, upstream
	case strings.HasPrefix(written, "claude"):
		return "anthropic", written
	case bedrockName.MatchString(written):
		return "bedrock", written
	case openAIName.MatchString(written), hasBase, written == "*":
		return "openai", written
	}
	return "", written
}

// reach gives a deployment's endpoint, and the model's name there.
func (p params) reach(prefix, upstream string) (e endpoint, _ string, err error) {
	prefix = cmp.Or(synonyms[prefix], prefix)
	base := trimRoute(p.get("api_base", "base_url"))
	switch prefix {
	case "":
		err = errors.New("its model names no provider. Write it as in openai/NAME")
	case "azure", "azure_ai":
		e, upstream = p.azure(prefix, base, upstream)
	case "bedrock":
		e, upstream, err = p.bedrock(base, upstream)
	case "vertex_ai":
		e, upstream, err = p.vertex(base, upstream)
	default:
		e, upstream, err = p.service(prefix, base, upstream)
	}
	if err != nil {
		return e, "", err
	}
	if organization := p.get("organization"); organization != "" {
		e.add("header", "OpenAI-Organization", organization)
	}
	for _, header := range p.mapping(p.take("extra_headers").or(p.take("headers"))).takeAll() {
		_, quotable := quote(header.name)
		if text := p.expanded(header); text != "" && quotable {
			e.add("header", header.name, text)
		} else {
			p.omit(header.at, "the header "+header.name, "")
		}
	}
	return e, upstream, nil
}

func (p params) service(prefix, base, upstream string) (e endpoint, _ string, err error) {
	s, known := services[prefix]
	if !known {
		return e, "", fmt.Errorf("the provider %s is not known here. If it has an OpenAI-compatible URL, write openai/NAME with that as its api_base", prefix)
	}
	e = endpoint{label: prefix, url: s.base}
	if base != "" {
		e.url = withSuffix(base, s.suffix)
	}
	if host := hostOf(e.url); host != hostOf(s.base) {
		e.label = cmp.Or(host, prefix)
		if prefix == "openai" {
			// Another server, which must not be sent OpenAI's key unless the config says so.
			s.preset, s.keyVariable = "", ""
			if p.get("api_key") == "" {
				p.omit(p.own.peek("model").at, "the use of OPENAI_API_KEY at another server", "give its target an api_key if it needs one")
			}
		}
	}
	e.addIf("provider", s.preset)
	if s.preset == "" {
		e.add("apis", "chat", "completions", "embeddings")
	}
	if key := p.get("api_key"); key != "" {
		e.add("api_key", key)
	} else if s.keyVariable != "" {
		e.add("api_key", env(s.keyVariable))
	}
	if prefix == "fireworks_ai" && !strings.ContainsAny(upstream, "/*") {
		upstream = "accounts/fireworks/models/" + upstream
	}
	return e, strings.TrimPrefix(upstream, "responses/"), nil
}

// trimRoute makes a base URL of one that was pasted with an API's route.
func trimRoute(base string) string {
	base = strings.TrimRight(base, "/")
	for _, route := range []string{"/chat/completions", "/completions", "/embeddings", "/responses", "/messages"} {
		base = strings.TrimSuffix(base, route)
	}
	return base
}

func withSuffix(base, suffix string) string { return strings.TrimSuffix(base, suffix) + suffix }

// hostOf is empty for a host that comes from the environment.
func hostOf(base string) string {
	if u, err := url.Parse(base); err == nil {
		return u.Hostname()
	}
	return ""
}

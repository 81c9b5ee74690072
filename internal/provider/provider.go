// Package provider knows how each provider is reached: its defaults, its URLs,
// the changes that a body needs, its framing and the words of its errors. It does no I/O.
package provider

import (
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Provider is what a target's `provider` option stands for.
type Provider struct {
	Name string
	// APIs starts with the one to probe.
	APIs []string
	// KeyHeader is the canonical name of the key's header. Bearer means a bearer token.
	KeyHeader string
	// CapField names the output limit in a chat request.
	CapField  string
	ColdStart time.Duration
	// Resume is how it is asked to continue an answer: one of wire's ways, or "" if it never does.
	Resume string
	// ProbeOnlySuspect suits a server on which a probe would load a model.
	ProbeOnlySuspect bool
	// WarmLimit caps idle connections for a server on which each one holds a thread; 0 means no cap.
	WarmLimit int

	// Cloud says whose credentials it takes, and Audience for which scope or service.
	Cloud    Cloud
	Audience string
	// SigningRegion is the AWS region that its URL names, or is empty.
	SigningRegion string

	// The fields below are nil where it follows the APIs as they are.

	// locate checks a base URL, and changes a copy of the provider to suit it.
	locate func(p *Provider, base *url.URL) error
	// adapt changes a call's path, headers and body, and says how to read the answer.
	adapt func(*Call)
	// ownRoutesOnly says that a route opened with `pass` has no place under its URL.
	ownRoutesOnly bool
	apisOf        func(model string) []string
	runsAnywhere  func(model string) bool
	features      rules
	// isToken reports a caller's bearer token that would not work in KeyHeader.
	isToken func(key string) bool
	// wordings are those that mean something else from this provider than from others.
	wordings []wording
}

// Bearer is the KeyHeader of a provider that takes a bearer token.
const Bearer = "Authorization"

// The names of a chat request's output limit.
const (
	MaxTokens           = "max_tokens"
	MaxCompletionTokens = "max_completion_tokens"
)

var (
	chat, completions, responses = wire.Chat.Name, wire.Completions.Name, wire.Responses.Name
	embeddings, messages         = wire.Embeddings.Name, wire.Messages.Name

	openAIAPIs = []string{chat, completions, responses, embeddings}
	allAPIs    = []string{chat, completions, responses, embeddings, messages}
)

// Generic is any server that follows the APIs as they are.
var Generic = &Provider{Name: "generic", APIs: allAPIs, KeyHeader: Bearer, CapField: MaxTokens, Resume: wire.ResumeAuto}

// providers is sorted by name.
var providers = []*Provider{
	{Name: "anthropic", APIs: []string{messages}, KeyHeader: "X-Api-Key", CapField: MaxTokens, Resume: wire.ResumePrefill, isToken: always},
	{Name: "azure", APIs: openAIAPIs, KeyHeader: "Api-Key", CapField: MaxCompletionTokens, Cloud: Azure, Audience: azureOpenAIScope, isToken: isJWT},
	bedrock,
	bedrockInvoke,
	foundry,
	gemini,
	Generic,
	{Name: "groq", APIs: []string{chat, responses}, KeyHeader: Bearer, CapField: MaxCompletionTokens, Resume: wire.ResumePrefill},
	{Name: "llamacpp", APIs: allAPIs, KeyHeader: Bearer, CapField: MaxTokens, Resume: wire.ResumePrefill, WarmLimit: 2},
	{Name: "ollama", APIs: allAPIs, KeyHeader: Bearer, CapField: MaxTokens, Resume: wire.ResumeAuto, ColdStart: 2 * time.Minute, ProbeOnlySuspect: true},
	{Name: "openai", APIs: openAIAPIs, KeyHeader: Bearer, CapField: MaxCompletionTokens},
	{Name: "openrouter", APIs: allAPIs, KeyHeader: Bearer, CapField: MaxTokens, Resume: wire.ResumeAuto},
	{Name: "sglang", APIs: allAPIs, KeyHeader: Bearer, CapField: MaxTokens, Resume: wire.ResumeContinue},
	{Name: "tgi", APIs: []string{chat, completions}, KeyHeader: Bearer, CapField: MaxTokens, Resume: wire.ResumeAuto},
	vertex,
	{Name: "vllm", APIs: allAPIs, KeyHeader: Bearer, CapField: MaxTokens, Resume: wire.ResumeContinue},
}

// Named returns the provider of this name, or nil.
func Named(name string) *Provider {
	at := slices.IndexFunc(providers, func(p *Provider) bool { return p.Name == name })
	if at < 0 {
		return nil
	}
	return providers[at]
}

// Names lists the words that `provider` accepts.
func Names() []string {
	var names []string
	for _, p := range providers {
		names = append(names, p.Name)
	}
	return names
}

// NamesAt lists the providers that take a cloud's credentials.
func NamesAt(cloud Cloud) []string {
	return slices.DeleteFunc(Names(), func(name string) bool { return Named(name).Cloud != cloud })
}

// TakesAsBearer reports whether a key that a caller sent as a bearer token must stay one.
func (p *Provider) TakesAsBearer(key string) bool { return p.isToken != nil && p.isToken(key) }

// isJWT tells an Entra token from a key, which OpenAI's SDKs also send as a bearer token.
func isJWT(key string) bool { return strings.HasPrefix(key, "eyJ") }

package cli

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// target is one --to.
type target struct {
	position    int // from 1
	url         *url.URL
	quotedURL   string
	provider    string // a preset, or "" for a generic server
	keyVariable string // or "" for no key
	// cloud is whose usual chain of credentials stands in for a key, or is empty.
	cloud provider.Cloud
}

func (t target) name() string { return "target-" + strconv.Itoa(t.position) }

func (t target) ownKeyVariable() string { return "LLM_KEY_" + strconv.Itoa(t.position) }

type hosted struct{ preset, keyVariable string }

var (
	azure           = hosted{"azure", "AZURE_OPENAI_API_KEY"}
	providersByHost = map[string]hosted{
		"api.openai.com":    {"openai", "OPENAI_API_KEY"},
		"api.anthropic.com": {"anthropic", "ANTHROPIC_API_KEY"},
		"openrouter.ai":     {"openrouter", "OPENROUTER_API_KEY"},
		"api.groq.com":      {"groq", "GROQ_API_KEY"},
	}
)

// cloudHosts are tried in order. The first whose provider takes the URL's path is the one.
var cloudHosts = []struct {
	host *regexp.Regexp
	hosted
}{
	{regexp.MustCompile(`^bedrock-(runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d\.amazonaws\.com|mantle\.[a-z0-9-]+\.api\.aws)$`), hosted{"bedrock", bedrockKey}},
	{regexp.MustCompile(`^bedrock-runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d\.amazonaws\.com$`), hosted{"bedrock_invoke", bedrockKey}},
	{regexp.MustCompile(`^([a-z0-9-]+-)?aiplatform(\.[a-z]+\.rep)?\.googleapis\.com$`), hosted{"vertex", ""}},
	{regexp.MustCompile(`^[a-z0-9-]+\.services\.ai\.azure\.com$`), hosted{"foundry", ""}},
	{regexp.MustCompile(`^generativelanguage\.googleapis\.com$`), hosted{"gemini", "GEMINI_API_KEY"}},
}

const bedrockKey = "AWS_BEARER_TOKEN_BEDROCK"

// providerAt recognises only a provider's own https endpoint, since the answer
// decides where its key is sent. Otherwise it returns the zero value.
func providerAt(u *url.URL) hosted {
	if u.Scheme != "https" || (u.Port() != "" && u.Port() != "443") {
		return hosted{}
	}
	if strings.HasSuffix(hostOf(u), ".openai.azure.com") {
		return azure
	}
	for _, known := range cloudHosts {
		base := *u
		base.Path = strings.TrimRight(base.Path, "/")
		if _, err := provider.Named(known.preset).At(&base); err == nil && known.host.MatchString(hostOf(u)) {
			return known.hosted
		}
	}
	return providersByHost[hostOf(u)]
}

func hostOf(u *url.URL) string { return strings.ToLower(u.Hostname()) }

func parseTargets(urls []string, getenv func(string) string) ([]target, error) {
	if len(urls) == 0 {
		return nil, errors.New("no --to given; name each target's base URL, such as --to http://127.0.0.1:8000/v1")
	}
	targets := make([]target, len(urls))
	for i, raw := range urls {
		u, err := parseBaseURL(raw)
		if err != nil {
			return nil, fmt.Errorf("--to number %d: %w", i+1, err)
		}
		quoted, err := embedded.Quote(raw)
		if err != nil {
			return nil, fmt.Errorf("--to number %d: %w", i+1, err)
		}
		targets[i] = target{position: i + 1, url: u, quotedURL: quoted, provider: providerAt(u).preset}
	}

	azureHost := azureKeyHost(targets, getenv)
	for i, t := range targets {
		switch known := providerAt(t.url); {
		case getenv(t.ownKeyVariable()) != "", known == azure && hostOf(t.url) != azureHost:
			targets[i].keyVariable = t.ownKeyVariable()
		case known.preset != "" && (known.keyVariable == "" || known.keyVariable == bedrockKey && getenv(bedrockKey) == ""):
			targets[i].cloud = provider.Named(known.preset).Cloud
		default:
			targets[i].keyVariable = known.keyVariable
		}
	}
	return targets, nil
}

// azureKeyHost returns the host that AZURE_OPENAI_API_KEY belongs to, or "" if
// that cannot be told. Each Azure resource has its own key, and its own owner.
func azureKeyHost(targets []target, getenv func(string) string) string {
	if endpoint := getenv("AZURE_OPENAI_ENDPOINT"); endpoint != "" {
		u, err := url.Parse(endpoint)
		if err != nil {
			return ""
		}
		return hostOf(u)
	}
	var only string
	for _, t := range targets {
		if t.provider != azure.preset {
			continue
		}
		if only != "" && only != hostOf(t.url) {
			return ""
		}
		only = hostOf(t.url)
	}
	return only
}

func parseBaseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		// What precedes an @ may be a password.
		shown := raw[strings.LastIndexByte(raw, '@')+1:]
		return nil, fmt.Errorf("%q is not a base URL such as http://127.0.0.1:8000/v1", shown)
	}
	if u.User != nil {
		return nil, errors.New("the URL holds credentials; put the key in LLM_KEY_1, LLM_KEY_2 and so on instead")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, fmt.Errorf("the port is %s; use one from 1 to 65535", u.Port())
	}
	for _, route := range wire.Paths() {
		route = strings.TrimPrefix(route, wire.Prefix)
		if strings.HasSuffix(strings.TrimRight(u.Path, "/"), route) {
			return nil, fmt.Errorf("the URL ends in %s; drop that, as the proxy adds the route", route)
		}
	}
	return u, nil
}

// checkKeys refuses a hosted provider with no key, which could only answer 401.
func checkKeys(targets []target, getenv func(string) string) error {
	for _, t := range targets {
		if t.keyVariable == "" || getenv(t.keyVariable) != "" {
			continue
		}
		variables := t.ownKeyVariable()
		if t.keyVariable != variables {
			variables += " or " + t.keyVariable
		}
		return fmt.Errorf("%s needs a key; set %s", t.url.Host, variables)
	}
	return nil
}

package provider

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const betaHeader = "Anthropic-Beta"

// treatment is what becomes of a request that uses a feature.
type treatment uint8

const (
	sent treatment = iota
	// lacking passes the target over.
	lacking
	// dropped leaves out a beta that has no bearing on the answer.
	dropped
)

// rule treats a feature, in each of its dated versions unless it names one.
type rule struct {
	feature   string
	treatment treatment
	// sentAs is the provider's own name for a beta, or is empty.
	sentAs string
}

// rules are tried in order. A feature that none names is sent.
type rules []rule

func treat(how treatment, features ...string) rules {
	var treated rules
	for _, feature := range features {
		treated = append(treated, rule{feature: feature, treatment: how})
	}
	return treated
}

func (rs rules) of(feature string) rule {
	for _, r := range rs {
		rest, begins := strings.CutPrefix(feature, r.feature)
		dated := len(rest) > 1 && (rest[0] == '-' || rest[0] == '_') && unicode.IsDigit(rune(rest[1]))
		if begins && (rest == "" || dated) {
			return r
		}
	}
	return rule{}
}

// Source: the feature lists of platform.claude.com's page for each cloud, and LiteLLM's table of betas.
var (
	// claudeOnAnyCloud is what only Anthropic's own API has.
	claudeOnAnyCloud = slices.Concat(
		treat(lacking, "field:fallbacks", "beta:server-side-fallback", "tool:advisor", "beta:advisor-tool"),
		// One marks a login at Anthropic. The other widens a cache, and goes with its field.
		treat(dropped, "beta:oauth", cacheScopeBeta),
	)
	// claudeHostedByCloud is for a cloud that runs the model itself, with none of Anthropic's services beside it.
	claudeHostedByCloud = slices.Concat(claudeOnAnyCloud,
		treat(lacking,
			"source:url", "source:file", "beta:files-api",
			"tool:code_execution", "beta:code-execution", "field:container", "beta:skills",
			"tool:web_fetch", "beta:web-fetch", "field:mcp_servers", "beta:mcp-client",
			"field:thread", "field:inference_geo",
		),
		rules{{feature: "beta:advanced-tool-use", sentAs: "tool-search-tool-2025-10-19"}},
	)
	lacksFastMode = treat(lacking, "field:speed", "beta:fast-mode")
)

const cacheScopeBeta = "beta:prompt-caching-scope"

// lacksFeature is how a cloud refuses what it does not know. From Anthropic, the same words mean a mistake.
var lacksFeature = []wording{{cause: wire.Unsupported, holds: list{
	"invalid beta flag", "unexpected value(s)", "extra inputs are not permitted", "extraneous key",
	"does not match any of the expected tags", "does not support tool types",
}}}

// Amended returns the provider with an operator's word on features put before its own. Of those, the longest name wins.
func (p *Provider) Amended(lacks, supports, drops []string) *Provider {
	amendments := slices.Concat(treat(lacking, lacks...), treat(sent, supports...), treat(dropped, drops...))
	if len(amendments) == 0 {
		return p
	}
	slices.SortStableFunc(amendments, func(a, b rule) int { return len(b.feature) - len(a.feature) })
	amended := *p
	amended.features = slices.Concat(amendments, p.features)
	return &amended
}

// Uses is what one request asks of a provider. The body is searched once, and only if a provider needs to know.
type Uses struct {
	Request *wire.Request
	Header  http.Header

	searched bool
	inBody   []string
}

// Lacks says what the request uses and the provider does not have, or is empty.
func (p *Provider) Lacks(uses *Uses) string {
	api := uses.Request.API
	if p.ownRoutesOnly && api.Name == "" {
		return "the route " + api.Path
	}
	if p.features == nil {
		return ""
	}
	if !uses.searched {
		uses.searched, uses.inBody = true, uses.Request.Features()
	}
	features := uses.inBody
	if api.Name == messages {
		features = slices.Concat(features, betasOf(uses.Header))
	}
	for _, feature := range features {
		// The rule's name is given, since the request's own is the caller's text.
		if r := p.features.of(feature); r.treatment == lacking {
			return r.feature
		}
	}
	return ""
}

// LacksFeature reports whether a request that uses the feature passes the provider over.
func (p *Provider) LacksFeature(feature string) bool {
	return p.features.of(feature).treatment == lacking
}

// betasOf lists a request's betas as features.
func betasOf(header http.Header) []string {
	var betas []string
	for _, line := range header[betaHeader] {
		for beta := range strings.SplitSeq(line, ",") {
			if beta = strings.TrimSpace(beta); beta != "" {
				betas = append(betas, wire.BetaFeature+beta)
			}
		}
	}
	return betas
}

// adaptBetas leaves the header as it came unless a rule changes it.
func (rs rules) adaptBetas(call *Call) {
	if rs == nil {
		return
	}
	var kept []string
	changed := false
	for _, beta := range betasOf(call.Header) {
		r := rs.of(beta)
		changed = changed || r.treatment == dropped || r.sentAs != ""
		name := cmp.Or(r.sentAs, strings.TrimPrefix(beta, wire.BetaFeature))
		if r.treatment != dropped {
			kept = append(kept, name)
		}
	}
	if !changed {
		return
	}
	if strings.Contains(strings.Join(betasOf(call.Header), ","), cacheScopeBeta) && rs.of(cacheScopeBeta).treatment == dropped {
		call.Request = call.Request.WithoutCacheScope()
	}
	call.Header.Del(betaHeader)
	if len(kept) > 0 {
		call.Header.Set(betaHeader, strings.Join(kept, ","))
	}
}

// CheckFeature says why a name is not that of a feature, or returns nil.
func CheckFeature(feature string) error {
	for _, kind := range []string{wire.BetaFeature, wire.FieldFeature, wire.ToolFeature, wire.SourceFeature} {
		name, ok := strings.CutPrefix(feature, kind)
		odd := func(r rune) bool {
			return r != '-' && r != '_' && r != '.' && !unicode.IsDigit(r) && !unicode.IsLower(r)
		}
		if ok && name != "" && !strings.ContainsFunc(name, odd) {
			return nil
		}
	}
	return fmt.Errorf("%q is no feature; write beta:NAME, field:NAME, tool:TYPE or source:TYPE in lower case, as in tool:web_search", feature)
}

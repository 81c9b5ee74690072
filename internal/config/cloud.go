package config

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// GlobalRegion is the region of a target that may answer from anywhere.
const GlobalRegion = "global"

// providerAt returns the target's provider as it is at its URL, with the operator's word on its features.
func (t Target) providerAt(c checker, base *url.URL) *provider.Provider {
	p := provider.Named(c.at("provider").oneOf(t.Provider, provider.Generic.Name, provider.Names()...))
	if base.Host != "" {
		located, err := p.At(base)
		if err != nil {
			c.at("url").failf("the URL is %s; provider %s needs %v", showURL(t.URL), p.Name, err)
		}
		p = located
	}
	var named []string
	features := func(field, kind string, written []string) (checked []string) {
		for i, feature := range written {
			feature = kind + strings.TrimPrefix(feature, kind)
			if err := provider.CheckFeature(feature); err != nil {
				c.at(field).index(i).failf("%s: %v", field, err)
			} else if slices.Contains(named, feature) {
				c.at(field).index(i).failf("%s is named twice among lacks, supports and drop_betas; keep one", feature)
			}
			named, checked = append(named, feature), append(checked, feature)
		}
		return checked
	}
	return p.Amended(features("lacks", "", t.Lacks), features("supports", "", t.Supports), features("drop_betas", wire.BetaFeature, t.DropBetas))
}

// theirName is the name, or the pattern, by which the target knows the model.
func (m Model) theirName() string { return cmp.Or(m.Upstream, m.Name) }

// placeGlobally takes a target out of its region if its provider may run one of its models anywhere.
func (t Target) placeGlobally(target *admission.Target, endpoint *Endpoint) {
	if slices.ContainsFunc(t.Models, func(m Model) bool { return endpoint.Provider.RunsAnywhere(m.theirName()) }) {
		endpoint.Global, endpoint.writtenRegion = true, t.Region
		endpoint.Region, target.Region = GlobalRegion, GlobalRegion
	}
}

// placeLabel matches the keys of labels that say where a target's data stays.
var placeLabel = regexp.MustCompile(`(?i)residen|region|geo|jurisdiction|countr|location|sovereign|zone`)

// keepGlobalTargetsOut refuses a requirement on place that a global target claims to meet.
func (c checker) keepGlobalTargetsOut(key string, values []string, app *Resolved) {
	for _, target := range app.Policy.Targets {
		endpoint, claim := app.Endpoints[target.Name], target.Labels[key]
		if key == regionKey {
			claim = endpoint.writtenRegion
		}
		if endpoint.Global && placeLabel.MatchString(key) && claim != GlobalRegion && slices.Contains(values, claim) {
			c.failf("require %s %s would allow target %s, whose global profile or endpoint may run anywhere; use a regional one, or remove its %s",
				key, claim, target.Name, key)
		}
	}
}

// signingScheme matches an auth that names a way to get or make a credential, and no header.
var signingScheme = regexp.MustCompile(`(?i)^((aws|amazon)[-_]?)?(sig(nature)?[-_]?v?4a?|v4|iam)$|^aws4|` +
	`^(aws|google|gcp|adc|azure|entra|aad|oauth2?|azure[-_]?ad|entra[-_]?id|(managed|workload)[-_]?identity|service[-_]?account)$`)

// oneCredential refuses other ways to authorize beside credentials.
func (t Target) oneCredential(c checker) {
	switch {
	case t.Credentials == nil:
	case t.APIKey != "":
		c.at("credentials").failf("credentials and api_key are both set; keep one")
	case t.Auth != "" && !strings.EqualFold(t.Auth, bearer):
		c.at("auth").failf("auth names the header of an api_key, but the target has credentials; remove it")
	}
}

// IsAboutPlace reports a requirement on where a request may run.
func IsAboutPlace(requirement admission.Requirement) bool {
	return placeLabel.MatchString(requirement.Key)
}

// TheirName returns the target's name for a model that clients ask for, and whether it serves that model.
func (e *Endpoint) TheirName(model string) (name string, served bool) {
	if m := admission.BestMatch(e.models, model); m != nil {
		return cmp.Or(m.Upstream, model), true
	}
	return "", false
}

// Pattern gives the target's pattern under which it serves a client's model, or is empty.
func (e *Endpoint) Pattern(model string) string {
	if m := admission.BestMatch(e.models, model); m != nil {
		return m.Pattern
	}
	return ""
}

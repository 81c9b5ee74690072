package provider

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// bedrock is Amazon Bedrock's native routes, which take an API's own body and stream ordinary events.
var bedrock = &Provider{
	Name: "bedrock", APIs: []string{messages}, KeyHeader: "X-Api-Key", CapField: MaxTokens, Resume: wire.ResumePrefill,
	Cloud: AWS, Audience: "bedrock",
	isToken: always, runsAnywhere: isGlobalProfile, features: bedrockFeatures, wordings: lacksFeature,
	locate: func(p *Provider, base *url.URL) error {
		p.locateAtAWS(base)
		err := p.locateFamily(base, []string{chat, responses})
		if p.APIs[0] != messages {
			p.KeyHeader = Bearer
		}
		return err
	},
}

var bedrockFeatures = slices.Concat(claudeHostedByCloud, lacksFastMode, treat(lacking, "tool:web_search", "beta:web-search"))

// bedrockHost also fits the names of FIPS and VPC endpoints.
var bedrockHost = regexp.MustCompile(`(?:^|\.)bedrock-(runtime|mantle)(?:-fips)?\.([a-z0-9-]+)\.`)

func (p *Provider) locateAtAWS(base *url.URL) {
	parts := bedrockHost.FindStringSubmatch(strings.ToLower(base.Hostname()))
	if parts == nil {
		return
	}
	p.SigningRegion = parts[2]
	if parts[1] == "mantle" {
		p.Audience = "bedrock-mantle"
	}
}

// isGlobalProfile reads an inference profile's id, or its ARN.
func isGlobalProfile(model string) bool {
	return strings.HasPrefix(strings.ToLower(model[strings.LastIndexByte(model, '/')+1:]), "global.")
}

package provider

import (
	"net/url"
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const azureOpenAIScope = "https://cognitiveservices.azure.com/.default"

// foundry is Microsoft Foundry, which takes each API's own body. A model is named by its deployment.
var foundry = &Provider{
	Name: "foundry", APIs: []string{messages}, KeyHeader: "X-Api-Key", CapField: MaxTokens, Resume: wire.ResumePrefill,
	Cloud: Azure, Audience: "https://ai.azure.com/.default",
	isToken: isJWT, features: slices.Concat(claudeOnAnyCloud, lacksFastMode), wordings: lacksFeature,
	locate: func(p *Provider, base *url.URL) error {
		err := p.locateFamily(base, openAIAPIs)
		if p.APIs[0] != messages {
			p.KeyHeader, p.Audience = "Api-Key", azureOpenAIScope
		}
		return err
	},
}

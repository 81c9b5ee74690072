package provider

import (
	"errors"
	"net/url"
	"strings"
)

// gemini is the OpenAI-compatible route of Google's Gemini API, which has no regions.
var gemini = &Provider{
	Name: "gemini", APIs: []string{chat, embeddings}, KeyHeader: Bearer, CapField: MaxTokens, Cloud: Google, Audience: googleScope,
	runsAnywhere: always,
	locate: func(_ *Provider, base *url.URL) error {
		if strings.EqualFold(base.Hostname(), "generativelanguage.googleapis.com") && !strings.HasSuffix(base.Path, "/openai") {
			return errors.New("a URL that ends in /v1beta/openai")
		}
		return nil
	},
}

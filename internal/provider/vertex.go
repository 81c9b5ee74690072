package provider

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const googleScope = "https://www.googleapis.com/auth/cloud-platform"

// vertex is Google Cloud's Vertex AI: Claude on the Messages API, and other models on its OpenAI-compatible route.
var vertex = &Provider{
	Name: "vertex", APIs: []string{messages, chat}, KeyHeader: Bearer, CapField: MaxTokens, Resume: wire.ResumePrefill,
	Cloud: Google, Audience: googleScope,
	ownRoutesOnly: true, wordings: lacksFeature, locate: locateVertex, apisOf: vertexAPIs, adapt: adaptForVertex,
	// Vertex has both of these features, and refuses the headers that once turned them on.
	features: slices.Concat(claudeHostedByCloud, treat(dropped, "beta:effort", "beta:fine-grained-tool-streaming")),
}

var vertexPath = regexp.MustCompile(`/v1(?:beta1)?/projects/[^/]+/locations/([^/]+)$`)

func locateVertex(p *Provider, base *url.URL) error {
	parts := vertexPath.FindStringSubmatch(base.Path)
	if parts == nil {
		return errors.New("a URL that ends in /v1/projects/PROJECT/locations/LOCATION")
	}
	// The host without a region is the global endpoint, whatever location the path names.
	if strings.EqualFold(parts[1], "global") || strings.EqualFold(base.Hostname(), "aiplatform.googleapis.com") {
		p.runsAnywhere = always
	}
	return nil
}

// vertexAPIs goes by the name: on the OpenAI-compatible route it begins with its publisher, as in google/NAME.
func vertexAPIs(model string) []string {
	switch {
	case strings.HasPrefix(model, "claude"):
		return []string{messages}
	case strings.Contains(model, "/"):
		return []string{chat}
	}
	return []string{messages, chat}
}

func adaptForVertex(call *Call) {
	const models = "/publishers/anthropic/models/"
	api := call.Request.API
	if api.Name != messages {
		call.Path = "/endpoints/openapi" + api.Path
		return
	}
	call.versionInBody("vertex-2023-10-16")
	switch {
	case api.Auxiliary:
		call.Path = models + "count-tokens:rawPredict"
	case call.Request.Stream:
		call.modelInPath(models, call.Model, ":streamRawPredict")
	default:
		call.modelInPath(models, call.Model, ":rawPredict")
	}
}

package provider

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Cloud names whose credentials a provider takes. It is empty for one that takes only a key.
type Cloud string

// The clouds.
const (
	AWS    Cloud = "aws"
	Azure  Cloud = "azure"
	Google Cloud = "google"
)

// At returns the provider as it is at a base URL, which it may complete. Its errors say what the URL should be.
func (p *Provider) At(base *url.URL) (*Provider, error) {
	if p.locate == nil {
		return p, nil
	}
	located := *p
	return &located, p.locate(&located, base)
}

// Call is one request on its way to a provider.
type Call struct {
	// Request is in the target's API. Editing it replaces it, and copies nothing.
	Request *wire.Request
	// Model is the target's name for the model.
	Model  string
	Header http.Header
	// Path follows the base URL. RawPath is its escaped form, or is empty for the usual one.
	Path, RawPath string
	// Wrap, if set, puts the finished body inside another, which is at most a third larger.
	Wrap func(body [][]byte) []byte
	// Unwrap, if set, turns a 200's body into the API's own, and makes its header agree.
	Unwrap func(header http.Header, body io.Reader) io.Reader
}

// Adapt turns a call of the API into the one that the provider expects.
func (p *Provider) Adapt(call *Call) {
	api := call.Request.API
	call.Path = api.Path
	if api.VersionHeader != "" && call.Header.Get(api.VersionHeader) == "" {
		call.Header.Set(api.VersionHeader, api.Version)
	}
	if api.Name == messages {
		p.features.adaptBetas(call)
	}
	if p.adapt != nil {
		p.adapt(call)
	}
}

// Body returns the pieces to send, before any Wrap.
func (c *Call) Body() [][]byte { return c.Request.WithModel(c.Model) }

// modelInPath addresses a provider that takes the model in the URL.
func (c *Call) modelInPath(before, model, after string) {
	c.Path, c.RawPath = before+model+after, before+url.PathEscape(model)+after
	// With no other name to give it, Body leaves the model out.
	c.Request, c.Model = c.Request.WithoutField("model"), c.Request.Model
}

// versionInBody serves a cloud that reads the version from the body, and has its own name for the first one.
func (c *Call) versionInBody(first string) {
	api := c.Request.API
	version := c.Header.Get(api.VersionHeader)
	if version == api.Version {
		version = first
	}
	c.Header.Del(api.VersionHeader)
	c.Request = c.Request.WithText("anthropic_version", version)
}

// APIsOf lists the APIs on which the provider serves a model of this name or pattern.
func (p *Provider) APIsOf(model string) []string {
	if p.apisOf != nil {
		return p.apisOf(model)
	}
	return p.APIs
}

// RunsAnywhere reports whether the provider may answer for this model in any of the world's regions.
func (p *Provider) RunsAnywhere(model string) bool {
	return p.runsAnywhere != nil && p.runsAnywhere(model)
}

func always(string) bool { return true }

// IsForeign reports an error body in a cloud's own shape, which the API's SDKs would not read.
func (p *Provider) IsForeign(api *wire.API, body []byte) bool {
	switch {
	case p.Cloud == "":
		return false
	case api.Name == messages:
		return gjson.GetBytes(body, "type").Str != "error" || gjson.GetBytes(body, "error.type").Str == ""
	}
	return !gjson.GetBytes(body, "error.message").Exists() || gjson.GetBytes(body, "error.status").Str != ""
}

const anthropicBase, openAIBase = "/anthropic/v1", "/openai/v1"

// locateFamily serves a cloud that has a base URL for each family of APIs.
func (p *Provider) locateFamily(base *url.URL, openAI []string) error {
	switch {
	case strings.HasSuffix(base.Path, "/anthropic"):
		// Anthropic's SDKs are given the base without its version.
		*base = *base.JoinPath("v1")
	case strings.HasSuffix(base.Path, anthropicBase):
	case strings.HasSuffix(base.Path, "/v1"):
		p.APIs, p.CapField, p.Resume, p.features, p.wordings = openAI, MaxCompletionTokens, "", nil, nil
	default:
		return errors.New("a URL that ends in " + anthropicBase + " or " + openAIBase)
	}
	return nil
}

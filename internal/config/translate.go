package config

import (
	"cmp"
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/translate"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Translate lets a target take the callers' APIs that it does not speak.
type Translate struct {
	// Fields that count as not sent, written as a refusal names them, such as "seed" or "tools.web_search".
	Ignore []string `json:"ignore,omitempty"`
	// The most output that the model allows. A higher limit is lowered to it, and a request
	// without one gets it. Default: none, and 32000 where the API needs a limit.
	MaxOutput *int `json:"max_output,omitempty"`
}

// chatServers has the providers that are not servers for open models.
var chatServers = map[string]translate.Server{
	"openai": translate.OpenAIServer, "azure": translate.OpenAIServer, "foundry": translate.OpenAIServer,
	"gemini": translate.GoogleServer, "vertex": translate.GoogleServer,
	"groq": translate.StrictServer, "bedrock": translate.StrictServer,
}

// apply gives an endpoint and its models their translations, unless t is nil.
func (t *Translate) apply(c checker, endpoint *Endpoint) {
	if t == nil {
		return
	}
	useful := false
	for i := range endpoint.models {
		m := &endpoint.models[i]
		m.Via = translations(m.APIs)
		useful = useful || len(m.Via) > 0
	}
	if !useful {
		c.failf("translate has nothing to do, as each model speaks chat, messages and responses, or neither of the first two; list in apis those that the target really speaks")
	}
	if endpoint.Passthrough {
		c.failf("translate with api_key passthrough would send a caller's key for one provider to another; give the target a key of its own")
	}
	for i, field := range t.Ignore {
		at := c.at("ignore").index(i)
		if !translate.MayIgnore(field) {
			at.failf("ignore has %q; give a field as explain names it, such as tools.web_search, other than the model, the prompt and the limit", field)
		}
		if slices.Contains(t.Ignore[:i], field) {
			at.failf("ignore has %s twice; remove one", field)
		}
	}
	// The API and the model are filled in for each request.
	endpoint.translation = &translate.Target{
		Issuer:        cmp.Or(endpoint.StateGroup, endpoint.Name),
		Server:        chatServers[endpoint.Provider.Name],
		CapField:      endpoint.CapField,
		MaxOutput:     c.at("max_output").count(t.MaxOutput, 0),
		Prefill:       endpoint.Resume == wire.ResumePrefill,
		ContinueFinal: endpoint.Resume == wire.ResumeContinue,
		NoLinks:       endpoint.Provider.LacksFeature(wire.SourceFeature + "url"),
		Ignore:        slices.Clone(t.Ignore),
	}
}

// translations maps each API that is translated to the one among these in which it is sent.
func translations(spoken []string) map[string]string {
	via := map[string]string{}
	for _, name := range wire.Names() {
		if api := translate.Via(wire.Named(name), spoken); api != nil {
			via[name] = api.Name
		}
	}
	return via
}

// Translated says how a caller's request for a model reaches the target, if that is by translation.
func (e *Endpoint) Translated(model string, caller *wire.API) (target translate.Target, translated bool) {
	if e.translation == nil {
		return translate.Target{}, false
	}
	served := admission.BestMatch(e.models, model)
	if served == nil || served.Via[caller.Name] == "" {
		return translate.Target{}, false
	}
	target = *e.translation
	target.API, target.Model = wire.Named(served.Via[caller.Name]), cmp.Or(served.Upstream, model)
	return target, true
}

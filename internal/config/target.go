package config

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// regionKey is the require key that reads a target's region and not a label.
const regionKey = "region"

func (t Target) resolve(c checker, name, localRegion string, probe probing) (admission.Target, *Endpoint) {
	base := c.at("url").called("the URL").baseURL(t.URL)
	preset := t.providerAt(c, base)
	probe = t.Probe.over(c.at("probe"), probe)

	endpoint := &Endpoint{
		Name:        name,
		Provider:    preset,
		Resume:      c.at("resume").resume(t.Resume, preset.Resume),
		StateGroup:  c.at("state_group").optionalName(t.StateGroup),
		Passthrough: strings.EqualFold(strings.TrimSpace(t.APIKey), "passthrough"),
		Region:      cmp.Or(c.at("region").optionalName(t.Region), localRegion),
		URL:         base,
		AuthHeader:  cmp.Or(c.at("auth").authHeader(t.Auth), preset.KeyHeader),
		AuthWritten: t.Auth != "",
		CapField:    c.at("cap_field").oneOf(t.CapField, preset.CapField, provider.MaxTokens, provider.MaxCompletionTokens, "n_predict"),
		ProbePrompt: probe.prompt,
		Transport:   t.Transport.resolve(c.at("transport"), base),
	}
	if !endpoint.Passthrough {
		endpoint.Key = c.at("api_key").apiKey(t.APIKey, endpoint.AuthHeader)
	} else if t.Probe != nil {
		c.at("probe").failf("probe has no key to use, as api_key is passthrough; remove the probe settings")
	}
	t.Replicas.resolve(c.at("replicas"), endpoint)
	t.oneCredential(c)
	endpoint.Credentials = t.Credentials.resolve(c.at("credentials"), preset)
	endpoint.Headers = c.at("headers").headers(t.Headers, endpoint)
	if t.Metrics != "" {
		endpoint.MetricsURL = c.at("metrics").url(t.Metrics).String()
	}
	for i, dependency := range t.DependsOn {
		at := c.at("depends_on").index(i)
		if slices.Contains(t.DependsOn[:i], dependency) {
			at.failf("depends_on has %s twice; remove one", showURL(dependency))
		}
		endpoint.DependsOn = append(endpoint.DependsOn, at.url(dependency).String())
	}

	apisOf := func(m Model) []string { return c.at("apis").someOf(t.APIs, preset.APIsOf(m.theirName()), wire.Names()) }
	target := admission.Target{
		Name:             name,
		Address:          base.String(),
		Region:           t.Region,
		Labels:           c.at("labels").labels(t.Labels),
		Models:           c.at("models").models(t.Models, apisOf),
		Passthrough:      endpoint.Passthrough,
		Tier:             t.Tier,
		Weight:           c.at("weight").count(t.Weight, 1),
		UseOn:            c.at("use_on").useOn(t.UseOn),
		Capacity:         c.at("capacity").count(t.Capacity, 0),
		ColdStart:        c.at("cold_start").duration(t.ColdStart, preset.ColdStart),
		ProbeInterval:    probe.interval,
		ProbeOnlySuspect: probe.when == probeSuspect || (probe.when == "" && preset.ProbeOnlySuspect),
	}
	endpoint.models = target.Models
	t.Translate.apply(c.at("translate"), endpoint)
	t.placeGlobally(&target, endpoint)
	if probe.when == probeNever || endpoint.Passthrough {
		target.ProbeInterval = 0
	}
	if t.Tier < 0 {
		c.at("tier").failf("tier is %d; use 0 or more", t.Tier)
	}
	return target, endpoint
}

func (c checker) resume(written, fallback string) string {
	const off = "off"
	if how := c.oneOf(written, fallback, wire.ResumeAuto, wire.ResumeContinue, wire.ResumePrefill, off); how != off {
		return how
	}
	return ""
}

func (c checker) models(models []Model, apisOf func(Model) []string) []admission.Model {
	if len(models) == 0 {
		c.failf("no model is listed; add the name that clients send, or * for every name")
	}
	var resolved []admission.Model
	for i, m := range models {
		at := c.index(i)
		at.called("model").modelPattern(m.Name)
		if slices.ContainsFunc(models[:i], func(earlier Model) bool { return earlier.Name == m.Name }) {
			at.failf("model %s is listed twice; remove one", m.Name)
		}
		at = at.about("model", m.Name)
		if m.Upstream != "" {
			at.called("the target's name for it").modelName(m.Upstream)
		}
		if strings.Contains(m.Upstream, "*") {
			at.failf("the target's name for it is %q; give one exact name, or none to keep the client's", m.Upstream)
		}
		resolved = append(resolved, admission.Model{
			Pattern:       m.Name,
			Upstream:      m.Upstream,
			APIs:          at.at("apis").someOf(m.APIs, apisOf(m), wire.Names()),
			Capacity:      at.at("capacity").count(m.Capacity, 0),
			ContextWindow: at.at("context_window").count(m.ContextWindow, 0),
		})
	}
	return resolved
}

func (c checker) modelPattern(pattern string) {
	c.modelName(pattern)
	if strings.Contains(strings.TrimSuffix(pattern, "*"), "*") {
		c.failf("%s is %q; put * only at the end, as in claude-*", c.field, pattern)
	}
}

func (c checker) modelName(name string) {
	c.literal(name)
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) }
	if name == "" || name != strings.Trim(name, " ,") || strings.ContainsFunc(name, unprintable) {
		c.failf("%s is %q; give one printable name, with no comma or space around it", c.field, name)
	}
}

func (c checker) labels(labels map[string]string) map[string]string {
	for _, key := range sortedKeys(labels) {
		at := c.key(key)
		at.called("a label's key").name(key)
		at.called("label " + key).literal(labels[key])
		if key == regionKey {
			at.failf("a label cannot be called region; use the target's region option")
		}
		if labels[key] == "" {
			at.failf("label %s is empty; give it a value", key)
		}
	}
	return maps.Clone(labels)
}

var displacements = map[string]admission.Displacement{
	"failure": admission.OnFailure,
	"full":    admission.OnFull,
	"slow":    admission.OnSlow,
}

func (c checker) useOn(words []string) admission.Displacement {
	var set admission.Displacement
	for _, word := range c.someOf(words, nil, sortedKeys(displacements)) {
		set |= displacements[word]
	}
	return set
}

// probing is a Probe with its gaps filled, but for when, which stays empty so that a preset can fill it.
type probing struct {
	interval     time.Duration
	when, prompt string
}

const probeAlways, probeSuspect, probeNever = "always", "suspect", "never"

var defaultProbing = probing{interval: 30 * time.Second, prompt: "Count from 1 to 5."}

// over returns base with the fields that p sets. p may be nil.
func (p *Probe) over(c checker, base probing) probing {
	if p == nil {
		return base
	}
	interval := c.at("interval").called("probe interval").duration(p.Interval, base.interval)
	if interval == 0 {
		c.at("interval").failf(`probe interval is %s; use a duration above zero, or set when to "never"`, p.Interval)
	}
	return probing{
		interval: interval,
		when:     c.at("when").called("probe when").oneOf(p.When, base.when, probeAlways, probeSuspect, probeNever),
		prompt:   cmp.Or(p.Prompt, base.prompt),
	}
}

func (t *Transport) resolve(c checker, base *url.URL) *reverseproxy.HTTPTransport {
	if t == nil {
		return nil
	}
	c.oneOf(t.Protocol, "http", "http")
	switch {
	case t.ProxyProtocol != "":
		c.failf("transport has proxy_protocol, but connections are shared by all clients and by probes; remove it")
	case t.TLS != nil && base.Scheme == "http":
		c.failf("transport has tls options, but the URL starts with http://; use https://, or remove them")
	case t.TLS != nil && len(t.TLS.ExceptPorts) > 0:
		c.failf("transport has tls_except_ports, but the URL's scheme decides on TLS; remove it")
	}
	return &t.HTTPTransport
}

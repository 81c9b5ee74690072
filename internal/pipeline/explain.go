package pipeline

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Explain says what would happen to a client's request, and sends nothing. The
// query parameters tenant and class stand in for a key and for the classify rules.
func (g *Gateway) Explain(r *http.Request) (status.Explanation, *wire.Problem) {
	c, problem := g.rehearse(r)
	if problem != nil {
		return status.Explanation{}, problem
	}
	defer func() { c.payload.drop() }()
	if problem := c.explainTerms(r.URL.Query().Get("tenant"), r.URL.Query().Get("class")); problem != nil {
		return status.Explanation{}, problem
	}
	return status.Explain(c.terms.Class, c.caller.name(), g.Router.Explain(c.terms.Request, time.Now()), c.terms.Request, g.Config), nil
}

// rehearse begins a call at the first handler whose routes match. With no host given, a lone handler will do.
func (g *Gateway) rehearse(r *http.Request) (*call, *wire.Problem) {
	var first *call
	var names []string
	for _, p := range g.Proxies {
		w := &resultWriter{header: make(http.Header)}
		c := p.newCall(w, caddyhttp.PrepareRequest(r, caddy.NewReplacer(), w, p.Server), nil)
		if !slices.ContainsFunc(p.Within, func(sets caddyhttp.MatcherSets) bool {
			matched, err := sets.AnyMatchWithError(c.original)
			return !matched || err != nil
		}) {
			return c, nil
		}
		names = append(names, p.Name)
		if first == nil {
			first = c
		}
	}
	if len(names) == 1 && r.Host == "" {
		return first, nil
	}
	return nil, wire.NewProblem(http.StatusNotFound, "unknown_route", "No llm_proxy matches this host and path. Give a host that one serves; they are: [%s].", strings.Join(names, ", "))
}

// explainTerms takes a call as far as its terms.
func (c *call) explainTerms(tenant, class string) (problem *wire.Problem) {
	if _, known := c.Config.Classes[class]; class != "" && !known {
		return wire.NewProblem(http.StatusBadRequest, "unknown_class", "There is no class %q. The classes are: %s.", class, strings.Join(slices.Sorted(maps.Keys(c.Config.Classes)), ", "))
	}
	if c.caller, problem = c.explainedCaller(c.original, c.replacer, tenant); problem != nil {
		return problem
	}
	path, deployment := wire.CanonicalPath(c.original.URL.Path)
	c.original.URL.Path = path
	api := c.apiAt(strings.TrimSuffix(path, "/"))
	if api == nil {
		return wire.NewProblem(http.StatusBadRequest, "unknown_route", "Only requests to %s, or to a route opened with pass, can be explained.", strings.Join(wire.Paths(), ", "))
	}
	if problem := c.take(route{api: api, deployment: deployment}); problem != nil {
		return problem
	}
	problem, err := c.settle(class)
	switch {
	case err != nil:
		return wire.NewProblem(http.StatusBadRequest, "matcher_failed", "A matcher of classify or require failed: %v", err)
	case problem != nil:
		return problem
	case c.terms.pattern == "":
		return c.unknownModel(c.caller, c.request.Model)
	}
	c.terms.Credential = cmp.Or(c.terms.Credential, anyCredential)
	return c.bind(c.Pins.Locate)
}

// explainedCaller is the tenant named, or else whoever the key says. The operator needs no key, but one that is given must be right.
func (p *Proxy) explainedCaller(r *http.Request, replacer *caddy.Replacer, tenant string) (caller, *wire.Problem) {
	ownKey := firstKey(r.Header, config.SDKKeyHeaders)
	if tenant != "" {
		named, problem := p.tenantCaller(tenant, ownKey)
		if problem != nil {
			problem = wire.NewProblem(http.StatusBadRequest, "unknown_tenant", "There is no tenant %q.", tenant)
		}
		return named, problem
	}
	identified, problem := p.identify(r, replacer)
	if ownKey+r.Header.Get(p.Config.ClientKeyHeader) == "" {
		problem = nil
	}
	return identified, problem
}

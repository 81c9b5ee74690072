package pipeline

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// ClassRule gives a class to the requests that match. With no matchers, all do.
type ClassRule struct {
	Match caddyhttp.MatcherSets
	Class string
}

// RequireRule restricts the requests that match. With no matchers, all do.
type RequireRule struct {
	Match       caddyhttp.MatcherSets
	Requirement admission.Requirement
}

// classify settles the class, unless one is given, and the restrictions. An error is a matcher's.
func (c *call) classify(class string) (*wire.Problem, error) {
	for rules := c.Classify; class == "" && len(rules) > 0; rules = rules[1:] {
		matched, err := rules[0].Match.AnyMatchWithError(c.original)
		if err != nil {
			return nil, err
		}
		if matched {
			class = rules[0].Class
		}
	}
	c.setClass(cmp.Or(class, config.DefaultClass))
	if err := c.applyRequireRules(); err != nil {
		return nil, err
	}
	if problem := c.applyFailoverHeader(); problem != nil {
		return problem, nil
	}
	return c.applyTenant(), nil
}

func (c *call) setClass(class string) {
	request := c.request
	c.rules = c.Config.Classes[class]
	c.terms = admission.Request{
		Class: class, Model: request.Model, API: request.API.Name, Stream: request.Stream, Untimed: request.API.Auxiliary,
		PromptTokens: request.PromptTokens, MaxOutput: request.MaxOutput, Conversation: request.Conversation,
		Credential: c.credential(), Received: c.record.Received,
	}
	c.record.Class = class
	c.record.Model, _ = c.Router.Pattern(request.Model)
	c.writer.Header()[headerClass] = []string{class}
}

func (c *call) applyRequireRules() error {
	for _, rule := range c.Require {
		matched, err := rule.Match.AnyMatchWithError(c.original)
		if err != nil {
			return err
		}
		if matched {
			c.terms.Requirements = append(c.terms.Requirements, rule.Requirement)
		}
	}
	return nil
}

// applyTenant adds the tenant's restrictions, and refuses a request that could get round any.
func (c *call) applyTenant() *wire.Problem {
	terms, limitedModels := &c.terms, false
	if tenant := c.tenant; tenant != nil {
		terms.Requirements, limitedModels = append(terms.Requirements, tenant.Requirements...), tenant.Models != nil
		switch {
		case terms.Model == "":
			// It reads or deletes a response that the tenant was allowed to make.
		case !tenant.AllowsClass(terms.Class):
			return wire.NewProblem(http.StatusForbidden, "class_forbidden", "This request has the class %s. The tenant may use: %s.", terms.Class, strings.Join(tenant.Classes, ", "))
		case !tenant.AllowsModel(terms.Model):
			return wire.NewProblem(http.StatusForbidden, "model_forbidden", "The tenant may not use the model %q. It may use: %s.", terms.Model, strings.Join(tenant.Models, ", "))
		}
	}
	if field := c.request.Reroute; field != "" && (terms.SameRegion || len(terms.Requirements) > 0 || limitedModels && field == "models") {
		return wire.NewProblem(http.StatusForbidden, "reroute_forbidden",
			"This request is restricted to certain targets or models, and %q could send it elsewhere. Remove that field.", field)
	}
	return nil
}

// applyFailoverHeader lets a client narrow its class's rule, or opt in where
// the class offers that. Of several values, the narrowest holds.
func (c *call) applyFailoverHeader() *wire.Problem {
	terms := &c.terms
	for _, line := range c.original.Header["X-Failover"] {
		for value := range strings.SplitSeq(line, ",") {
			switch strings.ToLower(strings.TrimSpace(value)) {
			case "":
			case "none":
				terms.NoFailover = true
			case "same-region":
				terms.SameRegion = true
			case "cross-region-allowed":
				c.optedIn = true
			default:
				return wire.NewProblem(http.StatusBadRequest, "invalid_header", "X-Failover must be none, same-region or cross-region-allowed.")
			}
		}
	}
	terms.SameRegion = terms.SameRegion || staysInRegion(c.rules.CrossRegion, c.optedIn)
	return nil
}

func staysInRegion(rule config.CrossRegion, optedIn bool) bool {
	return rule == config.CrossRegionDeny || rule == config.CrossRegionOptIn && !optedIn
}

package pipeline

import (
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

// classify settles the class and the restrictions. An error is a matcher's.
func (c *call) classify() (admission.Request, *wire.Problem, error) {
	c.class = config.DefaultClass
	for _, rule := range c.Classify {
		matched, err := rule.Match.AnyMatchWithError(c.original)
		if err != nil {
			return admission.Request{}, nil, err
		}
		if matched {
			c.class = rule.Class
			break
		}
	}
	c.rules = c.Config.Classes[c.class]
	request := c.request
	terms := admission.Request{
		Class: c.class, Model: request.Model, API: request.API.Name, Stream: request.Stream, Untimed: request.API.Auxiliary,
		PromptTokens: request.PromptTokens, MaxOutput: request.MaxOutput, Conversation: request.Conversation,
	}
	for _, rule := range c.Require {
		matched, err := rule.Match.AnyMatchWithError(c.original)
		if err != nil {
			return terms, nil, err
		}
		if matched {
			terms.Requirements = append(terms.Requirements, rule.Requirement)
		}
	}
	if problem := c.applyFailoverHeader(&terms); problem != nil {
		return terms, problem, nil
	}
	if request.Reroute != "" && (terms.SameRegion || len(terms.Requirements) > 0) {
		return terms, wire.NewProblem(http.StatusForbidden, "reroute_forbidden",
			"This request is restricted to certain targets, and %q could send it elsewhere. Remove that field.", request.Reroute), nil
	}
	return terms, nil, nil
}

// applyFailoverHeader lets a client narrow its class's rule, or opt in where
// the class offers that. Of several values, the narrowest holds.
func (c *call) applyFailoverHeader(terms *admission.Request) *wire.Problem {
	optedIn := false
	for _, line := range c.original.Header["X-Failover"] {
		for value := range strings.SplitSeq(line, ",") {
			switch strings.ToLower(strings.TrimSpace(value)) {
			case "":
			case "none":
				terms.NoFailover = true
			case "same-region":
				terms.SameRegion = true
			case "cross-region-allowed":
				optedIn = true
			default:
				return wire.NewProblem(http.StatusBadRequest, "invalid_header", "X-Failover must be none, same-region or cross-region-allowed.")
			}
		}
	}
	if rule := c.rules.CrossRegion; rule == config.CrossRegionDeny || rule == config.CrossRegionOptIn && !optedIn {
		terms.SameRegion = true
	}
	return nil
}

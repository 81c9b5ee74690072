package pipeline

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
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

// classify returns the class of the first rule that matches. An error is a matcher's.
func (p *Proxy) classify(r *http.Request) (string, error) {
	for _, rule := range p.Classify {
		if matched, err := rule.Match.AnyMatchWithError(r); matched || err != nil {
			return rule.Class, err
		}
	}
	return config.DefaultClass, nil
}

// requirementsOf lists those of every rule that matches. An error is a matcher's.
func (p *Proxy) requirementsOf(r *http.Request) (requirements []admission.Requirement, _ error) {
	for _, rule := range p.Require {
		matched, err := rule.Match.AnyMatchWithError(r)
		if err != nil {
			return nil, err
		}
		if matched {
			requirements = append(requirements, rule.Requirement)
		}
	}
	return requirements, nil
}

package pipeline

import (
	"net/http"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// shortageProblem says why no target was asked.
func (in *input) shortageProblem(last admission.Step) *wire.Problem {
	model := in.request.Model
	switch last.Shortage {
	case admission.UnknownModel:
		return in.unknownModel(in.caller, model)
	case admission.UnsupportedAPI:
		return wire.NewProblem(http.StatusBadRequest, "api_not_served", "No target serves the model %q on the %s API, either natively or with translate.", model, in.request.API.Name)
	case admission.Unsupported:
		return in.unfitProblem()
	case admission.PromptTooLong:
		return wire.NewProblem(http.StatusBadRequest, "context_length_exceeded", "The prompt is too long: about %d tokens fit no context window of the model %q.", in.request.PromptTokens, model)
	case admission.Forbidden:
		return in.forbiddenProblem()
	case admission.AllDrained:
		return wire.NewProblem(http.StatusServiceUnavailable, "targets_drained", "Every target that this request may use is drained.")
	case admission.OverBudget:
		problem := wire.NewProblem(http.StatusServiceUnavailable, "targets_over_budget", "No target that this request may use has budget left for it.")
		problem.RetryAfter, problem.Lasting = last.RetryAfter, last.RetryAfter > wire.MaxRetryAfter
		return problem
	case admission.AllCooling:
		problem := wire.NewProblem(http.StatusTooManyRequests, "rate_limited", "Every target of the model %q has asked for a pause.", model)
		problem.RetryAfter = last.RetryAfter
		return problem
	case admission.AllFull:
		return wire.NewProblem(http.StatusServiceUnavailable, "no_capacity", "Every target of the model %q is full.", model)
	}
	return wire.NewProblem(http.StatusServiceUnavailable, "no_target_available", "No target of the model %q is available.", model)
}

// forbiddenProblem names the one condition that keeps a request from every target, if there is one.
func (in *input) forbiddenProblem() *wire.Problem {
	withKey, unbound := in.terms.Request, in.terms.Request
	withKey.Credential, unbound.Only = anyCredential, nil
	switch {
	case in.terms.Credential == 0 && in.Router.Home(withKey) != "":
		return unauthorized("This model needs your own provider key, and the request has none.")
	case in.terms.Only != nil && in.Router.Home(unbound) != "":
		return wire.NewProblem(http.StatusBadRequest, "state_elsewhere", "The request names state held by %s, which cannot take it for this model or under its rules.", strings.Join(in.terms.Only, " and "))
	}
	return wire.NewProblem(http.StatusForbidden, "no_permitted_target", "No target of the model %q meets this request's region and label rules.", in.request.Model)
}

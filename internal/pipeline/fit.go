package pipeline

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// unfit finds the targets that cannot take the request under these terms, each with its reason.
// The policy gate passes them over. It needs the body, so no attempt may have won.
func (in *input) unfit(terms admission.Request) (reasons map[string]string) {
	uses := provider.Uses{Request: in.payload.request, Header: in.original.Header}
	translatable := translatability{request: in.payload.request}
	defer translatable.release()
	for name, endpoint := range in.Config.Endpoints {
		reason := objection(endpoint, terms, &uses, &translatable)
		if reason == "" {
			continue
		}
		if reasons == nil {
			reasons = make(map[string]string)
		}
		reasons[name] = reason
	}
	return reasons
}

// objection says why one target cannot take a request, or is empty.
func objection(endpoint *config.Endpoint, terms admission.Request, uses *provider.Uses, translatable *translatability) string {
	model, served := endpoint.TheirName(terms.Model)
	if !served {
		return ""
	}
	if target, translated := endpoint.Translated(terms.Model, uses.Request.API); translated {
		if reason := translatable.objection(target); reason != "" {
			return reason
		}
	} else if feature := endpoint.Provider.Lacks(uses); feature != "" {
		return "it lacks " + feature
	}
	// Under a wildcard, the caller could name a global profile at a target that stands in a region.
	heldToPlace := terms.SameRegion || !endpoint.Global && slices.ContainsFunc(terms.Requirements, config.IsAboutPlace)
	if heldToPlace && (endpoint.Global || endpoint.Provider.RunsAnywhere(model)) {
		return "it may run this model anywhere, and the request must stay in its region"
	}
	return ""
}

// passedOver gives each target that could not take the request, with its reason.
func (in *input) passedOver() (reasons []string) {
	for _, name := range slices.Sorted(maps.Keys(in.terms.Unfit)) {
		reasons = append(reasons, name+": "+in.terms.Unfit[name])
	}
	return reasons
}

func (in *input) unfitProblem() *wire.Problem {
	return wire.NewProblem(http.StatusBadRequest, "unsupported_feature", "No target of the model %q can take this request. Target %s.", in.request.Model, strings.Join(in.passedOver(), ". Target "))
}

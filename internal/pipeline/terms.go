package pipeline

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// terms say what a request is promised, and where it may go.
type terms struct {
	admission.Request
	rules config.ClassRules
	// pattern is the configured one that matches the model, or is empty.
	pattern string
	// optedIn says that the caller allows other regions.
	optedIn bool
}

func (g *Gateway) newTerms(class, model string) terms {
	pattern, _ := g.Router.Pattern(model)
	return terms{Request: admission.Request{Class: class, Model: model}, rules: g.Config.Classes[class], pattern: pattern}
}

// describe tells admission what the body asks for.
func (t *terms) describe(request *wire.Request, caller caller, received time.Time) {
	t.API, t.Stream, t.Untimed = request.API.Name, request.Stream, request.API.Auxiliary
	if request.Background {
		// Its first event says only that it is queued, and a backup that lost would run on and be paid for.
		t.Untimed, t.NoBackup = true, true
	}
	t.Free = request.API.Free()
	if request.API.Generates() {
		t.Answers = request.Choices
	}
	t.ServiceTier, t.Effort = request.ServiceTier, request.Effort
	t.PromptTokens, t.MaxOutput, t.Conversation = request.PromptTokens, request.MaxOutput, request.Conversation
	t.Credential, t.Caller, t.Received = caller.credential(), caller.hash(), received
	t.Recourse = !t.rules.Ladder.Empty()
}

// applyFailoverHeader lets a client narrow its class's rule, or opt in where
// the class offers that. Of several values, the narrowest holds.
func (t *terms) applyFailoverHeader(header http.Header) *wire.Problem {
	for _, line := range header["X-Failover"] {
		for value := range strings.SplitSeq(line, ",") {
			switch strings.ToLower(strings.TrimSpace(value)) {
			case "":
			case "none":
				t.NoFailover = true
			case "same-region":
				t.SameRegion = true
			case "cross-region-allowed":
				t.optedIn = true
			default:
				return wire.NewProblem(http.StatusBadRequest, "invalid_header", "X-Failover must be none, same-region or cross-region-allowed.")
			}
		}
	}
	t.applyRegionRule()
	return nil
}

func (t *terms) applyRegionRule() {
	rule := t.rules.CrossRegion
	t.SameRegion = t.SameRegion || rule == config.CrossRegionDeny || rule == config.CrossRegionOptIn && !t.optedIn
}

// applyTenant adds a tenant's restrictions, and refuses what it may not use.
func (t *terms) applyTenant(tenant *config.Tenant) *wire.Problem {
	if tenant == nil {
		return nil
	}
	t.Requirements = append(t.Requirements, tenant.Requirements...)
	switch {
	case t.Model == "":
		// It reads or deletes a response that the tenant was allowed to make.
	case !tenant.AllowsClass(t.Class):
		return wire.NewProblem(http.StatusForbidden, "class_forbidden", "This request has the class %s. The tenant may use: %s.", t.Class, strings.Join(tenant.Classes, ", "))
	case !tenant.AllowsModel(t.Model):
		return wire.NewProblem(http.StatusForbidden, "model_forbidden", "The tenant may not use the model %q. It may use: %s.", t.Model, strings.Join(tenant.Models, ", "))
	}
	return nil
}

// checkReroute refuses a request that could get round its restrictions at the target.
func (t *terms) checkReroute(request *wire.Request, tenant *config.Tenant) *wire.Problem {
	field, limitedModels := request.Reroute, tenant != nil && tenant.Models != nil
	if field != "" && (t.SameRegion || len(t.Requirements) > 0 || limitedModels && request.ReroutesModel()) {
		return wire.NewProblem(http.StatusForbidden, "reroute_forbidden",
			"This request is restricted to certain targets or models, and %q could send it elsewhere. Remove that field.", field)
	}
	return nil
}

// targetsThat narrows a list of targets, in which nil stands for all. The result is sorted, and never nil.
func (g *Gateway) targetsThat(among []string, qualify func(*upstream.Client) bool) []string {
	names := []string{}
	for name, client := range g.Clients {
		if qualify(client) && (among == nil || slices.Contains(among, name)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

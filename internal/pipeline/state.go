package pipeline

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/pins"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// pin remembers which target issued some state, and to whom.
func (in *input) pin(issued []wire.State, target string) {
	in.Pins.Issue(in.owner(), in.request.Kept(issued), target)
}

func (in *input) owner() pins.Caller { return pins.Caller{Tenant: in.caller.tenant, Config: in.Config} }

// locator is [pins.Book.Claim], or [pins.Book.Locate] for a request that is only explained.
type locator func(context.Context, pins.Caller, []wire.State) (pins.Holders, error)

// bindToState lists the targets that hold the state which the request names, the issuer first. It is nil if any will do.
func (in *input) bindToState(locate locator) ([]string, *wire.Problem) {
	if in.caller.tenant != nil && len(in.request.Compared) > 0 {
		if _, problem := in.holdersOf(in.request.Compared, in.Pins.Locate); problem != nil {
			return nil, problem
		}
	}
	if len(in.request.State) == 0 {
		return nil, nil
	}
	holders, problem := in.holdersOf(in.request.State, locate)
	if problem != nil {
		return nil, problem
	}
	holder, problem := in.chooseHolder(in.request.State, holders)
	if problem != nil {
		return nil, problem
	}
	if holder == "" {
		// State that we never saw issued was most likely made where the request goes when all is well.
		holder = in.Router.Home(in.terms.Request)
	}
	if holder == "" {
		return nil, nil // the race says why no target will do
	}
	group := in.Clients[holder].StateGroup
	return slices.Insert(in.targetsThat(nil, func(client *upstream.Client) bool {
		return client.Name != holder && group != "" && client.StateGroup == group
	}), 0, holder), nil
}

func (in *input) holdersOf(named []wire.State, locate locator) (pins.Holders, *wire.Problem) {
	holders, err := locate(in.original.Context(), in.owner(), named)
	if foreign, ok := errors.AsType[pins.ForeignError](err); ok {
		return nil, stateNotFound(foreign.ID)
	}
	if err != nil {
		return nil, in.storeProblem(in.id, err)
	}
	return holders, nil
}

// chooseHolder returns the target that issued the state, or nothing if that is not known.
// A response or conversation decides before what the messages hold, and later messages before earlier.
func (g *Gateway) chooseHolder(named []wire.State, holders pins.Holders) (string, *wire.Problem) {
	var byID, byContent string
	for _, state := range named {
		known := g.Clients[holders[state]] != nil
		switch {
		case !known && state.Kind == wire.StateResponse:
			return "", stateNotFound(state.Key)
		case known && pins.Decides(state):
			byID = holders[state]
		case known:
			byContent = holders[state]
		}
	}
	return cmp.Or(byID, byContent), nil
}

// stateNotFound does not tell another's id from an unknown one.
func stateNotFound(id string) *wire.Problem {
	return wire.NewProblem(http.StatusNotFound, "state_not_found", "The id %q is not known here. It may have expired, or belong to another workspace.", id)
}

// anyModelAt stands in for the model of a call that names only a response, since admission counts by model.
func (g *Gateway) anyModelAt(name, api string) string {
	targets := g.Config.Policy.Targets
	models := targets[slices.IndexFunc(targets, func(t admission.Target) bool { return t.Name == name })].Models
	return models[max(0, slices.IndexFunc(models, func(m admission.Model) bool { return slices.Contains(m.APIs, api) }))].Pattern
}

// storeProblem keeps the cause for the log: it names a path or an address.
func (g *Gateway) storeProblem(requestID string, err error) *wire.Problem {
	storeWarnings.Do(func() {
		g.Log.Error("the store failed a request", zap.String("request_id", requestID), zap.Error(err))
	})
	return wire.NewProblem(http.StatusServiceUnavailable, "store_unavailable", "This request needs the proxy's store, which cannot be read or written just now.")
}

package pipeline

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// pinLookupTime is how long a request waits for the store.
	pinLookupTime = time.Second
	// pinWriteTime is how long another instance may take to store the pin of an answer that it has relayed.
	pinWriteTime = 100 * time.Millisecond
)

// pinKey is the same for all tenants for a response or conversation, so that another's is recognised.
func pinKey(state wire.State, tenant string) string {
	switch state.Kind {
	case wire.StateResponse:
		return "response:" + state.Key
	case wire.StateConversation:
		return "conversation:" + state.Key
	case wire.StateSigned:
		return "signed:" + tenant + ":" + state.Key
	}
	return "item:" + tenant + ":" + state.Key
}

// pin remembers which target issued some state.
func (g *Gateway) pin(issued []wire.State, caller caller, target string) {
	for _, state := range issued {
		g.Pins.Put(store.Pin{Key: pinKey(state, caller.name()), Owner: caller.name(), Target: target, Expires: time.Now().Add(g.Config.PinTTL)})
	}
}

// bindToState lists the targets that hold the state which a request names, the issuer first. It is nil if any will do.
func (g *Gateway) bindToState(ctx context.Context, requestID string, caller caller, named []wire.State, request admission.Request) ([]string, *wire.Problem) {
	if len(named) == 0 {
		return nil, nil
	}
	search := holderSearch{g, caller.name(), named}
	pins, err := search.lookUpPins(ctx)
	if err != nil {
		return nil, g.storeProblem(requestID, err)
	}
	holder, problem := search.findHolder(pins)
	if problem != nil {
		return nil, problem
	}
	if holder == "" {
		// State that we never saw issued was most likely made where the request goes when all is well.
		holder = g.Router.Home(request)
	}
	if holder == "" {
		return nil, nil // the race says why no target will do
	}
	group := g.Clients[holder].StateGroup
	return slices.Insert(g.targetsThat(nil, func(client *upstream.Client) bool {
		return client.Name != holder && group != "" && client.StateGroup == group
	}), 0, holder), nil
}

// holderSearch finds who holds the state that one request names.
type holderSearch struct {
	*Gateway
	tenant string
	named  []wire.State
}

// findHolder returns the target that issued the state, or nothing if that is not known.
// A response or conversation decides before what the messages hold, and later messages before earlier.
func (s holderSearch) findHolder(pins []store.Pin) (string, *wire.Problem) {
	var byID, byContent string
	for _, state := range s.named {
		pin, pinned := s.pinOf(state, pins)
		known := s.Clients[pin.Target] != nil
		switch {
		case pinned && pin.Owner != s.tenant, !known && state.Kind == wire.StateResponse:
			return "", wire.NewProblem(http.StatusNotFound, "state_not_found", "The response or conversation %q is not known here. It may have expired.", state.Key)
		case known && decides(state):
			byID = pin.Target
		case known:
			byContent = pin.Target
		}
	}
	return cmp.Or(byID, byContent), nil
}

func (s holderSearch) lookUpPins(ctx context.Context) ([]store.Pin, error) {
	var keys []string
	for _, state := range s.named {
		keys = append(keys, pinKey(state, s.tenant))
	}
	ctx, cancel := context.WithTimeout(ctx, pinLookupTime)
	defer cancel()
	pins, err := s.Pins.Get(ctx, keys)
	if latest, ok := s.latestIssued(); ok && err == nil && s.Config.Store.Shared() {
		if _, pinned := s.pinOf(latest, pins); !pinned {
			time.Sleep(pinWriteTime)
			pins, err = s.Pins.Get(ctx, keys)
		}
	}
	if err != nil && !s.holderIsAmong(pins) {
		return nil, err
	}
	return pins, nil
}

// decides reports state whose holder outranks that of anything in the messages.
func decides(state wire.State) bool {
	return state.Kind == wire.StateResponse || state.Kind == wire.StateConversation
}

func (s holderSearch) pinOf(state wire.State, pins []store.Pin) (store.Pin, bool) {
	key := pinKey(state, s.tenant)
	if at := slices.IndexFunc(pins, func(p store.Pin) bool { return p.Key == key }); at >= 0 {
		return pins[at], true
	}
	return store.Pin{}, false
}

// latestIssued is the state that the turn before most likely brought.
func (s holderSearch) latestIssued() (latest wire.State, found bool) {
	for _, state := range s.named {
		switch state.Kind {
		case wire.StateResponse:
			return state, true
		case wire.StateSigned:
			latest, found = state, true
		}
	}
	return latest, found
}

// holderIsAmong reports whether these pins settle where the request goes, whatever others there may be.
func (s holderSearch) holderIsAmong(pins []store.Pin) bool {
	return slices.ContainsFunc(s.named, decides) && !slices.ContainsFunc(s.named, func(state wire.State) bool {
		_, pinned := s.pinOf(state, pins)
		return decides(state) && !pinned
	})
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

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
func (a *attempt) pin(issued []wire.State) {
	c := a.call
	for _, state := range issued {
		c.Pins.Put(store.Pin{Key: pinKey(state, c.record.Tenant), Owner: c.record.Tenant, Target: a.client.Name, Expires: time.Now().Add(c.Config.PinTTL)})
	}
}

// bindToState keeps a request that names provider-bound state within the group that holds it.
func (c *call) bindToState() *wire.Problem {
	if len(c.request.State) == 0 {
		return nil
	}
	holder, problem := c.findHolder()
	if problem != nil {
		return problem
	}
	if holder == "" {
		// State that we never saw issued was most likely made where the request goes when all is well.
		if holder = c.Router.Home(c.terms); holder == "" {
			return nil // the race says why no target will do
		}
	}
	group := c.Clients[holder].StateGroup
	c.terms.Only = c.targetsThat(func(client *upstream.Client) bool {
		return client.Name == holder || group != "" && client.StateGroup == group
	})
	if c.terms.Model == "" {
		c.terms.Model = c.anyModelAt(holder)
	}
	return nil
}

// targetsThat narrows the targets to which the request is bound. The result is sorted, and never nil.
func (c *call) targetsThat(qualify func(*upstream.Client) bool) []string {
	names := []string{}
	for name, client := range c.Clients {
		if qualify(client) && (c.terms.Only == nil || slices.Contains(c.terms.Only, name)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// findHolder returns the target that issued the state, or nothing if that is not known.
// A response or conversation decides before what the messages hold, and later messages before earlier.
func (c *call) findHolder() (string, *wire.Problem) {
	pins, err := c.lookUpPins()
	if err != nil {
		return "", c.storeProblem(err)
	}
	var byID, byContent string
	for _, state := range c.request.State {
		pin, pinned := c.pinOf(state, pins)
		known := c.Clients[pin.Target] != nil
		switch {
		case pinned && pin.Owner != c.record.Tenant, !known && state.Kind == wire.StateResponse:
			return "", wire.NewProblem(http.StatusNotFound, "state_not_found", "The response or conversation %q is not known here. It may have expired.", state.Key)
		case known && decides(state):
			byID = pin.Target
		case known:
			byContent = pin.Target
		}
	}
	return cmp.Or(byID, byContent), nil
}

func (c *call) lookUpPins() ([]store.Pin, error) {
	var keys []string
	for _, state := range c.request.State {
		keys = append(keys, pinKey(state, c.record.Tenant))
	}
	ctx, cancel := context.WithTimeout(c.original.Context(), pinLookupTime)
	defer cancel()
	pins, err := c.Pins.Get(ctx, keys)
	if latest, ok := c.latestIssued(); ok && err == nil && c.Config.Store.Shared() {
		if _, pinned := c.pinOf(latest, pins); !pinned {
			time.Sleep(pinWriteTime)
			pins, err = c.Pins.Get(ctx, keys)
		}
	}
	if err != nil && !c.holderIsAmong(pins) {
		return nil, err
	}
	return pins, nil
}

// decides reports state whose holder outranks that of anything in the messages.
func decides(state wire.State) bool {
	return state.Kind == wire.StateResponse || state.Kind == wire.StateConversation
}

func (c *call) pinOf(state wire.State, pins []store.Pin) (store.Pin, bool) {
	key := pinKey(state, c.record.Tenant)
	if at := slices.IndexFunc(pins, func(p store.Pin) bool { return p.Key == key }); at >= 0 {
		return pins[at], true
	}
	return store.Pin{}, false
}

// latestIssued is the state that the turn before most likely brought.
func (c *call) latestIssued() (latest wire.State, found bool) {
	for _, state := range c.request.State {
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
func (c *call) holderIsAmong(pins []store.Pin) bool {
	return slices.ContainsFunc(c.request.State, decides) && !slices.ContainsFunc(c.request.State, func(state wire.State) bool {
		_, pinned := c.pinOf(state, pins)
		return decides(state) && !pinned
	})
}

// anyModelAt stands in for the model of a call that names only a response, since admission counts by model.
func (c *call) anyModelAt(name string) string {
	targets := c.Config.Policy.Targets
	models := targets[slices.IndexFunc(targets, func(t admission.Target) bool { return t.Name == name })].Models
	return models[max(0, slices.IndexFunc(models, func(m admission.Model) bool { return slices.Contains(m.APIs, c.terms.API) }))].Pattern
}

// storeProblem keeps the cause for the log: it names a path or an address.
func (c *call) storeProblem(err error) *wire.Problem {
	c.storeWarnings.Do(func() {
		c.Log.Error("the store failed a request", zap.String("request_id", c.record.ID), zap.Error(err))
	})
	return wire.NewProblem(http.StatusServiceUnavailable, "store_unavailable", "This request needs the proxy's store, which cannot be read or written just now.")
}

package pipeline

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// pinLookupTime is how long a request waits for the store.
const pinLookupTime = time.Second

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
		var pin store.Pin
		if at := slices.IndexFunc(pins, func(p store.Pin) bool { return p.Key == pinKey(state, c.record.Tenant) }); at >= 0 {
			pin = pins[at]
		}
		known := c.Clients[pin.Target] != nil
		switch {
		case known && pin.Owner != c.record.Tenant, !known && state.Kind == wire.StateResponse:
			return "", wire.NewProblem(http.StatusNotFound, "state_not_found", "The response or conversation %q is not known here. It may have expired.", state.Key)
		case known && (state.Kind == wire.StateResponse || state.Kind == wire.StateConversation):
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
	return c.Pins.Get(ctx, keys)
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

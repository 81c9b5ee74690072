package pins

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// lookupTime is how long a request waits for one answer from the store, and searchTime for a search by tenant.
	lookupTime, searchTime = time.Second, 5 * time.Second
	// fleetWriteTime is how long another instance may take to store the pin of an answer that it has relayed.
	fleetWriteTime = 100 * time.Millisecond
)

// ForeignError says that an id belongs to another workspace.
type ForeignError struct{ ID string }

func (e ForeignError) Error() string { return fmt.Sprintf("%q belongs to another workspace", e.ID) }

// Holders gives the target that issued each state, where that is known.
type Holders map[wire.State]string

// found holds the pins of a request's state.
type found map[wire.State]store.Pin

// Issue records that a target has given state to a caller. It never waits.
func (b *Book) Issue(caller Caller, issued []wire.State, target string) {
	for _, state := range issued {
		pin := caller.newPin(state, target)
		b.mu.Lock()
		old, ok := b.known(pin.Key, time.Now())
		b.mu.Unlock()
		// The store lets only the same owner replace a pin.
		if ok && caller.owns(old) {
			pin.Owner = old.Owner
		}
		b.Put(pin)
	}
}

// Locate finds the state that a request names, and changes nothing. An error other than a [ForeignError] is the store's.
func (b *Book) Locate(ctx context.Context, caller Caller, named []wire.State) (Holders, error) {
	pins, err := b.find(ctx, caller, named)
	if err != nil {
		return nil, err
	}
	return pins.holders(caller, named)
}

// Claim is Locate, and gives the caller's workspace each id that has no owner. Of two that name one at once, only one gets it.
func (b *Book) Claim(ctx context.Context, caller Caller, named []wire.State) (Holders, error) {
	pins, err := b.find(ctx, caller, named)
	if err != nil {
		return nil, err
	}
	holders, err := pins.holders(caller, named)
	if err != nil || caller.Tenant == nil {
		return holders, err
	}
	var contested []wire.State
	var claims []store.Pin
	for _, state := range named {
		old, pinned := pins[state]
		claim := caller.newPin(state, old.Target)
		switch {
		case !claimable(state):
		case pinned && old.Key == claim.Key:
			// An id that is in use stays its owner's.
			if time.Until(old.Expires) < caller.Config.PinTTL/2 {
				claim.Owner = old.Owner
				b.Put(claim)
			}
		case caller.hasRivals():
			contested, claims = append(contested, state), append(claims, claim)
		default:
			b.Put(claim)
		}
	}
	if len(claims) == 0 {
		return holders, nil
	}
	if err := b.putNow(ctx, claims); err != nil {
		return nil, err
	}
	if err := b.lookUp(ctx, caller, contested, pins); err != nil {
		return nil, err
	}
	return pins.holders(caller, named)
}

// claimable is false for a response, which only an answer can bring, and for reasoning, which brings its own content.
func claimable(state wire.State) bool {
	return state.Kind != wire.StateResponse && state.Kind != wire.StateSigned
}

func (f found) holders(caller Caller, named []wire.State) (Holders, error) {
	holders := make(Holders, len(f))
	for _, state := range named {
		pin, pinned := f[state]
		if pinned && !caller.owns(pin) {
			return nil, ForeignError{state.Key}
		}
		holders[state] = pin.Target
	}
	return holders, nil
}

func (f found) missing(named []wire.State) []wire.State {
	return slices.DeleteFunc(slices.Clone(named), func(state wire.State) bool { return f[state].Key != "" })
}

func (b *Book) find(ctx context.Context, caller Caller, named []wire.State) (found, error) {
	pins := make(found, len(named))
	err := b.lookUp(ctx, caller, named, pins)
	if err == nil && caller.Config.Store.Shared() && mayBeOnItsWay(caller, named, pins) {
		time.Sleep(fleetWriteTime)
		err = b.lookUp(ctx, caller, pins.missing(named), pins)
	}
	if err == nil {
		err = b.lookUpByTenant(ctx, caller, pins.missing(named), pins)
	}
	if err != nil && !settled(caller, named, pins) {
		return nil, err
	}
	return pins, nil
}

// mayBeOnItsWay reports whether a pin is missing that the turn before most likely brought, or that a claim would replace.
func mayBeOnItsWay(caller Caller, named []wire.State, pins found) bool {
	missing := pins.missing(named)
	if caller.Tenant != nil && slices.ContainsFunc(missing, claimable) {
		return true
	}
	var latest wire.State
	for _, state := range named {
		if state.Kind == wire.StateResponse || state.Kind == wire.StateSigned && latest.Kind != wire.StateResponse {
			latest = state
		}
	}
	return slices.Contains(missing, latest)
}

// settled reports whether the pins that are missing could change neither where a request goes nor whether it may.
func settled(caller Caller, named []wire.State, pins found) bool {
	matters := func(state wire.State) bool {
		return Decides(state) || state.Kind != wire.StateSigned && caller.hasRivals()
	}
	return slices.ContainsFunc(named, Decides) && !slices.ContainsFunc(pins.missing(named), matters)
}

// Decides reports state whose holder outranks that of anything in the messages.
func Decides(state wire.State) bool {
	return state.Kind == wire.StateResponse || state.Kind == wire.StateConversation || state.Kind == wire.StateMessage
}

func (b *Book) lookUp(ctx context.Context, caller Caller, states []wire.State, into found) error {
	wanted := make(map[string]wire.State, len(states))
	for _, state := range states {
		wanted[caller.key(state)] = state
	}
	pins, err := b.getSoon(ctx, wanted)
	for _, pin := range pins {
		into[wanted[pin.Key]] = pin
	}
	return err
}

// lookUpByTenant prefers the caller's own pin, where several tenants were given the same id.
func (b *Book) lookUpByTenant(ctx context.Context, caller Caller, states []wire.State, into found) error {
	ctx, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	wanted := make(map[string]wire.State)
	for i, state := range states {
		for _, key := range caller.tenantKeys(state) {
			wanted[key] = state
		}
		if len(wanted) < maxBatch && i < len(states)-1 {
			continue
		}
		pins, err := b.getSoon(ctx, wanted)
		if err != nil {
			return err
		}
		for _, pin := range pins {
			if _, taken := into[wanted[pin.Key]]; !taken || caller.owns(pin) {
				into[wanted[pin.Key]] = pin
			}
		}
		clear(wanted)
	}
	return nil
}

func (b *Book) getSoon(ctx context.Context, wanted map[string]wire.State) ([]store.Pin, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	return b.Get(ctx, slices.Collect(maps.Keys(wanted)))
}

// putNow leaves it to the store to choose between owners. Get then gives the one that it chose.
func (b *Book) putNow(ctx context.Context, pins []store.Pin) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return b.store.PutPins(ctx, pins, time.Now())
}

package pins

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Caller is who names state, or is issued it.
type Caller struct {
	// Tenant is nil when callers are not told apart.
	Tenant *config.Tenant
	Config *config.Resolved
}

func (c Caller) workspace() string {
	if c.Tenant == nil {
		return ""
	}
	return c.Tenant.Workspace
}

// owns also knows a tenant's own name, under which its pins were stored before it joined a workspace.
func (c Caller) owns(pin store.Pin) bool {
	earlier := c.Config.Tenants[pin.Owner]
	return pin.Owner == c.workspace() || earlier != nil && earlier.Workspace == c.workspace()
}

func (c Caller) hasRivals() bool {
	for _, tenant := range c.Config.Tenants {
		if tenant.Workspace != c.workspace() {
			return true
		}
	}
	return false
}

func (c Caller) newPin(state wire.State, target string) store.Pin {
	return store.Pin{Key: c.key(state), Owner: c.workspace(), Target: target, Expires: time.Now().Add(c.Config.PinTTL)}
}

// key is part of the store's format. That of an id is the same for all callers, so that another's is recognised.
func (c Caller) key(state wire.State) string {
	switch state.Kind {
	case wire.StateResponse:
		return "response:" + state.Key
	case wire.StateConversation:
		return "conversation:" + state.Key
	case wire.StateMessage:
		return "message:" + state.Key
	case wire.StateSigned:
		return "signed:" + c.workspace() + ":" + state.Key
	}
	return "item::" + state.Key
}

// tenantKeys lists where else the store may have the state: the first release kept items and reasoning by tenant.
func (c Caller) tenantKeys(state wire.State) []string {
	var keys []string
	switch {
	case c.Tenant == nil:
	case state.Kind == wire.StateOther:
		for name := range c.Config.Tenants {
			keys = append(keys, "item:"+name+":"+state.Key)
		}
	case state.Kind == wire.StateSigned && c.Tenant.Name != c.workspace():
		keys = append(keys, "signed:"+c.Tenant.Name+":"+state.Key)
	}
	return keys
}

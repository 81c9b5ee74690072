package admission

import (
	"fmt"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// Load is this instance's use of one configured capacity.
type Load struct {
	// Model is a configured pattern, or empty for the target's own capacity.
	Target, Model string
	// Wanted is what this instance could use: the requests in flight, those that wait, and
	// recent demand that went elsewhere or was refused for lack of a slot. It may exceed Capacity.
	Capacity, InFlight, Wanted int
}

// Cooldown is a pause that a target asked for.
type Cooldown struct {
	// Pattern is the target's configured pattern, and Model the name that it was sent.
	Target, Pattern, Model string
	Until                  time.Time
}

// Loads lists every configured capacity, so that a fleet can divide each by demand.
func (r *Router) Loads(now time.Time) (loads []Load) {
	r.lock()
	defer r.unlock()
	for _, t := range r.targets {
		if t.Capacity > 0 {
			loads = append(loads, Load{t.Name, "", t.Capacity, t.slots.InFlight(), t.slots.Wanted(now)})
		}
		for _, model := range t.Models {
			if model.Capacity > 0 {
				slots := &t.pools[model.Pattern].slots
				loads = append(loads, Load{t.Name, model.Pattern, model.Capacity, slots.InFlight(), slots.Wanted(now)})
			}
		}
	}
	return loads
}

// Share limits this instance to so many slots of a capacity, named as in a Load, until the
// given time. Afterwards it may use the whole capacity again. An unknown name is ignored.
func (r *Router) Share(target, model string, slots int, until, now time.Time) {
	r.lock()
	defer r.unlock()
	t := r.target(target)
	if t == nil {
		return
	}
	if model == "" {
		t.slots.Share(slots, until)
	} else if p := t.pools[model]; p != nil {
		p.slots.Share(slots, until)
	}
	for granted := true; granted; {
		granted = r.ledger.offerSlot(t.server, now)
	}
}

// ReportCooldown applies a cooldown that another instance was given. A last resort may still try the target.
func (r *Router) ReportCooldown(c Cooldown, now time.Time) {
	r.lock()
	defer r.unlock()
	t, key := r.target(c.Target), limit.Key{Model: c.Model}
	if t == nil || t.Passthrough || !c.Until.After(now) {
		return
	}
	if p := t.pools[c.Pattern]; p != nil && p.quotas.Adopt(key, c.Until, now) {
		left := stats.Round(p.quotas.Cooldown(key).Until.Sub(now))
		r.decide(Decision{At: now, Target: t.Name, Model: c.Pattern, Kind: "cooldown", Gate: GateReadiness, Reason: fmt.Sprintf("it asked another instance for a pause: out for %s", left)})
	}
}

// Drain stops or resumes new attempts at the target of this name, in every
// router of the ledger, for as long as one has such a target. Running attempts and probes go on.
func (r *Router) Drain(target string, drained bool, now time.Time) {
	r.lock()
	defer r.unlock()
	t := r.target(target)
	if t == nil || *t.drained == drained {
		return
	}
	*t.drained = drained
	if drained {
		r.decide(Decision{At: now, Target: target, Kind: "drained", Gate: GatePolicy, Reason: "an operator drained it"})
	} else {
		r.decide(Decision{At: now, Target: target, Kind: "undrained", Reason: "an operator ended its drain"})
	}
	for waiter := range r.ledger.waiters.All() {
		waiter.wake()
	}
}

package admission

import (
	"cmp"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
)

// Decision records one change of state.
type Decision struct {
	At time.Time
	// Kind is a State that the target entered, or one of "cooldown", "held",
	// "limited", "shifted", "checked", "drained" and "undrained".
	Kind string
	// Model is the configured pattern. Class is empty when all classes are affected.
	Target, Model, Class string
	// Gate is the gate that failed, if one did.
	Gate Gate
	// Reason is a sentence with the numbers. It holds no text from a client or provider.
	Reason string
	// From is the target that traffic left in a shift.
	From string
	// Predicted is the tail that admitted a fallback, and Measured the one that it then showed.
	// In an exclusion for lateness, Measured is the last time that broke Threshold;
	// for an attempt with no answer yet, that is its wait so far.
	Predicted, Measured, Threshold time.Duration
	// Objective is the one that these times concern, as it is configured.
	Objective string
}

// Listener hears a router's news, with no lock held. Either function may be nil.
type Listener struct {
	OnDecision func(Decision)
	// OnCooldown hears of each pause that a target asks of this instance, unless it binds only one caller's key or tier.
	OnCooldown func(Cooldown)
}

// Router applies one policy to a ledger.
type Router struct {
	ledger      *Ledger
	listener    Listener
	localRegion string
	classes     []*class
	targets     []*target
	// patterns and wildcards, which lists the longest first, do not change once bound.
	patterns  map[string]*routeSet
	wildcards []string
	// named holds, for each wildcard, the models that have routes of their own.
	named  map[string]map[string]*routeSet
	large  bool
	holds  holds
	closed bool
}

// target is a Target with its state.
type target struct {
	*Target
	*server
	drained *bool
	// region is the target's own, or else the local one.
	region string
	remote bool
	seed   uint64
	// pools has one for each of its models, by pattern, whether or not a route to it is bound.
	pools map[string]*pool
	// backends holds its entry in every route.
	backends []*backend
}

// Bind applies a policy. It changes no evidence, so a policy that is bound and
// then rejected leaves no trace. The policy must not be changed afterwards.
func (l *Ledger) Bind(policy Policy, listener Listener) (*Router, error) {
	if err := policy.check(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &Router{ledger: l, listener: listener, localRegion: policy.LocalRegion, large: policy.Large()}
	r.patterns, r.named = make(map[string]*routeSet), make(map[string]map[string]*routeSet)
	for i := range policy.Classes {
		r.classes = append(r.classes, newClass(&policy.Classes[i]))
	}
	for i := range policy.Targets {
		t := &policy.Targets[i]
		region := cmp.Or(t.Region, r.localRegion)
		r.targets = append(r.targets, &target{
			Target: t, server: l.servers.hold(&r.holds, key{target: t.Name, address: t.Address}), drained: l.drains.hold(&r.holds, key{target: t.Name}),
			region: region, remote: r.localRegion != "" && region != r.localRegion, seed: xxhash.Sum64String(t.Name),
		})
	}
	for _, t := range r.targets {
		t.pools = make(map[string]*pool, len(t.Models))
		for _, model := range t.Models {
			t.pools[model.Pattern] = l.pools.hold(&r.holds, key{target: t.Name, address: t.Address, pattern: model.Pattern, model: model.Upstream})
		}
	}
	for _, t := range r.targets {
		for _, model := range t.Models {
			r.bindPattern(model.Pattern)
		}
	}
	slices.SortStableFunc(r.wildcards, func(a, b string) int { return len(b) - len(a) })
	r.inheritRoutes()
	return r, nil
}

func (r *Router) bindPattern(pattern string) {
	if r.patterns[pattern] != nil {
		return
	}
	if isWildcard(pattern) {
		r.wildcards, r.named[pattern] = append(r.wildcards, pattern), make(map[string]*routeSet)
	}
	r.patterns[pattern] = r.newSet(pattern, pattern)
}

// target is nil for an unknown name.
func (r *Router) target(name string) *target {
	for _, t := range r.targets {
		if t.Name == name {
			return t
		}
	}
	return nil
}

// Close drops the state that no other router holds. Races that have begun still run to their end.
func (r *Router) Close() {
	r.lock()
	defer r.unlock()
	r.holds.release()
	for pattern, set := range r.patterns {
		set.holds.release()
		for _, model := range r.named[pattern] {
			model.holds.release()
		}
	}
	r.closed = true
}

func (r *Router) lock() { r.ledger.mu.Lock() }

// unlock also delivers the news gathered under the lock.
func (r *Router) unlock() {
	decisions, cooldowns := r.ledger.decisions, r.ledger.cooldowns
	r.ledger.decisions, r.ledger.cooldowns = nil, nil
	r.ledger.mu.Unlock()
	deliver(decisions, r.listener.OnDecision)
	deliver(cooldowns, r.listener.OnCooldown)
}

func deliver[T any](news []T, to func(T)) {
	for i := 0; to != nil && i < len(news); i++ {
		to(news[i])
	}
}

func (r *Router) decide(d Decision) { r.ledger.decisions = append(r.ledger.decisions, d) }

// decide records a decision about the backend's model, for all classes unless it names one.
func (b *backend) decide(d Decision, now time.Time) {
	d.At, d.Target, d.Model = now, b.target.Name, b.model.Pattern
	if b.route.name != b.route.pattern && d.Class != "" {
		d.Reason += " (for one model under the pattern)"
	}
	b.route.router.decide(d)
}

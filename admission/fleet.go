package admission

import (
	"cmp"
	"fmt"
	"math"
	"time"
)

// unlimited is the number of slots where no capacity is configured.
const unlimited = math.MaxInt

// pool counts the use of one capacity: a target's own, or that of one of its models.
type pool struct {
	inFlight, waiters int
	// share is what the fleet leaves to this instance until sharedUntil.
	share       int
	sharedUntil time.Time
	// missed meters the slots that requests would have held, had there been room.
	missed meter
}

// slots is how much of a configured capacity this instance may use.
func (p *pool) slots(capacity int, now time.Time) int {
	switch {
	case capacity == 0:
		return unlimited
	case now.Before(p.sharedUntil):
		return min(capacity, p.share)
	}
	return capacity
}

func (p *pool) load(target, model string, capacity int, now time.Time) Load {
	missed := int(math.Round(p.missed.perSecond(now)))
	if within(p.missed.at, now, meterMemory) {
		missed = max(missed, 1)
	}
	return Load{Target: target, Model: model, Capacity: capacity, InFlight: p.inFlight, Wanted: p.inFlight + p.waiters + missed}
}

// Load is this instance's use of one configured capacity.
type Load struct {
	// Model is a configured pattern, or empty for the target's own capacity.
	Target, Model string
	// Wanted is what this instance could use: the requests in flight, those that wait, and
	// recent demand that went elsewhere or was refused for lack of a slot. It may exceed Capacity.
	Capacity, InFlight, Wanted int
}

// Loads lists every configured capacity, so that a fleet can divide each by demand.
func (r *Router) Loads(now time.Time) (loads []Load) {
	r.lock()
	defer r.unlock()
	for i := range r.policy.Targets {
		s := r.sites[r.policy.Targets[i].Name]
		if s.target.Capacity > 0 {
			loads = append(loads, s.node.load(s.target.Name, "", s.target.Capacity, now))
		}
		for _, o := range s.options {
			if o.model.Capacity > 0 && o.route.pattern == o.model.Pattern {
				loads = append(loads, o.deployment.load(s.target.Name, o.model.Pattern, o.model.Capacity, now))
			}
		}
	}
	return loads
}

// Share limits this instance to so many slots of a capacity, named as in a Load,
// until the given time. Afterwards it may use the whole capacity again.
func (r *Router) Share(target, model string, slots int, until, now time.Time) {
	r.lock()
	defer r.unlock()
	s := r.sites[target]
	if s == nil {
		return
	}
	p := &s.node.pool
	if model != "" {
		o := s.optionFor(model)
		if o == nil {
			return
		}
		p = &o.deployment.pool
	}
	p.share, p.sharedUntil = max(0, slots), until
	for granted := true; granted; {
		granted = r.ledger.offerSlot(s.node, now)
	}
}

// optionFor finds one of the site's own patterns. It returns nil for any other.
func (s *site) optionFor(pattern string) *option {
	for _, o := range s.options {
		if o.model.Pattern == pattern {
			return o
		}
	}
	return nil
}

// noteTurnedAway counts a live request, once, at the targets that it would have
// preferred to the chosen one and that had no slot. chosen is nil if it found none.
func (r *Race) noteTurnedAway(standings []standing, chosen *standing, now time.Time) {
	if r.missed || r.request.Background {
		return
	}
	var peers []*option
	// Only one of several equally placed targets would have had it.
	spread := func() {
		for _, o := range peers {
			o.noteMissed(cmp.Or(r.flow.duration, time.Second).Seconds()/float64(len(peers)), now)
			r.missed = true
		}
		peers = peers[:0]
	}
	for i := range standings {
		s := &standings[i]
		if !s.capacity.refuses() || !s.fit() || s.tried != nil || chosen != nil && !r.prefers(s.option, chosen.option) {
			continue
		}
		if len(peers) > 0 && peers[0].rank != s.rank {
			spread()
		}
		peers = append(peers, s.option)
	}
	spread()
}

func (o *option) noteMissed(slotSeconds float64, now time.Time) {
	o.node.missed.add(slotSeconds, now)
	o.deployment.missed.add(slotSeconds, now)
}

// Cooldown is a pause that a target asked for.
type Cooldown struct {
	// Pattern is the target's configured pattern, and Model the name that it was sent.
	Target, Pattern, Model string
	Until                  time.Time
}

// ReportCooldown applies a cooldown that another instance was given. Repeating
// a report changes nothing, and a last resort may still try the target.
func (r *Router) ReportCooldown(c Cooldown, now time.Time) {
	r.lock()
	defer r.unlock()
	s := r.sites[c.Target]
	if s == nil || s.target.Passthrough || !c.Until.After(now) {
		return
	}
	o := s.optionFor(c.Pattern)
	if o == nil {
		return
	}
	q, kept := o.deployment.quotas.claim(quotaKey{model: c.Model}, now)
	if !kept || !c.Until.After(q.sharedUntil) {
		return
	}
	// The other instance's clock may be wrong.
	until := earliest(c.Until, now.Add(holdTime))
	if q.sharedUntil = c.Until; !q.cooling(now) {
		q.coolingSince, q.coolsUntil, q.firm, q.held = now, until, false, false
		reason := fmt.Sprintf("it asked another instance for a pause: out for %s", round(until.Sub(now)))
		r.decide(o, Decision{Kind: "cooldown", Gate: GateReadiness, Reason: reason}, now)
	} else if until.After(q.coolsUntil) {
		q.coolsUntil = until
	}
}

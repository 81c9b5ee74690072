package admission

import (
	"cmp"
	"fmt"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/breaker"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// State is where a target stands for one model and class.
type State string

// The states, in the order that a target goes through them.
const (
	Admitted   State = "admitted"
	Excluded   State = "excluded"
	Recovering State = "recovering"
)

// timing is one observation held against an objective.
type timing struct {
	objective     *objective
	took, allowed time.Duration
	// beaten says that a backup answered first, and projected that took is what an answer under way is heading for.
	beaten, projected bool
}

func (t timing) late() bool { return t.beaten || t.took > t.allowed }

func (t timing) share() float64 { return float64(t.took) / float64(t.allowed) }

// observe gives the breaker one observation, with its timing if it has one.
func (b *backend) observe(check breaker.Check, bad bool, t timing, now time.Time) {
	b.endRamp(now)
	why := b.breaker.Observe(check, bad, b.route.class.hysteresis, now)
	if why == "" {
		return
	}
	d := Decision{Gate: GateTail, Reason: why}
	switch {
	case t.objective == nil:
		d.Gate, d.Reason = GateReadiness, why+b.deployment.failures.String()
		b.breaker.Reword(d.Reason)
	case t.beaten:
		d.Objective, d.Reason = t.objective.String(), why+"; the last still had no answer when its backup had one"
	default:
		form := "; the last took at least %s, against %s"
		if t.projected {
			form = "; the last was heading for %s, against %s"
		}
		d.Objective, d.Measured, d.Threshold = t.objective.String(), t.took, t.allowed
		d.Reason += fmt.Sprintf(form, stats.Round(t.took), stats.Round(t.allowed))
	}
	b.exclude(d, now)
}

// exclude follows every exclusion by the breaker: it makes it known, and strands the attempts that wait at the target.
func (b *backend) exclude(d Decision, now time.Time) {
	d.Kind, d.Class = string(Excluded), b.route.class.Name
	b.decide(d, now)
	b.forget()
	b.target.jobs.Restart()
	b.deployment.learned.Doubt(now)
	for e := b.deployment.waiting.Front(); e != nil; e = e.Next() {
		if a := e.Value.(*Attempt); a.backend.health == b.health {
			a.stranded = true
			a.race.wake()
		}
	}
}

// succeed counts a whole answer, which used a share of its objectives, towards an excluded target's return.
func (b *backend) succeed(share float64, now time.Time) {
	if why := b.breaker.Succeed(share, b.route.class.hysteresis, now); why != "" {
		b.forget()
		b.announce(Recovering, why, now)
	}
}

func (b *backend) endRamp(now time.Time) {
	if at, ended := b.breaker.EndRamp(b.route.class.hysteresis, now); ended {
		b.announce(Admitted, "the ramp is complete", at)
	}
}

func (b *backend) admitEarly(now time.Time) {
	if b.breaker.Excluded() {
		b.forget()
	}
	b.breaker.Admit(now)
	b.announce(Admitted, "it has recovered, and no other target has room", now)
}

func (b *backend) announce(state State, why string, now time.Time) {
	b.decide(Decision{Kind: string(state), Class: b.route.class.Name, Reason: why}, now)
}

func (b *backend) forget() {
	b.measured, b.carriedAt, b.deployment.overdueRun = measured{}, time.Time{}, 0
}

func (b *backend) breakerStatus(now time.Time) breaker.Status {
	return b.breaker.Status(b.route.class.hysteresis, now)
}

// troubled reports signs that the target is not at its normal speed.
func (b *backend) troubled() bool {
	for _, o := range [...]*objective{b.route.class.tightest[firstToken], b.route.class.plain, b.route.class.tightest[tokenGap]} {
		if o != nil && b.breaker.Troubled(o.misses) {
			return true
		}
	}
	return b.beaten || b.deployment.overdueRun >= stallRun || b.deployment.liveness.Suspect() || b.breaker.Excluded()
}

// upstreamName is the target's name for the model that a client asked for.
func (b *backend) upstreamName(requested string) string { return cmp.Or(b.model.Upstream, requested) }

// usableSlots is the lower of the two configured capacities, as far as this instance may use them.
func (b *backend) usableSlots(now time.Time) int {
	return min(b.target.slots.Usable(b.target.Capacity, now), b.slots.Usable(b.model.Capacity, now))
}

// freeSlots gives what is left of the target's capacity and of the model's.
func (b *backend) freeSlots(now time.Time) (atTarget, atModel int) {
	return b.target.slots.Usable(b.target.Capacity, now) - b.target.slots.InFlight(), b.slots.Usable(b.model.Capacity, now) - b.slots.InFlight()
}

// bothSlots gives the target's slots and the model's, which are taken together.
func (b *backend) bothSlots() [2]*limit.Slots { return [...]*limit.Slots{&b.target.slots, &b.slots} }

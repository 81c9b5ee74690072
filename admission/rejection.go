package admission

import (
	"fmt"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/liveness"
)

// Blame says whose fault a rejection is.
type Blame = liveness.Blame

// The blames.
const (
	Undecided = liveness.Undecided
	OnRequest = liveness.OnRequest
	OnTarget  = liveness.OnTarget
)

// Question asks whose fault it is that the target rejected the attempt in unknown words, of which wording is a hash.
// While that is Undecided, ask again shortly: a probe is on its way, and the request goes nowhere else meanwhile.
// Then finish the attempt as Rejected or as Failed. A target that is at fault is held out.
func (a *Attempt) Question(wording uint64, now time.Time) Blame {
	defer a.lock().unlock()
	b, d := a.backend, a.backend.deployment
	if a.rejection == nil {
		// With nowhere else to go, the caller gets the rejection whoever is at fault.
		if a.race == nil || a.race.q.Untimed || a.result != "" || !a.race.q.Recourse && !a.hasElsewhere(now) {
			return OnRequest
		}
		a.rejection = &liveness.Rejection{Subject: a.subject(), SentAt: a.startedAt, Wording: wording, Caller: a.race.q.Caller}
		d.rejections.Add(*a.rejection)
	}
	key := limit.Key{Model: a.quota.Model, Credential: a.quota.Credential}
	// The attempt's own slot is free at the target, whatever the ledger says.
	canProbe := b.canProbe(1, now) && now.Sub(a.startedAt) < longestProbeTimeout
	blame := d.rejections.Blame(*a.rejection, canProbe, now)
	if cooldown := b.quotas.Cooldown(key); blame == Undecided && cooldown.Held && cooldown.Running(now) {
		blame = OnTarget
	}
	// A route that it has never served says nothing of the others.
	if blame != OnTarget || !d.mayServe(a.api) {
		return blame
	}
	if began, _ := b.quotas.Pause(key, limit.Cooldown{Until: now.Add(limit.LongestPause), Held: true}, now); began && key.Credential == 0 {
		b.decide(Decision{Kind: "held", Gate: GateReadiness, Reason: fmt.Sprintf("it rejects every request: out for %s", limit.LongestPause)}, now)
	}
	return OnTarget
}

func (a *Attempt) subject() liveness.Subject { return liveness.Subject{Model: a.Model(), API: a.api} }

// questioned returns an attempt whose rejection awaits a probe, or nil.
func (d *deployment) questioned() *Attempt {
	for e := d.running.Back(); e != nil && d.rejections.Pending(); e = e.Prev() {
		if a := e.Value.(*Attempt); a.rejection != nil {
			return a
		}
	}
	return nil
}

// canProbe reports whether a probe on demand could tell anything, given so many slots beyond the free ones.
func (b *backend) canProbe(spare int, now time.Time) bool {
	p := &b.deployment.probing
	cooldown := b.quotas.Cooldown(limit.Key{Model: b.upstreamName(b.route.traffic.model)})
	return b.target.probed() && !p.useless && (!cooldown.Running(now) || cooldown.Held) && (p.unanswered > 0 || min(b.freeSlots(now))+spare > 0 && b.affordsProbe(now))
}

// settleDoubts takes the end of a probe.
func (a *Attempt) settleDoubts(outcome Outcome) {
	d, p := a.backend.deployment, &a.backend.deployment.probing
	switch {
	case a.answered():
		p.passed, p.useless = true, false
	case a.result == Cancelled, a.result == RateLimited:
		d.liveness.ProbeDeclined()
	case a.result == Empty || a.result.blamesTarget():
		d.rejections.ProbeRefused(a.subject(), a.startedAt)
	default:
		d.liveness.ProbeDeclined()
		// A target that has served requests, and never the probe, dislikes the probe.
		p.useless = !outcome.Unexplained || !p.passed && !d.servedAt.IsZero()
		if !p.useless {
			d.rejections.ProbeRefused(a.subject(), a.startedAt)
		}
	}
}

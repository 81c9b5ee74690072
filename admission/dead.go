package admission

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/liveness"
)

const (
	// unlimitedOutput stands for the length of an answer with no limit: a minute's work for a slow server.
	unlimitedOutput = 1200
	// lastHope is how long an answer that cannot be rescued waits for a dead target to wake. Its caller hears within 30 s.
	lastHope = 27 * time.Second
)

// OnAbandon gives the way to end the attempt's call once its target is known to be dead; the attempt is
// then finished as timed out. The function runs under the ledger's lock, so it must only signal.
func (a *Attempt) OnAbandon(abandon func()) { a.abandon.Store(&abandon) }

// unseenWork is the most that the target may have to do, in tokens of output, before the attempt shows anything.
func (a *Attempt) unseenWork() int {
	if a.streamed && a.race.q.kind().effort < longEffort {
		return work(a.promptTokens, 0)
	}
	return work(a.promptTokens, cmp.Or(a.race.q.MaxOutput, unlimitedOutput))
}

// silentSince is zero unless the attempt waits for its target.
func (a *Attempt) silentSince() time.Time {
	since := a.progress.Read().SilentSince
	switch {
	case a.rejection != nil, a.answered() && !a.streamed:
		return time.Time{}
	case !a.answered() && !since.IsZero() && since.Before(a.clockStart()):
		return a.clockStart()
	}
	return since
}

// calls lists the attempts whose silence says something of the deployment.
func (d *deployment) calls(yield func(liveness.Call) bool) {
	for e := d.running.Front(); e != nil; e = e.Next() {
		a := e.Value.(*Attempt)
		if a.race == nil || a.race.q.Untimed || a.hung && !a.answered() {
			continue
		}
		call := liveness.Call{SilentSince: a.silentSince(), AdvancedAt: a.progress.Read().AdvancedAt, Answering: a.answered(), Work: a.unseenWork(), MayThink: a.streamed}
		if !yield(call) {
			return
		}
	}
}

// reviewLiveness finds out whether the deployment is dead, and moves what waits on it. A dead one counts as
// stalled at once. It is excluded only once its silence is too long to be slowness.
func (b *backend) reviewLiveness(now time.Time) {
	d, t := b.deployment, b.target
	if d.running.Len() == 0 && !d.liveness.Dead() {
		return
	}
	wasSuspect, wasDead := d.liveness.Suspect(), d.liveness.Dead()
	hangs := d.liveness.Review(d.calls, liveness.Circumstances{CanProbe: b.canProbe(0, now), OthersAt: t.aliveAt, OnTrial: b.onTrial(now)}, now)
	if alive := d.liveness.AliveAt(); alive.After(t.aliveAt) {
		t.aliveAt = alive
	}
	if d.liveness.Suspect() && !wasSuspect || d.liveness.Dead() && !wasDead {
		for e := d.running.Front(); e != nil; e = e.Next() {
			if a := e.Value.(*Attempt); a.waits {
				a.race.wake() // it may now have a backup
			}
		}
	}
	if hangs != "" {
		b.trip(hangs, now)
	} else if d.liveness.LongDead(now) {
		b.trip(d.liveness.Death(), now)
	}
	for e := d.running.Front(); e != nil && (hangs != "" || d.liveness.Dead()); e = e.Next() {
		a := e.Value.(*Attempt)
		a.hung = a.hung || hangs != ""
		if a.race != nil && a.abandon.Load() != nil && a.hopeless(now) {
			// Its wait for a slot elsewhere begins now.
			a.race.q.Received = now
			(*a.abandon.Swap(nil))()
		}
	}
}

// onTrial reports that the deployment's calls are the first since it failed.
func (b *backend) onTrial(now time.Time) bool {
	return slices.ContainsFunc(b.siblings, func(s *backend) bool {
		status := s.breakerStatus(now)
		return s.inFlight > 0 && !status.Slow && (status.Excluded || status.Recovering && !status.Confirmed)
	})
}

// trip excludes the deployment from every class.
func (b *backend) trip(why string, now time.Time) {
	for _, s := range b.siblings {
		if s.breaker.Trip(why, s.route.class.hysteresis, now) {
			s.exclude(Decision{Gate: GateReadiness, Reason: why}, now)
			// What piled up there was no crowd.
			b.deployment.learned.Drop()
		}
	}
}

// hopeless reports that an attempt at a target that is dead, or hangs, is better ended than waited for.
func (a *Attempt) hopeless(now time.Time) bool {
	since, q, detector := a.silentSince(), &a.race.q, &a.backend.deployment.liveness
	switch silent := now.Sub(since); {
	case since.IsZero(), silent < detector.Doubt() && !a.answered(), q.NoBackup && silent < lastHope:
		return false
	case a.answered():
		return detector.Dead() && (silent >= lastHope || a.progress.Read().Rescuable && a.hasElsewhere(now))
	case silent >= liveness.LongSilence:
		return q.Recourse || a.hasElsewhere(now)
	}
	// Until then a backup does as well, and loses nothing if the target wakes.
	return !q.mayBackUp() && len(q.attempts) == 1 && a.hasElsewhere(now)
}

// hasElsewhere reports whether another target runs the request, or could take it, should this attempt fail.
func (a *Attempt) hasElsewhere(now time.Time) bool {
	q := &a.race.q
	if slices.ContainsFunc(q.attempts, func(other *Attempt) bool { return other.waits && !other.stranded && other != a }) {
		return true
	}
	all, _ := q.candidates(now)
	return len(q.attempts) < q.class.MaxAttempts && slices.ContainsFunc(all, func(c candidate) bool {
		allowed := c.policy == pass || c.policy == useOn && c.config.UseOn&OnFailure != 0
		return allowed && (c.tried == nil || c.tried.result == Cancelled && a.answered()) && !c.broken() && !c.dead && !c.slotless()
	})
}

// observeLife takes an attempt's first output.
func (a *Attempt) observeLife(now time.Time) {
	d := a.backend.deployment
	switch {
	case a.race == nil:
		d.liveness.ProbeAnswered(a.firstTokenTime(), now)
	case a.race.q.Untimed:
		return
	default:
		d.liveness.Answered(a.unseenWork(), d.running.Len()-1, now)
	}
	d.rejections.Accepted(a.subject(), a.startedAt)
	a.backend.target.aliveAt = now
}

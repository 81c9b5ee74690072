package replica

import (
	"cmp"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/liveness"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// probeTimeout is how long a loaded model has to begin a probe's answer.
const probeTimeout = 30 * time.Second

// Probe is a small request that is to be sent to one replica.
type Probe struct {
	*Call
	Sample
	Timeout time.Duration
}

// Review finds replicas that are dead, and abandons the calls that are better moved. It returns the probes
// to send, and the changes since the last review. It is to be called many times a second.
func (s *Set) Review(now time.Time) (probes []Probe, changes []Change) {
	l := s.ledger
	defer s.lock().Unlock()
	// A replica that has left the list may still hold calls, and it often left because it died.
	for _, r := range l.servers {
		s.reviewLiveness(r, now)
	}
	l.forgetUnused()
	for _, r := range s.members {
		if !s.canProbe() && r.aside() && s.mayReturn(r, now) {
			s.bringBack(r, "it has waited, and no probe may be sent", now)
		}
		if s.wantsProbe(r, now) && r.detector.Demand(now) {
			c := s.newCall(r, l.sample.Model, now)
			r.probing, r.probedAt = true, now
			r.detector.ProbeSent(c.clockStart)
			probes = append(probes, Probe{c, l.sample, probeTimeout + c.clockStart.Sub(now)})
		}
	}
	changes, l.changes = l.changes, nil
	return probes, changes
}

func (s *Set) canProbe() bool { return s.rules.ProbeInterval > 0 && s.ledger.sample != Sample{} }

func (s *Set) wantsProbe(r *server, now time.Time) bool {
	switch {
	case !s.canProbe() || r.probing || len(s.members) == 1:
		return false
	case r.aside():
		return s.mayReturn(r, now) || r.detector.WantsProbe(now)
	case s.standing(r, now) != trusted || r.detector.WantsProbe(now):
		return true
	}
	// The first probe shows how long one takes, which bounds the wait for those that matter.
	idle := !stats.Within(r.probedAt, now, s.rules.ProbeInterval) && !stats.Within(r.detector.AliveAt(), now, s.rules.ProbeInterval)
	return !s.rules.ProbeOnlySuspect && (idle || r.probedAt.IsZero())
}

func (s *Set) observeProbe(c *Call, now time.Time) {
	r := c.server
	r.probing = false
	// A server that is finishing its last calls refuses connections, and is silent if none of them is streamed.
	if c.result != TimedOut && (c.result != Unreachable || !r.streams()) {
		r.detector.ProbeDeclined()
	}
	switch c.result {
	case Cancelled:
	case Completed, Declined, Missing:
		r.doubtedAt = time.Time{}
		if r.aside() && c.startedAt.After(r.asideAt) && s.mayReturn(r, now) {
			s.bringBack(r, "it answers a probe", now)
		}
	case TimedOut:
		// A probe that queues behind a full server proves nothing.
		if r.calls.Len() == 0 && r.detector.AliveAt().Before(c.startedAt) {
			s.setAside(r, "it does not answer a probe", true, now)
		}
	default:
		s.strike(r, c.result, now)
	}
}

func (s *Set) reviewLiveness(r *server, now time.Time) {
	canProbe := s.canProbe() && r.listed > 0
	hangs := r.detector.Review(r.timedCalls, liveness.Circumstances{CanProbe: canProbe}, now)
	if hangs == "" && !r.detector.Dead() && !r.lost(now) {
		return
	}
	if why := cmp.Or(hangs, r.detector.Death()); why != "" && r.listed > 0 {
		s.setAside(r, why, true, now)
	}
	for e := r.calls.Front(); e != nil; e = e.Next() {
		if c := e.Value.(*Call); c.abandon != nil && c.hopeless(hangs == "", now) {
			c.abandon()
			c.abandon = nil
		}
	}
}

// lost reports that a replica has left the list and gone silent. It gets no probe, since its address may be another's by now.
func (r *server) lost(now time.Time) bool {
	return r.listed == 0 && !stats.Within(r.detector.AliveAt(), now, max(liveness.LongSilence, r.detector.Doubt()))
}

func (r *server) streams() bool {
	for call := range r.timedCalls {
		if call.MayThink {
			return true
		}
	}
	return false
}

func (r *server) timedCalls(yield func(liveness.Call) bool) {
	for e := r.calls.Front(); e != nil; e = e.Next() {
		c := e.Value.(*Call)
		if c.race.request.Untimed {
			continue
		}
		call := liveness.Call{SilentSince: c.silentSince(), AdvancedAt: c.progress.Read().AdvancedAt, Answering: c.answered(), Work: c.unseenWork(), MayThink: c.race.request.Stream}
		if !yield(call) {
			return
		}
	}
}

func (c *Call) answered() bool { return c.race.winner == c }

func (c *Call) unseenWork() int {
	q := &c.race.request
	return liveness.UnseenWork(q.Stream, q.PromptTokens, q.MaxOutput)
}

// silentSince is zero unless the call waits for its replica.
func (c *Call) silentSince() time.Time {
	since := c.progress.Read().SilentSince
	switch {
	case c.answered() && !c.race.request.Stream:
		return time.Time{}
	case !c.answered() && !since.IsZero() && since.Before(c.clockStart):
		return c.clockStart
	}
	return since
}

// hopeless reports that a call at a replica that is dead, or hangs, is better ended than waited for.
// With no sibling to go to, that is for admission to say.
func (c *Call) hopeless(dead bool, now time.Time) bool {
	since, r := c.silentSince(), c.server
	switch silent := now.Sub(since); {
	case since.IsZero() || !c.set.hasSibling(r, now, func(*server) bool { return true }):
		return false
	case c.answered():
		return dead && silent >= r.detector.Doubt() && (silent >= liveness.LastHope || c.progress.Read().Rescuable)
	case r.listed == 0 && !r.detector.Dead() && !c.race.request.Stream:
		return false // a replica that is draining is silent while it works on such a call
	case c.race.request.Untimed && c.race.request.NoBackup:
		return silent >= liveness.LastHope // it would run on after its connection ended
	default:
		return silent >= r.detector.Doubt()
	}
}

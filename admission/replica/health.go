package replica

import (
	"fmt"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/liveness"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// The dwell doubles at most this often for a replica that relapses within relapseWithin of its return.
	mostDoublings, relapseWithin = 3, 5 * time.Minute
	// soundAfter is how long a sibling must have gone without a failure to show that a fault is not the whole target's.
	soundAfter = 30 * time.Second
	// mostChanges bounds those that wait for a review.
	mostChanges = 4 * Most
)

// health is a replica's record of failures.
type health struct {
	// strikes counts the failures in a row, of which the latest was at struckAt.
	strikes  int
	struckAt time.Time
	// doubtedAt is when a call was last overdue while the replica was silent.
	doubtedAt time.Time
	// asideFor is empty while it is in service. hangs says that it went aside for silence, and not for errors.
	asideFor string
	hangs    bool
	asideAt  time.Time
	// relapses counts the times in a row that it went aside soon after its return.
	relapses   int
	returnedAt time.Time
}

// Change is a replica's going aside, or its return.
type Change struct {
	At      time.Time
	Address string
	Aside   bool
	Reason  string
}

func (h *health) aside() bool { return h.asideFor != "" }

// suspect lasts until the replica shows life. Where no probe can ask for that, a live call soon does.
func (s *Set) suspect(r *server, now time.Time) bool {
	doubted := r.doubtedAt.After(r.detector.AliveAt()) && (s.canProbe() || stats.Within(r.doubtedAt, now, liveness.ProbeGap))
	return doubted || r.detector.Suspect() && r.calls.Len() > 0
}

// hasSibling reports whether another replica is trusted and has the quality.
func (s *Set) hasSibling(r *server, now time.Time, quality func(*server) bool) bool {
	return slices.ContainsFunc(s.members, func(other *server) bool { return other != r && s.standing(other, now) == trusted && quality(other) })
}

// outshone reports that a sibling's latest call went well. A fault that all share is the target's, and admission's to judge.
func (s *Set) outshone(r *server, now time.Time) bool {
	return s.hasSibling(r, now, func(other *server) bool { return other.strikes == 0 })
}

func (s *Set) failsAlone(r *server, now time.Time) bool {
	return r.aside() && s.outshone(r, now) || s.hasSibling(r, now, func(other *server) bool { return !stats.Within(other.struckAt, now, soundAfter) })
}

// strike takes a result that counts against the replica.
func (s *Set) strike(r *server, result Result, now time.Time) {
	r.strikes, r.struckAt = r.strikes+1, now
	switch {
	case result == Unreachable:
		s.setAside(r, "it cannot be reached", false, now)
	case r.strikes < s.rules.Enter:
	case result == Failed:
		s.setAside(r, fmt.Sprintf("%d calls in a row failed", r.strikes), false, now)
	default:
		s.setAside(r, fmt.Sprintf("%d calls in a row got no answer in their normal time", r.strikes), true, now)
	}
}

func (s *Set) setAside(r *server, why string, hangs bool, now time.Time) {
	if r.aside() || !s.outshone(r, now) {
		return
	}
	r.relapses++
	if !stats.Within(r.returnedAt, now, relapseWithin) {
		r.relapses = 0
	}
	r.asideFor, r.hangs, r.asideAt, r.strikes, r.struckAt = why, hangs, now, max(1, r.strikes), now
	s.ledger.announce(Change{At: now, Address: r.address, Aside: true, Reason: why})
}

// mayReturn reports that a replica has served its dwell. That is cut short while
// half are aside, as in a rolling restart, since the rest would be overloaded.
func (s *Set) mayReturn(r *server, now time.Time) bool {
	aside := 0
	for _, other := range s.members {
		if other.aside() {
			aside++
		}
	}
	dwell := s.rules.Dwell
	if 2*aside >= len(s.members) {
		dwell = min(dwell, liveness.ProbeGap)
	}
	return now.Sub(r.asideAt) >= dwell<<min(r.relapses, mostDoublings)
}

func (s *Set) bringBack(r *server, why string, now time.Time) {
	r.health = health{struckAt: r.struckAt, relapses: r.relapses, returnedAt: now}
	r.rampedAt = now
	if r.detector.Dead() {
		r.detector = liveness.Detector{}
	}
	s.ledger.announce(Change{At: now, Address: r.address, Reason: why})
}

func (l *Ledger) announce(change Change) {
	if len(l.changes) < mostChanges {
		l.changes = append(l.changes, change)
	}
}

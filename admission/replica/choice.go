package replica

import (
	"math"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// A replica is clearly busier than the rest above balance times its share of the calls, plus slack.
	balance, slack = 1.25, 1
	// firstWeight is the part of a full share with which a ramp begins.
	firstWeight = 0.1
)

// standing ranks replicas by how far they can be relied on. The lowest that is on offer is used.
type standing int

const (
	trusted standing = iota
	// failing is aside for its errors, which cost a call little time.
	failing
	// silent may keep a call waiting.
	silent
	hung
)

func (s *Set) standing(r *server, now time.Time) standing {
	switch quiet := r.detector.Dead() || s.suspect(r, now); {
	case r.aside() && (r.hangs || quiet):
		return hung
	case r.aside():
		return failing
	case quiet:
		return silent
	}
	return trusted
}

func (s *Set) weight(r *server, now time.Time) float64 {
	if !stats.Within(r.rampedAt, now, s.rules.Ramp) {
		return 1
	}
	return max(firstWeight, float64(now.Sub(r.rampedAt))/float64(s.rules.Ramp))
}

func (r *server) load(now time.Time) float64 {
	return float64(r.calls.Len() + r.gauge.current(now).others)
}

// offer is the replicas of one standing that may take a call.
type offer struct {
	servers      []*server
	standing     standing
	load, weight float64
	// room says that one of them has no queue.
	room bool
}

// bestOffer appends to into, and is empty if every replica is tried or worse than worst.
func (s *Set) bestOffer(into []*server, tried func(*server) bool, worst standing, now time.Time) offer {
	o := offer{servers: into, standing: worst}
	for _, r := range s.members {
		standing := s.standing(r, now)
		if standing > o.standing || tried(r) {
			continue
		}
		if standing < o.standing {
			o = offer{servers: into, standing: standing}
		}
		o.servers, o.load, o.weight = append(o.servers, r), o.load+r.load(now), o.weight+s.weight(r, now)
		o.room = o.room || r.gauge.current(now).waiting == 0
	}
	return o
}

// choose gives a conversation the replica that it had last, unless that is clearly busier than the rest. One that is
// new here goes by rendezvous hashing, on which instances agree without talking. It may have no cache to lose, so it moves more readily.
func (s *Set) choose(conversation uint64, o *offer, now time.Time) *server {
	var home, hashed, idlest *server
	homeHash, bestScore, leastLoad := s.ledger.homes.find(conversation), 0.0, math.Inf(1)
	for _, r := range o.servers {
		if o.room && r.gauge.current(now).waiting > 0 {
			continue
		}
		if r.hash == homeHash {
			home = r
		}
		weight, draw := s.weight(r, now), stats.UnitHash(conversation, r.hash)
		if score := -weight / math.Log(draw); score > bestScore {
			hashed, bestScore = r, score
		}
		// The draw breaks ties.
		if load := (r.load(now) + 1 - draw/2) / weight; load < leastLoad {
			idlest, leastLoad = r, load
		}
	}
	switch {
	case home != nil && home.load(now) <= balance*s.share(home, o, now)+slack:
		return home
	case hashed != nil && hashed.load(now) <= s.share(hashed, o, now):
		return hashed
	}
	return idlest
}

// share is the replica's part of the offer's load, were that spread by weight.
func (s *Set) share(r *server, o *offer, now time.Time) float64 {
	return o.load * s.weight(r, now) / o.weight
}

// homesKept is the least number of recent conversations that are remembered. Twice as many are the most.
const homesKept = 1 << 14

// homes remembers the hash of the replica that last answered each conversation.
type homes struct{ recent, older map[uint64]uint64 }

func (h *homes) find(conversation uint64) uint64 {
	if home, found := h.recent[conversation]; found {
		return home
	}
	return h.older[conversation]
}

func (h *homes) keep(conversation, home uint64) {
	if h.recent == nil || len(h.recent) == homesKept {
		h.older, h.recent = h.recent, make(map[uint64]uint64)
	}
	h.recent[conversation] = home
}

package admission

import (
	"math"
	"time"
)

// A remote target shares traffic with the best one while its slack is within a
// band of the best, as a share of the objective. The band is wider for one that
// already carries traffic, so that noise does not move conversations.
const (
	newcomerBand = 0.05
	carrierBand  = 0.125
)

// best picks among the standings that pass a test: by placement, then proof,
// then headroom, then the conversation's own order. It returns nil for none.
func (r *Race) best(standings []standing, passes func(*standing) bool) *standing {
	start := 0
	for start < len(standings) && !passes(&standings[start]) {
		start++
	}
	if start == len(standings) {
		return nil
	}
	end := start + 1
	for end < len(standings) && standings[end].rank == standings[start].rank {
		end++
	}
	peers := standings[start:end]
	if len(peers) == 1 {
		return &peers[0]
	}
	anyProven, mostSlack := false, math.Inf(-1)
	for i := range peers {
		if s := &peers[i]; s.proven && passes(s) {
			anyProven, mostSlack = true, max(mostSlack, s.slack)
		}
	}
	var chosen *standing
	lowest := math.Inf(1)
	for i := range peers {
		s := &peers[i]
		band := newcomerBand
		if s.carrying {
			band = carrierBand
		}
		if !passes(s) || anyProven && !s.proven && !s.home && !s.carrying || s.remote && s.proven && s.slack < mostSlack-band {
			continue
		}
		// Weighted rendezvous hashing: a conversation moves only when its own target goes.
		if score := -math.Log(unitHash(r.request.Conversation, s.seed)) / float64(max(s.Weight, 1)); score < lowest {
			chosen, lowest = s, score
		}
	}
	return chosen
}

// returning finds a target that has recovered but is still in its dwell or ramp.
func (r *Race) returning(standings []standing) *standing {
	return r.best(standings, func(s *standing) bool {
		seat := r.seat(s.option)
		back := s.readiness == codeRamping || seat.lane().excluded && seat.recovered() && (s.readiness == "" || s.readiness == codeFailing)
		return back && s.policy == "" && s.tried == nil && s.capacity == ""
	})
}

// overflow places a request that only estimates keep from an admitted target: a
// learned limit, a queue or a suspected stall redirects it but never degrades it.
func (r *Race) overflow(standings []standing, now time.Time) *standing {
	busy := func(s *standing) bool {
		return r.lastResort || (s.readiness == "" || s.readiness == codeStalled) && s.tail == "" && s.failover == ""
	}
	if r.likeliest(standings, busy, now) == nil {
		return nil
	}
	// A target that lacks only its reserve is a better bet than a growing queue.
	return r.likeliest(standings, func(s *standing) bool {
		return busy(s) || s.readiness == "" && s.capacity == "" && (s.tail == "" || s.tail == codeTooSlow) && r.mayFit(s.option, now)
	}, now)
}

// mayFit reports whether a target's measured tail, with no reserve, meets the objective.
func (r *Race) mayFit(o *option, now time.Time) bool {
	m := r.predictMove(o, now)
	return m.proven && m.total()-m.reserve <= r.limit
}

// likeliest finds the untried target most likely to answer soon, among those
// that pass a test, that policy allows and that have a configured slot.
func (r *Race) likeliest(standings []standing, passes func(*standing) bool, now time.Time) *standing {
	var chosen *standing
	var leastDoubt int
	var leastWait time.Duration
	for i := range standings {
		s := &standings[i]
		if s.policy != "" || s.tried != nil || s.capacity.refuses() || r.firmlyCooling(s.option, now) || !passes(s) {
			continue
		}
		doubt, wait := 0, s.deployment.expectedWait(now)
		switch {
		case s.readiness == codeFailing, s.readiness == codeDependency, s.readiness == codeCooling:
			doubt = 2
		case s.capacity == codeRateLimit:
			doubt = 1
		}
		if s.cold(now) {
			wait += s.ColdStart
		}
		// A worse-placed target must be clearly quicker.
		if chosen == nil || doubt < leastDoubt || doubt == leastDoubt && scale(wait, 1.25) < leastWait {
			chosen, leastDoubt, leastWait = s, doubt, wait
		}
	}
	return chosen
}

func (r *Race) firmlyCooling(o *option, now time.Time) bool {
	q := r.quota(o)
	return q.cooling(now) && q.firm
}

// expectedWait grows with the number of attempts still waiting, so that
// overflow is spread and does not bury one target after another.
func (d *deployment) expectedWait(now time.Time) time.Duration {
	wait := max(d.recentWait, time.Millisecond)
	if oldest := d.waiting.Front(); oldest != nil {
		wait = max(wait, now.Sub(oldest.Value.(*Attempt).startedAt))
	}
	return wait * time.Duration(1+d.waiting.Len()) / time.Duration(1+d.inFlight-d.waiting.Len())
}

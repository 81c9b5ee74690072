package admission

import "math"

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
	anyProven, mostSlack, bestHint := false, math.Inf(-1), math.Inf(-1)
	for i := range peers {
		if s := &peers[i]; s.proven && passes(s) {
			anyProven, mostSlack = true, max(mostSlack, s.slack)
		} else if s.hinted && passes(s) {
			bestHint = max(bestHint, s.slack)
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
		if s.hinted && s.slack < bestHint-band && (s.remote || s.slack < 0) {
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

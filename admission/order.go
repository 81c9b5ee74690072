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
func (r *Race) best(standings []standing, test func(*standing) bool) *standing {
	passes := func(s *standing) bool { return test(r.settle(s)) }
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
	// Judging is dear, and usually the few on which the choice rests do pass.
	hoped := r.choose(peers, func(s *standing) bool { return s.unjudged || test(s) })
	for _, s := range [...]*standing{hoped.chosen, hoped.mostSlack, hoped.bestHint} {
		if s != nil && !passes(s) {
			return r.choose(peers, passes).chosen
		}
	}
	return hoped.chosen
}

// choice is one of several equally placed standings, and those against which it was measured.
type choice struct{ chosen, mostSlack, bestHint *standing }

// choose asks the test last, and only of a standing that would lead.
func (r *Race) choose(peers []standing, passes func(*standing) bool) (c choice) {
	mostSlack, bestHint := math.Inf(-1), math.Inf(-1)
	for i := range peers {
		if s := &peers[i]; s.proven && s.slack > mostSlack && passes(s) {
			c.mostSlack, mostSlack = s, s.slack
		} else if s.hinted && s.slack > bestHint && passes(s) {
			c.bestHint, bestHint = s, s.slack
		}
	}
	lowest := math.Inf(1)
	for i := range peers {
		s := &peers[i]
		// 1 - draw is never above the logarithm in the score, and settles most cases without it.
		draw := r.draw(s.site)
		if 1-draw > lowest*s.weight {
			continue
		}
		band, carrying := newcomerBand, r.seat(s.option).carrying(r.router.survey.at)
		if carrying {
			band = carrierBand
		}
		if c.mostSlack != nil && !s.proven && !s.home && !carrying || s.remote && s.proven && s.slack < mostSlack-band {
			continue
		}
		if s.hinted && s.slack < bestHint-band && (s.remote || s.slack < 0) {
			continue
		}
		if score := r.score(s.site); score < lowest && passes(s) {
			c.chosen, lowest = s, score
		}
	}
	return c
}

func (r *Race) draw(s *site) float64 { return unit(mix(r.order ^ s.seed)) }

// score is weighted rendezvous hashing, lowest first: a conversation moves only when its own target goes.
func (r *Race) score(s *site) float64 { return -math.Log(r.draw(s)) / s.weight }

// prefers orders two targets by placement and then by the conversation's own order.
func (r *Race) prefers(a, b *option) bool {
	return a.rank < b.rank || a.rank == b.rank && r.score(a.site) < r.score(b.site)
}

// returning finds a target that has recovered but is still in its dwell or ramp.
func (r *Race) returning(standings []standing) *standing {
	return r.best(standings, func(s *standing) bool {
		seat := r.seat(s.option)
		back := s.readiness == codeRamping || seat.lane().excluded && seat.recovered() && (s.readiness == pass || s.readiness == codeFailing)
		return back && s.policy == pass && s.tried == nil && s.capacity == pass
	})
}

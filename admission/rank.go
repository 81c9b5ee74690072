package admission

import (
	"math"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// A remote target shares traffic with the best one while its slack is within a band of the best, as a share of
	// the objective. The band is wider for one that already carries traffic, so that noise does not move conversations.
	newcomerBand, carrierBand = 0.05, 0.125
	// A worse-placed target takes overflow only if it is clearlyQuicker times as quick.
	clearlyQuicker = 1.25
)

func (c *candidate) available() bool { return c.tried == nil && c.admitted() }

func (c *candidate) firmlyCooling() bool { return c.cooling && c.cooldown.Firm }

// best picks among the candidates that pass a test: by placement, then proof,
// then headroom, then the conversation's own order. It returns nil for none.
func (all candidates) best(q *query, passes func(*candidate) bool) (chosen *candidate) {
	var room [4]*candidate
	peers, mostSlack := room[:0], math.Inf(-1)
	for i := range all {
		c := &all[i]
		if len(peers) > 0 && c.rank != peers[0].rank {
			break
		}
		if !passes(c) {
			continue
		}
		peers = append(peers, c)
		if c.fit.proven {
			mostSlack = max(mostSlack, c.fit.slack)
		}
	}
	lowest := math.Inf(1)
	for _, c := range peers {
		band := newcomerBand
		if c.carrying {
			band = carrierBand
		}
		outproved := !c.fit.proven && !math.IsInf(mostSlack, -1) && !c.home && !c.carrying
		if outproved || c.fit.proven && c.target.remote && c.fit.slack < mostSlack-band {
			continue
		}
		if score := q.score(c); score < lowest {
			chosen, lowest = c, score
		}
	}
	return chosen
}

// score is weighted rendezvous hashing, lowest first: a conversation moves only when its own target goes.
func (q *query) score(c *candidate) float64 {
	return -math.Log(stats.UnitHash(q.Conversation, c.target.seed)) / float64(max(c.config.Weight, 1))
}

// returning finds a target that has recovered but is still in its dwell or ramp.
func (all candidates) returning(q *query) *candidate {
	return all.best(q, func(c *candidate) bool {
		back := c.readiness == ramping || c.status.Recovered && (c.readiness == pass || c.readiness == failing)
		return back && c.policy == pass && c.tried == nil && c.capacity == pass
	})
}

// overflow places a request that only estimates keep from an admitted target: a
// learned limit, a queue or a suspected stall redirects it but never degrades it.
func (all candidates) overflow(q *query, now time.Time) *candidate {
	busy := func(c *candidate) bool {
		return q.lastResort || (c.readiness == pass || c.readiness == stalled) && c.tail == pass && c.failover == pass
	}
	least := all.likeliest(q, busy, now)
	if least == nil {
		return nil
	}
	// A target that lacks only its reserve is a better bet than a growing queue,
	// and one that is refused as slow is better than a queue that is already too long.
	hopeless := least.capacity != pass && least.deployment.longestWait(now) > q.patience || least.deployment.silent()
	return all.likeliest(q, func(c *candidate) bool {
		m := q.moveTo(c.backend, now)
		marginal := (c.tail == pass || c.tail == tooSlow) && m.Samples > 0 && m.total()-m.Reserve <= q.patience
		return busy(c) || c.readiness == pass && c.capacity == pass && (marginal || hopeless && c.tail != unproven)
	}, now)
}

// likeliest finds the untried target most likely to answer soon, among those
// that pass a test, that policy allows and that have a configured slot.
func (all candidates) likeliest(q *query, passes func(*candidate) bool, now time.Time) (chosen *candidate) {
	var leastDoubt int
	var leastWait time.Duration
	for i := range all {
		c := &all[i]
		if c.policy != pass || c.tried != nil || c.slotless() || c.firmlyCooling() || !passes(c) {
			continue
		}
		doubt, wait := 0, c.deployment.expectedWait(now)
		switch {
		case c.broken():
			doubt = 2
		case c.capacity == rateLimit:
			doubt = 1
		case c.capacity == pass && c.readiness == pass && c.tail != late:
			// With room and no sign of trouble, the attempts that wait there are no queue.
			wait = c.deployment.latestWait(now)
		}
		if c.tail == tooSlow {
			// Its last answer may have been quick, but its tail is known not to be.
			wait = max(wait, q.moveTo(c.backend, now).Tail)
		}
		wait += c.coldStart(now)
		if chosen == nil || doubt < leastDoubt || doubt == leastDoubt && stats.Scale(wait, clearlyQuicker) < leastWait {
			chosen, leastDoubt, leastWait = c, doubt, wait
		}
	}
	return chosen
}

// backupFor prefers the current attempt's region, and a target that can still make the move in time.
func (all candidates) backupFor(q *query, current *Attempt, now time.Time) *candidate {
	// A trial is a gamble, and a backup must not be one.
	sound := func(c *candidate) bool { return c.tried == nil && !c.trial && c.fits() && c.capacity == pass }
	for _, passes := range []func(*candidate) bool{
		func(c *candidate) bool {
			return sound(c) && c.failover == pass && c.region == current.backend.target.region
		},
		func(c *candidate) bool { return sound(c) && c.failover == pass },
		sound,
		// A target that is refused for its tail is a better bet than one that answers nothing.
		func(c *candidate) bool {
			return current.silenced && c.tried == nil && c.policy == pass && c.readiness == pass && c.tail == tooSlow && c.capacity == pass
		},
	} {
		if chosen := all.best(q, passes); chosen != nil {
			return chosen
		}
	}
	// With the objective lost twice over, any target that is likely to be twice as quick beats waiting for ever.
	half := now.Sub(current.clockStart()) / 2
	return all.likeliest(q, func(c *candidate) bool {
		return half >= q.patience && c.capacity == pass && !c.broken() && c.deployment.expectedWait(now) < half
	}, now)
}

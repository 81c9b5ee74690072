package admission

import (
	"cmp"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/breaker"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// scouts is the number of requests that a returning target gets until one has been answered in time.
const scouts = 2

// snapshot is what the gates know of one backend, for one request at one moment.
type snapshot struct {
	config *Target
	served *Model
	region string
	// home marks the best-placed targets that policy allows. abroad and secondChoice say
	// that going here would leave the request's region, or its first choice.
	home, abroad, secondChoice bool
	// displaced holds the reasons for which the better-placed targets are passed over.
	displaced              Displacement
	drained, calledTooLong bool
	// renewsIn is how long funds stay Spent.
	funds    Funds
	renewsIn time.Duration

	dependency, credential string
	cooldown               limit.Cooldown
	cooling, stalled       bool
	// dead says that it is silent to its calls and to a probe.
	dead   bool
	status breaker.Status
	// trial says that the request would test an excluded target, in place of a probe.
	trial bool
	// awaitsTurn says that the target is returning, but not yet for this request.
	awaitsTurn bool

	// carrying says that the target already takes the class's traffic.
	carrying bool
	fit      fit
	// eased says that it is too slow for the class's objectives, but not for the request's looser ones.
	eased bool

	freeAtTarget, freeAtModel, reservedAtTarget, reservedAtModel int
	// learned is the learned limit, or 0, on the number running.
	running, learned int
	// yielding says that the request is a job, and must leave the room to others.
	queueing, rateLimited, yielding bool

	// moves says that the conversation would be new here, and away from home.
	moves     bool
	move      move
	moveLimit time.Duration
}

// candidate is a backend as judged for one request.
type candidate struct {
	*backend
	snapshot
	verdicts
	// tried is the request's last attempt at the target, or nil.
	tried *Attempt
}

// candidates holds a route's backends in order of placement.
type candidates []candidate

// candidates judges every backend, and changes nothing. away says that no target at home is fit.
func (q *query) candidates(now time.Time) (all candidates, away bool) {
	all, away = make(candidates, len(q.route.backends)), !q.Background
	var home *backend
	var displaced, pending Displacement
	var demand projections
	shiftedAt := q.route.traffic.shiftedAt
	for i, b := range q.route.backends {
		if i > 0 && b.rank != all[i-1].rank {
			displaced = pending
			if home != nil && away {
				shiftedAt = q.route.transitionStart(now)
			}
		}
		c := &all[i]
		c.backend, c.tried, c.displaced, c.drained = b, q.lastAttemptAt(b.target), displaced, *b.target.drained
		c.place(q, home)
		c.readFunds(q, now)
		c.readReadiness(q, now)
		c.readTail(q, shiftedAt, now)
		c.readCapacity(q, &demand, now)
		c.verdicts = judge(&c.snapshot, q)
		if q.looser != nil && (c.tail == late || c.tail == tooSlow) {
			c.readLooserTail(q, now)
			c.verdicts = judge(&c.snapshot, q)
		}
		// A target that is drained or has no money is still home, so that this widens nothing.
		if home == nil && (c.policy == pass || c.suspended() || c.policy == budgetReserved) {
			home = b
		}
		away = away && (!c.home || !c.fits() && (c.policy != pass || !c.closedTo(q)))
		pending |= c.displacement()
	}
	return all, away && home != nil && !all[len(all)-1].home
}

// place reads what rests on the request and the configuration. home is the best-placed backend so far that policy allows.
func (c *candidate) place(q *query, home *backend) {
	c.config, c.served, c.region = c.target.Target, c.model, c.target.region
	c.home = home == nil || c.rank == home.rank
	c.secondChoice = !c.home || len(q.attempts) > 0 && c.tried == nil
	c.calledTooLong = q.tooSmallWindow > 0 && c.tried != nil && c.tried.result == TooLong
	// Without a local region, the request's own is that of its first choice.
	if len(q.attempts) > 0 {
		home = q.attempts[0].backend
	}
	c.abroad = c.target.remote || q.route.router.localRegion == "" && home != nil && c.region != home.target.region
}

func (c *candidate) readReadiness(q *query, now time.Time) {
	c.dependency, c.credential = c.target.dependency, c.target.credential
	c.dead = c.deployment.liveness.Dead()
	c.cooldown = c.quotas.Cooldown(q.quotaKey(c.backend))
	c.cooling, c.stalled, c.status = c.cooldown.Running(now), c.deployment.stalled() || c.dead || c.drags(now), c.breakerStatus(now)
	switch {
	case c.status.Excluded:
		c.trial = c.status.TrialDue && !q.Untimed && !c.probesTell(c.status.Since, now)
	case q.Background:
		c.awaitsTurn = !c.rampTakesJob(now)
	case c.status.RampShare < 1:
		c.awaitsTurn = stats.UnitHash(q.Conversation, ^c.target.seed) >= c.status.RampShare || !c.status.Confirmed && c.inFlight >= scouts
	}
}

// rampTakesJob ramps by the number of jobs at once, since any share of a backlog
// is a flood. It follows the slowest ramp of any class, and always allows one job.
func (c *candidate) rampTakesJob(now time.Time) bool {
	if c.status.Recovering && !c.status.Confirmed {
		return c.deployment.waitingJobs == 0
	}
	share, slots, running := 1.0, c.usableSlots(now), c.target.jobs.Running()
	for _, sibling := range c.siblings {
		share = min(share, sibling.breakerStatus(now).RampShare)
	}
	if slots == limit.Unlimited {
		slots = c.target.jobs.Limit()
	}
	return share == 1 || running == 0 || float64(running+1) <= share*float64(slots)
}

func (c *candidate) readTail(q *query, shiftedAt, now time.Time) {
	c.carrying = c.carries(now)
	// A local home keeps its traffic whatever its tail, which is dear to measure after each answer.
	if c.home && !c.target.remote {
		return
	}
	leeway := 1.0
	if stats.Within(shiftedAt, now, q.class.Transition) {
		leeway = q.class.TransitionFactor
	}
	c.fit = c.measureFit(q.class.objectives, q.allowances(leeway), now)
	c.moves = !c.home && q.objective != nil && !c.deployment.knows(q.Conversation)
	if c.moves {
		c.move, c.moveLimit = q.moveTo(c.backend, now), max(stats.Scale(q.limit, leeway), q.patience)
	}
}

func (c *candidate) readLooserTail(q *query, now time.Time) {
	d, looser := c.deployment, c.measureFit(q.looser, allowances{leeway: 1, reduced: q.Reduced}, now)
	// Attempts that never answer leave no samples.
	silent := c.stalled && d.longestWait(now) > q.patience
	// With too few samples for a tail, its latest answers must do: only traffic can bring more.
	promising := d.recentWait > 0 && d.latestWait(now) <= q.patience && !q.class.DenyUnproven
	if looser.slack >= 0 && !silent && (looser.objective != nil || promising) {
		c.eased, c.fit = true, looser
	}
}

func (c *candidate) readCapacity(q *query, demand *projections, now time.Time) {
	t, d := c.target, c.deployment
	c.freeAtTarget, c.freeAtModel = c.freeSlots(now)
	c.running, c.learned = d.running.Len(), d.learned.Limit(now)
	if cmp.Or(t.Capacity, c.model.Capacity, c.learned) > 0 {
		c.reservedAtTarget, c.reservedAtModel = demand.reserved(c.backend, q.Background, now)
	}
	c.queueing = t.gauge.Full(t.slots.InFlight(), now)
	c.rateLimited = !c.quotas.Covers(q.quotaKey(c.backend), q.tokens(), q.Background, now)
	c.yielding = q.Background && (c.slots.Waiters() > 0 || t.Capacity > 0 && t.slots.Waiters() > 0 ||
		c.usableSlots(now) == limit.Unlimited && t.jobs.Running() >= t.jobs.Limit())
}

// suspended reports that policy would allow the target, but for a drain or a spent budget.
func (c *candidate) suspended() bool { return c.policy == drained || c.policy == budgetSpent }

// closedTo reports that the target is closed to this request, though not to its class.
func (c *candidate) closedTo(q *query) bool {
	return c.policy != pass && !c.suspended() || c.readiness == cooling && (c.config.Passthrough || q.ServiceTier != "")
}

// displacement says why traffic passes over this target.
func (c *candidate) displacement() Displacement {
	switch {
	case c.suspended(), c.policy == lacksState && c.tried != nil:
		return OnFailure
	case c.policy == budgetReserved:
		return OnFull
	case c.policy != pass, c.tried != nil && c.tried.result == TooLong:
		return 0
	case c.tried != nil && c.tried.result != "" && c.tried.result != Cancelled, c.broken(), c.dead:
		return OnFailure
	case c.readiness == ramping && !c.status.Slow:
		return OnFailure // what has not returned yet stays wherever it was let in
	case c.tried != nil, c.readiness == stalled, c.readiness == ramping:
		return OnSlow
	case c.tail != pass, c.failover != pass, c.eased:
		return OnSlow
	case c.capacity != pass:
		return OnFull
	}
	return 0
}

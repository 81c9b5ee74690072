package admission

import (
	"slices"
	"strings"
	"time"
)

// Race makes the decisions for one request.
type Race struct {
	router  *Router
	request Request
	class   *class
	route   *route
	flow    *flow
	// order is the conversation, scattered for hashing.
	order uint64

	// objective bounds the wait for an answer to begin; it is nil when none applies.
	objective *Objective
	// limit is that objective's allowance for a request of this size, if sizeKnown.
	limit     time.Duration
	sizeKnown bool
	// looser holds the objectives once they are relaxed, and is nil before.
	looser []Objective
	// patience is how long the request may spend before its answer begins. It follows
	// the looser objectives, and usualPatience, like limit, the class's own.
	patience, usualPatience time.Duration

	attempts []*Attempt
	// first and firstOnly spare the usual request two allocations.
	first     Attempt
	firstOnly [1]*Attempt
	winner    *Attempt
	// granted has a slot but has not been handed to the caller.
	granted *Attempt
	// tooSmallWindow is a context window that the prompt is known to exceed.
	tooSmallWindow int
	// repeatAt is when the first attempt's target is tried again, once that is decided.
	repeatAt time.Time

	// begunAt is when the race began or was last reopened.
	begunAt time.Time
	// broken is the last winner whose answer broke off.
	broken *Attempt

	// ticket is its place among the waiters, or 0, and wants lists where it waits for a slot.
	ticket uint64
	wants  []*option

	lastResort bool
	// missed says that it has been counted as demand that found no slot.
	missed bool
	// hypothetical marks the race behind an explanation, which changes nothing.
	hypothetical bool
}

// Begin starts a race. The caller follows Next, finishes every attempt that it
// is given, and closes the race.
func (r *Router) Begin(request Request, now time.Time) *Race {
	r.lock()
	defer r.unlock()
	race := r.newRace(request, r.route(request.Model), now)
	if f := race.flow; f != nil {
		f.refill(request.Background, now)
		if f.model == "" && !request.Untimed {
			f.asked = strings.Clone(request.Model)
		}
		f.firstUsedAt, f.usedAt = earliest(f.firstUsedAt, now), now
	}
	return race
}

func (r *Router) newRace(request Request, rt *route, now time.Time) *Race {
	if request.Background {
		request.Received, request.Stream = now, false
	}
	if request.Received.IsZero() {
		request.Received = now
	}
	race := &Race{router: r, request: request, class: r.named[request.Class], route: rt, order: mix(request.Conversation), begunAt: now}
	if rt == nil {
		return race
	}
	race.flow, race.attempts = rt.flows[race.class.index], race.firstOnly[:0]
	if race.objective = race.class.tightest[FirstToken.index()]; race.objective == nil || !request.Stream {
		race.objective = race.class.tightest[Total.index()]
	}
	if request.Untimed {
		race.objective = nil
	}
	race.setLimits()
	return race
}

func (r *Race) seat(o *option) seat { return seat{router: r.router, option: o, class: r.class} }

func (r *Race) wake() {
	if r.request.Wake != nil {
		r.request.Wake()
	}
}

func (r *Race) lastAttemptAt(o *option) *Attempt {
	for _, a := range slices.Backward(r.attempts) {
		if a.site == o.site && !a.dismissed {
			return a
		}
	}
	return nil
}

// Close leaves the queue for slots, and gives back a slot that was never used.
func (r *Race) Close(now time.Time) {
	r.router.lock()
	defer r.router.unlock()
	r.leaveQueue()
	if a := r.granted; a != nil {
		r.granted = nil
		a.finish(Outcome{Result: Cancelled}, now)
	}
}

// Next says what to do now. After any step but Wait, Won or Exhausted, call it again at once.
func (r *Race) Next(now time.Time) Step {
	r.router.lock()
	defer r.router.unlock()
	switch {
	case r.route == nil:
		return Step{Action: Exhausted, Shortage: UnknownModel}
	case r.winner != nil:
		return Step{Action: Won, Attempt: r.winner}
	case r.granted != nil:
		a := r.granted
		r.granted = nil
		return Step{Action: Start, Attempt: a, Hedge: a.replaces}
	}
	for _, a := range slices.Backward(r.attempts) {
		if a.waiting != nil {
			return r.watch(a, now)
		}
	}
	step := r.startNext(now)
	if step.Action != Wait {
		r.leaveQueue()
	}
	return step
}

// startNext chooses a target when no attempt is running.
func (r *Race) startNext(now time.Time) Step {
	if len(r.attempts) >= r.class.MaxAttempts {
		return r.exhausted(r.surveyAll(now), now)
	}
	standings := r.survey(false, now)
	chosen := r.best(standings, (*standing).available)
	if chosen == nil && r.request.Background {
		return r.exhausted(standings, now)
	}
	if step, ok := r.stayPut(standings, chosen, now); ok {
		return step
	}
	if chosen != nil {
		return Step{Action: Start, Attempt: r.admit(chosen, standings, now)}
	}
	if back := r.returning(standings); back != nil {
		r.seat(back.option).enter(Admitted, "it has recovered, and no other target has room", now)
		return Step{Action: Start, Attempt: r.admit(back, standings, now)}
	}
	if overflow := r.overflow(standings, now); overflow != nil {
		if overflow.capacity == codeCrowded || overflow.capacity == codeQueueing {
			r.flow.overflowedAt = now
		}
		r.noteTurnedAway(standings, overflow, now)
		return Step{Action: Start, Attempt: r.start(overflow.option, now)}
	}
	if again := r.repeatBroken(standings, now); again != nil {
		return Step{Action: Start, Attempt: again}
	}
	if step, ok := r.waitForRoom(standings, now); ok {
		return step
	}
	return r.exhausted(standings, now)
}

// admit starts an attempt at a target that passed all gates.
func (r *Race) admit(chosen *standing, standings []standing, now time.Time) *Attempt {
	seat := r.seat(chosen.option)
	r.noteTurnedAway(standings, chosen, now)
	if chosen.trial {
		seat.lane().onTrial = true
		a := r.start(chosen.option, now)
		a.trial = true
		return a
	}
	// Only ordinary traffic earns a target the standing of one that carries the class.
	if chosen.eased || r.request.Background {
		return r.start(chosen.option, now)
	}
	seat.startCarrying(now)
	// Overflow, a ramp and a request's own restrictions do not move the class's first choice.
	moved := true
	for i := 0; moved && standings[i].rank < chosen.rank; i++ {
		s := &standings[i]
		moved = !s.restricted() && !s.fit() && s.readiness != codeRamping && s.readiness != codeStalled
	}
	// Nor does the end of a cooldown, until the target has answered again.
	q := r.quota(chosen.option)
	answering := q == nil || !chosen.deployment.servedAt.Before(q.coolsUntil)
	if moved && answering && len(r.attempts) == 0 && !seat.lane().recovering {
		r.noteLeader(seat, standings, now)
	}
	return r.start(chosen.option, now)
}

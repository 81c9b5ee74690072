package admission

import (
	"slices"
	"time"
)

// defaultPatience bounds the wait for a slot or a cooldown when no objective does.
const defaultPatience = 10 * time.Second

// lengthsSeenAfter is the multiple of a total objective after which long answers have had time to end.
const lengthsSeenAfter = 3

// Race makes the decisions for one request.
type Race struct {
	router  *Router
	request Request
	class   *class
	route   *route
	flow    *flow

	// objective bounds the wait for an answer to begin; it is nil when none applies.
	objective *Objective
	// limit is that objective's allowance for a request of this size, if sizeKnown.
	limit     time.Duration
	sizeKnown bool

	attempts []*Attempt
	winner   *Attempt
	// granted has a slot but has not been handed to the caller.
	granted *Attempt
	// tooSmallWindow is a context window that the prompt is known to exceed.
	tooSmallWindow int
	// repeatAt is when the first attempt's target is tried again, once that is decided.
	repeatAt time.Time

	queued, lastResort bool
	// hypothetical marks the race behind an explanation, which changes nothing.
	hypothetical bool
}

// Begin starts a race. The caller follows Next, finishes every attempt that it
// is given, and closes the race.
func (r *Router) Begin(request Request, now time.Time) *Race {
	r.lock()
	defer r.unlock()
	race := r.newRace(request, now)
	if f := race.flow; f != nil {
		f.refill(now)
		f.firstUsedAt, f.usedAt = earliest(f.firstUsedAt, now), now
	}
	return race
}

func (r *Router) newRace(request Request, now time.Time) *Race {
	if request.Received.IsZero() {
		request.Received = now
	}
	race := &Race{router: r, request: request, class: r.classes[request.Class], route: r.route(request.Model)}
	if race.route == nil {
		return race
	}
	race.flow = race.route.flows[race.class.index]
	if race.objective = race.class.tightest[FirstToken.index()]; race.objective == nil || !request.Stream {
		race.objective = race.class.tightest[Total.index()]
	}
	if request.Untimed {
		race.objective = nil
	}
	if race.objective != nil {
		race.limit, race.sizeKnown = race.route.allowance(race.objective.Metric, race.size(race.objective.Metric), race.class.limit(race.objective))
		// Short answers end first, so at the start those seen say nothing of one without a limit.
		if race.objective.Metric == Total && request.MaxOutput == 0 && !race.flow.usedFor(lengthsSeenAfter*race.objective.Limit, now) {
			race.sizeKnown = false
		}
	}
	return race
}

// size is what a metric is expected to grow with.
func (r *Race) size(metric Metric) int {
	if metric == FirstToken {
		return r.request.PromptTokens
	}
	output := r.request.MaxOutput
	if output == 0 {
		// Without a limit, the answer may be as long as any seen so far.
		for _, o := range r.route.options {
			output = max(output, o.deployment.total.reach-work(r.request.PromptTokens, 0))
		}
	}
	return work(r.request.PromptTokens, output)
}

// work weighs a whole call in output tokens: prefill runs about twenty times faster than decoding.
func work(promptTokens, outputTokens int) int { return promptTokens/20 + outputTokens }

func (r *Race) seat(o *option) seat { return seat{r.router, o, r.class} }

func (r *Race) wake() {
	if r.request.Wake != nil {
		r.request.Wake()
	}
}

func (r *Race) lastAttemptAt(o *option) *Attempt {
	for _, a := range slices.Backward(r.attempts) {
		if a.site == o.site {
			return a
		}
	}
	return nil
}

// LastResort lets an exhausted race go on with targets that are not admitted.
// Policy and configured capacity still hold.
func (r *Race) LastResort() {
	r.router.lock()
	defer r.router.unlock()
	r.lastResort = true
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
		return Step{Action: Start, Attempt: a}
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
		return r.exhausted(r.survey(true, now), now)
	}
	standings := r.survey(false, now)
	chosen := r.best(standings, (*standing).available)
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
		return Step{Action: Start, Attempt: r.start(overflow.option, now)}
	}
	if step, ok := r.waitForRoom(standings, now); ok {
		return step
	}
	return r.exhausted(standings, now)
}

// admit starts an attempt at a target that passed all gates.
func (r *Race) admit(chosen *standing, standings []standing, now time.Time) *Attempt {
	seat := r.seat(chosen.option)
	if chosen.trial {
		seat.lane().onTrial = true
		a := r.start(chosen.option, now)
		a.trial = true
		return a
	}
	seat.startCarrying(now)
	// Overflow, a ramp and a request's own restrictions do not move the class's first choice.
	moved := !slices.ContainsFunc(standings, func(s standing) bool {
		return s.rank < chosen.rank && (s.policy != "" || s.fit() || s.readiness == codeRamping || s.readiness == codeStalled)
	})
	// Nor does the end of a cooldown, until the target has answered again.
	q := r.quota(chosen.option)
	answering := q == nil || !chosen.deployment.servedAt.Before(q.coolsUntil)
	if moved && answering && len(r.attempts) == 0 && !seat.lane().recovering {
		seat.noteLeader(now)
	}
	return r.start(chosen.option, now)
}

// patience is how long the request may spend before its answer begins.
func (r *Race) patience() time.Duration {
	if r.objective != nil {
		return r.limit
	}
	if firstToken := r.class.tightest[FirstToken.index()]; firstToken != nil {
		return firstToken.Limit
	}
	return defaultPatience
}

package admission

import (
	"slices"
	"time"
)

// Action is what a race asks its caller to do.
type Action uint8

// The actions.
const (
	// Wait until Step.Until, if that is set, or until Request.Wake is called.
	Wait Action = iota
	// Start sends Step.Attempt.
	Start
	// Cancel abandons Step.Attempt.
	Cancel
	// Won says that Step.Attempt has the answer. The others are to be cancelled.
	Won
	// Exhausted says that no target is left, for the reason in Step.Shortage.
	Exhausted
)

// Shortage says why a race is exhausted.
type Shortage string

// The shortages. The first four are refusals: no attempt can be made.
const (
	UnknownModel    Shortage = "unknown_model"
	UnsupportedAPI  Shortage = "unsupported_api"
	PromptTooLong   Shortage = "prompt_too_long"
	Forbidden       Shortage = "forbidden"
	NoneAdmitted    Shortage = "none_admitted"
	AllFull         Shortage = "all_full"
	AllCooling      Shortage = "all_cooling"
	AttemptsAllUsed Shortage = "attempts_used"
)

// Step is the next thing to do in a race.
type Step struct {
	Action   Action
	Attempt  *Attempt
	Until    time.Time
	Shortage Shortage
	// RetryAfter is when the first cooldown ends, with AllCooling.
	RetryAfter time.Duration
}

const (
	// defaultPatience bounds the wait for a slot or a cooldown when no objective does.
	defaultPatience = 10 * time.Second
	// shortPause is the longest Retry-After that is waited out while another region could answer.
	shortPause = 2 * time.Second
	// slotPoll is how often a waiting request looks for room that no release announces.
	slotPoll = 250 * time.Millisecond
)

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
		f.usedAt, f.spent = now, max(0, f.spent-budgetShare)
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
	overflow := r.likeliest(standings, func(s *standing) bool {
		// A learned limit, a queue or a suspected stall redirects a request but never degrades it.
		return r.lastResort || (s.readiness == "" || s.readiness == codeStalled) && s.tail == "" && s.failover == ""
	}, now)
	if overflow != nil {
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
	if moved && len(r.attempts) == 0 && !seat.lane().recovering {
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

// lastStart is the latest time at which an attempt here could normally meet the objective.
func (r *Race) lastStart(o *option) time.Time {
	var normal time.Duration
	if r.objective != nil {
		normal = o.deployment.line(r.objective.Metric).at(r.size(r.objective.Metric))
	}
	return r.request.Received.Add(r.patience() - normal)
}

// stayPut repeats a first attempt's one-off failure, or waits out its short
// cooldown, when the alternative is another region or nothing.
func (r *Race) stayPut(standings []standing, alternative *standing, now time.Time) (Step, bool) {
	if len(r.attempts) != 1 {
		return Step{}, false
	}
	failed := r.attempts[0]
	at := slices.IndexFunc(standings, func(s standing) bool { return s.option == failed.option })
	if at < 0 || standings[at].policy != "" || standings[at].capacity != "" || failed.lane().excluded {
		return Step{}, false
	}
	if r.repeatAt.IsZero() {
		resumeAt, q := now, r.quota(failed.option)
		if q.cooling(now) {
			resumeAt = q.coolsUntil
		}
		oneOff := failed.lane().live.failures.streak <= 1 && (failed.result == Failed && !q.cooling(now) || q.cooling(now) && q.firm)
		// The repeat may take as long to fail again, and the alternative must still fit after it.
		spare := r.lastStart(failed.option).Sub(resumeAt) - now.Sub(failed.startedAt)
		if alternative != nil {
			spare -= r.predictMove(alternative.option, now).total()
			oneOff = oneOff && !failed.remote && alternative.region != failed.region && r.class.MaxAttempts > 2
		}
		if !oneOff || spare < 0 || resumeAt.Sub(now) > shortPause || !r.flow.draw(r.patience(), now) {
			return Step{}, false
		}
		r.repeatAt = resumeAt
	}
	if now.Before(r.repeatAt) {
		return Step{Action: Wait, Until: r.repeatAt}, true
	}
	if !standings[at].admitted() {
		return Step{}, false
	}
	return Step{Action: Start, Attempt: r.start(failed.option, now)}, true
}

// waitForRoom waits for a slot or the end of a cooldown, while the objective allows.
func (r *Race) waitForRoom(standings []standing, now time.Time) (Step, bool) {
	var until time.Time
	for i := range standings {
		s := &standings[i]
		if s.policy != "" {
			continue
		}
		lastStart, paused := r.lastStart(s.option), s.tried != nil && s.tried.paused
		usable := r.lastResort || !r.seat(s.option).lane().excluded && s.tail == ""
		switch {
		case !usable || s.tried != nil && !paused:
		case r.firmlyCooling(s.option, now):
			if end := r.quota(s.option).coolsUntil; end.Before(lastStart) {
				until = earliest(until, end)
			}
		case paused && !s.capacity.refuses() && s.readiness != codeCooling:
			if r.flow.draw(r.patience(), now) {
				return Step{Action: Start, Attempt: r.start(s.option, now)}, true
			}
		case s.capacity.refuses() && (s.fit() || r.lastResort) && now.Before(lastStart):
			r.joinQueue()
			until = earliest(until, earliest(lastStart, now.Add(slotPoll)))
		}
	}
	return Step{Action: Wait, Until: until}, !until.IsZero()
}

func (r *Race) exhausted(standings []standing, now time.Time) Step {
	step := Step{Action: Exhausted, Shortage: AttemptsAllUsed}
	var eligible, cooling, full, untried int
	var coolsUntil time.Time
	refusal := UnsupportedAPI
	for i := range standings {
		s := &standings[i]
		switch {
		case s.policy == codeContext:
			refusal = PromptTooLong
		case s.policy != "" && s.policy != codeWrongAPI && refusal == UnsupportedAPI:
			refusal = Forbidden
		}
		if s.policy != "" {
			continue
		}
		eligible++
		switch {
		case r.firmlyCooling(s.option, now):
			cooling++
			coolsUntil = earliest(coolsUntil, r.quota(s.option).coolsUntil)
		case s.tried != nil:
		case s.capacity.refuses():
			full++
		default:
			untried++
		}
	}
	switch {
	case eligible == 0 && len(r.attempts) == 0:
		step.Shortage = refusal
	case eligible > 0 && cooling == eligible:
		step.Shortage, step.RetryAfter = AllCooling, coolsUntil.Sub(now)
	case len(r.attempts) >= r.class.MaxAttempts:
	case untried > 0:
		step.Shortage = NoneAdmitted
	case full > 0:
		step.Shortage = AllFull
	}
	return step
}

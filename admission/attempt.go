package admission

import (
	"container/list"
	"time"
)

// Result says how an attempt ended.
type Result string

// The results.
const (
	// Completed is a whole answer.
	Completed Result = "completed"
	// Cancelled is an attempt given up by our side: the client left, or another attempt won.
	Cancelled Result = "cancelled"
	// Rejected is the request's own fault. It says nothing about the target.
	Rejected Result = "rejected"
	// Skipped says that this target cannot take this request, though another may.
	Skipped Result = "skipped"
	// TooLong says that the prompt exceeds the model's context window.
	TooLong Result = "too_long"
	// Failed is any fault of the target that has no result of its own, before or after the first token.
	Failed      Result = "failed"
	TimedOut    Result = "timed_out"
	RateLimited Result = "rate_limited"
	NotServed   Result = "not_served"
	KeyRefused  Result = "key_refused"
	OutOfCredit Result = "out_of_credit"
)

// Outcome describes the end of an attempt.
type Outcome struct {
	Result Result
	// RetryAfter is the pause that the target asked for, or 0.
	RetryAfter time.Duration
	// Streaming is the time spent waiting on the target after the first token,
	// and LongestGap the longest such wait. A slow client adds to neither.
	Streaming, LongestGap time.Duration
	OutputTokens          int
}

// Attempt is one try at one target, for a request or as a probe. It holds a slot until it is finished.
type Attempt struct {
	seat
	// race is nil for a probe.
	race           *Race
	modelName, api string
	startedAt      time.Time
	promptTokens   int
	// credential is 0 unless the target was given the caller's own key.
	credential uint64
	// tier is the request's service tier.
	tier string
	// level and nodeLevel count the requests that were in flight when it began.
	level, nodeLevel int
	pace             pace
	// setup is the time that a new connection costs it, and grace the time that a cold model may.
	setup, grace time.Duration
	timeout      time.Duration

	// waiting is its entry in the deployment's list, until it has a first token or ends.
	waiting    *list.Element
	answeredAt time.Time
	result     Result
	// judged lists the objectives that it has been counted against.
	judged []*Objective
	// grade is the largest share of an objective that it has used.
	grade float64

	overdue, trial, streamed, lost bool
	// stranded says that its target was excluded while it waited.
	stranded bool
	// paused says that it failed with a Retry-After, so its target may be tried again.
	paused bool
	// background marks a job, and replaces a backup that takes a cancelled attempt's place.
	background, replaces bool
	// blamed says that its failure stands in the lane's tally.
	blamed bool
	// dismissed says that it lost to an answer that then broke, so its target counts as untried.
	dismissed bool
}

// Target names where the attempt goes.
func (a *Attempt) Target() string { return a.target.Name }

// Model is the name to send to the target.
func (a *Attempt) Model() string { return a.modelName }

// Pattern is the target's configured pattern that matched the model.
func (a *Attempt) Pattern() string { return a.model.Pattern }

func (r *Race) start(o *option, now time.Time) *Attempt {
	a := &r.first
	if len(r.attempts) > 0 {
		a = new(Attempt)
	}
	a.occupy(r.seat(o), o.upstreamName(r.request.Model), now)
	a.race, a.api, a.streamed = r, r.request.API, r.request.Stream
	a.reduced, a.background, a.promptTokens, a.credential = r.request.Reduced, r.request.Background, r.request.PromptTokens, r.credential(o)
	a.tier = r.request.ServiceTier
	a.waiting = a.waitingList().PushBack(a)
	if r.objective != nil {
		a.pace = r.pace(o)
	}
	r.attempts = append(r.attempts, a)
	r.quota(o).spend(r.tokens())
	if a.background {
		o.node.jobs.start(now)
		return a
	}
	if len(r.attempts) == 1 && r.ticket == 0 && !r.lastResort && r.looser == nil && !a.reduced {
		r.flow.handling = smooth(r.flow.handling, min(now.Sub(r.request.Received), r.patience/20), 0.05)
	}
	r.flow.attempts.add(1, now)
	r.flow.inFlight++
	a.lane().inFlight++
	return a
}

// occupy takes a slot. The connection counts as new until the attempt hears otherwise.
func (a *Attempt) occupy(s seat, model string, now time.Time) {
	*a = Attempt{seat: s, modelName: model, startedAt: now, level: s.deployment.inFlight, nodeLevel: s.node.inFlight, setup: s.node.link.Setup}
	if s.cold(now) {
		a.grace = s.target.ColdStart
	}
	s.node.inFlight++
	s.deployment.inFlight++
}

// clockStart is when the target's own time began to run.
func (a *Attempt) clockStart() time.Time { return a.startedAt.Add(a.setup + a.grace) }

// Connected reports that the attempt has a connection. The cost of a new one is
// kept apart from lateness, or each shift would eject the fallback that took it.
func (a *Attempt) Connected(reused bool, now time.Time) {
	const longestExcused = time.Second
	a.router.lock()
	defer a.router.unlock()
	if !reused {
		a.setup = max(a.setup, min(now.Sub(a.startedAt), longestExcused))
		return
	}
	expected := a.setup
	if a.setup = 0; a.race != nil && expected > timerSlack {
		a.race.wake()
	}
}

// FirstToken reports the first real output, or all of an answer that is not
// streamed. It returns whether this attempt is the one to relay.
func (a *Attempt) FirstToken(now time.Time) bool {
	a.router.lock()
	defer a.router.unlock()
	if a.race != nil && !a.claim(now) {
		return false
	}
	if !a.answeredAt.IsZero() || a.result != "" {
		return !a.answeredAt.IsZero()
	}
	a.answeredAt = now
	a.observeFirstToken(now)
	return true
}

// Claim asks to relay a response that is no answer, such as the target's
// rejection of the request. It returns false if another attempt has won.
func (a *Attempt) Claim(now time.Time) bool {
	a.router.lock()
	defer a.router.unlock()
	return a.claim(now)
}

func (a *Attempt) claim(now time.Time) bool {
	r := a.race
	if r.winner != nil || a.lost || a.result != "" {
		return r.winner == a
	}
	r.winner = a
	a.stopWaiting()
	for _, other := range r.attempts {
		if other.waiting != nil && other.startedAt.Before(a.startedAt) {
			other.lose(now)
		}
		other.stopWaiting()
	}
	// A lone attempt leaves nothing to cancel, so its caller may sleep on.
	if len(r.attempts) > 1 {
		r.wake()
	}
	return true
}

func (a *Attempt) waitingList() *list.List {
	if a.background {
		return &a.deployment.waitingJobs
	}
	return &a.deployment.waiting
}

func (a *Attempt) stopWaiting() {
	if a.waiting != nil {
		a.waitingList().Remove(a.waiting)
		a.waiting = nil
	}
}

// Finish ends the attempt and frees its slot. Later calls do nothing.
func (a *Attempt) Finish(outcome Outcome, now time.Time) {
	a.router.lock()
	defer a.router.unlock()
	a.finish(outcome, now)
}

func (a *Attempt) finish(outcome Outcome, now time.Time) {
	if a.result != "" {
		return
	}
	a.result = outcome.Result
	a.node.inFlight--
	a.deployment.inFlight--
	if r := a.race; r == nil {
		a.finishProbe(outcome, now)
	} else {
		a.stopWaiting()
		a.observeEnd(outcome, now)
		if a.background {
			a.finishJob(outcome, now)
		} else {
			r.flow.inFlight--
			a.lane().inFlight--
		}
		if r.winner == nil {
			r.wake()
		}
	}
	a.deployment.quotas.tidy(now)
	a.router.ledger.offerSlot(a.node, now)
}

package admission

import (
	"slices"
	"time"
)

// outcomeRates smooths how a deployment's attempts end, over about a hundred of them.
type outcomeRates struct {
	errors, timeouts, cancellations float64
	attempts                        int
}

func (o *outcomeRates) add(result Result) {
	o.attempts++
	move := func(rate *float64, happened bool) {
		target := 0.0
		if happened {
			target = 1
		}
		*rate += (target - *rate) / float64(min(o.attempts, 100))
	}
	move(&o.errors, result.blamesTarget() && result != TimedOut)
	move(&o.timeouts, result == TimedOut)
	move(&o.cancellations, result == Cancelled)
}

func (r Result) blamesTarget() bool {
	switch r {
	case Completed, Cancelled, Rejected, Skipped, TooLong:
		return false
	}
	return true
}

func (a *Attempt) observeEnd(outcome Outcome, now time.Time) {
	r, d, lane := a.race, a.deployment, a.lane()
	answered := !a.answeredAt.IsZero()
	if !a.callersOwn(outcome.Result) {
		d.outcomes.add(outcome.Result)
	}
	switch {
	case outcome.Result == TooLong:
		r.tooSmallWindow = max(r.tooSmallWindow, a.model.ContextWindow)
		if a.model.ContextWindow == 0 {
			r.tooSmallWindow = max(r.tooSmallWindow, r.request.PromptTokens, 1)
		}
	case outcome.Result == NotServed && !a.provesAbsence():
	case outcome.Result.blamesTarget():
		a.observeFailure(outcome, answered, now)
	case outcome.Result == Completed && answered && !r.request.Untimed:
		if !a.background {
			r.flow.duration = smooth(r.flow.duration, now.Sub(a.startedAt), 0.05)
		}
		if a.current() {
			a.observeCompletion(outcome, now)
		}
	}
	if answered && a.streamed {
		d.endedRun++
	}
	if a.trial {
		lane.onTrial = false
	}
}

// provesAbsence reports whether a 404 says that the configured model is gone.
// Under a wildcard or on another API, it says only that the client asked for something odd.
func (a *Attempt) provesAbsence() bool {
	return !a.race.request.Untimed && (!isWildcard(a.model.Pattern) || a.model.Upstream != "") && a.deployment.mayServe(a.api)
}

// mayServe is false for an API on which the deployment has never answered, though it has on another.
func (d *deployment) mayServe(api string) bool {
	return len(d.apis) == 0 || slices.Contains(d.apis, api)
}

// denies reports whether a result concerns one key or model name, and not the server.
func (r Result) denies() bool { return r.blamesTarget() && r != Failed && r != TimedOut }

// ownLimit reports a denial of one model under a wildcard, which must not exclude the others.
func (a *Attempt) ownLimit(result Result) bool { return result.denies() && isWildcard(a.model.Pattern) }

// callersOwn reports a denial of the caller's own key or service tier, which says nothing about the target.
func (a *Attempt) callersOwn(result Result) bool {
	return result.denies() && a.target.Passthrough || result == RateLimited && a.tier != ""
}

func (a *Attempt) observeFailure(outcome Outcome, answered bool, now time.Time) {
	lane := a.lane()
	// A side route has permissions and limits of its own.
	if request := &a.race.request; !request.Untimed || request.API == "" && outcome.RetryAfter > 0 {
		a.cool(outcome, now)
	}
	if a.paused = outcome.RetryAfter > 0; a.callersOwn(outcome.Result) {
		return
	}
	if first := a.race.attempts[0]; first != a && first.option == a.option {
		lane.repeatFailedAt = now
	}
	a.deployment.probing.suspect = true
	if !a.current() || a.ownLimit(outcome.Result) || a.lost || a.race.request.Untimed {
		return
	}
	if answered {
		a.observeAnswer(&lane.live.breaks, true, allowedBreakShare, "answers broke off", now)
	} else {
		a.blamed = !lane.excluded
		a.observeAnswer(&lane.live.failures, true, allowedFailureShare, "attempts failed", now)
	}
}

func (a *Attempt) observeCompletion(outcome Outcome, now time.Time) {
	lane := a.lane()
	a.observeAnswer(&lane.live.breaks, false, allowedBreakShare, "", now)
	if a.grace == 0 {
		if !a.streamed && !a.background {
			a.deployment.noteWait(a.firstTokenTime())
		}
		a.measure(Total, a.firstTokenTime()+outcome.Streaming, work(a.promptTokens, outcome.OutputTokens), now)
		if a.streamed {
			a.measure(TokenGap, outcome.LongestGap, 0, now)
		}
	}
	if lane.excluded && a.current() && a.grade <= 1 {
		a.observeWhileOut(a.grade, now)
	}
}

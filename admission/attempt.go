package admission

import (
	"container/list"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/hedge"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/liveness"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/progress"
)

const (
	// defaultCooldown follows a refusal that names no pause.
	defaultCooldown = 5 * time.Second
	// longestSetup is the most that a new connection is excused. Beyond it, the target is slow to accept.
	longestSetup = time.Second
	// handlingShare of the objective is the most that one request's own slowness adds to the handling time.
	handlingShare = 0.05
)

// Attempt is one try at one target, for a request or as a probe. It holds a slot until it is finished.
type Attempt struct {
	backend *backend
	// race is nil for a probe.
	race              *Race
	quota             limit.Key
	api               string
	promptTokens      int
	streamed, reduced bool
	pace              pace
	// level and targetLevel count the requests that were in flight when it began.
	level, targetLevel int
	// setup is the time that a new connection costs it, and grace the time that a cold model may.
	setup, grace time.Duration
	// timeout bounds a probe's wait.
	timeout time.Duration

	// release gives back the money reserved for it, if there is any.
	release func()

	// rejection is set while its blame is in question, and abandon until its call has been given up.
	rejection *liveness.Rejection
	abandon   atomic.Pointer[func()]
	// hung says that it has counted towards finding that its target hangs. onDemand marks a probe sent to settle a doubt.
	hung, onDemand        bool
	progress              progress.Meter
	startedAt, answeredAt time.Time
	result                Result
	// running and waiting are its entries in the deployment's lists.
	running, waiting *list.Element
	// judged lists the objectives that it has been counted against, and share is the largest part of one that it has used.
	judged []*objective
	share  float64

	// waits says that it may yet give the request's answer.
	waits, late, trial bool
	vigil
	// stranded says that its target was excluded while it waited.
	stranded bool
	// paused says that it failed with a Retry-After, so its target may be tried again.
	paused bool
	// blamed says that its failure stands against the target.
	blamed bool
	// lost says that another attempt took its place; dismissed, that this one's answer then broke, so its own target counts as untried.
	lost, dismissed bool
}

// Target names where the attempt goes.
func (a *Attempt) Target() string { return a.backend.target.Name }

// Model is the name to send to the target.
func (a *Attempt) Model() string { return a.quota.Model }

// Pattern is the target's configured pattern that matched the model.
func (a *Attempt) Pattern() string { return a.backend.model.Pattern }

// Progress is where the relay reports how the answer advances.
func (a *Attempt) Progress() *progress.Meter { return &a.progress }

// occupy takes a slot. The connection counts as new until the attempt hears otherwise.
func (b *backend) occupy(quota limit.Key, api string, now time.Time) *Attempt {
	a := &Attempt{
		backend: b, quota: quota, api: api, startedAt: now, setup: b.target.link.Setup, grace: b.coldStart(now),
		level: b.deployment.running.Len(), targetLevel: b.target.slots.InFlight(),
	}
	a.progress.Start(now)
	a.running = b.deployment.running.PushBack(a)
	for _, slots := range b.bothSlots() {
		slots.Hold(1)
	}
	return a
}

func (r *Race) start(b *backend, now time.Time) Step {
	q, t := &r.q, r.q.route.traffic
	a := b.occupy(q.quotaKey(b), b.model.apiFor(q.API), now)
	a.race, a.waits, a.streamed, a.reduced, a.promptTokens = r, true, q.Stream, q.Reduced, q.PromptTokens
	if q.objective != nil {
		a.pace = q.paceAt(b)
	}
	if b.target.Purse != nil && !q.Free {
		a.release = b.target.Purse.Reserve(q.purchase(b), now)
	}
	q.attempts = append(q.attempts, a)
	b.quotas.Spend(a.quota, q.tokens())
	if q.Background {
		b.target.jobs.Start(now)
		b.deployment.waitingJobs++
		return Step{Action: Start, Attempt: a}
	}
	if len(q.attempts) == 1 && r.ticket == (limit.Ticket{}) && !q.lastResort && q.looser == nil && !q.Reduced {
		t.handling = stats.Smooth(t.handling, min(now.Sub(q.Received), stats.Scale(q.patience, handlingShare)), trafficWeight)
	}
	a.waiting = b.deployment.waiting.PushBack(a)
	t.attempts.Add(1, now)
	t.inFlight++
	b.inFlight++
	return Step{Action: Start, Attempt: a}
}

// clockStart is when the target's own time began to run.
func (a *Attempt) clockStart() time.Time { return a.startedAt.Add(a.setup + a.grace) }

func (a *Attempt) answered() bool { return !a.answeredAt.IsZero() }

// firstTokenTime leaves out what a new connection cost.
func (a *Attempt) firstTokenTime() time.Duration {
	return max(a.answeredAt.Sub(a.startedAt)-a.setup, time.Microsecond)
}

// lock returns the router to unlock.
func (a *Attempt) lock() *Router {
	a.backend.route.router.lock()
	return a.backend.route.router
}

// Connected reports that the attempt has a connection. The cost of a new one is
// kept apart from lateness, or each shift would eject the fallback that took it.
func (a *Attempt) Connected(reused bool, now time.Time) {
	defer a.lock().unlock()
	if !reused {
		a.setup = max(a.setup, min(now.Sub(a.startedAt), longestSetup))
		return
	}
	if a.race != nil && a.setup > hedge.TimerSlack {
		a.race.wake()
	}
	a.setup = 0
}

// Allow reports the rate-limit headers of the attempt's response.
func (a *Attempt) Allow(requests, tokens Allowance, now time.Time) {
	if requests.Known || tokens.Known {
		defer a.lock().unlock()
		a.backend.quotas.Allow(a.quota, limit.Allowance(requests), limit.Allowance(tokens), now)
	}
}

// FirstToken reports the first real output, or all of an answer that is not
// streamed. It returns whether this attempt is the one to relay.
func (a *Attempt) FirstToken(now time.Time) bool {
	defer a.lock().unlock()
	if a.race != nil && !a.claim(now) {
		return false
	}
	if !a.answered() && a.result == "" {
		a.answeredAt = now
		a.observeLife(now)
		a.observeFirstToken(now)
	}
	return a.answered()
}

// Claim asks to relay a response that is no answer, such as the target's
// rejection of the request. It returns false if another attempt has won, and for a probe.
func (a *Attempt) Claim(now time.Time) bool {
	defer a.lock().unlock()
	return a.race != nil && a.claim(now)
}

func (a *Attempt) claim(now time.Time) bool {
	r := a.race
	if r.winner != nil || a.lost || a.result != "" {
		return r.winner == a
	}
	r.winner = a
	for _, other := range r.q.attempts {
		if other.waits && other.startedAt.Before(a.startedAt) {
			other.lose(now)
		}
		other.stopWaiting()
	}
	// A lone attempt leaves nothing to cancel, so its caller may sleep on.
	if len(r.q.attempts) > 1 {
		r.wake()
	}
	return true
}

func (a *Attempt) stopWaiting() {
	if d := a.backend.deployment; a.waiting != nil {
		d.waiting.Remove(a.waiting)
	} else if a.waits && a.race.q.Background {
		d.waitingJobs--
	}
	a.waits, a.waiting = false, nil
}

// Finish ends the attempt and frees its slot. Later calls do nothing.
func (a *Attempt) Finish(outcome Outcome, now time.Time) {
	defer a.lock().unlock()
	a.finish(outcome, now)
}

func (a *Attempt) finish(outcome Outcome, now time.Time) {
	if a.result != "" {
		return
	}
	b := a.backend
	a.result = outcome.Result
	if a.result == "" {
		a.result = Cancelled
	}
	if a.release != nil {
		a.release()
	}
	b.deployment.running.Remove(a.running)
	for _, slots := range b.bothSlots() {
		slots.Hold(-1)
	}
	if r := a.race; r == nil {
		a.observeProbe(outcome, now)
	} else {
		a.stopWaiting()
		b.deployment.liveness.Advanced(a.progress.Read().AdvancedAt)
		a.dismissed = a.dismissed || outcome.OneReplica
		a.observeEnd(outcome, now)
		if r.q.Background {
			b.target.jobs.End(now)
		} else {
			b.route.traffic.inFlight--
			b.inFlight--
		}
		if r.winner == nil {
			r.wake()
		}
	}
	b.route.router.ledger.offerSlot(b.target.server, now)
}

// cool starts the cooldown that the attempt's result asks for, if any.
func (a *Attempt) cool(retryAfter time.Duration, now time.Time) {
	b, key, kind, why := a.backend, a.quota, "cooldown", "it asked for a pause"
	switch a.result {
	case RateLimited:
		why = "it is rate limited"
	case NotServed:
		why = "it does not have the model or route"
	case KeyRefused:
		kind, why = "held", "it refuses the key"
	case OutOfCredit:
		kind, why = "held", "its account is out of credit"
	}
	cooldown := limit.Cooldown{Until: now.Add(defaultCooldown)}
	switch {
	case kind == "held":
		cooldown = limit.Cooldown{Until: now.Add(limit.LongestPause), Held: true}
	case retryAfter > 0:
		cooldown = limit.Cooldown{Until: now.Add(retryAfter), Firm: true}
	case !a.result.denies():
		return
	}
	if a.result != RateLimited {
		key.Tier = ""
	}
	began, news := b.quotas.Pause(key, cooldown, now)
	if key.Credential != 0 || key.Tier != "" {
		return
	}
	if began {
		b.decide(Decision{Kind: kind, Gate: GateReadiness, Reason: fmt.Sprintf("%s: out for %s", why, stats.Round(cooldown.Until.Sub(now)))}, now)
	}
	if l := b.route.router.ledger; news {
		l.cooldowns = append(l.cooldowns, Cooldown{Target: a.Target(), Pattern: a.Pattern(), Model: a.Model(), Until: cooldown.Until})
	}
}

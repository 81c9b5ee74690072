package admission

import (
	"fmt"
	"maps"
	"strings"
	"time"
)

const (
	defaultCooldown = 5 * time.Second
	// holdTime is how long a refused key or an empty account keeps a target out, unless it answers sooner.
	holdTime = time.Minute
	// unknownReset stands in for a reset time that the provider did not give.
	unknownReset = time.Second
	// mostQuotas bounds the state that client-chosen names under one wildcard, or callers' own keys, can create.
	mostQuotas = 256
)

// Allowance is what a provider says is left of one rate limit.
type Allowance struct {
	// Known is false when the provider did not say.
	Known     bool
	Remaining int
	// Limit is the full allowance and Reset the time until it is full again; each is 0 when unknown.
	Limit int
	Reset time.Duration
}

// quotas holds limits by the target's model name: under a wildcard, one
// model's spent quota must not stop the others.
type quotas struct {
	byModel  map[quotaKey]*quota
	tidiedAt time.Time
}

// quotaKey has no credential for the target's own key.
type quotaKey struct {
	model, tier string
	credential  uint64
}

type quota struct {
	coolsUntil, coolingSince time.Time
	// sharedUntil is the latest end that the fleet has been told of, or has told.
	sharedUntil time.Time
	// firm says that the provider named the time, so that trying earlier is pointless.
	firm bool
	// held marks a refused key or an empty account, which a probe may find mended.
	held bool

	requests, tokens allowance
}

type allowance struct {
	Allowance
	at time.Time
}

func (q *quotas) find(key quotaKey) *quota {
	if q.byModel == nil {
		return nil
	}
	return q.byModel[key]
}

// claim returns a model's quota. When too many are live, it returns one that is not kept.
func (q *quotas) claim(key quotaKey, now time.Time) (claimed *quota, kept bool) {
	if found := q.find(key); found != nil {
		return found, true
	}
	if q.byModel == nil {
		q.byModel, q.tidiedAt = make(map[quotaKey]*quota), now
	}
	most := mostQuotas
	if key.tier != "" {
		// Callers name the tiers, and must not crowd out the standard one.
		most /= 2
	}
	if len(q.byModel) >= most {
		maps.DeleteFunc(q.byModel, func(_ quotaKey, old *quota) bool { return !old.cooling(now) })
	}
	if claimed, kept = new(quota), len(q.byModel) < most; kept {
		// The name may be a slice of a large request.
		q.byModel[quotaKey{strings.Clone(key.model), strings.Clone(key.tier), key.credential}] = claimed
	}
	return claimed, kept
}

// tidy drops, now and then, the quotas that no longer bind.
func (q *quotas) tidy(now time.Time) {
	if q.byModel == nil || within(q.tidiedAt, now, holdTime) {
		return
	}
	maps.DeleteFunc(q.byModel, func(_ quotaKey, old *quota) bool {
		return !within(old.coolsUntil, now, holdTime) && !within(old.requests.at, now, holdTime)
	})
	if q.tidiedAt = now; len(q.byModel) == 0 {
		q.byModel = nil
	}
}

// quota is that of the request's tier, unless the model as a whole is cooling down.
func (r *Race) quota(o *option) *quota {
	key := quotaKey{model: o.upstreamName(r.request.Model), credential: r.credential(o)}
	standard := o.deployment.quotas.find(key)
	if r.request.ServiceTier == "" || standard.cooling(r.router.survey.at) {
		return standard
	}
	key.tier = r.request.ServiceTier
	return o.deployment.quotas.find(key)
}

func (r *Race) credential(o *option) uint64 {
	if o.target.Passthrough {
		return r.request.Credential
	}
	return 0
}

func (q *quota) cooling(now time.Time) bool { return q != nil && now.Before(q.coolsUntil) }

// covers reports whether the rate limits leave room for a request of this many tokens.
// A job leaves a fifth of each limit to live traffic.
func (q *quota) covers(tokens int, background bool, now time.Time) bool {
	if q == nil {
		return true
	}
	requests := 1
	if background {
		requests, tokens = 1+q.requests.Limit/5, tokens+q.tokens.Limit/5
	}
	return q.requests.covers(requests, now) && q.tokens.covers(tokens, now)
}

// covers credits the refill since the provider last spoke.
func (a *allowance) covers(need int, now time.Time) bool {
	if !a.Known || a.Remaining >= need {
		return true
	}
	reset := a.Reset
	if reset == 0 {
		reset = unknownReset
	}
	// A long reset is tested by a request now and then, in case the limit was raised.
	elapsed := now.Sub(a.at)
	return elapsed >= min(reset, holdTime) || float64(a.Remaining)+float64(a.Limit-a.Remaining)*float64(elapsed)/float64(reset) >= float64(need)
}

func (q *quota) spend(tokens int) {
	if q != nil {
		q.requests.Remaining--
		q.tokens.Remaining -= tokens
	}
}

// Allow reports the rate-limit headers of the attempt's response.
func (a *Attempt) Allow(requests, tokens Allowance, now time.Time) {
	if !requests.Known && !tokens.Known {
		return
	}
	a.router.lock()
	defer a.router.unlock()
	q, _ := a.deployment.quotas.claim(quotaKey{a.modelName, a.tier, a.credential}, now)
	q.requests, q.tokens = allowance{requests, now}, allowance{tokens, now}
}

// cool starts the cooldown that an outcome asks for, if any.
func (a *Attempt) cool(outcome Outcome, now time.Time) {
	wait, kind, why := outcome.RetryAfter, "cooldown", "it asked for a pause"
	switch outcome.Result {
	case RateLimited:
		why = "it is rate limited"
	case NotServed:
		why = "it does not have the model or route"
	case KeyRefused:
		wait, kind, why = holdTime, "held", "it refuses the key"
	case OutOfCredit:
		wait, kind, why = holdTime, "held", "its account is out of credit"
	default:
		if wait == 0 {
			return
		}
	}
	firm := kind == "cooldown" && wait > 0
	if wait == 0 {
		wait = defaultCooldown
	}
	key := quotaKey{model: a.modelName, credential: a.credential}
	if outcome.Result == RateLimited {
		key.tier = a.tier
	}
	q, kept := a.deployment.quotas.claim(key, now)
	public := kept && a.credential == 0 && key.tier == ""
	if !q.cooling(now) {
		if q.coolingSince = now; public {
			a.router.decide(a.option, Decision{Kind: kind, Gate: GateReadiness, Reason: fmt.Sprintf("%s: out for %s", why, round(wait))}, now)
		}
	} else if q.firm && !firm && kind == "cooldown" || now.Add(wait).Before(q.coolsUntil) {
		return
	}
	q.coolsUntil, q.firm, q.held = now.Add(wait), firm, kind == "held"
	// Each instance finds a refused key for itself, since keys may differ. A burst of refusals is one piece of news.
	if l := a.router.ledger; public && !q.held && (!q.sharedUntil.After(now) || q.coolsUntil.Sub(q.sharedUntil) >= time.Second) {
		q.sharedUntil = q.coolsUntil
		l.cooldowns = append(l.cooldowns, Cooldown{Target: a.target.Name, Pattern: a.model.Pattern, Model: a.modelName, Until: q.coolsUntil})
	}
}

// liftCooldown ends a cooldown that a later attempt has shown to be over.
func (a *Attempt) liftCooldown(now time.Time) {
	if q := a.deployment.quotas.find(quotaKey{a.modelName, a.tier, a.credential}); q.cooling(now) && a.startedAt.After(q.coolingSince) {
		q.coolsUntil = now
	}
}

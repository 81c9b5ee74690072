package limit

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// LongestPause bounds how long a provider's word keeps requests away untested, since it may be wrong or mended.
	LongestPause = time.Minute
	// unknownReset stands in for a reset time that the provider did not give.
	unknownReset = time.Second
	// mostQuotas bounds the state that callers' model names and keys can create. Their service tiers may take half.
	mostQuotas = 256
	// A job leaves one part in liveParts of each rate limit to live traffic.
	liveParts = 5
	// newsGap is by how much a cooldown must grow to be shared again: a burst of refusals is one piece of news.
	newsGap = time.Second
)

// Key names what a provider limits. Tier and Credential are zero for the standard tier and the target's own key.
type Key struct {
	Model, Tier string
	Credential  uint64
}

// Cooldown is a pause in the use of a key.
type Cooldown struct {
	Until time.Time
	// Firm says that the provider named the time, so that trying earlier is pointless.
	// Held marks a refused key or an empty account, which a probe may find mended.
	Firm, Held bool
}

// Running reports whether the pause has yet to end.
func (c Cooldown) Running(now time.Time) bool { return now.Before(c.Until) }

// Allowance is admission's type of that name.
type Allowance struct {
	Known            bool
	Remaining, Limit int
	Reset            time.Duration
}

// Quotas holds what a provider has said of its limits.
type Quotas struct {
	byKey    map[Key]*quota
	tidiedAt time.Time
}

type quota struct {
	cooldown Cooldown
	// sharedUntil is the latest end that the fleet has been told of, or has told.
	coolingSince, sharedUntil time.Time
	requests, tokens          Allowance
	allowedAt                 time.Time
}

// Len counts the keys held.
func (q *Quotas) Len() int { return len(q.byKey) }

// claim returns a key's quota, or nil if too many still bind.
func (q *Quotas) claim(key Key, now time.Time) *quota {
	if found := q.byKey[key]; found != nil {
		return found
	}
	most := mostQuotas
	if key.Tier != "" {
		most /= 2
	}
	if len(q.byKey) >= most {
		maps.DeleteFunc(q.byKey, func(_ Key, old *quota) bool { return !old.cooldown.Running(now) })
	}
	if len(q.byKey) >= most {
		return nil
	}
	if q.byKey == nil {
		q.byKey = make(map[Key]*quota)
	}
	// The names may be slices of a large request.
	key.Model, key.Tier = strings.Clone(key.Model), strings.Clone(key.Tier)
	q.byKey[key] = new(quota)
	return q.byKey[key]
}

// Cooldown is the key's latest, which may be over. One of the standard tier binds the others too.
func (q *Quotas) Cooldown(key Key) (latest Cooldown) {
	if own := q.byKey[key]; own != nil {
		latest = own.cooldown
	}
	if key.Tier != "" {
		if standard := q.Cooldown(Key{Model: key.Model, Credential: key.Credential}); standard.Until.After(latest.Until) {
			return standard
		}
	}
	return latest
}

// Pause starts or lengthens a cooldown, and never shortens one. It reports whether one began, and whether the fleet should hear of it.
func (q *Quotas) Pause(key Key, c Cooldown, now time.Time) (began, news bool) {
	own := q.claim(key, now)
	if own == nil {
		return false, false
	}
	began = !own.cooldown.Running(now)
	if began {
		own.coolingSince = now
	} else if c.Until.Before(own.cooldown.Until) || own.cooldown.Firm && !c.Firm && !c.Held {
		return false, false
	}
	own.cooldown = c
	// Each instance finds a refused key for itself, since keys may differ.
	news = !c.Held && (!own.sharedUntil.After(now) || c.Until.Sub(own.sharedUntil) >= newsGap)
	if news {
		own.sharedUntil = c.Until
	}
	return began, news
}

// Adopt takes a cooldown that another instance was given, and reports whether one began. Repeating it changes nothing.
func (q *Quotas) Adopt(key Key, until, now time.Time) (began bool) {
	own := q.claim(key, now)
	if own == nil || !until.After(own.sharedUntil) {
		return false
	}
	own.sharedUntil, began = until, !own.cooldown.Running(now)
	if began {
		own.coolingSince, own.cooldown = now, Cooldown{}
	}
	// The other instance's clock may be wrong.
	if bounded := stats.Earliest(until, now.Add(LongestPause)); bounded.After(own.cooldown.Until) {
		own.cooldown.Until = bounded
	}
	return began
}

// Answered ends a cooldown that an attempt, begun during it, has shown to be over. Now and then it drops the quotas that no longer bind.
func (q *Quotas) Answered(key Key, began, now time.Time) {
	if own := q.byKey[key]; own != nil && own.cooldown.Running(now) && began.After(own.coolingSince) {
		own.cooldown.Until = now
	}
	if !stats.Within(q.tidiedAt, now, LongestPause) {
		q.tidiedAt = now
		maps.DeleteFunc(q.byKey, func(_ Key, old *quota) bool {
			return !stats.Within(old.cooldown.Until, now, LongestPause) && !stats.Within(old.allowedAt, now, LongestPause)
		})
	}
}

// Allow takes a response's rate-limit headers.
func (q *Quotas) Allow(key Key, requests, tokens Allowance, now time.Time) {
	if own := q.claim(key, now); own != nil {
		own.requests, own.tokens, own.allowedAt = requests, tokens, now
	}
}

// Spend counts a request of so many tokens until the provider next speaks.
func (q *Quotas) Spend(key Key, tokens int) {
	if own := q.byKey[key]; own != nil {
		own.requests.Remaining--
		own.tokens.Remaining -= tokens
	}
}

// Covers reports whether the rate limits leave room for a request of so many tokens.
func (q *Quotas) Covers(key Key, tokens int, job bool, now time.Time) bool {
	own, requests := q.byKey[key], 1
	if own == nil {
		return true
	}
	if job {
		requests, tokens = requests+own.requests.Limit/liveParts, tokens+own.tokens.Limit/liveParts
	}
	return own.requests.covers(requests, now.Sub(own.allowedAt)) && own.tokens.covers(tokens, now.Sub(own.allowedAt))
}

// covers credits the refill since the provider last spoke.
func (a Allowance) covers(need int, elapsed time.Duration) bool {
	reset := cmp.Or(a.Reset, unknownReset)
	refill := float64(a.Limit-a.Remaining) * float64(elapsed) / float64(reset)
	return !a.Known || a.Remaining >= need || elapsed >= min(reset, LongestPause) || float64(a.Remaining)+refill >= float64(need)
}

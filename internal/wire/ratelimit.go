package wire

import (
	"net/http"
	"strconv"
	"time"
)

// MaxRetryAfter caps a provider's advice, so that one header cannot hold a target out for a day.
const MaxRetryAfter = time.Minute

// RetryAfter reads the advice on an error response, and caps it. It returns 0 for none,
// junk, or a time in the past.
func RetryAfter(header http.Header, now time.Time) time.Duration {
	return min(askedWait(header, now), MaxRetryAfter)
}

// SaysMoreThanAPause reports a 429 that no cooldown could stand in for: one that asks for
// more than the cap, or that tells the state of a subscription, which clients show their users.
func SaysMoreThanAPause(header http.Header, now time.Time) bool {
	return askedWait(header, now) > MaxRetryAfter || header.Get("Anthropic-Ratelimit-Unified-Status") != ""
}

func askedWait(header http.Header, now time.Time) time.Duration {
	if wait := readWait(header.Get("Retry-After-Ms"), time.Millisecond); wait > 0 {
		return wait
	}
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return max(date.Sub(now), 0)
	}
	return readWait(header.Get("Retry-After"), time.Second)
}

func readWait(text string, unit time.Duration) time.Duration {
	const longest = 365 * 24 * time.Hour // far from overflow
	count, err := strconv.ParseFloat(text, 64)
	if err != nil || !(count > 0) {
		return 0
	}
	return time.Duration(min(count*float64(unit), float64(longest)))
}

// Allowance is what a provider says is left of one rate limit.
type Allowance struct {
	// Known is false when the response did not say.
	Known     bool
	Remaining int
	// Limit is the full allowance, or 0 when the response did not say.
	Limit int
	// Reset is the time until the allowance is full again, or 0 when unclear.
	Reset time.Duration
}

type allowanceHeaders struct{ remaining, limit, reset string }

var (
	requestAllowances = []allowanceHeaders{
		{"X-Ratelimit-Remaining-Requests", "X-Ratelimit-Limit-Requests", "X-Ratelimit-Reset-Requests"},
		{"Anthropic-Ratelimit-Requests-Remaining", "Anthropic-Ratelimit-Requests-Limit", "Anthropic-Ratelimit-Requests-Reset"},
	}
	tokenAllowances = []allowanceHeaders{
		{"X-Ratelimit-Remaining-Tokens", "X-Ratelimit-Limit-Tokens", "X-Ratelimit-Reset-Tokens"},
		{"Anthropic-Ratelimit-Input-Tokens-Remaining", "Anthropic-Ratelimit-Input-Tokens-Limit", "Anthropic-Ratelimit-Input-Tokens-Reset"},
		{"Anthropic-Ratelimit-Tokens-Remaining", "Anthropic-Ratelimit-Tokens-Limit", "Anthropic-Ratelimit-Tokens-Reset"},
	}
)

// Allowances reads the rate-limit headers of a response.
func Allowances(header http.Header, now time.Time) (requests, tokens Allowance) {
	return readAllowance(header, now, requestAllowances), readAllowance(header, now, tokenAllowances)
}

func readAllowance(header http.Header, now time.Time, candidates []allowanceHeaders) Allowance {
	for _, names := range candidates {
		if len(header[names.remaining]) == 0 {
			continue
		}
		remaining, err := strconv.Atoi(header.Get(names.remaining))
		if err != nil || remaining < 0 { // Azure sends -1 for "unknown"
			continue
		}
		limit, _ := strconv.Atoi(header.Get(names.limit))
		return Allowance{Known: true, Remaining: remaining, Limit: max(limit, 0), Reset: readReset(header.Get(names.reset), now)}
	}
	return Allowance{}
}

// readReset ignores Azure's bare integers, whose unit is unclear.
func readReset(text string, now time.Time) time.Duration {
	if wait, err := time.ParseDuration(text); err == nil {
		return max(wait, 0)
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return max(at.Sub(now), 0)
	}
	return 0
}

// SetAllowances writes the known ones as the API's own provider would.
func (a *API) SetAllowances(header http.Header, requests, tokens Allowance, now time.Time) {
	for unit, allowance := range map[string]Allowance{"requests": requests, "tokens": tokens} {
		if allowance.Known {
			a.dialect.setAllowance(header, unit, allowance, now)
		}
	}
}

func (openAI) setAllowance(header http.Header, unit string, a Allowance, _ time.Time) {
	header.Set("X-Ratelimit-Limit-"+unit, strconv.Itoa(a.Limit))
	header.Set("X-Ratelimit-Remaining-"+unit, strconv.Itoa(a.Remaining))
	header.Set("X-Ratelimit-Reset-"+unit, a.Reset.Round(time.Millisecond).String())
}

func (anthropic) setAllowance(header http.Header, unit string, a Allowance, now time.Time) {
	prefix := "Anthropic-Ratelimit-" + unit
	header.Set(prefix+"-Limit", strconv.Itoa(a.Limit))
	header.Set(prefix+"-Remaining", strconv.Itoa(a.Remaining))
	header.Set(prefix+"-Reset", now.Add(a.Reset).UTC().Round(time.Second).Format(time.RFC3339))
}

// Package breaker is the state machine by which a target leaves a class and returns to it:
// admitted, excluded, recovering, and admitted again.
package breaker

import (
	"fmt"
	"maps"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// plainRun is the run inside the objective that lets a target with little margin return.
	plainRun = 20
	// longestRun bounds the doubling of the run needed, and mostDoublings that of the dwell, so that a return stays in reach.
	longestRun, mostDoublings = 40, 4
	// After stableDwells times the dwell or ramp in service, earlier exclusions are forgotten.
	stableDwells = 10
)

// Config is admission's Hysteresis.
type Config struct {
	Enter, Recover int
	RecoverBelow   float64
	Dwell, Ramp    time.Duration
}

// Fault is a way to be bad.
type Fault uint8

// The faults: no answer, part of one, and a late one.
const (
	Failure Fault = iota
	Break
	Miss
)

// Check is one kind of observation. Each is counted apart, so that passing probes cannot hide failing traffic.
type Check struct {
	Fault Fault
	Probe bool
	// What ends the sentence "3 of the last 5 ...".
	What string
	// Allowed is the share that may be bad.
	Allowed float64
	// Span is the least time that bad observations must cover, so that one blip is not an incident.
	Span time.Duration
}

// Breaker is the state of one target in one class. Its zero value is admitted.
type Breaker struct {
	excluded, recovering bool
	// since is the time of the last change of state.
	since time.Time
	// slow says that the last exclusion is for lateness, not failure.
	slow bool
	why  string
	// doublings counts how often the dwell has doubled, and runDoublings the run needed.
	doublings, runDoublings int
	evidence
}

// evidence is dropped when an exclusion begins or ends.
type evidence struct {
	tallies map[Check]*tally
	// While excluded, these count observations in a row: answered at all, inside the objective, and inside RecoverBelow.
	answeredRun, run, strongRun int
	onTrial, confirmed          bool
}

// Status is a breaker at one moment.
type Status struct {
	// Recovering lasts beyond the ramp until a request has confirmed the return.
	Excluded, Recovering bool
	// Slow says that the last exclusion is for lateness, not failure.
	Slow bool
	// TrialDue says that the dwell is over and no trial runs. Recovered says that only the dwell keeps it out.
	TrialDue, Recovered bool
	// Confirmed says that live traffic has been answered in time since the return.
	Confirmed bool
	// RampShare is the share of conversations that have returned; it is 1 outside a ramp.
	RampShare float64
	Since     time.Time
}

// Status changes nothing.
func (b *Breaker) Status(c Config, now time.Time) Status {
	s := Status{Excluded: b.excluded, Recovering: b.recovering, Slow: b.slow, Confirmed: b.confirmed, RampShare: b.rampShare(c, now), Since: b.since}
	if b.excluded {
		s.TrialDue, s.Recovered = !b.onTrial && now.Sub(b.since) >= b.dwell(c), b.recovered(c)
	}
	return s
}

// Excluded reports whether the target is out.
func (b *Breaker) Excluded() bool { return b.excluded }

// Counts reports whether an attempt begun at this time says anything of the present state.
func (b *Breaker) Counts(began time.Time) bool {
	return !b.excluded && !b.recovering || !began.Before(b.since)
}

// Troubled reports that the target is out or returning, or that the check is suspiciously often bad.
func (b *Breaker) Troubled(check Check) bool {
	return b.excluded || b.recovering || b.tallies[check] != nil && b.tallies[check].troubled
}

// Streak counts the check's bad observations in a row.
func (b *Breaker) Streak(check Check) int {
	if t := b.tallies[check]; t != nil {
		return t.streak
	}
	return 0
}

// Describe gives the reason for an exclusion, and how far the return has come.
func (b *Breaker) Describe(c Config, now time.Time) string {
	return fmt.Sprintf("%s; out for %s of at least %s, with %d of %d good in a row",
		b.why, stats.Round(now.Sub(b.since)), b.dwell(c), min(b.strongRun, b.runNeeded(c)), b.runNeeded(c))
}

// Observe counts one observation. If that excludes the target, it returns the reason.
func (b *Breaker) Observe(check Check, bad bool, c Config, now time.Time) (why string) {
	switch {
	case b.excluded:
		b.observeWhileOut(check, bad, c, now)
		return ""
	case bad && check.Fault == Miss && !check.Probe && check.Allowed <= rareShare && b.recovering && !b.confirmed:
		// Probes may pass while real traffic suffers.
		why = "just after its return, its " + check.What
	default:
		why = b.tally(check, now).observe(check, bad, c.Enter, b.rampShare(c, now) < 1, now)
	}
	if why != "" {
		b.exclude(check.Fault == Miss, why, c, now)
	}
	return why
}

// Acquit forgets what has been counted for a check.
func (b *Breaker) Acquit(check Check) { delete(b.tallies, check) }

// Reword replaces the reason for an exclusion with a fuller one.
func (b *Breaker) Reword(why string) { b.why = why }

func (b *Breaker) tally(check Check, now time.Time) *tally {
	if t := b.tallies[check]; t != nil && stats.Within(t.newestAt, now, tallyMemory) {
		return t
	}
	if b.tallies == nil {
		b.tallies = make(map[Check]*tally)
	}
	maps.DeleteFunc(b.tallies, func(_ Check, t *tally) bool { return !stats.Within(t.newestAt, now, tallyMemory) })
	b.tallies[check] = new(tally)
	return b.tallies[check]
}

// Trip excludes the target as failed, on evidence from elsewhere. It reports whether that is news.
func (b *Breaker) Trip(why string, c Config, now time.Time) bool {
	switch {
	case !b.excluded:
		b.exclude(false, why, c, now)
	case b.slow:
		b.slow, b.why, b.since, b.evidence = false, why, now, evidence{}
	default:
		return false
	}
	return true
}

// TripSlow excludes the target as late, on evidence from elsewhere. It reports whether that is news.
func (b *Breaker) TripSlow(why string, c Config, now time.Time) bool {
	if b.excluded {
		return false
	}
	b.exclude(true, why, c, now)
	return true
}

// Retract takes back one recent bad observation, which proved to be the request's own fault.
func (b *Breaker) Retract(check Check) {
	if t := b.tallies[check]; t != nil {
		t.retract()
	}
}

func (b *Breaker) exclude(slow bool, why string, c Config, now time.Time) {
	if b.recovering || stats.Within(b.since, now, stableDwells*max(c.Dwell, c.Ramp)) {
		b.doublings = min(b.doublings+1, mostDoublings)
	} else {
		b.doublings, b.runDoublings = 0, 0
	}
	b.excluded, b.recovering, b.since, b.slow, b.why, b.evidence = true, false, now, slow, why, evidence{}
}

func (b *Breaker) observeWhileOut(check Check, bad bool, c Config, now time.Time) {
	switch {
	case !bad:
		if check.Fault == Failure {
			b.answeredRun++
		}
		return
	case check.Fault != Miss:
		if b.slow {
			b.why = "it was late, and then its " + check.What
		}
		b.slow, b.answeredRun = false, 0
	case !b.slow && b.answeredRun >= c.Recover:
		b.slow, b.why = true, "it answers again, but its "+check.What
	}
	if b.run > 0 && b.runNeeded(c) < longestRun {
		b.runDoublings++
	}
	b.run, b.strongRun = 0, 0
	if b.onTrial {
		b.onTrial, b.since, b.doublings = false, now, min(b.doublings+1, mostDoublings)
	}
}

// Succeed counts a whole answer that used the given share of its objectives.
// If that starts an excluded target's ramp, it returns the reason.
func (b *Breaker) Succeed(share float64, c Config, now time.Time) (why string) {
	if !b.excluded {
		return ""
	}
	b.run, b.strongRun = b.run+1, b.strongRun+1
	if share > c.RecoverBelow {
		b.strongRun = 0
	}
	// Only a good observation ends the dwell, so a run from before a relapse cannot.
	if now.Sub(b.since) < b.dwell(c) || !b.recovered(c) && !b.onTrial {
		return ""
	}
	why = fmt.Sprintf("%d in a row met the objective after %s out", b.run, stats.Round(now.Sub(b.since)))
	b.excluded, b.recovering, b.since, b.evidence = false, true, now, evidence{}
	return why
}

// SetTrial says whether a live request is testing the excluded target.
func (b *Breaker) SetTrial(running bool) { b.onTrial = running }

// Confirm says that a live request has been answered in time.
func (b *Breaker) Confirm() { b.confirmed = true }

// EndRamp admits a target whose ramp is over, and returns when that was. A ramp that
// no request has tested goes on: in quiet times it would prove nothing.
func (b *Breaker) EndRamp(c Config, now time.Time) (at time.Time, ended bool) {
	if !b.recovering || !b.confirmed || b.rampShare(c, now) < 1 {
		return time.Time{}, false
	}
	b.Admit(b.since.Add(c.Ramp))
	return b.since, true
}

// Admit skips whatever is left of the dwell and the ramp.
func (b *Breaker) Admit(now time.Time) {
	if b.excluded {
		b.evidence = evidence{}
	}
	b.excluded, b.recovering, b.since = false, false, now
}

func (b *Breaker) dwell(c Config) time.Duration { return c.Dwell << b.doublings }

func (b *Breaker) runNeeded(c Config) int {
	return max(c.Recover, min(c.Recover<<b.runDoublings, longestRun))
}

func (b *Breaker) recovered(c Config) bool {
	return b.strongRun >= b.runNeeded(c) || b.run >= max(plainRun, b.runNeeded(c))
}

func (b *Breaker) rampShare(c Config, now time.Time) float64 {
	if b.recovering && now.Sub(b.since) < c.Ramp {
		return float64(now.Sub(b.since)) / float64(c.Ramp)
	}
	return 1
}

// Package liveness settles two doubts that no single call can: whether a silent target is at work or
// dead, and whether a rejection is the caller's fault. It asks what the target does for everyone else,
// and what becomes of a probe sent now. Zero values are ready to use.
package liveness

import (
	"fmt"
	"iter"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// A silence is unusual at margin times the longest that has lately been normal, and at leastUnusual, which outlasts a lost packet.
	margin, leastUnusual = 2, 300 * time.Millisecond
	// leastDoubt is the shortest that is worth a probe, or a verdict.
	leastDoubt = 750 * time.Millisecond
	// pauseInDoubt is the most that an answer under way waits for doubt, however long others take to begin.
	pauseInDoubt = 10 * time.Second
	// run is the number of calls that are not silent together by chance.
	run = 3
	// LongSilence must pass before fewer calls prove anything, since one long call can fill a small server.
	// A shorter one may also be a sudden slowness that other targets share.
	LongSilence = 8 * time.Second
	// slowToken is allowed for each token by which such a call is larger than any lately answered.
	slowToken = 50 * time.Millisecond
	// hangSilence must pass before real calls outweigh a probe that answers.
	hangSilence = 40 * time.Second
	// A probe has probeMargin times the slowest recent one to answer. The first has all the time that a probe ever gets.
	probeMargin, leastProbeWait, firstProbeWait = 3, time.Second, 30 * time.Second
	// ProbeGap is the least time between probes on demand, so that callers cannot run up a bill. A long silence spaces them further.
	ProbeGap, longestProbeGap, probesPerSilence = 2 * time.Second, 15 * time.Second, 4
	// lively is how recent a sign of life ends the search for others.
	lively = 100 * time.Millisecond
	// A period of history closes once it has this many answers and this age.
	periodAnswers, periodAge = 32, 30 * time.Second
	// smallWork is the size that any target is taken to manage in its normal time.
	smallWork = 64
	// levelWeight smooths the usual number of calls in flight over about ten answers.
	levelWeight = 0.1
)

// Call is one call in flight, for a real request.
type Call struct {
	// SilentSince is zero while nobody waits for the target. AdvancedAt is the call's last progress.
	SilentSince, AdvancedAt time.Time
	// Answering says that its answer has begun.
	Answering bool
	// Work is the most, in tokens of output, that the target may have to do before anything shows.
	Work int
	// MayThink says that its size puts no bound on that.
	MayThink bool
}

// Circumstances are what else bears on a silence.
type Circumstances struct {
	// CanProbe says that a probe runs or could be sent.
	CanProbe bool
	// OthersAt is the last sign of life from any model of the same server.
	OthersAt time.Time
	// OnTrial says that the target has yet to answer a real call since it was out.
	OnTrial bool
}

// Detector tells a dead target from a busy one.
type Detector struct {
	// liveAt is the last sign of life to a real call, and probedAt to a probe.
	liveAt, probedAt time.Time
	// askedAt is when the first probe since then began, and demandedAt when the last one on demand did.
	askedAt, demandedAt time.Time
	// quietSince is when the present silence towards real calls began, and quiet how long it was at the last review.
	quietSince time.Time
	quiet      time.Duration
	load       int
	// tainted says that this silence was an incident, which must not become normal.
	tainted          bool
	suspect, inDoubt bool
	// death is the finding that the target is dead, until it shows life. deadSince is when its silence began.
	death     string
	deadSince time.Time

	previous, open period
	slowestProbe   time.Duration
	// level is the number of other calls in flight at the last answer.
	level      int
	usualLevel float64
}

// period holds the extremes of a stretch of healthy service.
type period struct {
	openedAt      time.Time
	answers, work int
	// quiet is the longest silence by load. Among many calls, silences are far shorter than any one call.
	quiet [loads]time.Duration
}

// The loads under which a silence begins.
const (
	idle = iota
	busy
	loads
)

// Dead reports that the target was found dead, and has shown no life since.
func (d *Detector) Dead() bool { return d.death != "" }

// Death gives the reason for that.
func (d *Detector) Death() string { return d.death }

// LongDead reports that it has also been silent for LongSilence.
func (d *Detector) LongDead(now time.Time) bool {
	return d.Dead() && now.Sub(d.deadSince) >= LongSilence
}

// Suspect reports that several calls are unusually silent together, and that no other shows life.
func (d *Detector) Suspect() bool { return d.suspect }

// AliveAt is the last sign of life.
func (d *Detector) AliveAt() time.Time { return later(d.liveAt, d.probedAt) }

// Answered takes a real call's first output. level is the number of others in flight.
func (d *Detector) Answered(work, level int, now time.Time) {
	d.Advanced(now)
	if d.open.answers >= periodAnswers && now.Sub(d.open.openedAt) >= periodAge {
		d.previous, d.open = d.open, period{}
	}
	d.open.openedAt, d.open.answers, d.open.work = stats.Earliest(d.open.openedAt, now), d.open.answers+1, max(d.open.work, work)
	d.level = level
	d.usualLevel += levelWeight * (float64(level) - d.usualLevel)
}

// Advanced takes any sign of life to a real call.
func (d *Detector) Advanced(at time.Time) {
	if !at.After(d.liveAt) {
		return
	}
	if !d.tainted {
		d.open.quiet[d.load] = max(d.open.quiet[d.load], d.quiet)
	}
	d.liveAt, d.quiet, d.suspect, d.inDoubt, d.tainted = at, 0, false, false, false
	d.revive()
}

// ProbeAnswered takes a probe's first output, and how long that took.
func (d *Detector) ProbeAnswered(took time.Duration, now time.Time) {
	if !d.Dead() {
		// One slow probe is forgotten by halves.
		d.slowestProbe = max(took, (d.slowestProbe+took)/2)
	}
	d.probedAt = now
	d.revive()
}

func (d *Detector) revive() { d.askedAt, d.death = time.Time{}, "" }

// ProbeSent takes any probe, whose clock starts at the given time.
func (d *Detector) ProbeSent(at time.Time) { d.askedAt = stats.Earliest(d.askedAt, at) }

// ProbeDeclined says that the target answered a probe with something that proves neither life nor death.
func (d *Detector) ProbeDeclined() { d.askedAt = time.Time{} }

// WantsProbe reports that a silence is in doubt, and that a probe on demand is due.
func (d *Detector) WantsProbe(now time.Time) bool {
	gap := min(max(ProbeGap, d.quiet/probesPerSilence), longestProbeGap)
	return d.inDoubt && !d.Dead() && d.askedAt.IsZero() && !stats.Within(d.demandedAt, now, gap)
}

// Demand takes the turn of a probe on demand, if it has come.
func (d *Detector) Demand(now time.Time) bool {
	if stats.Within(d.demandedAt, now, ProbeGap) {
		return false
	}
	d.demandedAt = now
	return true
}

// Doubt is the silence from which a call is in doubt.
func (d *Detector) Doubt() time.Duration { return max(leastDoubt, d.unusual()) }

func (d *Detector) unusual() time.Duration {
	return max(leastUnusual, margin*max(d.previous.quiet[d.load], d.open.quiet[d.load]))
}

// Review looks at the calls in flight, oldest first. It is to be called many times a second.
// It returns a reason if it finds that the target hangs: that it shows life, but begins no real answer.
func (d *Detector) Review(calls iter.Seq[Call], c Circumstances, now time.Time) (hangs string) {
	if !d.measureQuiet(calls, now) {
		return ""
	}
	s := d.describe(calls, now)
	needed := s.doubt
	if s.paused+s.holding < run {
		needed = max(needed, LongSilence)
		// A probe that came first cannot be waiting behind the oldest call.
		if s.paused == 0 && (d.askedAt.IsZero() || d.askedAt.After(d.quietSince)) {
			needed = max(needed, s.doubt+s.excess)
		}
	}
	d.suspect, d.inDoubt = s.paused+s.holding >= run && d.quiet >= d.unusual(), d.quiet >= s.doubt
	switch silence := now.Sub(later(d.quietSince, d.probedAt, c.OthersAt)); {
	case d.Dead() || d.quiet < needed:
	case silence >= s.doubt && !d.askedAt.IsZero() && now.Sub(later(d.askedAt, c.OthersAt)) >= d.probeWait(s, silence):
		d.die("it is silent, to its calls and to a probe", now.Add(-silence))
	case !c.CanProbe && silence >= margin*needed && s.paused+s.waiting >= run:
		d.die(fmt.Sprintf("it is silent, to all of %d calls", s.paused+s.waiting), now.Add(-silence))
	case d.quiet >= max(hangSilence, margin*needed) && s.paused == 0 && (s.hanging >= run || s.hanging > 0 && c.OnTrial):
		d.tainted = true
		return fmt.Sprintf("it shows life, but has begun no real answer for %s, with %d waiting", stats.Round(d.quiet), s.hanging)
	}
	return ""
}

// measureQuiet reports whether the target has been silent for long enough to look closer.
func (d *Detector) measureQuiet(calls iter.Seq[Call], now time.Time) bool {
	var since time.Time
	for call := range calls {
		d.Advanced(call.AdvancedAt)
		since = stats.Earliest(since, call.SilentSince)
		if stats.Within(d.liveAt, now, lively) {
			break
		}
	}
	d.quietSince, d.quiet, d.suspect, d.inDoubt = later(since, d.liveAt), 0, false, false
	d.load = idle
	if d.level >= run && d.quietSince.Sub(d.liveAt) < lively {
		d.load = busy
	}
	if !since.IsZero() {
		d.quiet = now.Sub(d.quietSince)
	}
	return d.quiet >= leastUnusual
}

// silence describes the calls at a target that is silent.
type silence struct {
	doubt time.Duration
	// paused counts the answers that have stopped. waiting counts the calls of a usual size that are unusually silent
	// and have no answer; holding, those of them that are unlikely to be queued; and hanging, those that cannot be thinking.
	paused, waiting, holding, hanging int
	// excess is the time that the oldest call may need beyond the normal.
	excess time.Duration
}

func (d *Detector) describe(calls iter.Seq[Call], now time.Time) silence {
	s, position := silence{doubt: d.Doubt()}, 0
	usualWork, known := max(smallWork, d.previous.work, d.open.work), d.open.answers > 0
	for call := range calls {
		if call.SilentSince.IsZero() {
			continue
		}
		if position == 0 && !call.Answering {
			s.excess = time.Duration(max(0, call.Work-usualWork)) * slowToken
		}
		position++
		switch silent := now.Sub(call.SilentSince); {
		case call.Answering && silent >= leastUnusual:
			s.paused++
		case !call.Answering && silent >= d.unusual() && call.Work <= margin*usualWork:
			s.waiting++
			if known && float64(position) <= 1+d.usualLevel {
				s.holding++
			}
			if known || !call.MayThink {
				s.hanging++
			}
		}
	}
	if s.paused > 0 {
		s.doubt = min(s.doubt, pauseInDoubt)
	}
	return s
}

// probeWait is how long a probe must go unanswered. Where few calls say so, a probe that has lately passed starts their wait anew.
func (d *Detector) probeWait(s silence, silent time.Duration) time.Duration {
	if d.slowestProbe == 0 || s.paused+s.holding < run && silent < LongSilence {
		return firstProbeWait
	}
	return max(leastProbeWait, probeMargin*d.slowestProbe)
}

func (d *Detector) die(why string, since time.Time) {
	d.death, d.deadSince, d.tainted = why, since, true
}

func later(times ...time.Time) (latest time.Time) {
	for _, t := range times {
		if t.After(latest) {
			latest = t
		}
	}
	return latest
}

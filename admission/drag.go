package admission

import (
	"fmt"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// pollGap is the least time between two looks at a deployment's running answers.
	pollGap = 20 * time.Millisecond
	// An answer's pace is measured over stretchOutputs events and stretchShare of the objective at least, since events come in bursts.
	stretchOutputs, stretchShare = 2, 0.125
	// An answer drags only at dragFactor times the usual gap between events.
	dragFactor = 2
	// dragChance is the significance at which the share of answers that drag excludes a target, if it lasts.
	dragChance = 1e-3
)

// stretch is where the measurement of an answer's pace began.
type stretch struct {
	outputs int
	at      time.Time
}

// reviewAnswers holds the answers under way against the class's total objective, so that slow tokens show before any answer has ended late.
func (b *backend) reviewAnswers(now time.Time) {
	o := b.route.class.tightest[total]
	if o == nil || b.usualGap == 0 || stats.Within(b.reviewedAt, now, pollGap) {
		return
	}
	b.reviewedAt, b.dragging = now, 0
	for e := b.deployment.running.Front(); e != nil; e = e.Next() {
		a := e.Value.(*Attempt)
		if a.backend.health != b.health || a.race == nil || !a.streamed || !a.answered() || !a.counts() {
			continue
		}
		a.reviewPace(o, now)
		if a.drags {
			b.dragging++
		}
	}
	b.excludeForDrag(o, now)
}

// excludeForDrag judges the answers under way together. Counted one by one, they are lost among the quick ones that began before them.
func (b *backend) excludeForDrag(o *objective, now time.Time) {
	hysteresis := b.route.class.hysteresis
	if b.dragging < hysteresis.Enter || stats.ChanceOfAtLeast(b.dragging, b.inFlight, o.misses.Allowed) >= dragChance {
		b.dragsSince = time.Time{}
		return
	}
	b.dragsSince = stats.Earliest(b.dragsSince, now)
	if now.Sub(b.dragsSince) < o.misses.Span {
		return
	}
	why := fmt.Sprintf("%d of its %d answers under way were too slow for %s", b.dragging, b.inFlight, o)
	if b.breaker.TripSlow(why, hysteresis, now) {
		b.exclude(Decision{Gate: GateTail, Objective: o.String(), Reason: why}, now)
	}
}

// reviewPace counts an answer as late once one of the usual length would be, at its present pace.
func (a *Attempt) reviewPace(o *objective, now time.Time) {
	b, read := a.backend, a.progress.Read()
	if a.stretch.at.IsZero() {
		a.stretch = stretch{1, a.answeredAt}
	}
	outputs, span := read.Outputs-a.stretch.outputs, read.AdvancedAt.Sub(a.stretch.at)
	// A relay that is not waiting for the target is held up by its caller.
	if outputs < stretchOutputs || span < stats.Scale(o.limit, stretchShare) || read.SilentSince.IsZero() {
		return
	}
	a.stretch = stretch{read.Outputs, read.AdvancedAt}
	gap, length := span/time.Duration(outputs), int(b.route.traffic.outputs)
	if most := a.race.q.MaxOutput; most > 0 {
		length = min(length, most)
	}
	length = max(length, read.Outputs)
	allowed, known := b.route.allowance(o, work(a.promptTokens, length))
	t := timing{objective: o, took: read.AdvancedAt.Sub(a.clockStart()) + time.Duration(length-read.Outputs)*gap, allowed: allowed, projected: true}
	a.drags = known && t.late() && gap > dragFactor*b.usualGap
	if a.drags {
		a.judgeTime(t, now)
	}
}

// drags reports that more of the answers under way are late than the objective allows, so that new traffic should go elsewhere.
func (b *backend) drags(now time.Time) bool {
	o := b.route.class.tightest[total]
	return o != nil && b.dragging >= stallRun && float64(b.dragging) > o.misses.Allowed*float64(b.inFlight) && stats.Within(b.reviewedAt, now, o.limit)
}

// learnPace takes a streamed answer that ended in time.
func (a *Attempt) learnPace(streaming time.Duration) {
	b, outputs := a.backend, a.progress.Read().Outputs
	if outputs > 1 && !a.late && !a.reduced {
		t := b.route.traffic
		b.usualGap = stats.Smooth(b.usualGap, streaming/time.Duration(outputs-1), trafficWeight)
		t.outputs = stats.Smooth(t.outputs, float64(outputs), trafficWeight)
	}
}

package admission

import (
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// stallRun is the number of overdue attempts, with no first token between them, that pause new traffic.
	stallRun = 3
	// conversationsKept costs 32 KB for each deployment in use.
	conversationsKept = 4096
	// waitWeight makes the recent wait follow the last two or three answers.
	waitWeight = 0.5
	// ratedAttempts is the number of attempts over which outcomes are smoothed.
	ratedAttempts = 100
)

// stalled reports that several attempts are overdue and none has been answered
// since. New traffic goes elsewhere while those attempts show what is wrong.
func (d *deployment) stalled() bool {
	return d.overdueRun >= stallRun && d.waiting.Len() > 0 && d.waiting.Front().Value.(*Attempt).overdue
}

func (d *deployment) noteWait(wait time.Duration) {
	d.recentWait = stats.Smooth(d.recentWait, wait, waitWeight)
}

// longestWait is the age of the oldest attempt that has no first token.
func (d *deployment) longestWait(now time.Time) time.Duration {
	if oldest := d.waiting.Front(); oldest != nil {
		return now.Sub(oldest.Value.(*Attempt).startedAt)
	}
	return 0
}

func (d *deployment) latestWait(now time.Time) time.Duration {
	return max(d.recentWait, d.longestWait(now), time.Millisecond)
}

// expectedWait grows with the number of attempts still waiting, so that overflow is spread and does not bury one target after another.
func (d *deployment) expectedWait(now time.Time) time.Duration {
	waiting := d.waiting.Len()
	return stats.Scale(d.latestWait(now), max(1, float64(1+waiting)/float64(1+d.running.Len()-waiting)))
}

// mayServe is false for an API on which the deployment has never answered, though it has on another.
func (d *deployment) mayServe(api string) bool {
	return len(d.apis) == 0 || slices.Contains(d.apis, api)
}

func (d *deployment) remember(conversation uint64) {
	if d.conversations == nil {
		d.conversations = new([conversationsKept]uint64)
	}
	d.conversations[conversation%conversationsKept] = conversation
}

func (d *deployment) knows(conversation uint64) bool {
	return d.conversations != nil && d.conversations[conversation%conversationsKept] == conversation
}

// outcomeRates smooths how a deployment's attempts end.
type outcomeRates struct {
	errors, timeouts, cancellations float64
	attempts                        int
}

func (o *outcomeRates) add(result Result) {
	o.attempts = min(o.attempts+1, ratedAttempts)
	move := func(rate *float64, happened bool) {
		*rate -= *rate / float64(o.attempts)
		if happened {
			*rate += 1 / float64(o.attempts)
		}
	}
	move(&o.errors, result.blamesTarget() && result != TimedOut)
	move(&o.timeouts, result == TimedOut)
	move(&o.cancellations, result == Cancelled)
}

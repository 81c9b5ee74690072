package limit

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// jobMemory is the pause after which jobs start slowly again.
	jobMemory = 5 * time.Minute
	// jobDrag is how many times slower than at their best jobs may run before they count as queued.
	jobDrag = 2
	// jobWeight smooths their time over about four, and jobRaise for each one grows the limit by half in a round.
	jobWeight, jobRaise = 0.25, 0.5
)

// Jobs limits the jobs at a target whose capacity is not configured. The limit
// starts at one, rises while all is quick, and is halved when anything slows.
type Jobs struct {
	running int
	// extra is the number allowed beyond the first.
	extra float64
	// wary says that the limit has been cut, so that it rises by one a round.
	wary bool
	// perToken smooths the jobs' time for each token of work, and best is its lowest value.
	perToken, best time.Duration
	activeAt       time.Time
}

// Running counts the jobs in flight.
func (j *Jobs) Running() int { return j.running }

// Limit is how many may run.
func (j *Jobs) Limit() int { return 1 + int(j.extra) }

// Start counts a job.
func (j *Jobs) Start(now time.Time) {
	if j.running == 0 && !stats.Within(j.activeAt, now, jobMemory) {
		j.Restart()
	}
	j.running++
}

// End counts a job's end.
func (j *Jobs) End(now time.Time) { j.running, j.activeAt = j.running-1, now }

// Restart goes back to one job at a time.
func (j *Jobs) Restart() { *j = Jobs{running: j.running, activeAt: j.activeAt} }

// BackOff halves the limit. It does nothing until enough jobs have ended for the last cut to show.
func (j *Jobs) BackOff() {
	if j.running > 0 && j.running <= j.Limit() {
		j.extra, j.wary = max(0, float64(j.running)/2-1), true
	}
}

// Completed takes a job's time for each token, which stands in for the first token that it does not show.
func (j *Jobs) Completed(perToken time.Duration) {
	j.perToken = stats.Smooth(j.perToken, perToken, jobWeight)
	if j.best == 0 || j.perToken < j.best || j.Limit() == 1 && j.running == 1 {
		j.best = j.perToken
	}
	switch {
	case j.perToken > jobDrag*j.best:
		j.BackOff()
	case j.running != j.Limit():
	case j.wary:
		j.extra += 1 / float64(j.Limit())
	default:
		j.extra += jobRaise
	}
}

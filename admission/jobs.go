package admission

import "time"

const (
	// jobMemory is the pause after which jobs start slowly again.
	jobMemory = 5 * time.Minute
	// jobDrag is how many times slower than at their best jobs may run before they count as queued.
	jobDrag = 2
)

// jobPace limits the jobs at a target whose capacity is not configured. The limit
// starts at one, rises while all is quick, and is halved when anything slows.
type jobPace struct {
	inFlight int
	// extra is the number allowed beyond the first.
	extra float64
	// wary says that the limit has been cut, so that it rises by one a round.
	wary bool
	// perToken smooths the jobs' time for each token of work, and best is its lowest value.
	perToken, best time.Duration
	// overdue smooths the share of recent attempts here that were overdue.
	overdue  float64
	activeAt time.Time
}

func (p *jobPace) limit() int { return 1 + int(p.extra) }

func (p *jobPace) start(now time.Time) {
	if p.inFlight == 0 && !within(p.activeAt, now, jobMemory) {
		p.restart()
	}
	p.inFlight++
}

func (p *jobPace) restart() { *p = jobPace{inFlight: p.inFlight, activeAt: p.activeAt} }

// backOff does nothing until enough jobs have ended for the last cut to show.
func (p *jobPace) backOff() {
	if p.inFlight > 0 && p.inFlight <= p.limit() {
		p.extra, p.wary = max(0, float64(p.inFlight)/2-1), true
	}
}

// noteAnswer backs off once about three recent attempts are overdue. One is a normal tail.
func (p *jobPace) noteAnswer(overdue bool) {
	const weight, alarming = 1.0 / 16, 0.15
	if p.overdue *= 1 - weight; !overdue {
		return
	}
	if p.overdue += weight; p.overdue > alarming {
		p.backOff()
	}
}

// finishJob moves the limit. A job shows no first token, so its time for each token stands in.
func (a *Attempt) finishJob(outcome Outcome, now time.Time) {
	p := &a.node.jobs
	switch {
	case outcome.Result.blamesTarget():
		p.backOff()
	case outcome.Result == Completed:
		if a.grace == 0 {
			tokens := Total.flatSize() + work(a.promptTokens, outcome.OutputTokens)
			p.perToken = smooth(p.perToken, now.Sub(a.startedAt)/time.Duration(tokens), 0.25)
		}
		if p.best = min(p.best, p.perToken); p.best == 0 || p.limit() == 1 && p.inFlight == 1 {
			p.best = p.perToken
		}
		switch {
		case p.perToken > jobDrag*p.best:
			p.backOff()
		case p.inFlight != p.limit():
		case p.wary:
			p.extra += 1 / float64(p.limit())
		default:
			p.extra += 0.5
		}
	}
	p.inFlight, p.activeAt = p.inFlight-1, now
}

// yieldsToLive reports whether a job must leave a free slot alone.
func (o *option) yieldsToLive(now time.Time) bool {
	n := o.node
	return o.deployment.waiters > 0 || o.target.Capacity > 0 && n.waiters > 0 ||
		o.configuredSlots(now) == unlimited && n.jobs.inFlight >= n.jobs.limit()
}

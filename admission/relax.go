package admission

import (
	"slices"
	"time"
)

// Relax lets an exhausted race go on, admitting against looser objectives. Each
// replaces the class's own for its metric; one for a metric that the class does
// not bound is ignored. Evidence is still judged against the class's own.
func (r *Race) Relax(objectives []Objective) {
	r.router.lock()
	defer r.router.unlock()
	if r.route == nil || r.request.Background {
		return
	}
	if r.looser == nil {
		r.looser = slices.Clone(r.class.Objectives)
	}
	r.looser = slices.DeleteFunc(r.looser, func(own Objective) bool { return tightestOf(objectives, own.Metric) != nil })
	for _, objective := range objectives {
		if r.class.tightest[objective.Metric.index()] != nil {
			r.looser = append(r.looser, objective)
		}
	}
	r.setLimits()
	if looser := tightestOf(r.looser, FirstToken); looser != nil {
		if f := r.flow; looser.Limit >= f.loosest || !within(f.relaxedAt, r.begunAt, recentUse) {
			f.loosest, f.relaxedAt = looser.Limit, r.begunAt
		}
	}
}

// Reduce says that later attempts are capped or trimmed to this size.
func (r *Race) Reduce(promptTokens, maxOutput int) {
	r.router.lock()
	defer r.router.unlock()
	if promptTokens < r.request.PromptTokens {
		r.tooSmallWindow = 0
	}
	r.request.Reduced, r.request.PromptTokens, r.request.MaxOutput = true, promptTokens, maxOutput
	if r.route != nil {
		r.setLimits()
	}
}

// LastResort lets an exhausted race go on with targets that are not admitted.
// Policy and configured capacity still hold.
func (r *Race) LastResort() {
	r.router.lock()
	defer r.router.unlock()
	r.lastResort = !r.request.Background
}

// ease lifts the refusals for slowness that the looser objectives do not share.
func (r *Race) ease(s *standing, now time.Time) {
	seat := r.seat(s.option)
	seat.reduced, seat.relaxed = r.request.Reduced, true
	if s.tail == codeLate || s.tail == codeTooSlow {
		verdict := seat.judgeTail(r.looser, now)
		// Attempts that never answer leave no samples.
		silent := s.deployment.stalled() && s.deployment.longestWait(now) > r.patience
		// With too few samples for a tail, its latest answers must do: only traffic can bring more.
		promising := s.deployment.recentWait > 0 && s.deployment.latestWait(now) <= r.patience && !r.class.DenyUnproven
		if verdict.objective == nil && !promising || verdict.code != pass || silent {
			return
		}
		s.tail, s.eased, s.proven, s.slack = pass, true, verdict.proven, verdict.slack
	}
	if s.failover != pass && !r.moveTooSlow(seat, tightestOf(r.looser, r.objective.Metric), r.patience, now) {
		s.failover, s.eased = pass, true
	}
}

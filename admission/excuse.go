package admission

import "slices"

// mostExcused bounds the failures that are put down to their requests while a target answers nothing.
const mostExcused = 10

// excuseFailures takes back the failures of a request that no target could
// answer, since the fault is probably the request's. They were counted at once,
// so that a real outage is noticed no later.
func (r *Race) excuseFailures(standings []standing) {
	if !slices.ContainsFunc(r.attempts, func(a *Attempt) bool { return a.site != r.attempts[0].site }) ||
		slices.ContainsFunc(r.attempts, func(a *Attempt) bool { return a.result != Failed || !a.answeredAt.IsZero() }) {
		return
	}
	// Where an untried target might have answered, only exclusions would lead there.
	everywhere := !slices.ContainsFunc(standings, func(s standing) bool {
		return s.policy == pass && s.tried == nil && !s.readiness.broken()
	})
	for i, a := range r.attempts {
		repeat := i > 0 && a.site == r.attempts[0].site
		if a.blamed && (everywhere || repeat) && !a.lane().excluded && a.current() && a.deployment.excused < mostExcused {
			a.blamed = false
			a.deployment.excused++
			a.lane().live.failures.retract()
		}
	}
}

package admission

import (
	"slices"
	"time"
)

// Reopen lets a race go on, with a fresh clock, after its winner has been finished
// with a failure. Unless nil, only narrows Request.Only. What Relax, Reduce and
// LastResort have set stays, and earlier attempts still count against the limit.
func (r *Race) Reopen(only []string, now time.Time) {
	r.router.lock()
	defer r.router.unlock()
	if r.winner == nil {
		return
	}
	for _, a := range r.attempts {
		if a != r.winner && (a.result == "" || a.result == Cancelled) {
			a.lost, a.dismissed = true, true
		}
	}
	r.broken, r.winner, r.request.Received, r.begunAt = r.winner, nil, now, now
	if only != nil {
		earlier := r.request.Only
		r.request.Only = slices.DeleteFunc(slices.Clone(only), func(name string) bool {
			return earlier != nil && !slices.Contains(earlier, name)
		})
	}
}

// repeatBroken goes back to the target whose answer broke, if it is still admitted. It returns nil otherwise.
func (r *Race) repeatBroken(standings []standing, now time.Time) *Attempt {
	if r.broken == nil {
		return nil
	}
	at := slices.IndexFunc(standings, func(s standing) bool { return s.tried == r.broken })
	if at < 0 || !standings[at].admitted() || standings[at].trial || !r.flow.draw(r.usualPatience, now) {
		return nil
	}
	return r.start(r.broken.option, now)
}

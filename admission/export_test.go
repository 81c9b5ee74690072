package admission

import "time"

// What some tests see beyond the API. The simulator uses none of it.

const (
	HoldTime    = holdTime
	MinSamples  = minSamples
	MostProbes  = mostProbes
	MostQuotas  = mostQuotas
	ProbeMemory = probeMemory
	QueueMemory = queueMemory
	RecentUse   = recentUse
	SlotPoll    = slotPoll
	StallRun    = stallRun
)

func (a *Attempt) Grade() float64 { return a.grade }

func (a *Attempt) IsReduced() bool { return a.reduced }

func (l *Ledger) StateKept() int { return len(l.nodes.items) + len(l.lanes.items) }

func (l *Ledger) Waiters() int { return len(l.waiters) }

func (r *Race) IsPlain() bool { return r.granted == nil && r.looser == nil }

func (r *Router) IsDrained(target string) bool { return *r.sites[target].drained }

func (r *Router) KnowsNormalTime(model string) bool {
	return r.route(model).options[0].deployment.firstToken.known()
}

func (r *Router) QuotasKept(model string) int {
	return len(r.route(model).options[0].deployment.quotas.byModel)
}

func (r *Router) RampPosition(target string, conversation uint64) float64 {
	return unitHash(conversation, ^r.sites[target].seed)
}

func (r *Router) WaitersAndJobs(target string) (waiters, jobs int) {
	n := r.sites[target].node
	return n.waiters, n.jobs.inFlight
}

// StaleWeighing names a target whose kept weighing differs from a fresh one.
func (r *Router) StaleWeighing(request Request, now time.Time) string {
	race := r.glance(request, r.route(request.Model), now)
	for _, s := range race.surveyAll(now) {
		fresh := race.seat(s.option).judgeTail(race.class.Objectives, now)
		if !s.home && race.leeway(now) == 1 && (s.proven != fresh.proven || !s.hinted && s.slack != fresh.slack) {
			return s.target.Name
		}
	}
	return ""
}

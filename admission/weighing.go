package admission

import "time"

// weighing is what a seat's evidence says of its tail. It is kept until the
// evidence changes or ages, so that many targets can be ordered quickly.
type weighing struct {
	// It holds from one age of the route until another, while the revisions of its deployment and flow add up to this.
	from, until time.Duration
	revision    uint64

	proven bool
	// bounds holds tail plus reserve for each of the class's objectives, or 0 without proof.
	bounds []time.Duration
	// hint is the slowest probe, which stands in for an unproven first-token tail.
	hint time.Duration
}

// newWeighings keeps all bounds side by side, where they are read quickly.
func newWeighings(options, objectives int) []weighing {
	weighings, bounds := make([]weighing, options), make([]time.Duration, options*objectives)
	for i := range weighings {
		weighings[i].bounds = bounds[i*objectives : (i+1)*objectives]
	}
	return weighings
}

// leeway multiplies the objectives against which fallbacks are admitted.
func (r *Race) leeway(now time.Time) float64 {
	if r.flow.inTransition(r.class, now) {
		return r.class.TransitionFactor
	}
	return 1
}

// scales holds what the weighing of all targets in one placement shares.
type scales struct {
	*Race
	weighings []weighing
	now       time.Time
	age       time.Duration
	// room is what each of the class's objectives leaves for a target's tail and reserve.
	room []time.Duration
}

func (r *Race) scales(now time.Time) scales {
	rt := r.route
	if rt.firstWeighedAt.IsZero() {
		rt.firstWeighedAt = now
	}
	v, leeway := &r.router.survey, r.leeway(now)
	v.room = v.room[:0]
	for i := range r.class.Objectives {
		v.room = append(v.room, scale(r.class.limit(&r.class.Objectives[i]), leeway)-r.flow.handling)
	}
	return scales{Race: r, weighings: rt.weighings[r.class.index], now: now, age: now.Sub(rt.firstWeighedAt), room: v.room}
}

// weigh fills in what orders equally placed targets. A local home needs none of it.
func (x *scales) weigh(s *standing) {
	if s.home && !s.remote {
		return
	}
	c, w := x.class, &x.weighings[s.position]
	if revision := s.deployment.revision + x.flow.revision; x.age < w.from || x.age >= w.until || w.revision != revision {
		seat := x.seat(s.option)
		w.from, w.until, w.revision = x.age, x.age+seat.steadyFor(x.now), revision
		seat.reweigh(w, x.now)
	}
	least, measured := 1.0, false
	for i, bound := range w.bounds {
		if slack := c.Objectives[i].share(x.room[i] - bound); bound > 0 && (!measured || slack < least) {
			least, measured = slack, true
		}
	}
	if s.proven, s.slack, s.tooSlow = w.proven, least, least < 0; w.hint > 0 && !s.home {
		s.hinted, s.slack = true, 1-c.tightest[FirstToken.index()].share(w.hint)
	}
}

func (s seat) reweigh(w *weighing, now time.Time) {
	w.proven, w.hint = true, 0
	for i := range s.class.Objectives {
		objective := &s.class.Objectives[i]
		e, proven := s.estimate(objective, now)
		w.bounds[i], w.proven = e.bound(), w.proven && (proven || s.unmeasurable(objective.Metric, now))
	}
	if !w.proven && s.class.tightest[FirstToken.index()] != nil {
		w.hint = s.slowestProbe()
	}
}

// steadyFor is how long time alone changes no estimate.
func (s seat) steadyFor(now time.Time) time.Duration {
	lane, span := s.lane(), s.probeMemory()
	if f := &lane.forecast; f.shortfall != 0 {
		span = marginStep - now.Sub(f.checkedAt)%marginStep
	}
	staleIn := func(w *window, memory time.Duration) {
		if w.proves(now, memory) {
			span = min(span, memory-now.Sub(w.newestAt))
		}
	}
	for i := range metrics {
		staleIn(&lane.windows[i], liveMemory)
		staleIn(&s.deployment.probing.windows[i], s.probeMemory())
	}
	return span
}

package admission_test

import (
	"cmp"
	"fmt"
	"math"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// setting is the load under which an incident is played.
type setting struct {
	rate              float64
	objective, answer time.Duration
	gauges, defaults  bool
	// calm and length are the times before and of the incident; 0 means 10s and 15s.
	calm, length time.Duration
}

func (s setting) String() string {
	name := fmt.Sprintf("%g/s,%s", s.rate, s.objective)
	if s.answer != sec {
		name += ",answer=" + s.answer.String()
	}
	if s.gauges {
		name += ",gauges"
	}
	if s.defaults {
		name += ",defaults"
	}
	return name
}

// incident is one way for the regions, or the load, to go wrong.
type incident struct {
	name    string
	arrange func(*stage)
}

// stage is what an incident arranges before it is played.
type stage struct {
	setting
	local, near, far *server
	// classes begins with the one that is scored.
	classes []Class
	// The calls sent from from until to are scored.
	from, to  time.Duration
	instances int
	// edit changes each call of the scored load, and script adds to the first instance.
	edit   func(*call)
	script func(*world)
	// healthy says that traffic should stay local, and endless that nothing returns to normal at to.
	healthy, endless bool
	// side counts the calls of other traffic, which yields to the scored load.
	side struct{ sent, completed int }
}

func newStage(s setting) *stage {
	st := &stage{setting: s, classes: []Class{chatClass(s.objective)}, instances: 1, edit: func(*call) {}, script: func(*world) {}}
	st.from = cmp.Or(s.calm, 10*sec)
	st.to = st.from + cmp.Or(s.length, 15*sec)
	st.local, st.near, st.far = threeRegions()
	for _, r := range st.servers() {
		r.gauges, r.tokenGap = s.gauges, s.answer/20
		// An objective must leave the farthest region room to meet it.
		r.firstToken = logNormal(min(150*ms, s.objective*3/16), 0.25)
	}
	if s.defaults {
		useDefaults(&st.classes[0], st.servers()...)
	}
	return st
}

func (st *stage) servers() []*server { return []*server{st.local, st.near, st.far} }

func (st *stage) clock() time.Duration { return st.local.world.clock }

func (st *stage) during() bool { return st.clock() >= st.from && st.clock() < st.to }

// lastAtLeast lengthens an incident that needs time to unfold.
func (st *stage) lastAtLeast(length time.Duration) { st.to = max(st.to, st.from+length) }

// progress runs from 0 to 1 over the incident.
func (st *stage) progress() float64 { return float64(st.clock()-st.from) / float64(st.to-st.from) }

// lateness is what a late server adds.
func (st *stage) lateness() time.Duration { return st.objective * 5 / 2 }

// slotTime is how long the usual call holds a slot.
func (st *stage) slotTime() time.Duration { return st.answer + 170*ms }

// slotsFor is the number of slots that a share of the load fills on average.
func (st *stage) slotsFor(share float64) int {
	return max(1, int(math.Round(share*st.rate*st.slotTime().Seconds())))
}

// afflict gives a server faults during the incident.
func (st *stage) afflict(s *server, faultOf func(*job) fault) {
	s.fault = func(j *job) fault {
		if !st.during() {
			return fault{}
		}
		return faultOf(j)
	}
}

func (st *stage) failLocal(f fault) { st.afflict(st.local, func(*job) fault { return f }) }

// played is one run of an incident.
type played struct {
	*stage
	during, after *score
	// These count route changes and exclusions at one instance, on average.
	shiftsDuring, shifts, exclusions float64
	// away is how long after the incident the local target was admitted again.
	away time.Duration
}

func (i incident) play(s setting, seed uint64) played {
	st := newStage(s)
	i.arrange(st)
	w := newWorld(seed, st.classes, st.servers()...)
	instances := []*world{w}
	for len(instances) < st.instances {
		peer := w.peer()
		peer.onDone = func(c *call) { w.onDone(c) }
		instances = append(instances, peer)
	}
	decisions := func(kind string) (mean float64) {
		for _, instance := range instances {
			mean += float64(len(instance.decided(kind, ""))) / float64(len(instances))
		}
		return mean
	}
	scored := func(c *call) bool { return !c.aside }
	p := played{stage: st, during: w.score(st.from, st.to, st.objective, scored)}
	for _, instance := range instances {
		instance.load(st.rate/float64(len(instances)), forever, st.edit)
	}
	st.script(w)
	w.runUntil(st.to)
	p.shiftsDuring = decisions("shifted")
	if !st.endless {
		p.away = st.awaitReturn(w)
		watched := max(2*sec, seconds(20/s.rate))
		p.after = w.score(w.clock, w.clock+watched, s.objective, scored)
		w.runFor(watched + s.answer + 3*s.objective)
	}
	// Every scored call must have ended, or the worst of them would go uncounted.
	w.runUntil(max(w.clock, st.to+usualPatience+s.answer))
	p.shifts, p.exclusions = decisions("shifted"), decisions(string(Excluded))
	return p
}

func (st *stage) awaitReturn(w *world) time.Duration {
	const longestAway = 5 * time.Minute
	// The last calls of the incident have yet to be judged.
	w.runFor(st.objective.Truncate(sec) + sec)
	for ; w.clock < st.to+longestAway; w.runFor(sec) {
		if a := w.assess("local"); a.State == Admitted && a.Admitted {
			break
		}
	}
	return w.clock - st.to
}

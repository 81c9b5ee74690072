package admission_test

import (
	"math"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// loadIncidents come of the traffic, or strike all regions alike.
var loadIncidents = []incident{
	{"surge", func(st *stage) {
		st.healthy, st.local.slots = true, st.slotsFor(2)+2
		st.script = func(w *world) { w.after(st.from, func() { w.load(2*st.rate, st.to) }) }
	}},
	{"busy", func(st *stage) {
		st.lastAtLeast(time.Minute)
		st.healthy, st.endless, st.local.slots = true, true, st.slotsFor(1/1.2)
	}},
	{"marginal", func(st *stage) {
		st.lastAtLeast(time.Minute)
		st.healthy, st.endless = true, true
		st.local.firstToken, st.local.prefill = logNormal(scale(st.objective, 0.925*math.Exp(-1.645*0.6)), 0.6), 0
	}},
	{"long-prompts", func(st *stage) {
		st.lastAtLeast(time.Minute)
		st.healthy, st.endless = true, true
		st.edit = func(c *call) { c.PromptTokens = min(100_000, int(1500*math.Exp(1.3*c.world.arrivals.NormFloat64()))) }
	}},
	// A caller sends bursts of requests on which every server fails.
	{"poison", func(st *stage) {
		const poisoned = 13
		st.healthy = true
		for _, s := range st.servers() {
			st.afflict(s, func(j *job) fault {
				if j.prompt == poisoned {
					return unavailable
				}
				return fault{}
			})
		}
		st.script = func(w *world) {
			w.after(st.from, func() { w.load(min(2, st.rate/2), st.to, func(c *call) { c.PromptTokens, c.aside = poisoned, true }) })
		}
	}},
	// Servers that go on with cancelled work are 86% full, and all slow down for 5s.
	{"slowdown-near-capacity", func(st *stage) {
		st.lastAtLeast(time.Minute)
		st.endless = true
		for _, s := range st.servers() {
			s.slots, s.ignoresCancel = st.slotsFor(1/0.86/3)+1, true
			s.failBetween(st.from, st.from+5*sec, fault{delay: st.lateness()})
		}
	}},
	{"all-slow-relaxed", func(st *stage) {
		slowEverywhere(st)
		st.edit = func(c *call) {
			c.onShortage = func(r *Race) { c.relax(r, 3*st.objective) }
		}
	}},
	{"all-slow-trimmed-unprobed", func(st *stage) {
		slowEverywhere(st)
		unprobed(st.servers()...)
		st.edit = func(c *call) {
			c.onShortage = func(r *Race) {
				c.PromptTokens /= 4
				r.Reduce(c.PromptTokens, c.MaxOutput)
			}
		}
	}},
	{"batch-overflow", func(st *stage) {
		st.failLocal(unavailable)
		batch := st.classes[0]
		batch.Name, batch.Objectives, batch.Priority = "batch", nil, -1
		st.classes = append(st.classes, batch)
		for _, s := range []*server{st.near, st.far} {
			s.slots, s.Capacity = st.slotsFor(0.75)+1, st.slotsFor(0.75)+1
		}
		st.script = func(w *world) {
			st.countSide(w)
			w.load(st.rate, forever, func(c *call) { c.Class, c.aside = batch.Name, true })
		}
	}},
	// A backlog of jobs meets servers whose capacity is not configured.
	{"job-backlog", func(st *stage) {
		st.lastAtLeast(time.Minute)
		st.healthy, st.endless = true, true
		for _, s := range st.servers() {
			s.slots = st.slotsFor(2) + 2
		}
		st.script = st.runBacklog
	}},
}

// slowEverywhere makes prefill so slow that only a trimmed prompt meets the objective. The far region is slower still.
func slowEverywhere(st *stage) {
	st.lastAtLeast(time.Minute)
	for s, factor := range map[*server]float64{st.local: 1.2, st.near: 1.2, st.far: 4} {
		st.afflict(s, func(j *job) fault { return fault{delay: scale(st.objective, factor*float64(j.prompt)/384)} })
	}
}

func (c *call) relax(r *Race, limit time.Duration) {
	c.promised = limit
	r.Relax([]Objective{{Metric: FirstToken, Percentile: 95, Limit: limit}})
}

// countSide counts the other traffic that is sent during the incident.
func (st *stage) countSide(w *world) {
	earlier := w.onDone
	w.onDone = func(c *call) {
		earlier(c)
		if c.aside && c.sentAt >= st.from && c.sentAt < st.to {
			st.side.sent++
			if c.result == Completed {
				st.side.completed++
			}
		}
	}
}

// runBacklog starts jobs whenever there is room, of a backlog that would fill every slot throughout the incident.
func (st *stage) runBacklog(w *world) {
	backlog := int(float64(3*st.local.slots) * (st.to - st.from).Seconds() / st.slotTime().Seconds())
	st.side.sent = backlog
	earlier := w.onDone
	w.onDone = func(c *call) {
		earlier(c)
		if c.aside && c.result == Completed && st.during() {
			st.side.completed++
		}
	}
	w.every(50*ms, func() {
		next := Request{Class: testClass, Model: testModel, API: testAPI, PromptTokens: 384, MaxOutput: 20, Background: true}
		for ; backlog > 0 && st.during(); backlog-- {
			next.Conversation = uint64(backlog)
			if !w.router.HasRoom(next, w.now()) {
				return
			}
			w.send(func(c *call) { c.Request, c.aside = next, true })
		}
	})
}

package admission_test

import (
	"math"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

var (
	unavailable = fault{result: Failed}
	hanging     = fault{stall: true}
)

// drilledIncidents are those that the drill also plays, on real time.
var drilledIncidents = []incident{
	{"none", func(st *stage) { st.healthy = true }},
	{"503", func(st *stage) { st.failLocal(unavailable) }},
	{"429", func(st *stage) { st.failLocal(fault{result: RateLimited}) }},
	{"stall", func(st *stage) { st.failLocal(hanging) }},
	{"late-but-probes-pass", lateButProbesPass},
	{"flaky-fallback", func(st *stage) {
		st.failLocal(unavailable)
		st.near.firstToken = sometimes(0.25, logNormal(st.lateness(), 0.05), st.near.firstToken)
	}},
	{"small-fallback", smallFallback},
	{"flapping", func(st *stage) {
		st.afflict(st.local, func(*job) fault { return fault{stall: (st.clock()-st.from)/(1500*ms)%2 == 0} })
	}},
}

func lateButProbesPass(st *stage) {
	st.afflict(st.local, func(j *job) fault {
		if j.probe {
			return fault{}
		}
		return fault{delay: st.lateness()}
	})
}

func smallFallback(st *stage) {
	st.failLocal(unavailable)
	st.near.slots = st.slotsFor(0.5)
}

// wideTails gives every region a p95 of 2.7 times its median: 590ms and 220ms, with an objective of 800ms.
func wideTails(st *stage) {
	for _, s := range st.servers() {
		s.firstToken, s.prefill = logNormal(scale(st.objective, 0.275), 0.6), 0
	}
}

func hangShare(share float64) func(*stage) {
	return func(st *stage) {
		st.afflict(st.local, func(*job) fault { return fault{stall: st.local.world.random.Float64() < share} })
	}
}

// otherFaults keep the rules from being fitted to the drills.
var otherFaults = []incident{
	{"3%-hang", func(st *stage) {
		hangShare(0.03)(st)
		st.healthy = true
	}},
	{"20%-hang", hangShare(0.2)},
	{"2%-fail", func(st *stage) {
		st.healthy = true
		st.afflict(st.local, func(*job) fault {
			if st.local.world.random.Float64() < 0.02 {
				return unavailable
			}
			return fault{}
		})
	}},
	{"creeping", func(st *stage) {
		st.lastAtLeast(time.Minute)
		st.afflict(st.local, func(*job) fault { return fault{delay: scale(st.objective, 1.5*st.progress())} })
	}},
	{"second-region-stalls", func(st *stage) {
		st.failLocal(unavailable)
		st.afflict(st.near, func(*job) fault { return fault{stall: st.progress() > 0.4} })
	}},
	{"hidden-quota", func(st *stage) {
		st.failLocal(unavailable)
		st.near.limitRate(st.rate / 2)
	}},
	{"shared-fallback", func(st *stage) {
		st.failLocal(unavailable)
		st.near.slots = st.slotsFor(1.5)
		st.script = func(*world) { st.near.serveOthers(st.rate) }
	}},
	{"eight-instances-stall", func(st *stage) {
		st.failLocal(hanging)
		st.instances = 8
	}},
	{"eight-instances-small-fallback", func(st *stage) {
		smallFallback(st)
		st.instances = 8
	}},
	{"wide-tails", func(st *stage) {
		wideTails(st)
		st.healthy = true
	}},
	{"wide-tails-stall", func(st *stage) {
		wideTails(st)
		st.failLocal(hanging)
	}},
	{"stall-unprobed", func(st *stage) {
		st.failLocal(hanging)
		unprobed(st.servers()...)
	}},
	{"stall-cold-connections", func(st *stage) {
		st.failLocal(hanging)
		st.near.neverWarm, st.far.neverWarm = true, true
	}},
	// The fallbacks have had too few probes to be proven, and one of them is too slow.
	{"down-at-start", func(st *stage) {
		st.from, st.to = 0, st.to-st.from
		st.failLocal(unavailable)
		st.near.firstToken = logNormal(scale(st.objective, 1.2), 0.25)
	}},
	// Probes say nothing of how slow the nearer fallback is for real prompts.
	{"deceptive-fallback-twice", func(st *stage) {
		st.lastAtLeast(2 * time.Minute)
		st.afflict(st.local, func(*job) fault {
			if math.Abs(st.progress()-0.5) < 0.35 {
				return fault{}
			}
			return unavailable
		})
		st.near.prefill = st.objective / 700
	}},
}

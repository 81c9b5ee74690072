package admission_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const (
	ms  = time.Millisecond
	sec = time.Second

	testModel = "llama"
	testClass = "chat"
	testAPI   = "chat"
)

// epoch carries a monotonic reading, as real times do. No decision depends on its value.
var epoch = time.Now()

// timeline is simulated time, on one goroutine.
type timeline struct {
	clock     time.Duration
	events    agenda
	scheduled int
	// random serves the servers, and arrivals the clients, so that routing does not change the load.
	random, arrivals *rand.Rand
}

// world is one instance of the proxy. It drives a real Router through its exported API.
type world struct {
	*timeline

	ledger  Ledger
	router  *Router
	classes []Class
	servers []*server

	decisions []Decision
	cooldowns []Cooldown
	// onStart sees each attempt of a call before it is sent.
	onStart func(*call, *Attempt)
	// onNext sees a call before its race is asked what to do, and onDone once it has ended.
	onNext, onDone func(*call)
}

type event struct {
	at    time.Duration
	order int
	do    func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// agenda is a heap of events, earliest first. It holds values, since container/heap would double a long run's time.
type agenda []event

func (a *agenda) push(e event) {
	*a = append(*a, e)
	events, i := *a, len(*a)-1
	for ; i > 0 && e.before(&events[(i-1)/2]); i = (i - 1) / 2 {
		events[i] = events[(i-1)/2]
	}
	events[i] = e
}

func (a *agenda) pop() event {
	events, i := *a, 0
	first, n := events[0], len(events)-1
	for child := 1; child < n; i, child = child, 2*child+1 {
		if events[child+1].before(&events[child]) {
			child++
		}
		if !events[child].before(&events[n]) {
			break
		}
		events[i] = events[child]
	}
	events[i], *a = events[n], events[:n]
	return first
}

func newWorld(seed uint64, classes []Class, servers ...*server) *world {
	t := &timeline{random: rand.New(rand.NewPCG(seed, 1)), arrivals: rand.New(rand.NewPCG(seed, 2))}
	return t.instance(classes, servers)
}

// peer adds an instance that uses the same machines, with evidence and connections of its own.
func (w *world) peer() *world {
	var servers []*server
	for _, s := range w.servers {
		view := *s
		servers = append(servers, &view)
	}
	return w.instance(w.classes, servers)
}

func (t *timeline) instance(classes []Class, servers []*server) *world {
	w := &world{timeline: t, classes: classes, servers: servers}
	w.bind()
	for _, s := range servers {
		s.world = w
		w.every(500*ms, s.report)
		w.every(cmp.Or(s.tick, max(25*ms, cmp.Or(s.ProbeInterval, 30*sec)/100)), s.probe)
	}
	return w
}

// bind applies the present classes and targets, as a reload does.
func (w *world) bind() {
	policy := Policy{LocalRegion: "local", Classes: slices.Clone(w.classes)}
	for _, s := range w.servers {
		policy.Targets = append(policy.Targets, s.Target)
	}
	old := w.router
	w.router = w.routerFor(policy)
	if old != nil {
		old.Close()
	}
}

func (w *world) routerFor(policy Policy) *Router {
	return must(w.ledger.Bind(policy, Listener{
		OnDecision: func(d Decision) { w.decisions = append(w.decisions, d) },
		OnCooldown: func(c Cooldown) { w.cooldowns = append(w.cooldowns, c) },
	}))
}

func (w *world) monitor(target string) *Monitor { return must(w.router.Monitor(target)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w *world) now() time.Time { return epoch.Add(w.clock) }

func (w *world) after(d time.Duration, do func()) {
	w.scheduled++
	w.events.push(event{w.clock + d, w.scheduled, do})
}

func (w *world) every(d time.Duration, do func()) {
	var tick func()
	tick = func() {
		do()
		w.after(d, tick)
	}
	w.after(0, tick)
}

func (w *world) runUntil(end time.Duration) {
	for len(w.events) > 0 && w.events[0].at <= end {
		e := w.events.pop()
		w.clock = e.at
		e.do()
	}
	w.clock = end
}

func (w *world) runFor(d time.Duration) { w.runUntil(w.clock + d) }

func (w *world) server(name string) *server {
	return w.servers[slices.IndexFunc(w.servers, func(s *server) bool { return s.Name == name })]
}

// decided returns the decisions of one kind about a target, or about any if it is empty.
func (w *world) decided(kind, target string) []Decision {
	return slices.DeleteFunc(slices.Clone(w.decisions), func(d Decision) bool {
		return d.Kind != kind || target != "" && d.Target != target
	})
}

func (w *world) exclusions(target string) []Decision { return w.decided(string(Excluded), target) }

// load sends Poisson arrivals from now until the given time. Each edit changes each call.
func (w *world) load(rate float64, until time.Duration, edits ...func(*call)) {
	w.poisson(rate, until, func() { w.send(edits...) })
}

func (w *world) poisson(rate float64, until time.Duration, do func()) {
	var next func()
	gap := func() time.Duration { return seconds(w.arrivals.ExpFloat64() / rate) }
	next = func() {
		if w.clock < until {
			do()
			w.after(gap(), next)
		}
	}
	w.after(gap(), next)
}

// chatClass has a p95 first-token objective, and hysteresis scaled to a short run.
func chatClass(limit time.Duration) Class {
	return Class{
		Name: testClass, MaxAttempts: 3, Objectives: []Objective{{Metric: FirstToken, Percentile: 95, Limit: limit}},
		Hysteresis: Hysteresis{Enter: 3, Recover: 5, RecoverBelow: 0.8, Dwell: 3 * sec, Ramp: 3 * sec},
	}
}

// region is a healthy server in a region of its own name. Its usual answer streams for a second.
func region(name string, roundTrip time.Duration) *server {
	return &server{
		Target: Target{
			Name: name, Address: name, Region: name, ProbeInterval: 500 * ms,
			Models: []Model{{Pattern: testModel, APIs: []string{testAPI}}},
		},
		machine:   new(machine),
		roundTrip: roundTrip, connectCost: 2 * roundTrip,
		firstToken: logNormal(150*ms, 0.25), prefill: 50 * time.Microsecond, tokenGap: 50 * ms,
	}
}

func threeRegions() (local, near, far *server) {
	return region("local", 0), region("near", 80*ms), region("far", 200*ms)
}

// useDefaults gives the probe interval, dwell and ramp that apply when none is configured.
func useDefaults(c *Class, servers ...*server) {
	c.Hysteresis.Dwell, c.Hysteresis.Ramp = 30*sec, 60*sec
	for _, s := range servers {
		s.ProbeInterval = 30 * sec
	}
}

func (w *world) explain(edits ...func(*call)) Explanation {
	c := &call{Request: Request{Class: testClass, Model: testModel, API: testAPI, Stream: true, MaxOutput: 20, PromptTokens: 300, Conversation: 1}}
	for _, edit := range edits {
		edit(c)
	}
	return w.router.Explain(c.Request, w.now())
}

func (w *world) assess(target string, edits ...func(*call)) Assessment {
	targets := w.explain(edits...).Targets
	return targets[slices.IndexFunc(targets, func(a Assessment) bool { return a.Target == target })]
}

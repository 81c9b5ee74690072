package admission_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

func seconds(s float64) time.Duration { return scale(sec, s) }

// shape draws a time.
type shape func(*rand.Rand) time.Duration

func constant(d time.Duration) shape { return func(*rand.Rand) time.Duration { return d } }

func logNormal(median time.Duration, sigma float64) shape {
	return func(r *rand.Rand) time.Duration { return scale(median, math.Exp(sigma*r.NormFloat64())) }
}

// sometimes draws the given share of its times from rare.
func sometimes(share float64, rare, usual shape) shape {
	return func(r *rand.Rand) time.Duration {
		if r.Float64() < share {
			return rare(r)
		}
		return usual(r)
	}
}

// fault is what a server does to one job. The zero value is none.
type fault struct {
	// result is answered at once, or after the first token if midstream is set.
	result     Result
	retryAfter time.Duration
	midstream  bool
	// stall never answers.
	stall bool
	// delay comes before the first token, and pause after it.
	delay, pause time.Duration
	// drag is added to each token.
	drag time.Duration
}

// server is a simulated inference server, with our connections to it.
type server struct {
	Target
	// slots is 0 for no limit. Further jobs wait in order of arrival.
	slots                  int
	roundTrip, connectCost time.Duration
	firstToken             shape
	// prefill is per prompt token, and tokenGap per output token.
	prefill, tokenGap time.Duration
	fault             func(*job) fault
	// tick is how often its monitor is asked. Unless set, that is less often than the proxy does, which saves time.
	tick time.Duration
	// ignoresCancel keeps working on abandoned jobs. neverWarm gets no connections in advance.
	ignoresCancel, gauges, neverWarm bool

	*machine
	world         *world
	open, idle    int
	held, maxHeld int
	probes        int
	// streaming is the latest answer to begin that is not followed token by token, and does not pause.
	streaming *job
}

// machine is the part of a server that all instances share.
type machine struct {
	queue   []*job
	running int
	outage  outage
}

// outage strikes the jobs under way too: they stand still until it ends or, if the server dies, fail.
type outage struct {
	from, to time.Duration
	dies     bool
}

// job is one attempt as the server sees it.
type job struct {
	server         *server
	attempt        *Attempt
	probe          bool
	credential     uint64
	prompt, output int
	streamed       bool
	// onToken is told of the first token, and onEnd of the end of a response that was relayed.
	onToken func()
	onEnd   func(Outcome)
	// onProgress, if set, is told of every later token of a stream.
	onProgress func()

	running, answered, ended bool
}

func (s *server) send(j *job) {
	j.server = s
	s.held++
	s.maxHeld = max(s.maxHeld, s.held)
	if s.idle > 0 {
		s.idle--
		j.attempt.Connected(true, s.world.now())
		s.arrive(j)
		return
	}
	s.open++
	s.world.after(s.connectCost, func() {
		if !j.ended {
			j.attempt.Connected(false, s.world.now())
			s.arrive(j)
		}
	})
}

func (s *server) arrive(j *job) {
	if s.slots > 0 && s.running >= s.slots {
		s.queue = append(s.queue, j)
		return
	}
	s.run(j)
}

func (s *server) run(j *job) {
	w := s.world
	var f fault
	if s.fault != nil {
		f = s.fault(j)
	}
	if s.outage.dies && s.isOut() {
		f = fault{result: Failed}
	}
	if f.result != "" && !f.midstream {
		w.after(s.roundTrip+time.Millisecond, func() { j.end(Outcome{Result: f.result, RetryAfter: f.retryAfter}) })
		return
	}
	s.running++
	if j.running = true; f.stall {
		return
	}
	wait := s.firstToken(w.random) + time.Duration(j.prompt)*s.prefill + f.delay
	streaming := time.Duration(j.output)*(s.tokenGap+f.drag) + f.pause
	outcome := Outcome{Result: Completed, Streaming: streaming, LongestGap: s.tokenGap + f.drag + f.pause, OutputTokens: j.output}
	if f.midstream {
		outcome.Result = f.result
	}
	if !j.streamed {
		wait, streaming, outcome.Streaming, outcome.LongestGap = wait+streaming, 0, 0, 0
	}
	w.after(wait+streaming, func() { s.release(j) })
	j.work(s.roundTrip+wait, func() {
		j.answered = true
		j.advance()
		j.onToken()
		if j.streamed && j.onProgress != nil {
			j.stream(j.output, s.tokenGap+f.drag, f.pause, outcome)
			return
		}
		if j.streamed && !j.probe && f.pause == 0 {
			s.streaming = j
		}
		j.work(streaming, func() {
			j.advance()
			j.end(outcome)
		})
	})
}

// advance reports a token as the relay does. An answer that is not followed token by token is never awaited.
func (j *job) advance() {
	meter, now := j.attempt.Progress(), j.server.world.now()
	meter.Advance(1, false, now)
	if j.onProgress != nil {
		meter.Await(now)
	}
}

// giveUp ends a job whose target admission has found dead.
func (j *job) giveUp() {
	if j.ended {
		return
	}
	j.abandon(TimedOut)
	if j.answered {
		j.onEnd(Outcome{Result: TimedOut})
	}
}

func (s *server) isOut() bool { return s.world.clock >= s.outage.from && s.world.clock < s.outage.to }

// work goes on with a job after a time, unless it has ended or an outage intervenes.
func (j *job) work(d time.Duration, next func()) {
	s := j.server
	s.world.after(d, func() {
		switch {
		case j.ended:
		case !s.isOut():
			next()
		case s.outage.dies:
			j.end(Outcome{Result: Failed})
		default:
			j.work(s.outage.to-s.world.clock, next)
		}
	})
}

// stream sends the remaining tokens one by one, with a pause before the next.
func (j *job) stream(left int, gap, pause time.Duration, outcome Outcome) {
	if left == 0 {
		j.end(outcome)
		return
	}
	j.work(gap+pause, func() {
		j.advance()
		j.onProgress()
		j.stream(left-1, gap, 0, outcome)
	})
}

func (s *server) release(j *job) {
	if !j.running {
		return
	}
	j.running = false
	for s.running--; len(s.queue) > 0 && s.running < s.slots; {
		next := s.queue[0]
		s.queue = s.queue[1:]
		next.server.run(next)
	}
}

func (j *job) end(outcome Outcome) {
	if j.ended {
		return
	}
	j.ended = true
	j.server.held--
	j.server.idle++
	now := j.server.world.now()
	relayed := j.onEnd != nil && (j.answered || outcome.Result == Rejected && j.attempt.Claim(now))
	if j.attempt.Finish(outcome, now); relayed {
		j.onEnd(outcome)
	}
}

// abandon destroys the job's connection, as HTTP/1.1 does.
func (j *job) abandon(result Result) {
	if j.ended {
		return
	}
	s := j.server
	j.ended = true
	s.held--
	s.open--
	if !s.ignoresCancel {
		s.queue = slices.DeleteFunc(s.queue, func(queued *job) bool { return queued == j })
		s.release(j)
	}
	j.attempt.Finish(Outcome{Result: result}, s.world.now())
}

func (s *server) probe() {
	w := s.world
	if j := s.streaming; j != nil && !j.ended && !s.isOut() {
		j.attempt.Progress().Advance(0, false, w.now())
	}
	probe, due := w.monitor(s.Name).NextProbe(w.now())
	if !due {
		return
	}
	s.probes++
	j := &job{attempt: probe.Attempt, probe: true, prompt: 8, output: 16, streamed: true}
	j.onToken = func() { probe.FirstToken(w.now()) }
	s.send(j)
	w.after(probe.Timeout, func() {
		if !j.answered {
			j.abandon(TimedOut)
		}
	})
}

// report passes on the gauges and the link, and opens the connections asked for.
func (s *server) report() {
	w := s.world
	if s.gauges {
		w.monitor(s.Name).ReportQueue(len(s.queue), s.running, w.now())
	}
	if s.neverWarm {
		return
	}
	wanted := w.monitor(s.Name).ReportLink(Link{Open: s.open, RoundTrip: s.roundTrip, Setup: s.connectCost}, w.now())
	if missing := wanted - s.open; missing > 0 {
		s.open, s.idle = wanted, s.idle+missing
	}
}

// serveOthers adds another tenant's calls, which take slots unseen.
func (s *server) serveOthers(rate float64) {
	s.world.poisson(rate, forever, func() {
		s.arrive(&job{server: s, prompt: 384, output: 20, streamed: true, ended: true})
	})
}

// limitRate answers 429, with no hint of the limit, beyond so many jobs a second.
func (s *server) limitRate(rate float64) {
	const burst = 2 * sec
	var spentUntil time.Duration
	s.fault = func(*job) fault {
		if spentUntil > s.world.clock+burst {
			return fault{result: RateLimited}
		}
		spentUntil = max(spentUntil, s.world.clock) + seconds(1/rate)
		return fault{}
	}
}

// failBetween gives every job a fault during a span of the run.
func (s *server) failBetween(from, to time.Duration, f fault) {
	s.fault = func(*job) fault {
		if s.world.clock < from || s.world.clock >= to {
			return fault{}
		}
		return f
	}
}

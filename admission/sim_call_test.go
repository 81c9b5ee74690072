package admission_test

import (
	"fmt"
	"slices"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const usualPatience = 10 * sec

// call is one client's request, driven as the proxy drives it.
type call struct {
	Request
	output int
	// patience is how long the client waits for an answer to begin.
	patience time.Duration
	// promised, if set, is the looser objective by which a degraded call is scored.
	promised time.Duration
	// aside marks other traffic, which an incident does not score.
	aside bool

	// onShortage, if set, is the degraded step that comes before the last resort.
	onShortage func(*Race)
	// reopens says that an answer which breaks is tried again.
	reopens bool
	// paced follows the answer token by token, and continues it where it broke.
	paced bool

	world *world
	race  *Race
	jobs  []*job
	// timer tells the latest wake-up from those that it has replaced.
	timer int

	sentAt time.Duration
	// startedAt holds each attempt's start, and waited the time to the first token; both count from sentAt.
	startedAt []time.Duration
	waited    time.Duration
	servedBy  string
	// heardAt is when the last token came, and took the time from sentAt to the end.
	heardAt, longestPause, took time.Duration
	result                      Result
	// shortage is the first Exhausted step, after which the call is a last resort.
	shortage Step
	done     bool
	// hedges counts the attempts that were started as hedges.
	hedges int
}

func (w *world) request() Request {
	return Request{
		Class: testClass, Model: testModel, API: testAPI, Stream: true, MaxOutput: 20,
		PromptTokens: 256 + w.arrivals.IntN(256), Conversation: w.arrivals.Uint64(), Received: w.now(),
	}
}

func (w *world) send(edits ...func(*call)) *call {
	c := &call{Request: w.request(), output: 20, patience: usualPatience, world: w, sentAt: w.clock}
	for _, edit := range edits {
		edit(c)
	}
	c.Wake = func() { c.stepAfter(0) }
	c.race = w.router.Begin(c.Request, w.now())
	c.step()
	return c
}

// ask sends one call and runs until it has ended.
func (w *world) ask(edits ...func(*call)) *call {
	c := w.send(edits...)
	for !c.done {
		w.runFor(ms)
	}
	return c
}

func (c *call) stepAfter(d time.Duration) {
	c.timer++
	timer := c.timer
	c.world.after(d, func() {
		if timer == c.timer {
			c.step()
		}
	})
}

func (c *call) step() {
	w := c.world
	for !c.done && c.servedBy == "" {
		left := max(c.sentAt, c.heardAt) + c.patience - w.clock
		if left <= 0 {
			c.finish(Cancelled)
			return
		}
		if w.onNext != nil {
			w.onNext(c)
		}
		switch step := c.race.Next(w.now()); step.Action {
		case Start:
			if step.Hedge {
				c.hedges++
			}
			c.start(step.Attempt)
		case Cancel:
			c.jobs[slices.IndexFunc(c.jobs, func(j *job) bool { return j.attempt == step.Attempt })].abandon(Cancelled)
		case Wait:
			if !step.Until.IsZero() {
				left = min(left, step.Until.Sub(w.now()))
			}
			if left <= 0 {
				panic("a race asked to wait until a time that has passed")
			}
			c.stepAfter(left)
			return
		case Won:
			c.servedBy = step.Attempt.Target()
			if c.heardAt == 0 {
				c.waited = w.clock - c.sentAt
			}
			c.hear()
			c.abandonAllBut(step.Attempt)
		case Exhausted:
			if degrade := c.onShortage; degrade != nil {
				c.onShortage = nil
				degrade(c.race)
				continue
			}
			if c.degraded() {
				c.finish(Failed)
				return
			}
			c.shortage = step
			c.race.LastResort()
		}
	}
}

func (c *call) start(a *Attempt) {
	w := c.world
	if w.onStart != nil {
		w.onStart(c, a)
	}
	j := &job{attempt: a, credential: c.Credential, prompt: c.PromptTokens, output: c.output, streamed: c.Stream}
	j.onToken = func() {
		if a.FirstToken(w.now()) {
			c.step()
		}
	}
	if c.paced {
		j.onProgress = func() {
			c.output--
			c.hear()
		}
	}
	a.Progress().SetRescuable(c.reopens)
	a.OnAbandon(func() { w.after(0, j.giveUp) })
	j.onEnd = func(outcome Outcome) {
		if !c.reopens || outcome.Result != Failed && outcome.Result != TimedOut {
			c.finish(outcome.Result)
			return
		}
		c.servedBy = ""
		c.race.Reopen(nil, w.now())
		c.step()
	}
	c.jobs, c.startedAt = append(c.jobs, j), append(c.startedAt, w.clock-c.sentAt)
	w.server(a.Target()).send(j)
}

// hear notes a token. Only a paced call sees enough of them to measure its pauses.
func (c *call) hear() {
	if !c.paced {
		return
	}
	if c.heardAt > 0 {
		c.longestPause = max(c.longestPause, c.world.clock-c.heardAt)
	}
	c.heardAt = c.world.clock
}

func (c *call) abandonAllBut(winner *Attempt) {
	for _, j := range c.jobs {
		if j.attempt != winner {
			j.abandon(Cancelled)
		}
	}
}

func (c *call) finish(result Result) {
	c.done, c.result, c.took = true, result, c.world.clock-c.sentAt
	c.abandonAllBut(nil)
	c.race.Close(c.world.now())
	if c.world.onDone != nil {
		c.world.onDone(c)
	}
}

func (c *call) degraded() bool { return c.shortage.Action == Exhausted }

// path names the targets tried, in order.
func (c *call) path() (names []string) {
	for _, j := range c.jobs {
		names = append(names, j.server.Name)
	}
	return names
}

// score sums up calls as their clients saw them.
type score struct {
	calls, missed, attempts, degraded int
	servedBy                          map[string]int
}

// score counts the calls, sent in a span, that pass every filter. One is missed if it is late or incomplete.
func (w *world) score(from, to, limit time.Duration, filters ...func(*call) bool) *score {
	s, earlier := &score{servedBy: map[string]int{}}, w.onDone
	w.onDone = func(c *call) {
		if earlier != nil {
			earlier(c)
		}
		if c.sentAt < from || c.sentAt >= to || slices.ContainsFunc(filters, func(passes func(*call) bool) bool { return !passes(c) }) {
			return
		}
		s.calls++
		s.attempts += len(c.jobs)
		s.servedBy[c.servedBy]++
		if c.result != Completed || c.waited > max(limit, c.promised) {
			s.missed++
		}
		if c.degraded() {
			s.degraded++
		}
	}
	return s
}

func (s *score) add(other *score) {
	s.calls, s.missed, s.attempts, s.degraded = s.calls+other.calls, s.missed+other.missed, s.attempts+other.attempts, s.degraded+other.degraded
}

func (s *score) missedShare() float64 { return float64(s.missed) / float64(s.calls) }

func (s *score) attemptsEach() float64 { return float64(s.attempts) / float64(s.calls) }

func (s *score) share(target string) float64 { return float64(s.servedBy[target]) / float64(s.calls) }

func (s *score) String() string {
	return fmt.Sprintf("%d calls, %.2f%% missed, %.3f attempts each, %d degraded", s.calls, 100*s.missedShare(), s.attemptsEach(), s.degraded)
}

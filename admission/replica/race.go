package replica

import (
	"container/list"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/hedge"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/progress"
)

const (
	// mostCalls bounds the replicas that one attempt tries, so that a prompt which crashes servers cannot reach them all.
	mostCalls = 3
	// A call is overdue at overdueMargin times the p95 for its size, and at leastOverdue.
	overdueMargin, leastOverdue = 2, 200 * time.Millisecond
	// flatSize is the size of prompt up to which the time to the first token does not grow.
	flatSize = 1024
	// mostModels bounds the models whose normal times are kept.
	mostModels = 32
	// staysLoaded is how long a model is taken to stay in memory.
	staysLoaded = 4 * time.Minute
)

// Sample is a kind of call. Pattern is the target's entry for the model, which has its price.
type Sample struct{ API, Model, Pattern string }

// Request is what the choice of a replica needs to know of a call.
type Request struct {
	Sample
	// Conversation keeps turns together, for a replica's prompt cache.
	Conversation uint64
	Stream       bool
	// PromptTokens is an estimate. MaxOutput is 0 when the caller set no limit.
	PromptTokens, MaxOutput int
	// Untimed marks a call whose duration says nothing about the replica.
	Untimed bool
	// NamesState says that the request names something which one replica may hold alone.
	NamesState bool
	// NoBackup forbids running it at two replicas at once.
	NoBackup bool
}

// Race is one attempt's way among the replicas.
type Race struct {
	set     *Set
	request Request
	calls   []*Call
	winner  *Call
}

// Call is one try at one replica, for a request or as a probe. Every call must be finished.
type Call struct {
	set    *Set
	server *server
	// race is nil for a probe.
	race *Race
	// entry is its place among the server's calls.
	entry *list.Element
	// clockStart is later than startedAt if a model may have to load first.
	startedAt, clockStart time.Time
	progress              progress.Meter
	// abandon is nil once it has been used.
	abandon func()
	result  Result
	overdue bool
}

// Result says how a call ended.
type Result int

// The results.
const (
	// Completed is a whole answer.
	Completed Result = iota + 1
	// Cancelled is a call that our side gave up.
	Cancelled
	// Declined is a refusal that says nothing of the replica's health, and Missing one for lack of the state that the request names.
	Declined
	Missing
	// Failed is an error or a broken answer.
	Failed
	Unreachable
	TimedOut
)

// Begin starts a race.
func (s *Set) Begin(request Request, now time.Time) *Race {
	defer s.lock().Unlock()
	s.ledger.budget.Earn(true, now)
	s.ledger.arrivals.Add(1, now)
	return &Race{set: s, request: request}
}

// Next starts the first call, or one in place of those that failed. It is nil when the request had better leave the target.
// abandon ends the call if its replica is found dead. It runs under a lock, so it must only signal.
func (r *Race) Next(abandon func(), now time.Time) *Call {
	defer r.set.lock().Unlock()
	worst := failing
	if len(r.calls) == 0 {
		worst = hung // admission has sent it here, and needs to see what comes of that
	}
	var room [16]*server
	o := r.offer(room[:0], worst, now)
	return r.start(r.set.choose(r.request.Conversation, &o, now), abandon, now)
}

func (r *Race) offer(into []*server, worst standing, now time.Time) offer {
	spent := 0
	for _, c := range r.calls {
		if c.result != Missing || !r.request.NamesState {
			spent++
		}
	}
	if spent >= mostCalls {
		return offer{}
	}
	return r.set.bestOffer(into, func(s *server) bool {
		return slices.ContainsFunc(r.calls, func(c *Call) bool { return c.server == s })
	}, worst, now)
}

func (r *Race) start(s *server, abandon func(), now time.Time) *Call {
	if s == nil {
		return nil
	}
	c := r.set.newCall(s, r.request.Model, now)
	c.race, c.abandon, c.entry = r, abandon, s.calls.PushBack(c)
	r.calls = append(r.calls, c)
	return c
}

func (s *Set) newCall(r *server, model string, now time.Time) *Call {
	c := &Call{set: s, server: r, startedAt: now, clockStart: now}
	if r.loaded != model || !stats.Within(r.loadedAt, now, staysLoaded) {
		c.clockStart = now.Add(s.rules.ColdStart)
	}
	c.progress.Start(now)
	return c
}

// Address is where the call goes.
func (c *Call) Address() string { return c.server.address }

// Progress is where the relay reports how the answer advances.
func (c *Call) Progress() *progress.Meter { return &c.progress }

// Due is when the call will be overdue. It is zero if nothing is known of its normal time.
func (c *Call) Due() time.Time {
	defer c.set.lock().Unlock()
	q := &c.race.request
	line := c.set.ledger.normal[q.Model]
	if !q.Stream || q.Untimed || line == nil || !line.Covers(q.PromptTokens) {
		return time.Time{}
	}
	return c.clockStart.Add(max(leastOverdue, overdueMargin*line.P95(q.PromptTokens)))
}

// Overdue reports that the call has no answer at its Due time. It starts a backup beside it, as Next does,
// if a sibling has room and the budget allows.
func (c *Call) Overdue(abandon func(), now time.Time) *Call {
	s, r := c.set, c.race
	defer s.lock().Unlock()
	if c.result != 0 || r.winner != nil {
		return nil
	}
	c.overdue = true
	waited := now.Sub(c.clockStart)
	if !stats.Within(c.server.detector.AliveAt(), now, waited/2) {
		c.server.doubtedAt = now
	}
	// A model that has been seen to think is at work.
	if r.request.NoBackup || !c.progress.Read().AdvancedAt.IsZero() {
		return nil
	}
	o := r.offer(nil, trusted, now)
	if !o.room || !s.ledger.budget.Draw(hedge.Burst(s.ledger.arrivals.PerSecond(now), waited)) {
		return nil
	}
	return r.start(s.choose(r.request.Conversation, &o, now), abandon, now)
}

// Answered reports the first real output, or all of an answer that is not streamed. The first call to do so wins its race.
func (c *Call) Answered(now time.Time) {
	s, r, l := c.set, c.server, c.set.ledger
	defer s.lock().Unlock()
	if c.race == nil {
		r.detector.ProbeAnswered(now.Sub(c.startedAt), now)
		r.probing = false
		return
	}
	if c.race.winner != nil {
		return
	}
	c.race.winner = c
	q := &c.race.request
	if q.Untimed {
		return
	}
	if l.sample != q.Sample {
		// The request's strings may hold its whole body in memory.
		l.sample = Sample{q.API, strings.Clone(q.Model), q.Pattern}
	}
	r.detector.Answered(c.unseenWork(), r.calls.Len()-1, now)
	r.loaded, r.loadedAt = l.sample.Model, now
	l.homes.keep(q.Conversation, r.hash)
	if q.Stream && c.clockStart.Equal(c.startedAt) {
		l.line(l.sample.Model).Add(q.PromptTokens, now.Sub(c.startedAt), flatSize)
	}
}

func (l *Ledger) line(model string) *latency.Line {
	if l.normal[model] == nil {
		if len(l.normal) == mostModels {
			clear(l.normal)
		}
		l.normal[model] = new(latency.Line)
	}
	return l.normal[model]
}

// Finish ends the call; later calls do nothing. It reports a failure that is the replica's alone, and so not the target's.
func (c *Call) Finish(result Result, now time.Time) (alone bool) {
	s, r := c.set, c.server
	defer s.lock().Unlock()
	if c.result != 0 {
		return false
	}
	c.result = result
	if c.race == nil {
		s.observeProbe(c, now)
		return false
	}
	r.calls.Remove(c.entry)
	r.detector.Advanced(c.progress.Read().AdvancedAt)
	switch {
	case c.race.request.Untimed && result != Unreachable:
	case result == Completed && c.startedAt.After(r.struckAt):
		r.strikes = 0
		if r.aside() {
			s.bringBack(r, "it answered when no sibling could", now)
		}
	case result == Cancelled && c.beaten():
		s.strike(r, TimedOut, now)
	case result >= Failed:
		s.strike(r, result, now)
		if c.answered() {
			s.rehome(c.race, now)
		}
		return s.failsAlone(r, now)
	}
	return false
}

// rehome sends the continuation of a broken answer to a sibling.
func (s *Set) rehome(r *Race, now time.Time) {
	o := s.bestOffer(nil, func(other *server) bool { return other == r.winner.server }, trusted, now)
	if sibling := s.choose(r.request.Conversation, &o, now); sibling != nil {
		s.ledger.homes.keep(r.request.Conversation, sibling.hash)
	}
}

// beaten reports that a sibling, asked later, answered first.
func (c *Call) beaten() bool {
	winner := c.race.winner
	return c.overdue && winner != nil && winner.startedAt.After(c.startedAt)
}

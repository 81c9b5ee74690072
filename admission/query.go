package admission

import (
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// defaultPatience bounds the wait for a slot or a cooldown when no objective does.
	defaultPatience = 10 * time.Second
	// lengthsSeenAfter is the multiple of a total objective after which long answers have had time to end.
	lengthsSeenAfter = 3
	// longAllowance multiplies the best normal time of a request too long for its objective.
	longAllowance = 1.25
	// sizeShare of the objective must be owed to size before size excuses anything.
	sizeShare = 0.25
	// Prefill runs about prefillSpeed times faster than decoding.
	prefillSpeed = 20
	// slowPrefill is allowed for each token of a prompt longer than any seen so far.
	slowPrefill = 250 * time.Microsecond
	// With little evidence, a target is guessed to take guessedShare of the objective: neither
	// hasty nor too late. A slow probe raises the guess to slowGuessShare at most.
	guessedShare, slowGuessShare = 0.5, 0.75
	// longestPace bounds a target's p99, as a multiple of the objective, however poor its history.
	longestPace = 1.5
	// Where the tail is so wide that the overdue mark is suspectLead times later, an attempt is suspect once it
	// is slower than most, and has used suspectShare of the objective: a shorter silence is a blip.
	suspectLead, suspectShare = 1.5, 1.0 / 3
)

var (
	// flatSize is the size up to which a metric hardly grows. Each output token takes time; a short prompt takes next to none.
	flatSize = [...]int{firstToken: 128, total: 24}
	// longSize is the size from which a request can be excused for its length.
	longSize = [...]int{firstToken: 512, total: 128}
)

// query is a request with all that the gates need to know of it. Only its race changes it.
type query struct {
	Request
	route *route
	class *class
	// objective bounds the wait for an answer to begin; it is nil when none applies.
	objective *objective
	// limit is that objective's allowance for a request of this size, if sizeKnown.
	limit     time.Duration
	sizeKnown bool
	// learned is the norm behind an Auto objective's limit, if sizeKnown.
	learned latency.Norm
	// prefill is what the prompt costs at the target that knows long prompts best.
	prefill time.Duration
	// looser holds the objectives once they are relaxed, and is nil before.
	looser []objective
	// patience is how long the request may spend before its answer begins. It follows
	// the looser objectives, and usualPatience, like limit, the class's own.
	patience, usualPatience time.Duration
	// tooSmallWindow is a context window that the prompt is known to exceed.
	tooSmallWindow int
	lastResort     bool
	attempts       []*Attempt
}

// newQuery has no route for an unknown model or class.
func newQuery(request Request, rt *route, now time.Time) query {
	if request.Background || request.Received.IsZero() {
		request.Received = now
	}
	request.Stream = request.Stream && !request.Background
	q := query{Request: request, route: rt}
	if rt == nil {
		return q
	}
	q.class = rt.class
	switch {
	case q.Untimed:
	case q.Stream:
		q.objective = q.class.headline()
	case q.Background:
		q.objective = q.class.tightest[total]
	default:
		q.objective = q.class.plain
	}
	q.setLimits(now)
	return q
}

// setLimits derives the request's times from its objectives and its size.
func (q *query) setLimits(now time.Time) {
	bound := q.objective
	q.usualPatience, q.prefill = defaultPatience, q.route.prefillCost(q.PromptTokens)
	switch {
	case q.auto():
		q.setAutoLimit()
		bound, q.usualPatience = q.class.tightest[firstToken], q.limit
		if !q.Stream {
			q.usualPatience = bound.Limit
		}
	case bound != nil:
		q.limit, q.sizeKnown = q.route.allowance(bound, q.size(bound.Metric.index()))
		q.usualPatience = q.limit
		// Short answers end first, so at the start those seen say nothing of one without a limit.
		if first := q.route.traffic.firstUsedAt; bound.Metric == Total && q.MaxOutput == 0 && (first.IsZero() || now.Sub(first) < lengthsSeenAfter*bound.Limit) {
			q.sizeKnown = false
		}
	case q.class.tightest[firstToken] != nil:
		bound = q.class.tightest[firstToken]
		q.usualPatience = bound.Limit
	}
	q.patience = q.usualPatience
	if bound != nil && q.looser != nil {
		q.patience = max(q.patience, tightestOf(q.looser, bound.Metric).limit)
	}
}

// size is what a metric is expected to grow with.
func (q *query) size(metric int) int {
	if metric == firstToken {
		return q.PromptTokens
	}
	size := work(q.PromptTokens, q.MaxOutput)
	for i := 0; q.MaxOutput == 0 && i < len(q.route.backends); i++ {
		// Without a limit, the answer may be as long as any seen so far.
		size = max(size, q.route.backends[i].deployment.normal[total].Reach())
	}
	return size
}

// work weighs a whole call in output tokens.
func work(promptTokens, outputTokens int) int { return promptTokens/prefillSpeed + outputTokens }

// tokens is what a rate limit charges: providers count the output limit up front.
func (q *query) tokens() int { return q.PromptTokens + q.MaxOutput }

func (q *query) quotaKey(b *backend) limit.Key {
	k := limit.Key{Model: b.upstreamName(q.Model), Tier: q.ServiceTier}
	if b.target.Passthrough {
		k.Credential = q.Credential
	}
	return k
}

func (q *query) lastAttemptAt(t *target) *Attempt {
	for _, a := range slices.Backward(q.attempts) {
		if a.backend.target == t && !a.dismissed {
			return a
		}
	}
	return nil
}

// allowance is the limit against which a request of this size is judged. A request too long for any target
// to meet the objective gets a longer one. known is false for a long request of a size that no target has shown yet.
func (rt *route) allowance(o *objective, size int) (allowed time.Duration, known bool) {
	metric := o.Metric.index()
	if metric == tokenGap || size < longSize[metric] {
		return o.limit, true
	}
	for _, b := range rt.backends {
		line := &b.deployment.normal[metric]
		if !line.Covers(size) {
			continue
		}
		// Slowness that short requests share is never excused.
		needed := min(stats.Scale(line.P95(0), longAllowance), o.limit) + stats.Scale(line.CostOf(size), longAllowance)
		if needed <= o.limit || line.CostOf(size) < stats.Scale(o.limit, sizeShare) {
			return o.limit, true
		}
		if !known || needed < allowed {
			allowed, known = needed, true
		}
	}
	return max(allowed, o.limit), known
}

func (rt *route) prefillCost(size int) time.Duration {
	best := &rt.backends[0].deployment.normal[firstToken]
	for i := 1; i < len(rt.backends) && !best.Covers(size); i++ {
		if line := &rt.backends[i].deployment.normal[firstToken]; line.Reach() > best.Reach() {
			best = line
		}
	}
	return best.CostOf(size)
}

// pace is how long an attempt normally takes to begin its answer.
type pace struct {
	p95, p99 time.Duration
	// From suspect, if that is set, its silence counts together with others'. From overdue it counts alone. limit is what its backup must meet.
	suspect, overdue, limit time.Duration
	// guessed says that the target has shown too little to tell.
	guessed bool
}

func (q *query) paceAt(b *backend) pace {
	if q.auto() {
		return q.autoPaceAt(b)
	}
	p := q.normalAt(b)
	// The mark is the target's p99, or halfway from its p95 to half the objective if that is later: abnormal
	// for the target, yet early enough that a growing queue is noticed while backups can still help.
	p.overdue, p.limit = min(max(p.p99, (p.p95+q.limit/2)/2), q.limit), q.limit
	suspect := max(b.deployment.meanWait, p.p95/2, stats.Scale(q.limit, suspectShare))
	if q.Stream && b.windows[firstToken].Samples() >= ampleSamples && q.objective != nil && q.limit == q.objective.limit && q.sizeKnown && stats.Scale(suspect, suspectLead) < p.overdue {
		p.suspect = suspect
	}
	return p
}

func (q *query) normalAt(b *backend) pace {
	metric := total
	if q.Stream {
		metric = firstToken
	}
	line, size, guess := &b.deployment.normal[metric], q.size(metric), stats.Scale(q.limit, guessedShare)
	normal, few := line.P95(size), line.Samples() < latency.MinSamples
	if line.Covers(size) {
		return pace{p95: min(normal, q.limit), p99: min(line.P99(size), stats.Scale(q.limit, longestPace))}
	}
	if q.Stream {
		normal = max(normal, line.P95(0)+q.prefill)
	}
	normal = stats.Scale(normal, longAllowance)
	if few {
		normal = min(normal, guess)
	}
	if line.Samples() == 0 || !q.sizeKnown || !q.Stream {
		normal = max(normal, guess)
	}
	if !q.sizeKnown {
		normal = max(normal, time.Duration(q.PromptTokens)*slowPrefill)
	}
	return pace{p95: normal, p99: normal, guessed: few || !q.Stream}
}

// move is what a request would take at a target: its tail, which is a guess if it has no samples, and the cost of getting there.
type move struct {
	latency.Estimate
	connection, coldPrompt, coldModel time.Duration
}

func (m move) total() time.Duration { return m.Bound() + m.connection + m.coldPrompt + m.coldModel }

func (q *query) moveTo(b *backend, now time.Time) move {
	m := move{connection: b.target.connectionCost(), coldModel: b.coldStart(now)}
	if q.objective == nil || q.auto() && !q.Stream {
		return m
	}
	d, streams := b.deployment, q.objective.Metric == FirstToken
	line := &d.normal[firstToken]
	m.Estimate = b.estimate(&q.objective.Objective, q.Reduced && q.looser != nil, now)
	if m.Samples == 0 {
		// A guess serves to time a backup, though never to refuse a target.
		m.Tail = stats.Scale(q.limit, guessedShare)
		if streams && line.Samples() > 0 {
			slowest := stats.Scale(d.probing.windows[firstToken].Slowest(), longAllowance) + q.route.traffic.cost[firstToken]
			m.Tail = min(2*line.P95(0), max(m.Tail, min(slowest, stats.Scale(q.limit, slowGuessShare))))
		}
	}
	if streams && !d.knows(q.Conversation) {
		sized := line.P95(0) + q.prefill
		if line.Covers(q.PromptTokens) {
			sized = line.P95(q.PromptTokens)
		}
		// The tail already holds the prefill of the class's usual prompt.
		m.coldPrompt = max(0, sized-m.Tail)
	}
	return m
}

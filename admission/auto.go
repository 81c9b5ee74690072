package admission

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// An objective that is Auto holds each target to its own healthy past. That times backups and pauses new traffic. A stream
// counts against its target only if a backup beats it, or past the objective's Limit: leaving needs reason to expect better.

const (
	// Until anything has settled, a call may take learningFactor times the slowest seen, since the quick ones end first.
	learningFactor = 3
	// vainRun backups in a row that are no quicker than their first attempts show that the calls have changed, not a target.
	vainRun = 3
)

// efforts bounds the kinds of call. Any other word counts as none given.
var efforts = []string{"", "none", "minimal", "low", "medium", "high", "max"}

// longEffort is the place in efforts from which a model may think at length.
const longEffort = 4

// kind tells apart the calls to one model that take different times at the same size.
type kind struct {
	streamed bool
	effort   int
}

func (q *query) kind() kind { return kind{q.Stream, max(0, slices.Index(efforts, q.Effort))} }

func (q *query) auto() bool { return q.objective != nil && q.objective.Auto }

// norm is what the backend's past says of the request.
func (q *query) norm(b *backend) (latency.Norm, bool) {
	past := b.baselines[q.kind()]
	if past == nil {
		return latency.Norm{}, false
	}
	if !q.Stream {
		// Few answers reach their limit. This one may be as long as any so far.
		reach := past.Reach()
		return past.Norm(max(work(q.PromptTokens, 0), min(reach, work(q.PromptTokens, cmp.Or(q.MaxOutput, reach)))))
	}
	norm, known := past.Norm(q.PromptTokens)
	// The past is mostly of cached prompts, and this one may not be.
	norm.Unusual += q.coldPrefill() / 2
	return norm, known
}

func (q *query) coldPrefill() time.Duration {
	return time.Duration(max(0, q.PromptTokens-longSize[firstToken])) * slowPrefill
}

// setAutoLimit takes the norm of the best-placed target that has one.
func (q *query) setAutoLimit() {
	q.limit, q.sizeKnown = q.objective.limit+q.coldPrefill(), false
	var slowest time.Duration
	for _, b := range q.route.backends {
		q.learned, q.sizeKnown = q.norm(b)
		if q.sizeKnown {
			q.limit = max(q.objective.limit, q.learned.Limit())
			return
		}
		if past := b.baselines[q.kind()]; past != nil {
			slowest = max(slowest, past.Slowest())
		}
	}
	q.learned, q.limit = latency.Norm{}, max(q.limit, learningFactor*slowest)
}

func (q *query) autoPaceAt(b *backend) pace {
	if norm, known := q.norm(b); known {
		return pace{p95: norm.P95, p99: norm.Unusual, overdue: norm.Unusual, limit: norm.Limit()}
	}
	if !q.sizeKnown {
		return pace{p95: q.limit, p99: q.limit, overdue: q.limit, limit: q.limit, guessed: true}
	}
	// A target with no past of its own is expected to be no quicker than home, nor than its probes.
	unusual := q.limit / 2
	if line := &b.deployment.normal[q.objective.Metric.index()]; line.Samples() >= latency.MinSamples {
		unusual = min(q.limit, max(q.learned.Unusual, latency.NormAt(line, 0).Unusual))
	}
	return pace{p95: unusual, p99: unusual, overdue: unusual, limit: q.limit, guessed: true}
}

// Learned gives the limit, to a first token or to the end of a call that is not streamed, that an Auto objective holds the request to. It is 0 while none is learned.
func (r *Router) Learned(request Request, now time.Time) time.Duration {
	r.lock()
	defer r.unlock()
	q := newQuery(request, r.route(&request), now)
	return q.learnedLimit()
}

// learnedLimit includes the client's network, as a written limit does. It is 0 while none is learned.
func (q *query) learnedLimit() time.Duration {
	if !q.auto() || !q.sizeKnown {
		return 0
	}
	const step = 100 * time.Millisecond // enough digits for a figure that drifts
	return (q.learned.Limit() + step - 1).Truncate(step) + q.class.ClientNetwork
}

// objectives gives the class's, with what has been learned in place of an Auto one's limit. For a call that is not streamed, that bounds the total.
func (q *query) objectives() []Objective {
	all := slices.Clone(q.class.Objectives)
	for i := range all {
		if !all[i].Auto {
			continue
		}
		all[i].Learning = q.learnedLimit() == 0
		if q.auto() {
			all[i].Metric, all[i].Limit = q.objective.Metric, cmp.Or(q.learnedLimit(), all[i].Limit)
		}
	}
	return all
}

// drawBackup takes a backup from the budget. While nobody knows how long such calls take, one at a time finds out.
func (r *Race) drawBackup(urgent bool, now time.Time) bool {
	q, t := &r.q, r.q.route.traffic
	if !urgent && q.auto() && !q.sizeKnown && len(q.attempts) == 1 {
		if t.explorer != nil && t.explorer.waits {
			return false
		}
		t.explorer = q.attempts[0]
	}
	return r.draw(now)
}

// noteVainBackup takes a backup that is overdue while the first attempt still waits. After a run of them, the past is forgotten.
func (q *query) noteVainBackup(now time.Time) {
	t := q.route.traffic
	if !stats.Within(t.vainAt, now, q.limit) {
		t.vainRun = 0
	}
	t.vainRun, t.vainAt = t.vainRun+1, now
	if t.vainRun < vainRun {
		return
	}
	for _, b := range q.route.backends {
		delete(b.baselines, q.kind())
		b.deployment.overdueRun = 0
	}
}

// measureAuto judges and learns the time that the request's Auto objective bounds. It reports whether that time was in the usual range.
func (a *Attempt) measureAuto(took time.Duration, size int, healthy bool, now time.Time) (usual bool) {
	b, q := a.backend, &a.race.q
	q.setAutoLimit()
	allowed, known := q.limit, q.sizeKnown
	if !q.Stream {
		allowed, known = q.judgePlain(b, took, size)
	}
	// Among a run of backups that were quicker, one that is not is only the other target's tail.
	vouched := b.breaker.Streak(q.objective.misses) <= 1 && slices.ContainsFunc(q.attempts, func(other *Attempt) bool {
		return other.startedAt.After(a.startedAt) && other.overdue && other.result == ""
	})
	if t := (timing{objective: q.objective, took: took, allowed: allowed}); !t.late() || known && !vouched {
		a.judgeTime(t, now)
		a.share = max(a.share, t.share())
	}
	if vouched {
		// Some calls take this long anywhere, so those that lost to their backups prove nothing.
		b.breaker.Acquit(q.objective.misses)
	}
	if healthy || vouched && !a.reduced {
		a.learn(took, size, vouched, now)
	}
	if q.Stream {
		b.route.traffic.kind, b.route.traffic.autoLimit = q.kind(), q.limit
	}
	return took <= q.objective.limit || q.kind().effort == 0
}

// judgePlain gives the limit for a call that was not streamed, now that its size is known. Such a call has no backup
// to compare with, so the comparison comes later: a target that was left for slowness relearns if this one is no quicker.
func (q *query) judgePlain(b *backend, took time.Duration, size int) (allowed time.Duration, known bool) {
	allowed = q.limit
	for _, other := range q.route.backends {
		past := other.baselines[q.kind()]
		if past == nil {
			continue
		}
		switch norm, settled := past.Norm(size); {
		case !settled:
		case other == b:
			allowed, known = norm.Limit(), len(q.route.backends) > 1
		case took > norm.Limit() && other.breaker.Excluded() && other.breakerStatus(q.Received).Slow:
			delete(other.baselines, q.kind())
		}
	}
	return allowed, known
}

func (a *Attempt) learn(took time.Duration, size int, vouched bool, now time.Time) {
	b, q := a.backend, &a.race.q
	past := b.baselines[q.kind()]
	if past == nil {
		if b.baselines == nil {
			b.baselines = make(map[kind]*latency.Baseline)
		}
		past = new(latency.Baseline)
		b.baselines[q.kind()] = past
	}
	past.Add(size, took, flatSize[q.objective.Metric.index()], vouched, now)
	if past.Settled() {
		return
	}
	var longestWait time.Duration
	for e := b.deployment.waiting.Front(); e != nil && longestWait == 0; e = e.Next() {
		if other := e.Value.(*Attempt); other.backend == b && other.race.q.kind() == q.kind() && !other.thinks() {
			longestWait = now.Sub(other.clockStart())
		}
	}
	past.Settle(longestWait, now)
}

// probeLimit is the time from which a probe is late. Under Auto it grows with the model's thinking, unless probes are known to be spared that.
func (b *backend) probeLimit(limit time.Duration) time.Duration {
	if probes := &b.deployment.probing.windows[total]; probes.Samples() > 0 && probes.Slowest() < limit {
		return limit
	}
	return max(limit, b.route.traffic.autoLimit)
}

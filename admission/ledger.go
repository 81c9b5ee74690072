package admission

import (
	"container/list"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/breaker"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/limit"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/liveness"
)

// Ledger holds evidence and state, apart from any policy, so that they outlive
// a reload. Its zero value is ready to use.
type Ledger struct {
	// mu guards everything reachable from the ledger and from its routers, races and attempts.
	mu          sync.Mutex
	servers     shelf[server]
	pools       shelf[pool]
	deployments shelf[deployment]
	healths     shelf[health]
	traffics    shelf[traffic]
	// drains go by name, so that one outlasts a change of address.
	drains  shelf[bool]
	waiters limit.Queue[*Race]
	// decisions and cooldowns hold news until the lock is released.
	decisions []Decision
	cooldowns []Cooldown
}

// server is the state of one target.
type server struct {
	slots limit.Slots
	gauge limit.Gauge
	jobs  limit.Jobs
	link  Link
	// aliveAt is the last sign of life from any of its models.
	aliveAt time.Time
	// dependency names one that does not answer, and credential says why there is none. Each is empty when all is well.
	dependency, credential string
}

// pool is what the models that match one pattern share at a target.
type pool struct {
	slots  limit.Slots
	quotas limit.Quotas
}

// health is the state of one class on one deployment.
type health struct {
	breaker  breaker.Breaker
	inFlight int
	// carriedAt is the last request sent here as admitted, and probedAt the last probe that counted.
	carriedAt, probedAt time.Time
	// observedAt is the last live observation, and repeatFailedAt when a request last failed here for the second time.
	observedAt, repeatFailedAt time.Time
	// baselines holds the healthy past, for an Auto objective, and usualGap the time between the events of an answer.
	baselines map[kind]*latency.Baseline
	usualGap  time.Duration
	measured
}

// measured is dropped when an exclusion begins or ends: it says nothing of what follows.
type measured struct {
	windows [len(metrics)]latency.Window
	// reducedWindows admit reduced requests against looser objectives, and prove nothing else.
	reducedWindows [len(metrics)]latency.Window
	// beaten says that the last first attempt here lost to its backup, and beatenAt when one last did.
	beaten   bool
	beatenAt time.Time
	// dragging counts the answers under way that were too slow at reviewedAt. They have been too many since dragsSince.
	dragging               int
	reviewedAt, dragsSince time.Time
	// predicted is the tail on which a fallback took on the class, until it has been checked.
	predicted time.Duration
	// sincePredicted counts the samples that have followed.
	sincePredicted int
}

// deployment is the state of one model on one target.
type deployment struct {
	// running lists the attempts in flight, oldest first, and waiting the live ones
	// among them that have no first token. A job's long wait is no sign of a queue.
	running, waiting list.List
	waitingJobs      int
	// overdueRun counts attempts that became overdue since the last first token, and endedRun the answers that ended since then.
	overdueRun, endedRun int
	// excused counts the failures put down to their requests since the last answer.
	excused int
	// recentWait smooths the latest times to an answer, good or bad.
	recentWait time.Duration
	// meanWait is the mean time to a first token while all is well.
	meanWait time.Duration
	// servedAt is its last answer, and promptAt the last to live traffic that was not overdue.
	servedAt, promptAt time.Time
	// answeredStart is the latest start of an attempt that has begun its answer.
	answeredStart time.Time
	// apis lists the APIs on which it has answered.
	apis []string
	// conversations remembers roughly which ones it has served.
	conversations *[conversationsKept]uint64
	// normal has a line for the first token and one for the total time.
	normal     [2]latency.Line
	learned    limit.Learned
	outcomes   outcomeRates
	failures   failures
	probing    probing
	liveness   liveness.Detector
	rejections liveness.Rejections
}

// key names a piece of state. Each kind fills in the fields that tell it apart.
type key struct{ target, address, pattern, model, class string }

// shelf keeps each value for as long as it is held.
type shelf[V any] struct{ items map[key]*held[V] }

type held[V any] struct {
	value   V
	holders int
}

// holds lists what to let go of.
type holds []func()

func (h *holds) release() {
	for _, release := range *h {
		release()
	}
	*h = nil
}

func (s *shelf[V]) hold(h *holds, k key) *V {
	item := s.items[k]
	if item == nil {
		if s.items == nil {
			s.items = make(map[key]*held[V])
		}
		item = new(held[V])
		s.items[k] = item
	}
	item.holders++
	*h = append(*h, func() {
		item.holders--
		if item.holders == 0 {
			delete(s.items, k)
		}
	})
	return &item.value
}

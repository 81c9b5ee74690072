package admission

import (
	"fmt"
	"math"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

const (
	// linkWeight smooths a link's times over about three measurements.
	linkWeight = 0.3
	// mostWarmConnections bounds the idle connections asked for.
	mostWarmConnections = 1024
	// A stall catches the requests of half an objective, or of longestCatch at most.
	longestCatch = 2 * time.Second
	// cheapSetup is the share of an objective up to which a new connection is not worth opening early.
	cheapSetup = 0.01
)

// Monitor takes what is seen of one target apart from its traffic.
type Monitor struct {
	router *Router
	target *target
}

// Monitor fails for a target that the policy lacks.
func (r *Router) Monitor(name string) (*Monitor, error) {
	t := r.target(name)
	if t == nil {
		return nil, fmt.Errorf("the policy has no target %q", name)
	}
	return &Monitor{r, t}, nil
}

// ReportQueue takes a reading of the target's queue gauges.
func (m *Monitor) ReportQueue(waiting, running int, now time.Time) {
	m.router.lock()
	defer m.router.unlock()
	m.target.gauge.Read(waiting, running, m.target.slots.InFlight(), now)
}

// ReportDependency names a dependency of the target that does not answer. An empty name says that all do.
func (m *Monitor) ReportDependency(failing string, now time.Time) {
	m.report(&m.target.dependency, failing, dependencyReason(failing), "its dependencies answer again", now)
}

// ReportCredential gives a sentence on why the target has no credential. An empty one says that it has.
func (m *Monitor) ReportCredential(problem string, now time.Time) {
	m.report(&m.target.credential, problem, problem, "it has a credential again", now)
}

func (m *Monitor) report(state *string, problem, held, mended string, now time.Time) {
	m.router.lock()
	defer m.router.unlock()
	switch problem {
	case *state:
	case "":
		m.router.decide(Decision{At: now, Target: m.target.Name, Kind: string(Admitted), Reason: mended})
	default:
		m.router.decide(Decision{At: now, Target: m.target.Name, Kind: "held", Gate: GateReadiness, Reason: held})
	}
	*state = problem
}

// Link describes the connections to a target.
type Link struct {
	// Open counts the connections, idle or in use.
	Open int
	// Multiplexed says that one connection carries many requests.
	Multiplexed bool
	// RoundTrip is the network's share of a request, and Setup what a new
	// connection adds. Each is 0 when it was not measured this time.
	RoundTrip, Setup time.Duration
}

// ReportLink updates what is known of the connections to the target. It returns
// how many requests at once the target would get if the others failed.
func (m *Monitor) ReportLink(link Link, now time.Time) int {
	m.router.lock()
	defer m.router.unlock()
	known := &m.target.link
	known.Open, known.Multiplexed = link.Open, link.Multiplexed
	if link.RoundTrip > 0 {
		known.RoundTrip = stats.Smooth(known.RoundTrip, link.RoundTrip, linkWeight)
	}
	if link.Setup > 0 {
		known.Setup = stats.Smooth(known.Setup, link.Setup, linkWeight)
	}
	demand := 0.0
	for _, b := range m.target.backends {
		if len(b.route.backends) == 1 {
			continue
		}
		demand += b.route.traffic.demand(now)
		// The requests caught by a stall arrive on top of the new ones.
		if patience := b.route.class.probePatience; known.Setup == 0 || known.Setup > stats.Scale(patience, cheapSetup) {
			demand += b.route.traffic.attempts.PerSecond(now) * min(patience/2, longestCatch).Seconds()
		}
	}
	shift := min(int(math.Ceil(withMargin(demand))), mostWarmConnections)
	if m.target.Capacity > 0 {
		return min(shift, m.target.Capacity)
	}
	return shift
}

// connectionCost is what the next request would pay for a new connection.
func (s *server) connectionCost() time.Duration {
	if s.link.Open > s.slots.InFlight() || s.link.Multiplexed && s.link.Open > 0 {
		return 0
	}
	return s.link.Setup
}

package pipeline

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// modePool keeps a class's modes for as long as a loaded configuration gives it a ladder.
var modePool = caddy.NewUsagePool()

// Modes remembers which traffic is in degraded service: for each class with a ladder, a *mode by scope.
type Modes map[string]*sync.Map

// AcquireModes takes over from any earlier configuration. The caller releases them.
func AcquireModes(resolved *config.Resolved) Modes {
	modes := make(Modes)
	for class, rules := range resolved.Classes {
		if !rules.Ladder.Empty() {
			held, _ := modePool.LoadOrStore(class, new(sync.Map))
			modes[class] = held.(*sync.Map)
		}
	}
	return modes
}

// Release forgets the modes that no other configuration holds.
func (m Modes) Release() {
	for class := range m {
		_, _ = modePool.Delete(class) // only a destructor can fail
	}
}

// scope is traffic that falls short together. One tenant's outage must not degrade those that can go elsewhere.
type scope struct {
	class, pattern, api    string
	requirements           uint64
	sameRegion, noFailover bool
}

// mode is nil for a request that is judged alone.
type mode struct {
	degrade.Mode
	scope
	// announced is the state that was last made known.
	announced atomic.Bool
}

func (g *Gateway) modeOf(terms *terms) *mode {
	// A request that is bound to one target says little about its class.
	if terms.rules.Ladder.Empty() || terms.pattern == "" || terms.Only != nil || terms.Untimed {
		return nil
	}
	key := scope{terms.Class, terms.pattern, terms.API, 0, terms.SameRegion, terms.NoFailover}
	for _, requirement := range terms.Requirements {
		for _, value := range requirement.Values {
			key.requirements += maphash.Comparable(hashSeed, [2]string{requirement.Key, value})
		}
	}
	found, known := g.Modes[terms.Class].Load(key)
	if !known {
		found, _ = g.Modes[terms.Class].LoadOrStore(key, &mode{scope: key})
	}
	return found.(*mode)
}

func (m *mode) degraded(g *Gateway) bool {
	if m == nil {
		return false
	}
	_, degraded := m.check(g, "", time.Now())
	return degraded
}

// observe takes a request's shortage, which is empty if it got normal service.
func (m *mode) observe(g *Gateway, shortage admission.Shortage) {
	if now := time.Now(); m != nil && m.Observe(shortage != "", g.Config.Classes[m.class].Admission.Hysteresis, now) {
		m.check(g, shortage, now)
	}
}

var shortageReasons = map[admission.Shortage]string{
	admission.NoneAdmitted:    "no target is admitted",
	admission.AllFull:         "every admitted target is full",
	admission.AllCooling:      "every target has asked for a pause",
	admission.AllDrained:      "every target is drained",
	admission.OverBudget:      "no target has budget left",
	admission.AttemptsAllUsed: "all attempts fail",
}

// check returns the state, and makes a change of it known.
func (m *mode) check(g *Gateway, shortage admission.Shortage, now time.Time) (since time.Time, degraded bool) {
	since, degraded = m.Degraded(g.Config.Classes[m.class].Admission.Hysteresis, now)
	if m.announced.Load() == degraded || m.announced.Swap(degraded) == degraded {
		return since, degraded
	}
	traffic := m.api + " requests"
	if m.requirements != 0 || m.sameRegion || m.noFailover {
		traffic = "restricted " + traffic
	}
	decision := admission.Decision{At: now, Kind: telemetry.KindRestored, Model: m.pattern, Class: m.class, Reason: traffic + " get normal service again"}
	if degraded {
		decision.Kind, decision.Reason = telemetry.KindDegraded, fmt.Sprintf("for %s, %s", traffic, cmp.Or(shortageReasons[shortage], "normal service falls short"))
	}
	g.OnDecision(decision)
	return since, degraded
}

// Degraded lists the classes and models that are in degraded service. It forgets the models that this configuration lacks.
func (g *Gateway) Degraded(now time.Time) []status.Degraded {
	var all []status.Degraded
	for class, modes := range g.Modes {
		for key, value := range modes.Range {
			if m := value.(*mode); !slices.Contains(g.Config.Models, m.pattern) {
				modes.Delete(key)
			} else if since, degraded := m.check(g, "", now); degraded {
				all = append(all, status.Degraded{Class: class, Model: m.pattern, Since: since, Steps: status.StepNames(g.Config.Classes[class].Ladder)})
			}
		}
	}
	slices.SortFunc(all, func(a, b status.Degraded) int {
		return cmp.Or(cmp.Compare(a.Class, b.Class), cmp.Compare(a.Model, b.Model), a.Since.Compare(b.Since))
	})
	return slices.CompactFunc(all, func(a, b status.Degraded) bool { return a.Class == b.Class && a.Model == b.Model })
}

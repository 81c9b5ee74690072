package telemetry

import (
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// Scope is what one configuration's series may name.
type Scope struct {
	Policy admission.Policy
	// Models lists the configured patterns.
	Models, Tenants []string
	// Steps holds the names of each class's degraded steps.
	Steps map[string][]string
}

// Register adds the metrics to one configuration's registry, and keeps the
// scope's series until release. That deletes those which no other loaded
// configuration names, so a rejected one can take only its own with it.
func (s Scope) Register(registry prometheus.Registerer) (release func(), err error) {
	for _, f := range families {
		if err := registry.Register(f); err != nil {
			return nil, err
		}
	}
	names := s.names()
	loaded.count(names, 1)
	s.startAtZero()
	return sync.OnceFunc(func() {
		loaded.count(names, -1)
		for _, f := range families {
			f.prune()
		}
	}), nil
}

func (s Scope) names() (names []name) {
	for _, target := range s.Policy.Targets {
		names = append(names, name{"target", target.Name})
	}
	for _, class := range s.Policy.Classes {
		names = append(names, name{"class", class.Name})
	}
	for _, model := range s.Models {
		names = append(names, name{"model", model})
	}
	for _, tenant := range s.Tenants {
		names = append(names, name{"tenant", tenant})
	}
	return names
}

var (
	outcomes    = []Outcome{Answered, Replied, Queued, Refused, ClientLeft, Failed, Cut}
	targetKinds = []string{
		string(admission.Excluded), string(admission.Recovering), string(admission.Admitted),
		"cooldown", "held", "limited", "shifted", "checked", "drained", "undrained", KindFaultInjected, KindFaultCleared, KindReplicaAside, KindReplicaBack,
	}
)

// startAtZero makes the series of rare events, since rate() cannot see the event that makes a series.
// A large configuration has too many combinations for that.
func (s Scope) startAtZero() {
	decisions.with(labels{"", KindDegraded})
	decisions.with(labels{"", KindRestored})
	for _, target := range s.Policy.Targets {
		droppedEvents.with(labels{target.Name})
		for _, kind := range targetKinds {
			decisions.with(labels{target.Name, kind})
		}
	}
	if s.Policy.Large() {
		return
	}
	for _, class := range s.Policy.Classes {
		for _, target := range s.Policy.Targets {
			hedges.with(labels{class.Name, target.Name, "won"})
			hedges.with(labels{class.Name, target.Name, "lost"})
		}
		for _, model := range s.Models {
			startTrafficAtZero(class, model, s.Steps[class.Name])
		}
	}
}

func startTrafficAtZero(class admission.Class, model string, steps []string) {
	for _, outcome := range outcomes {
		requests.with(labels{class.Name, model, string(outcome)})
	}
	for _, step := range steps {
		degradedSteps.with(labels{class.Name, model, step})
	}
	for _, objective := range class.Objectives {
		percentile := PercentileOf(objective)
		for _, met := range []bool{true, false} {
			judged := Attainment{Metric: objective.Metric, Percentile: percentile, Met: met}
			judged.series(class.Name, model)
			judged.Degraded = len(steps) > 0
			if judged.Degraded {
				judged.series(class.Name, model)
			}
		}
	}
}

// name is a label with a value that the operator chose.
type name struct{ label, value string }

var configuredLabels = []string{"target", "class", "model", "tenant"}

// loadedNames counts the loaded configurations that have each name. A family's lock is taken before its own.
type loadedNames struct {
	mu    sync.Mutex
	users map[name]int
}

var loaded = loadedNames{users: make(map[name]int)}

func (l *loadedNames) count(names []name, change int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, n := range names {
		l.users[n] += change
		if l.users[n] == 0 {
			delete(l.users, n)
		}
	}
}

func (l *loadedNames) allows(labelNames []string, values labels) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, label := range labelNames {
		if values[i] != "" && slices.Contains(configuredLabels, label) && l.users[name{label, values[i]}] == 0 {
			return false
		}
	}
	return true
}

package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

// latestDecisions is the number of decisions in a report.
const latestDecisions = 50

// Inputs is what a report is made from. Only Config and Router are required.
type Inputs struct {
	Config *config.Resolved
	Router *admission.Router
	// Faults is nil unless the configuration allows injection.
	Faults      *upstream.Faults
	History     *history.History
	Degraded    []Degraded
	Jobs        jobs.Stats
	Store       Store
	Book        *spend.Book
	Connections func(target string) (open, busy int)
	// Replicas gives nil for a target that is one server.
	Replicas func(target string) []Replica
}

// Build describes the present. It changes nothing.
func Build(in Inputs, now time.Time) Report {
	if in.History == nil {
		in.History = new(history.History)
	}
	report := Report{
		At: now, LocalRegion: in.Config.Policy.LocalRegion, FaultInjection: in.Faults != nil,
		Degraded: orderDegraded(in.Degraded), Lineups: in.lineups(now),
		Jobs: describeJobs(in.Jobs), Store: in.Store, Spend: in.Book.Report(now), Decisions: in.History.Decisions(latestDecisions),
	}
	report.Store.Error = cmp.Or(in.Store.Error, in.Jobs.Error)
	report.Targets = in.targets(now)
	return report
}

// Detail adds the series of each class in the report.
func Detail(report Report, h *history.History) Detailed {
	classes := convert(report.Lineups, func(l Lineup) string { return l.Class })
	slices.Sort(classes)
	return Detailed{report, convert(slices.Compact(classes), func(class string) history.Series { return h.Series(class, report.At) })}
}

// Target finds a target by name.
func (r Report) Target(name string) (Target, bool) {
	if i := slices.IndexFunc(r.Targets, func(t Target) bool { return t.Name == name }); i >= 0 {
		return r.Targets[i], true
	}
	return Target{}, false
}

func orderDegraded(degraded []Degraded) []Degraded {
	ordered := convert(degraded, func(d Degraded) Degraded {
		d.Steps = append([]string{}, d.Steps...)
		return d
	})
	slices.SortFunc(ordered, func(a, b Degraded) int { return cmp.Or(cmp.Compare(a.Model, b.Model), cmp.Compare(a.Class, b.Class)) })
	return ordered
}

func (in Inputs) lineups(now time.Time) []Lineup {
	traffic := map[string]map[string]history.Traffic{}
	for class := range in.Config.Classes {
		traffic[class] = in.History.Traffic(class, now)
	}
	lineups := convert(in.Router.Status(now), func(l admission.RouteStatus) Lineup { return in.lineup(l, traffic[l.Class][l.Model]) })
	slices.SortFunc(lineups, func(a, b Lineup) int { return cmp.Or(cmp.Compare(a.Model, b.Model), cmp.Compare(a.Class, b.Class)) })
	return lineups
}

func (in Inputs) lineup(l admission.RouteStatus, traffic history.Traffic) Lineup {
	class := in.Config.Classes[l.Class].Admission
	lineup := Lineup{
		Model: l.Model, Class: l.Class, InUse: l.InUse,
		Degraded:   slices.ContainsFunc(in.Degraded, func(d Degraded) bool { return d.Model == l.Model && d.Class == l.Class }),
		Objectives: convert(l.Objectives, describeObjective), Plan: describePlan(l.Explanation),
		HedgeBudget: l.HedgeBudget, HedgeBurst: l.HedgeBurst, Traffic: traffic.Counts, ServingTargets: l.Serving, AdmittedTargets: l.Admitted,
		Targets: convert(l.Targets, func(a admission.Assessment) Seat {
			answered := traffic.Answered[a.Target]
			return Seat{Assessment: describeAssessment(a, class), Requests: answered, Share: float64(answered) / float64(max(traffic.Requests, 1))}
		}),
	}
	lineup.Suggestion = suggestion(lineup.Targets, traffic)
	return lineup
}

func (in Inputs) targets(now time.Time) []Target {
	states, targets := in.Router.Targets(), []Target{}
	for i, t := range in.Config.Policy.Targets {
		endpoint := in.Config.Endpoints[t.Name]
		target := Target{
			Name: t.Name, Region: endpoint.Region, Provider: endpoint.Provider.Name, Tier: t.Tier,
			Drained: states[i].Drained, Fault: in.fault(t.Name, now), InFlight: states[i].InFlight, Capacity: t.Capacity,
		}
		if in.Connections != nil {
			target.Connections.Open, target.Connections.Busy = in.Connections(t.Name)
		}
		if in.Replicas != nil {
			target.Replicas = in.Replicas(t.Name)
		}
		targets = append(targets, target)
	}
	return targets
}

func (in Inputs) fault(target string, now time.Time) *Fault {
	if in.Faults == nil {
		return nil
	}
	fault, active := in.Faults.Active(target, now)
	if !active {
		return nil
	}
	return &Fault{Kind: fault.Kind, Share: fault.Share, Delay: telemetry.InMillis(fault.Delay), Until: fault.Until}
}

func describeJobs(stats jobs.Stats) Jobs {
	ended := stats.Finished
	return Jobs{
		Classes: convert(stats.Classes, func(c jobs.ClassStats) ClassJobs {
			return ClassJobs{Class: c.Class, Queued: c.Queued, Running: c.Running, Oldest: telemetry.InMillis(c.Oldest), WaitsFor: c.WaitsFor}
		}),
		Bytes: stats.Bytes,
		Finished: FinishedJobs{
			Completed: int(ended[store.Completed]), Failed: int(ended[store.Failed]),
			Expired: int(ended[store.Expired]), Cancelled: int(ended[store.Cancelled]),
		},
	}
}

// convert never returns nil, which JSON would write as null.
func convert[From, To any](values []From, describe func(From) To) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = describe(value)
	}
	return converted
}

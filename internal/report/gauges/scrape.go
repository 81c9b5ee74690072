package gauges

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/replica"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

// scrape takes the samples of one reading.
type scrape chan<- prometheus.Metric

func (s scrape) reading(r Reading) {
	// Lineups repeat what holds for a whole class, or for a target's model.
	objectives, slots := map[string][]status.Objective{}, map[[2]string]int{}
	for _, lineup := range r.Lineups {
		s.lineup(lineup)
		// A learned limit differs between models, so one in use speaks for the class.
		if objectives[lineup.Class] == nil || lineup.InUse {
			objectives[lineup.Class] = lineup.Objectives
		}
		for _, seat := range lineup.Targets {
			slots[[2]string{seat.Target, lineup.Model}] = seat.Slots
		}
	}
	for targetAndModel, count := range slots {
		if count > 0 {
			s.gauge(capacity, float64(count), targetAndModel[:]...)
		}
	}
	queues := map[string]status.ClassJobs{}
	for class := range objectives {
		s.objectives(class, objectives[class])
		queues[class] = status.ClassJobs{}
	}
	for _, target := range r.Targets {
		s.target(target)
	}
	s.jobs(r.Jobs, queues)
	s.spend(r.Spend)
	s.flag(storeUp, r.Store.Error == "", r.Store.Kind)
	s.gauge(memoryUsed, float64(r.MemoryUsed))
	s.gauge(memoryLimit, float64(r.MemoryLimit))
}

func (s scrape) objectives(class string, objectives []status.Objective) {
	for _, o := range objectives {
		// The exponent gives 0.999 for p99.9, which a division would not.
		if ratio, err := strconv.ParseFloat(strings.TrimPrefix(o.Percentile, "p")+"e-2", 64); err == nil {
			s.gauge(objectiveRatio, ratio, class, string(o.Metric), o.Percentile)
		}
		s.gauge(objectiveLimit, o.Limit.Duration().Seconds(), class, string(o.Metric), o.Percentile)
	}
}

func (s scrape) lineup(l status.Lineup) {
	for _, seat := range l.Targets {
		s.seat(l, seat)
	}
	s.gauge(admittedTargets, float64(l.AdmittedTargets), l.Class, l.Model)
	s.flag(inUse, l.InUse, l.Class, l.Model)
	s.flag(degraded, l.Degraded, l.Class, l.Model)
	s.gauge(hedgeBudget, l.HedgeBudget, l.Class, l.Model)
	s.gauge(hedgeBurst, l.HedgeBurst, l.Class, l.Model)
}

func (s scrape) seat(l status.Lineup, seat status.Seat) {
	s.flag(firstChoice, l.Choice == seat.Target, l.Class, l.Model, seat.Target)
	for _, possible := range []admission.State{admission.Admitted, admission.Excluded, admission.Recovering} {
		s.flag(state, seat.State == possible, l.Class, l.Model, seat.Target, string(possible))
	}
	for _, verdict := range seat.Verdicts {
		s.flag(gatePasses, verdict.Pass, l.Class, l.Model, seat.Target, string(verdict.Gate))
		if !verdict.Pass {
			s.gauge(gateFailure, 1, l.Class, l.Model, seat.Target, string(verdict.Gate), verdict.Code)
		}
	}
	if b := seat.Budget; b != nil {
		labels := []string{l.Class, l.Model, seat.Target, string(b.Objective.Metric), b.Objective.Percentile}
		s.gauge(tail, b.Tail.Duration().Seconds(), labels...)
		s.gauge(headroom, b.Headroom.Duration().Seconds(), labels...)
	}
}

func (s scrape) target(t status.Target) {
	s.gauge(targetInfo, 1, t.Name, t.Region, t.Provider)
	s.gauge(inFlight, float64(t.InFlight), t.Name)
	s.gauge(connectionsOpen, float64(t.Connections.Open), t.Name)
	s.gauge(connectionsBusy, float64(t.Connections.Busy), t.Name)
	s.flag(drained, t.Drained, t.Name)
	if t.Replicas != nil {
		for _, state := range replica.States {
			s.gauge(replicas, float64(t.CountReplicas(state)), t.Name, string(state))
		}
	}
	if t.Fault != nil {
		s.gauge(injectedFault, t.Fault.Share, t.Name, t.Fault.Kind)
	}
}

// jobs is given an empty queue for each configured class. The store may also hold jobs of one that is gone.
func (s scrape) jobs(j status.Jobs, queues map[string]status.ClassJobs) {
	for _, queue := range j.Classes {
		queues[queue.Class] = queue
	}
	for class, queue := range queues {
		s.gauge(jobs, float64(queue.Queued), class, "queued")
		s.gauge(jobs, float64(queue.Running), class, "running")
		s.gauge(oldestJob, queue.Oldest.Duration().Seconds(), class)
	}
	s.gauge(jobBytes, float64(j.Bytes))
	ended := j.Finished
	for how, count := range map[string]int{"completed": ended.Completed, "failed": ended.Failed, "expired": ended.Expired, "cancelled": ended.Cancelled} {
		s.sample(finishedJobs, prometheus.CounterValue, float64(count), how)
	}
}

func (s scrape) flag(desc *prometheus.Desc, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.gauge(desc, value, labels...)
}

func (s scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.sample(desc, prometheus.GaugeValue, value, labels...)
}

func (s scrape) sample(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s <- metric
}

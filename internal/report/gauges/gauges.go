// Package gauges exports the status report to Prometheus. The report is made
// for each scrape from what the router reads, so the two cannot disagree.
package gauges

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// Reading is the present, as one scrape sees it.
type Reading struct {
	status.Report
	// MemoryUsed and MemoryLimit are in bytes.
	MemoryUsed, MemoryLimit int64
}

// Collector takes a reading. It reports false when there is none to take.
type Collector func() (Reading, bool)

// all lists every metric. It is complete once the package is initialized.
var all []*prometheus.Desc

var (
	objectiveRatio = describe("objective_ratio", "The share of requests that an objective promises to keep within its limit.", "class", "metric", "percentile")
	objectiveLimit = describe("objective_limit_seconds", "The limit of a class's normal objective.", "class", "metric", "percentile")

	inUse           = describe("in_use", "1 if the class has had a request for the model in the last 15 minutes.", "class", "model")
	admittedTargets = describe("admitted_targets", "Targets that pass all five gates.", "class", "model")
	degraded        = describe("degraded", "1 while the class gets degraded service for the model.", "class", "model")
	hedgeBudget     = describe("hedge_budget", "Hedges and repeats that may start now.", "class", "model")
	hedgeBurst      = describe("hedge_budget_limit", "The most that the hedge budget can hold.", "class", "model")

	firstChoice = describe("first_choice", "1 for the target that would be tried first.", "class", "model", "target")
	state       = describe("target_state", "1 for the state that the target is in.", "class", "model", "target", "state")
	gatePasses  = describe("gate_passes", "1 if the target passes the gate.", "class", "model", "target", "gate")
	gateFailure = describe("gate_failure", "1, with the reason's code, while the target fails the gate.", "class", "model", "target", "gate", "code")
	tail        = describe("tail_seconds", "The target's measured tail, for the objective with the least slack.", "class", "model", "target", "metric", "percentile")
	headroom    = describe("headroom_seconds", "What that objective leaves for the network after all else.", "class", "model", "target", "metric", "percentile")
	capacity    = describe("capacity", "The target's configured or learned limit on attempts at once.", "target", "model")

	targetInfo      = describe("target_info", "1, with the target's region and provider.", "target", "region", "provider")
	inFlight        = describe("in_flight", "This instance's attempts under way.", "target")
	connectionsOpen = describe("connections_open", "Connections that are open to the target.", "target")
	connectionsBusy = describe("connections_busy", "Open connections that are in use.", "target")
	replicas        = describe("replicas", "The target's replicas, by state.", "target", "state")
	drained         = describe("drained", "1 while an operator has the target drained.", "target")
	injectedFault   = describe("injected_fault_ratio", "The share of attempts that get an injected fault, while there is one.", "target", "kind")

	jobs         = describe("jobs", "Unfinished jobs in the store.", "class", "state")
	oldestJob    = describe("oldest_job_age_seconds", "The age of the oldest queued job, or 0.", "class")
	jobBytes     = describe("jobs_bytes", "The space that jobs take in the store.")
	finishedJobs = describe("jobs_finished_total", "Jobs that this instance ended, by how.", "status")
	storeUp      = describe("store_up", "1 while the store of jobs, pins and drains works.", "kind")
	memoryUsed   = describe("memory_used_bytes", "The bytes that count against max_memory.")
	memoryLimit  = describe("memory_limit_bytes", "The value of max_memory.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc(telemetry.MetricPrefix+name, help, labels, nil)
	all = append(all, desc)
	return desc
}

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range all {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (read Collector) Collect(out chan<- prometheus.Metric) {
	if reading, ok := read(); ok {
		scrape(out).reading(reading)
	}
}

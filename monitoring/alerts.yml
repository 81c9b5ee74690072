# Prometheus rules for caddy-llm-failover. docs/metrics.md explains them, and alerts_test.yml tests them.
groups:
  - name: llm-failover-objectives
    rules:
      # The share of requests that missed, over the share that the objective lets miss. 1 just keeps it.
      - record: objective:llm_failover_burn:rate2m
        expr: |
          sum by (job, class, model, metric, percentile, objective) (rate(caddy_llm_failover_objective_requests_total{result="missed"}[2m]))
            / sum by (job, class, model, metric, percentile, objective) (rate(caddy_llm_failover_objective_requests_total[2m]))
            / on (job, class, metric, percentile) group_left ()
              (1 - max by (job, class, metric, percentile) (caddy_llm_failover_objective_ratio))
      - record: objective:llm_failover_burn:rate10m
        expr: |
          sum by (job, class, model, metric, percentile, objective) (rate(caddy_llm_failover_objective_requests_total{result="missed"}[10m]))
            / sum by (job, class, model, metric, percentile, objective) (rate(caddy_llm_failover_objective_requests_total[10m]))
            / on (job, class, metric, percentile) group_left ()
              (1 - max by (job, class, metric, percentile) (caddy_llm_failover_objective_ratio))
      - record: objective:llm_failover_burn:rate3h
        expr: |
          sum by (job, class, model, metric, percentile, objective) (rate(caddy_llm_failover_objective_requests_total{result="missed"}[3h]))
            / sum by (job, class, model, metric, percentile, objective) (rate(caddy_llm_failover_objective_requests_total[3h]))
            / on (job, class, metric, percentile) group_left ()
              (1 - max by (job, class, metric, percentile) (caddy_llm_failover_objective_ratio))

      # The shorter window ends the alert soon after the trouble. The count keeps a stray miss in thin traffic quiet.
      - alert: LLMObjectiveBurningFast
        expr: |
          objective:llm_failover_burn:rate10m > 4 and objective:llm_failover_burn:rate2m > 4
          and sum by (job, class, model, metric, percentile, objective) (increase(caddy_llm_failover_objective_requests_total{result="missed"}[10m])) >= 5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Class {{ $labels.class }} misses its {{ $labels.objective }} {{ $labels.metric }} {{ $labels.percentile }} objective for {{ $labels.model }} over four times as often as it may."

      - alert: LLMObjectiveBurningSlowly
        expr: |
          objective:llm_failover_burn:rate3h > 1.2 and objective:llm_failover_burn:rate10m > 1.2
          and sum by (job, class, model, metric, percentile, objective) (increase(caddy_llm_failover_objective_requests_total{result="missed"}[3h])) >= 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Class {{ $labels.class }} misses its {{ $labels.objective }} {{ $labels.metric }} {{ $labels.percentile }} objective for {{ $labels.model }} more often than it may, and has for hours."

      # This needs no objective, so it covers every class and kind of call. A refusal is the request's own fault.
      - alert: LLMRequestsFailing
        expr: |
          sum by (job, class, model) (rate(caddy_llm_failover_requests_total{outcome=~"failed|cut"}[5m]))
            / sum by (job, class, model) (rate(caddy_llm_failover_requests_total{outcome!="refused"}[5m])) > 0.01
          and sum by (job, class, model) (increase(caddy_llm_failover_requests_total{outcome=~"failed|cut"}[5m])) >= 3
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of the requests of class {{ $labels.class }} for {{ $labels.model }} fail or are cut."

  - name: llm-failover-routing
    rules:
      - alert: LLMNoTargetAdmitted
        expr: caddy_llm_failover_admitted_targets == 0 and caddy_llm_failover_in_use == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No target of {{ $labels.model }} is admitted for class {{ $labels.class }}."

      - alert: LLMServiceDegraded
        expr: caddy_llm_failover_degraded == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Class {{ $labels.class }} gets degraded service for {{ $labels.model }}."

      # The second part catches a key that is refused at start, before a scrape has seen the counter at 0.
      - alert: LLMTargetHeld
        expr: |
          increase(caddy_llm_failover_decisions_total{kind="held"}[10m]) > 0
          or (caddy_llm_failover_decisions_total{kind="held"} > 0
            unless last_over_time(caddy_llm_failover_decisions_total{kind="held"}[1h] offset 10m))
        labels: {severity: warning}
        annotations:
          summary: "Target {{ $labels.target }} refuses its key, is out of credit, or has a dependency down."

      - alert: LLMTargetOutForLong
        expr: |
          max by (job, instance, target, model) (
            caddy_llm_failover_target_state{state="excluded"} == 1
            or caddy_llm_failover_gate_failure{gate="readiness", code!="ramping"}
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Target {{ $labels.target }} has been out for {{ $labels.model }} for 15 minutes."

      # The budget refills in fractions, and a hedge takes a whole one.
      - alert: LLMHedgeBudgetSpent
        expr: avg_over_time(caddy_llm_failover_hedge_budget[5m]) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Class {{ $labels.class }} has no hedges left for {{ $labels.model }}, so slow requests get no backup."

  - name: llm-failover-operation
    rules:
      # With Redis every instance reports the whole fleet's jobs.
      - alert: LLMJobsOld
        expr: max by (job, class) (caddy_llm_failover_oldest_job_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job of class {{ $labels.class }} has been queued for over an hour."

      # With Redis every instance reports the whole fleet's budgets. Each has a target or a tenant.
      - alert: LLMBudgetEnding
        expr: |
          min by (job, target, tenant, period) (
            caddy_llm_failover_budget_left > 0
            and (
              caddy_llm_failover_budget_left / caddy_llm_failover_budget_limit <= 0.2
              or predict_linear(caddy_llm_failover_budget_left{period!="hour"}[15m], 3600) < 0
            )
          )
        labels: {severity: warning}
        annotations:
          summary: "The budget of {{ $labels.target }}{{ $labels.tenant }} for this {{ $labels.period }} is about to end."

      - alert: LLMBudgetSpent
        expr: min by (job, target, tenant, period) (caddy_llm_failover_budget_left) == 0
        labels: {severity: critical}
        annotations:
          summary: "The budget of {{ $labels.target }}{{ $labels.tenant }} for this {{ $labels.period }} is spent."

      - alert: LLMStoreDown
        expr: caddy_llm_failover_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} store of jobs, pins and drains is failing."

      - alert: LLMMemoryNearlyFull
        expr: caddy_llm_failover_memory_used_bytes / caddy_llm_failover_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests hold over 90% of max_memory; at the limit new ones are refused."

      - alert: LLMFaultLeftOn
        expr: max without (kind) (caddy_llm_failover_injected_fault_ratio)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A fault has been injected into target {{ $labels.target }} for 30 minutes."

      - alert: LLMDrainLeftOn
        expr: max by (job, target) (caddy_llm_failover_drained) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "Target {{ $labels.target }} has been drained for four hours."

# promtool test rules alerts_test.yml
# Beside each series that fires stands one that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: an outage from 10m to 20m, in which the degraded objective is kept
    interval: 1m
    input_series:
      - series: caddy_llm_failover_objective_ratio{instance="a", class="chat", metric="ttft", percentile="p95"}
        values: 0.95x300
      - series: caddy_llm_failover_objective_ratio{instance="b", class="chat", metric="ttft", percentile="p95"}
        values: 0.95x300
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="big", metric="ttft", percentile="p95", objective="normal", result="met"}
        values: 0+100x10 1000x9 1100+100x20
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="big", metric="ttft", percentile="p95", objective="normal", result="missed"}
        values: 0x10 100+100x9 1000x20
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="big", metric="ttft", percentile="p95", objective="degraded", result="met"}
        values: 0x10 100+100x9 1000x20
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="big", metric="ttft", percentile="p95", objective="degraded", result="missed"}
        values: 0x40
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="rare", metric="ttft", percentile="p95", objective="normal", result="met"}
        values: 0x40
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="rare", metric="ttft", percentile="p95", objective="normal", result="missed"}
        values: 0x12 1x27
    alert_rule_test:
      - {eval_time: 10m, alertname: LLMObjectiveBurningFast, exp_alerts: []}
      - eval_time: 15m
        alertname: LLMObjectiveBurningFast
        exp_alerts:
          - exp_labels: {severity: critical, class: chat, model: big, metric: ttft, percentile: p95, objective: normal}
            exp_annotations: {summary: "Class chat misses its normal ttft p95 objective for big over four times as often as it may."}
      - {eval_time: 24m, alertname: LLMObjectiveBurningFast, exp_alerts: []}
      - {eval_time: 35m, alertname: LLMObjectiveBurningSlowly, exp_alerts: []}

  - name: a tenth of requests miss for one model, and a fiftieth for another
    interval: 1m
    input_series:
      - series: caddy_llm_failover_objective_ratio{instance="a", class="chat", metric="ttft", percentile="p95"}
        values: 0.95x300
      - series: caddy_llm_failover_objective_ratio{instance="b", class="chat", metric="ttft", percentile="p95"}
        values: 0.95x300
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="big", metric="ttft", percentile="p95", objective="normal", result="met"}
        values: 0+90x200
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="big", metric="ttft", percentile="p95", objective="normal", result="missed"}
        values: 0+10x200
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="small", metric="ttft", percentile="p95", objective="normal", result="met"}
        values: 0+98x200
      - series: caddy_llm_failover_objective_requests_total{instance="a", class="chat", model="small", metric="ttft", percentile="p95", objective="normal", result="missed"}
        values: 0+2x200
    alert_rule_test:
      - eval_time: 3h
        alertname: LLMObjectiveBurningSlowly
        exp_alerts:
          - exp_labels: {severity: warning, class: chat, model: big, metric: ttft, percentile: p95, objective: normal}
            exp_annotations: {summary: "Class chat misses its normal ttft p95 objective for big more often than it may, and has for hours."}
      - {eval_time: 3h, alertname: LLMObjectiveBurningFast, exp_alerts: []}

  - name: no admitted target matters only to a class in use
    interval: 1m
    input_series:
      - series: caddy_llm_failover_admitted_targets{class="chat", model="m"}
        values: 2 0x4 1x5
      - series: caddy_llm_failover_in_use{class="chat", model="m"}
        values: 1x10
      - series: caddy_llm_failover_admitted_targets{class="idle", model="m"}
        values: 0x10
      - series: caddy_llm_failover_in_use{class="idle", model="m"}
        values: 0x10
    alert_rule_test:
      - {eval_time: 2m, alertname: LLMNoTargetAdmitted, exp_alerts: []}
      - eval_time: 4m
        alertname: LLMNoTargetAdmitted
        exp_alerts:
          - exp_labels: {severity: critical, class: chat, model: m}
            exp_annotations: {summary: "No target of m is admitted for class chat."}
      - {eval_time: 7m, alertname: LLMNoTargetAdmitted, exp_alerts: []}

  - name: degraded service
    interval: 1m
    input_series:
      - series: caddy_llm_failover_degraded{class="chat", model="m"}
        values: 0 1x4 0x5
      - series: caddy_llm_failover_degraded{class="batch", model="m"}
        values: 0x10
    alert_rule_test:
      - {eval_time: 2m, alertname: LLMServiceDegraded, exp_alerts: []}
      - eval_time: 4m
        alertname: LLMServiceDegraded
        exp_alerts:
          - exp_labels: {severity: warning, class: chat, model: m}
            exp_annotations: {summary: "Class chat gets degraded service for m."}
      - {eval_time: 7m, alertname: LLMServiceDegraded, exp_alerts: []}

  - name: one hold, also before the first scrape
    interval: 1m
    input_series:
      - series: caddy_llm_failover_decisions_total{target="later", kind="held"}
        values: 0x19 1x20
      - series: caddy_llm_failover_decisions_total{target="at-start", kind="held"}
        values: 1x40
      - series: caddy_llm_failover_decisions_total{target="sound", kind="held"}
        values: 0x40
      - series: caddy_llm_failover_decisions_total{target="sound", kind="cooldown"}
        values: 0+1x40
    alert_rule_test:
      - eval_time: 1m
        alertname: LLMTargetHeld
        exp_alerts:
          - exp_labels: {severity: warning, target: at-start, kind: held}
            exp_annotations: {summary: "Target at-start refuses its key, is out of credit, or has a dependency down."}
      - {eval_time: 15m, alertname: LLMTargetHeld, exp_alerts: []}
      - eval_time: 20m
        alertname: LLMTargetHeld
        exp_alerts:
          - exp_labels: {severity: warning, target: later, kind: held}
            exp_annotations: {summary: "Target later refuses its key, is out of credit, or has a dependency down."}
      - {eval_time: 35m, alertname: LLMTargetHeld, exp_alerts: []}

  - name: a target that is excluded or held for long
    interval: 1m
    input_series:
      - series: caddy_llm_failover_target_state{class="chat", model="m", target="slow", state="excluded"}
        values: 1x20 0x10
      - series: caddy_llm_failover_target_state{class="chat", model="m", target="brief", state="excluded"}
        values: 1x5 0x25
      - series: caddy_llm_failover_gate_failure{class="chat", model="m", target="unpaid", gate="readiness", code="cooling"}
        values: 1x20 stale
      - series: caddy_llm_failover_gate_failure{class="chat", model="m", target="returning", gate="readiness", code="ramping"}
        values: 1x30
      - series: caddy_llm_failover_gate_failure{class="chat", model="m", target="standby", gate="policy", code="use_on"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 10m, alertname: LLMTargetOutForLong, exp_alerts: []}
      - eval_time: 16m
        alertname: LLMTargetOutForLong
        exp_alerts:
          - exp_labels: {severity: warning, target: slow, model: m}
            exp_annotations: {summary: "Target slow has been out for m for 15 minutes."}
          - exp_labels: {severity: warning, target: unpaid, model: m}
            exp_annotations: {summary: "Target unpaid has been out for m for 15 minutes."}
      - {eval_time: 22m, alertname: LLMTargetOutForLong, exp_alerts: []}

  - name: a hedge budget that stays spent, and one that dips
    interval: 1m
    input_series:
      - series: caddy_llm_failover_hedge_budget{class="chat", model="m"}
        values: 0.2 0.9 1.1 0.1 0.5 0.7 1.2 0.3 0.4 0.2 10x5
      - series: caddy_llm_failover_hedge_budget{class="batch", model="m"}
        values: 10 10 0 0 10x10
    alert_rule_test:
      - {eval_time: 3m, alertname: LLMHedgeBudgetSpent, exp_alerts: []}
      - eval_time: 8m
        alertname: LLMHedgeBudgetSpent
        exp_alerts:
          - exp_labels: {severity: warning, class: chat, model: m}
            exp_annotations: {summary: "Class chat has no hedges left for m, so slow requests get no backup."}
      - {eval_time: 12m, alertname: LLMHedgeBudgetSpent, exp_alerts: []}

  - name: old jobs, seen by two instances
    interval: 1m
    input_series:
      - series: caddy_llm_failover_oldest_job_age_seconds{instance="a", class="batch"}
        values: 0+60x70 0x10
      - series: caddy_llm_failover_oldest_job_age_seconds{instance="b", class="batch"}
        values: 0+60x70 0x10
      - series: caddy_llm_failover_oldest_job_age_seconds{instance="a", class="chat"}
        values: 600x80
    alert_rule_test:
      - {eval_time: 59m, alertname: LLMJobsOld, exp_alerts: []}
      - eval_time: 68m
        alertname: LLMJobsOld
        exp_alerts:
          - exp_labels: {severity: warning, class: batch}
            exp_annotations: {summary: "A job of class batch has been queued for over an hour."}
      - {eval_time: 72m, alertname: LLMJobsOld, exp_alerts: []}

  - name: a store that is down, and one that blinks
    interval: 1m
    input_series:
      - series: caddy_llm_failover_store_up{instance="a", kind="redis"}
        values: 1 0x4 1x5
      - series: caddy_llm_failover_store_up{instance="b", kind="redis"}
        values: 1 1 1 1 0 1x5
    alert_rule_test:
      - {eval_time: 2m, alertname: LLMStoreDown, exp_alerts: []}
      - eval_time: 4m
        alertname: LLMStoreDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, kind: redis}
            exp_annotations: {summary: "The redis store of jobs, pins and drains is failing."}
      - {eval_time: 7m, alertname: LLMStoreDown, exp_alerts: []}

  - name: memory
    interval: 1m
    input_series:
      - series: caddy_llm_failover_memory_used_bytes{instance="a"}
        values: 95x7 10x5
      - series: caddy_llm_failover_memory_used_bytes{instance="b"}
        values: 80x12
      - series: caddy_llm_failover_memory_limit_bytes{instance="a"}
        values: 100x12
      - series: caddy_llm_failover_memory_limit_bytes{instance="b"}
        values: 100x12
    alert_rule_test:
      - {eval_time: 3m, alertname: LLMMemoryNearlyFull, exp_alerts: []}
      - eval_time: 6m
        alertname: LLMMemoryNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Requests hold over 90% of max_memory; at the limit new ones are refused."}
      - {eval_time: 9m, alertname: LLMMemoryNearlyFull, exp_alerts: []}

  - name: faults that go on, and a short rehearsal
    interval: 1m
    input_series:
      - series: caddy_llm_failover_injected_fault_ratio{target="east", kind="delay"}
        values: 0.5x19 stale
      - series: caddy_llm_failover_injected_fault_ratio{target="east", kind="503"}
        values: _x20 1x15 stale
      - series: caddy_llm_failover_injected_fault_ratio{target="west", kind="503"}
        values: 1x10 stale
    alert_rule_test:
      - {eval_time: 25m, alertname: LLMFaultLeftOn, exp_alerts: []}
      - eval_time: 32m
        alertname: LLMFaultLeftOn
        exp_alerts:
          - exp_labels: {severity: warning, target: east}
            exp_annotations: {summary: "A fault has been injected into target east for 30 minutes."}
      - {eval_time: 38m, alertname: LLMFaultLeftOn, exp_alerts: []}

  - name: a forgotten drain, and one that was undone
    interval: 1m
    input_series:
      - series: caddy_llm_failover_drained{target="east"}
        values: 1x250 0x10
      - series: caddy_llm_failover_drained{target="west"}
        values: 1x60 0x200
    alert_rule_test:
      - {eval_time: 3h, alertname: LLMDrainLeftOn, exp_alerts: []}
      - eval_time: 245m
        alertname: LLMDrainLeftOn
        exp_alerts:
          - exp_labels: {severity: warning, target: east}
            exp_annotations: {summary: "Target east has been drained for four hours."}
      - {eval_time: 255m, alertname: LLMDrainLeftOn, exp_alerts: []}

  - name: requests fail from 10m to 20m, beside rare failures, a stray one, and refusals
    interval: 1m
    input_series:
      - series: caddy_llm_failover_requests_total{instance="a", class="batch", model="embed", outcome="answered"}
        values: 0+100x40
      - series: caddy_llm_failover_requests_total{instance="a", class="batch", model="embed", outcome="failed"}
        values: 0x10 1+1x9 10x20
      - series: caddy_llm_failover_requests_total{instance="b", class="batch", model="embed", outcome="cut"}
        values: 0x10 1+1x9 10x20
      - series: caddy_llm_failover_requests_total{instance="a", class="batch", model="embed", outcome="refused"}
        values: 0+1000x40
      - series: caddy_llm_failover_requests_total{instance="a", class="chat", model="big", outcome="answered"}
        values: 0+1000x40
      - series: caddy_llm_failover_requests_total{instance="a", class="chat", model="big", outcome="failed"}
        values: 0+5x40
      - series: caddy_llm_failover_requests_total{instance="a", class="chat", model="rare", outcome="failed"}
        values: 0x13 1x26
    alert_rule_test:
      - {eval_time: 10m, alertname: LLMRequestsFailing, exp_alerts: []}
      - eval_time: 16m
        alertname: LLMRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical, class: batch, model: embed}
            exp_annotations: {summary: "Over 1% of the requests of class batch for embed fail or are cut."}
      - {eval_time: 26m, alertname: LLMRequestsFailing, exp_alerts: []}

  - name: a budget that an incident burns, and one that is used slowly
    interval: 1m
    input_series:
      - series: caddy_llm_failover_budget_left{target="paid", period="month"}
        values: 1000x20 980-20x49 0x10
      - series: caddy_llm_failover_budget_limit{target="paid", period="month"}
        values: 1000x200
      - series: caddy_llm_failover_budget_left{tenant="acme", period="day"}
        values: 300-1x150
      - series: caddy_llm_failover_budget_limit{tenant="acme", period="day"}
        values: 1000x200
    alert_rule_test:
      - {eval_time: 20m, alertname: LLMBudgetEnding, exp_alerts: []}
      - eval_time: 35m
        alertname: LLMBudgetEnding
        exp_alerts:
          - exp_labels: {severity: warning, target: paid, period: month}
            exp_annotations: {summary: "The budget of paid for this month is about to end."}
      - {eval_time: 65m, alertname: LLMBudgetSpent, exp_alerts: []}
      - eval_time: 75m
        alertname: LLMBudgetSpent
        exp_alerts:
          - exp_labels: {severity: critical, target: paid, period: month}
            exp_annotations: {summary: "The budget of paid for this month is spent."}
      - eval_time: 105m
        alertname: LLMBudgetEnding
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme, period: day}
            exp_annotations: {summary: "The budget of acme for this day is about to end."}

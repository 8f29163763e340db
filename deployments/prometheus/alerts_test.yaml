# For "promtool test rules". Each alert fires on its fault, and is quiet on the nearest thing that is none.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sandq-dispatcher",instance="a"}', values: 0x90}
      - {series: 'up{job="sandq-dispatcher",instance="b"}', values: 0x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqNoDispatcher
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: {summary: "No dispatcher answers."}}]
  - interval: 1m
    input_series:
      - {series: 'up{job="sandq-dispatcher",instance="a"}', values: 0x90}
      - {series: 'up{job="sandq-dispatcher",instance="b"}', values: 1x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqNoDispatcher}]

  - interval: 1m
    input_series:
      - {series: 'up{job="sandq-dispatcher"}', values: 1x90}
      - {series: 'sandq_fleet_workers_wanted{group="gpu"}', values: 0 stale}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqRedisUnreachable
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: {summary: "No dispatcher can read the ledger."}}]
  - interval: 1m
    input_series:
      - {series: 'up{job="sandq-dispatcher"}', values: 1x90}
      - {series: 'sandq_fleet_workers_wanted{group="gpu"}', values: 0x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqRedisUnreachable}]

  - interval: 1m
    input_series:
      - {series: 'sandq_dispatcher_refusals_total{code="unavailable"}', values: 0+5x90}
      - {series: 'sandq_dispatcher_refusals_total{code="job_not_found"}', values: 0+5x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqUnavailable
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: {summary: "Requests fail for lack of Redis or NATS."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_dispatcher_refusals_total{code="unavailable"}', values: 5x90}
      - {series: 'sandq_dispatcher_refusals_total{code="job_not_found"}', values: 0+5x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqUnavailable}]

  - interval: 1m
    input_series:
      - {series: 'sandq_jobs_queued{group="gpu"}', values: 3x90}
      - {series: 'sandq_fleet_slots{group="gpu"}', values: 0x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqNoWorkers
        exp_alerts: [{exp_labels: {severity: critical, group: gpu}, exp_annotations: {summary: "Group gpu has jobs, and no worker that takes any."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_jobs_queued{group="gpu"}', values: 3x90}
      - {series: 'sandq_fleet_slots{group="gpu"}', values: 2x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqNoWorkers}]

  - interval: 1m
    input_series:
      - {series: 'sandq_backlog_age_seconds{group="gpu"}', values: 4000+60x90}
      - {series: 'sandq_jobs_queued{group="gpu"}', values: 9x90}
      - {series: 'sandq_jobs_capped{group="gpu"}', values: 0x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqBacklogOld
        exp_alerts: [{exp_labels: {severity: warning, group: gpu}, exp_annotations: {summary: "A job of group gpu has waited for over an hour."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_backlog_age_seconds{group="gpu"}', values: 4000+60x90}
      - {series: 'sandq_jobs_queued{group="gpu"}', values: 9x90}
      - {series: 'sandq_jobs_capped{group="gpu"}', values: 9x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqBacklogOld}]

  - interval: 1m
    input_series:
      - {series: 'sandq_fleet_results_total{group="gpu",status="lost"}', values: 0+20x90}
      - {series: 'sandq_fleet_results_total{group="gpu",status="failed"}', values: 0+1000x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqJobsLost
        exp_alerts: [{exp_labels: {severity: warning, group: gpu}, exp_annotations: {summary: "Over 1% of the jobs of group gpu end lost or error."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_fleet_results_total{group="gpu",status="lost"}', values: 0+1x90}
      - {series: 'sandq_fleet_results_total{group="gpu",status="failed"}', values: 0+1000x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqJobsLost}]

  - interval: 1m
    input_series:
      - {series: 'sandq_dispatcher_worker_deaths_total{instance="a"}', values: 0x40 2x50}
      - {series: 'sandq_dispatcher_worker_deaths_total{instance="b"}', values: 0x40 1x50}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqWorkersDying
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: "Several workers were declared dead within half an hour."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_dispatcher_worker_deaths_total{instance="a"}', values: 0x40 2x50}
      - {series: 'sandq_dispatcher_worker_deaths_total{instance="b"}', values: 0x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqWorkersDying}]

  - interval: 1m
    input_series:
      - {series: 'sandq_fleet_workers{group="gpu",state="faulty"}', values: 1x90}
      - {series: 'sandq_fleet_workers{group="gpu",state="drained"}', values: 1x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqWorkerFaulty
        exp_alerts: [{exp_labels: {severity: warning, group: gpu}, exp_annotations: {summary: "A worker of group gpu cannot run jobs."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_fleet_workers{group="gpu",state="faulty"}', values: 0x90}
      - {series: 'sandq_fleet_workers{group="gpu",state="drained"}', values: 1x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqWorkerFaulty}]

  - interval: 1m
    input_series:
      - {series: 'sandq_storage_used_bytes{store="redis"}', values: 65x90}
      - {series: 'sandq_storage_limit_bytes{store="redis"}', values: 100x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqRedisFilling
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: "Redis is over 60% full, and new work is refused at 70%."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_storage_used_bytes{store="redis"}', values: 55x90}
      - {series: 'sandq_storage_limit_bytes{store="redis"}', values: 100x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqRedisFilling}]

  - interval: 1m
    input_series:
      - {series: 'sandq_storage_used_bytes{store="blobs"}', values: 85x90}
      - {series: 'sandq_storage_limit_bytes{store="blobs"}', values: 100x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqStreamFilling
        exp_alerts: [{exp_labels: {severity: warning, store: blobs}, exp_annotations: {summary: "The blobs store is over 70% full, and no tenant may take more than 80%."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_storage_used_bytes{store="blobs"}', values: 65x90}
      - {series: 'sandq_storage_limit_bytes{store="blobs"}', values: 100x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqStreamFilling}]

  - interval: 1m
    input_series:
      - {series: 'sandq_dispatcher_refusals_total{code="storage_full"}', values: 0+5x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqRefusingWork
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: {summary: "New work is refused for lack of room."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_dispatcher_refusals_total{code="storage_full"}', values: 5x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqRefusingWork}]

  - interval: 1m
    input_series:
      - {series: 'sandq_worker_disk_free_bytes{instance="w"}', values: 1000000000x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqWorkerDiskLow
        exp_alerts: [{exp_labels: {severity: warning, instance: w}, exp_annotations: {summary: "Worker w has under 2 GiB of disk."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_worker_disk_free_bytes{instance="w"}', values: 3000000000x90}
    alert_rule_test: [{eval_time: 1h, alertname: SandqWorkerDiskLow}]

  - interval: 1m
    input_series:
      - {series: 'sandq_worker_leaked_sandboxes{instance="w"}', values: 1x90}
    alert_rule_test:
      - eval_time: 1h
        alertname: SandqSandboxesLeaked
        exp_alerts: [{exp_labels: {severity: warning, instance: w}, exp_annotations: {summary: "Worker w cannot destroy some sandboxes."}}]
  - interval: 1m
    input_series:
      - {series: 'sandq_worker_leaked_sandboxes{instance="w"}', values: 0x55 1x35}
    alert_rule_test: [{eval_time: 1h, alertname: SandqSandboxesLeaked}]

# "Alerts" in docs/operations.md says what to do about each.
# All dispatchers report the same fleet-wide series, so those are taken with max.
groups:
  - name: sandq
    rules:
      - alert: SandqNoDispatcher
        expr: absent(up{job="sandq-dispatcher"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No dispatcher answers."}

      - alert: SandqRedisUnreachable
        expr: absent(sandq_fleet_workers_wanted) and on () (max(up{job="sandq-dispatcher"}) == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No dispatcher can read the ledger."}

      - alert: SandqUnavailable
        expr: sum(rate(sandq_dispatcher_refusals_total{code="unavailable"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Requests fail for lack of Redis or NATS."}

      - alert: SandqNoWorkers
        expr: max by (group) (sandq_jobs_queued) > 0 and max by (group) (sandq_fleet_slots) == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Group {{ $labels.group }} has jobs, and no worker that takes any."}

      - alert: SandqBacklogOld
        expr: max by (group) (sandq_backlog_age_seconds) > 3600 and max by (group) (sandq_jobs_queued - sandq_jobs_capped) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A job of group {{ $labels.group }} has waited for over an hour."}

      - alert: SandqJobsLost
        expr: |
          sum by (group) (max by (group, status) (rate(sandq_fleet_results_total{status=~"lost|error"}[15m])))
            / sum by (group) (max by (group, status) (rate(sandq_fleet_results_total[15m]))) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of the jobs of group {{ $labels.group }} end lost or error."}

      - alert: SandqWorkersDying
        expr: sum(increase(sandq_dispatcher_worker_deaths_total[30m])) > 2.5
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Several workers were declared dead within half an hour."}

      - alert: SandqWorkerFaulty
        expr: max by (group) (sandq_fleet_workers{state="faulty"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A worker of group {{ $labels.group }} cannot run jobs."}

      - alert: SandqRedisFilling
        expr: max(sandq_storage_used_bytes{store="redis"} / (sandq_storage_limit_bytes > 0)) > 0.6
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Redis is over 60% full, and new work is refused at 70%."}

      - alert: SandqStreamFilling
        expr: max by (store) (sandq_storage_used_bytes{store!="redis"} / (sandq_storage_limit_bytes > 0)) > 0.7
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.store }} store is over 70% full, and no tenant may take more than 80%."}

      - alert: SandqRefusingWork
        expr: sum(rate(sandq_dispatcher_refusals_total{code="storage_full"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "New work is refused for lack of room."}

      - alert: SandqWorkerDiskLow
        expr: sandq_worker_disk_free_bytes < 2 * 1024^3
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Worker {{ $labels.instance }} has under 2 GiB of disk."}

      - alert: SandqSandboxesLeaked
        expr: sandq_worker_leaked_sandboxes > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Worker {{ $labels.instance }} cannot destroy some sandboxes."}

# Each has a runbook under its name in docs/operator/monitoring.md.
groups:
  - name: allot
    rules:
      - alert: AllotDown
        expr: up{job="allot"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Prometheus gets no metrics from Allot"}
      - alert: AllotNoLeader
        expr: allot_leader_age_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No scheduler is working"}
      - alert: AllotRedisDown
        expr: allot_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The API cannot reach Redis"}
      - alert: AllotServiceDown
        expr: allot_service_processes == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No {{ $labels.service }} is alive"}
      - alert: AllotBacklog
        expr: allot_outbox_rows > 1000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "News is not being taken in"}
      - alert: AllotApiErrors
        expr: sum(rate(allot_http_requests_total{status=~"5.."}[5m])) > 0.05 * sum(rate(allot_http_requests_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of requests fail"}
      - alert: AllotSetAside
        expr: allot_scheduler_set_aside > 0
        labels: {severity: critical}
        annotations: {summary: "The scheduler fails on some records, and works without them"}
      - alert: AllotNodeNeedsHuman
        expr: allot_nodes{state="needs_human"} > 0
        labels: {severity: warning}
        annotations: {summary: "Nodes of {{ $labels.cluster }} need a person"}
      - alert: AllotNodeUnreachable
        expr: allot_nodes{state="unreachable"} > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Nodes of {{ $labels.cluster }} do not answer"}
      - alert: AllotOutbreak
        expr: allot_outbreak_nodes > 0
        labels: {severity: critical}
        annotations: {summary: "Many nodes of {{ $labels.cluster }} fail the check {{ $labels.check }}"}
      - alert: AllotRepairLimit
        expr: allot_nodes_over_repair_limit > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Faulty nodes of {{ $labels.cluster }} wait in service"}
      - alert: AllotClockSkew
        expr: abs(allot_clock_offset_seconds) > 2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The clock of {{ $labels.process }} is off"}
      - alert: AllotDiskLow
        expr: allot_blob_free_bytes < 5 * 2 ^ 30
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The blob folder has under 5 GiB free"}
      - alert: AllotBackupOld
        expr: time() - allot_last_backup_timestamp_seconds > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "No backup for two days"}
      - alert: AllotNotificationsFailing
        expr: allot_notifications_failed > 0
        labels: {severity: warning}
        annotations: {summary: "Notifications were given up"}

# Alerts for retentiond. `severity` is page or ticket, and monitoring.md has a section on each.
# A job is one MongoDB cluster: however many daemons it has, a fault in the data raises one alert.
# After an edit, run `promtool test rules prometheus-rules.test.yml`.

groups:
  # One group, so that the alerts see what the first two rules recorded in the same evaluation.
  - name: retentiond
    rules:
      # Findings by the daemons whose audit is among the newest, so that one which is cut off from MongoDB cannot
      # keep a mended fault alive. The window keeps an alert from ending and starting again at each restart.
      - record: job:retentiond_findings:max
        expr: |
          max by (job, database, collection, code, severity) (
            max_over_time(retentiond_findings{severity!="info"}[5m]) > 0
            unless on (job, instance) (
              retentiond_last_audit_timestamp_seconds > 0
              < on (job) group_left () max by (job) (retentiond_last_audit_timestamp_seconds) - 300
            )
          )

      # Daemons share the collections: each needs a success by any one of them, and so does the cycle as a whole.
      - record: job:retentiond_last_success_timestamp_seconds:min
        expr: min by (job) (max by (job, database, collection) (retentiond_last_success_timestamp_seconds))

      - alert: RetentiondUnarchivedDataExpiring
        expr: |
          max by (job, database, collection) (job:retentiond_findings:max{code="export-behind", severity="critical"})
          or (
            max by (job, database, collection) (job:retentiond_findings:max{code="export-behind", severity="error"})
            and min by (job, database, collection) (retentiond_export_margin_seconds) < 6 * 3600
          )
        labels:
          severity: page
        annotations:
          summary: 'TTL is about to remove documents of {{ $labels.database }}.{{ $labels.collection }} that are not archived.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondunarchiveddataexpiring

      - alert: RetentiondExportGap
        expr: max by (job, database, collection) (job:retentiond_findings:max{code="export-gap", severity="critical"})
        labels:
          severity: page
        annotations:
          summary: 'TTL reached documents of {{ $labels.database }}.{{ $labels.collection }} before the export did.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondexportgap

      - alert: RetentiondHoldExposed
        expr: max by (job, database, collection) (job:retentiond_findings:max{code="hold-exposed"})
        labels:
          severity: page
        annotations:
          summary: 'A TTL or a cap can remove documents of {{ $labels.database }}.{{ $labels.collection }} that are under a legal hold.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondholdexposed

      - alert: RetentiondVerificationFailed
        expr: |
          max by (job, database, collection) (max_over_time(retentiond_damaged_batches[5m])) > 0
          or
          time() - max by (job, database, collection) (max_over_time(retentiond_last_verification_failure_timestamp_seconds[30m])) < 1800
        labels:
          severity: page
        annotations:
          summary: 'An archived batch of {{ $labels.database }}.{{ $labels.collection }} failed verification.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondverificationfailed

      # Every job that is or was there, unless it shows a recent success. So a timestamp of 0, a daemon that is down
      # and a target that has gone all count, and `for` gives a new daemon the time for its first cycle.
      - alert: RetentiondNoSuccessfulCycle
        expr: |
          (
            group by (job) (last_over_time(up{job=~"retentiond.*"}[1d]))
            or group by (job) (last_over_time(retentiond_build_info[1d]))
            or absent(last_over_time(up{job=~"retentiond.*"}[1d])) and absent(last_over_time(retentiond_build_info[1d]))
          )
          unless on (job) (
            time() - (job:retentiond_last_success_timestamp_seconds:min > 0)
            < 2 * max by (job) (retentiond_interval_seconds) + 300
          )
        for: 15m
        labels:
          severity: page
        annotations:
          summary: 'No daemon of {{ or $labels.job "any retentiond job" }} is completing its cycles.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle

      - alert: RetentiondCriticalFinding
        expr: |
          max by (job, database, collection, code) (
            job:retentiond_findings:max{severity="critical", code!~"export-behind|export-gap|hold-exposed"}
          )
        labels:
          severity: page
        annotations:
          summary: '{{ $labels.database }}.{{ $labels.collection }} is losing data, or is about to: {{ $labels.code }}.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondcriticalfinding

      # The finding allows for the normal lateness of each remover, and for holds, brakes and waivers.
      - alert: RetentiondOverdue
        expr: |
          max by (job, database, collection) (max_over_time(retentiond_oldest_overdue_age_seconds[5m])) > 3600
          and max by (job, database, collection) (job:retentiond_findings:max{code="overdue", severity="error"})
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: '{{ $labels.database }}.{{ $labels.collection }} has documents that expired {{ $value | humanizeDuration }} ago.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondoverdue

      # Deletion that has stopped altogether is RetentiondOverdue.
      - alert: RetentiondBacklogNotDraining
        expr: |
          max by (job, database, collection) (max_over_time(retentiond_backlog_documents[5m])) > 0
          and sum by (job, database, collection) (rate(retentiond_deleted_documents_total[15m])) > 0
          and max by (job, database, collection) (job:retentiond_findings:max{code="overdue"})
          unless min by (job, database, collection) (min_over_time(retentiond_drain_seconds[15m])) < 7 * 86400
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: 'At this rate, the backlog of {{ $labels.database }}.{{ $labels.collection }} will not be gone within a week.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondbacklognotdraining

      - alert: RetentiondTtlDrift
        expr: |
          max by (job, database, collection, code) (job:retentiond_findings:max{code=~"ttl-.*", severity=~"error|critical"})
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: 'The TTL of {{ $labels.database }}.{{ $labels.collection }} does not do what it should: {{ $labels.code }}.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondttldrift

      - alert: RetentiondWrongTimeType
        expr: |
          max by (job, database, collection, code) (
            job:retentiond_findings:max{code=~"time-(wrong-type|missing|out-of-range)", severity="error"}
          )
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: '{{ $labels.database }}.{{ $labels.collection }} has documents that will never expire: {{ $labels.code }}.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondwrongtimetype

      - alert: RetentiondExportBehind
        expr: max by (job, database, collection) (job:retentiond_findings:max{code="export-behind", severity="error"})
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: 'The export of {{ $labels.database }}.{{ $labels.collection }} is falling behind its TTL.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondexportbehind

      - alert: RetentiondBrakeEngaged
        expr: max by (job, database, collection) (job:retentiond_findings:max{code="brake-engaged"})
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: 'The brake holds back the TTL of {{ $labels.database }}.{{ $labels.collection }}, so it grows.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondbrakeengaged

      - alert: RetentiondErrorFinding
        expr: |
          max by (job, database, collection, code) (
            job:retentiond_findings:max{severity="error", code!~"overdue|ttl-.*|time-(wrong-type|missing|out-of-range)|export-behind"}
          )
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: 'Retention does not work as stated on {{ if $labels.database }}{{ $labels.database }}.{{ $labels.collection }}{{ else }}the server{{ end }}: {{ $labels.code }}.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentionderrorfinding

      - alert: RetentiondWorkFailing
        expr: max by (job, instance, database, collection) (max_over_time(retentiond_work_failing[5m])) == 1
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: 'The work of {{ $labels.instance }} on {{ $labels.database }}.{{ $labels.collection }} keeps failing.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondworkfailing

      - alert: RetentiondReloadFailed
        expr: retentiond_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: '{{ $labels.instance }} could not load its policy file, and follows the old one.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondreloadfailed

      - alert: RetentiondAuditStale
        expr: retentiond_audit_stale == 1
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: 'The figures of {{ $labels.instance }} are out of date.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondauditstale

      - alert: RetentiondDaemonDown
        expr: up{job=~"retentiond.*"} == 0
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: '{{ $labels.instance }} does not answer scrapes.'
          runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentionddaemondown

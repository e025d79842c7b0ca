# promtool test rules prometheus-rules.test.yml
# Samples are a minute apart and time starts at 0, so the timestamps `0+60x90` are always current.

rule_files:
  - prometheus-rules.yml

tests:
  - name: an export that is behind is a ticket, and a page once time runs out
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="export-behind", severity="error"}
        values: 1x90
      - series: retentiond_export_margin_seconds{job="retentiond", instance="a", database="shop", collection="events"}
        values: 86400x29 3600x60
    alert_rule_test:
      - { alertname: RetentiondExportBehind, eval_time: 10m, exp_alerts: [] }
      - alertname: RetentiondExportBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'The export of shop.events is falling behind its TTL.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondexportbehind
      - { alertname: RetentiondUnarchivedDataExpiring, eval_time: 20m, exp_alerts: [] }
      - alertname: RetentiondUnarchivedDataExpiring
        eval_time: 31m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'TTL is about to remove documents of shop.events that are not archived.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondunarchiveddataexpiring

  - name: two daemons raise one page for a critical export
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="export-behind", severity="critical"}
        values: 1x90
      - series: retentiond_findings{job="retentiond", instance="b", database="shop", collection="events", code="export-behind", severity="critical"}
        values: 1x90
    alert_rule_test:
      - alertname: RetentiondUnarchivedDataExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'TTL is about to remove documents of shop.events that are not archived.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondunarchiveddataexpiring
      - { alertname: RetentiondCriticalFinding, eval_time: 1m, exp_alerts: [] }

  - name: neither a short TTL nor a braked one pages
    interval: 1m
    input_series:
      - series: retentiond_export_margin_seconds{job="retentiond", instance="a", database="shop", collection="short"}
        values: 20x90
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="export-behind", severity="warning"}
        values: 1x90
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="brake-engaged", severity="warning"}
        values: 1x90
    alert_rule_test:
      - { alertname: RetentiondUnarchivedDataExpiring, eval_time: 70m, exp_alerts: [] }
      - { alertname: RetentiondBrakeEngaged, eval_time: 50m, exp_alerts: [] }
      - alertname: RetentiondBrakeEngaged
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'The brake holds back the TTL of shop.events, so it grows.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondbrakeengaged

  - name: a gap pages until it is acknowledged
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="export-gap", severity="critical"}
        values: 1x10 stale
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="export-gap", severity="info"}
        values: _x11 1x60
    alert_rule_test:
      - alertname: RetentiondExportGap
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'TTL reached documents of shop.events before the export did.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondexportgap
      - { alertname: RetentiondExportGap, eval_time: 20m, exp_alerts: [] }

  - name: collections past the cap still page
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="(the rest)", collection="(the rest)", code="export-gap", severity="critical"}
        values: 1x90
    alert_rule_test:
      - alertname: RetentiondExportGap
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: (the rest), collection: (the rest) }
            exp_annotations:
              summary: 'TTL reached documents of (the rest).(the rest) before the export did.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondexportgap

  - name: an exposed hold pages through a restart, and ends when it is mended
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="hold-exposed", severity="critical"}
        values: 1x10 stale _ 1x10 stale
      - series: retentiond_last_audit_timestamp_seconds{job="retentiond", instance="a"}
        values: 0+60x10 0 0 780+60x60
    alert_rule_test:
      - alertname: RetentiondHoldExposed
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'A TTL or a cap can remove documents of shop.events that are under a legal hold.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondholdexposed
      - { alertname: RetentiondHoldExposed, eval_time: 30m, exp_alerts: [] }

  - name: a daemon that is cut off does not keep a mended fault alive
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="hold-exposed", severity="critical"}
        values: 1x90
      - series: retentiond_last_audit_timestamp_seconds{job="retentiond", instance="a"}
        values: 60x90
      - series: retentiond_audit_stale{job="retentiond", instance="a"}
        values: 1x90
      - series: retentiond_findings{job="retentiond", instance="b", database="shop", collection="events", code="hold-exposed", severity="critical"}
        values: 1x3 stale
      - series: retentiond_last_audit_timestamp_seconds{job="retentiond", instance="b"}
        values: 0+60x90
      - series: retentiond_audit_stale{job="retentiond", instance="b"}
        values: 0x90
    alert_rule_test:
      - alertname: RetentiondHoldExposed
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'A TTL or a cap can remove documents of shop.events that are under a legal hold.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondholdexposed
      - { alertname: RetentiondHoldExposed, eval_time: 20m, exp_alerts: [] }
      - { alertname: RetentiondAuditStale, eval_time: 10m, exp_alerts: [] }
      - alertname: RetentiondAuditStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, instance: a }
            exp_annotations:
              summary: 'The figures of a are out of date.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondauditstale

  - name: a fault stands while no daemon of its cluster can look
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="hold-exposed", severity="critical"}
        values: 1x90
      - series: retentiond_last_audit_timestamp_seconds{job="retentiond", instance="a"}
        values: 60x90
      - series: retentiond_last_audit_timestamp_seconds{job="retentiond-billing", instance="b"}
        values: 0+60x90
    alert_rule_test:
      - alertname: RetentiondHoldExposed
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'A TTL or a cap can remove documents of shop.events that are under a legal hold.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondholdexposed

  - name: damage that any daemon finds pages
    interval: 1m
    input_series:
      - series: retentiond_damaged_batches{job="retentiond", instance="a", database="shop", collection="events"}
        values: 0x90
      - series: retentiond_damaged_batches{job="retentiond", instance="b", database="shop", collection="events"}
        values: 0x9 1x80
    alert_rule_test:
      - { alertname: RetentiondVerificationFailed, eval_time: 5m, exp_alerts: [] }
      - alertname: RetentiondVerificationFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'An archived batch of shop.events failed verification.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondverificationfailed

  - name: a new batch that reads back wrong pages for half an hour
    interval: 1m
    input_series:
      - series: retentiond_last_verification_failure_timestamp_seconds{job="retentiond", instance="a", database="shop", collection="events"}
        values: _x10 600x80
    alert_rule_test:
      - alertname: RetentiondVerificationFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'An archived batch of shop.events failed verification.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondverificationfailed
      - { alertname: RetentiondVerificationFailed, eval_time: 45m, exp_alerts: [] }

  - name: a start and a restart do not page
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 1x30 0 0 1x57
      - series: retentiond_interval_seconds{job="retentiond", instance="a"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a"}
        values: 0x5 360+60x24 stale _ 0x5 2280+60x50
    alert_rule_test:
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 5m, exp_alerts: [] }
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 16m, exp_alerts: [] }
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 37m, exp_alerts: [] }
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 50m, exp_alerts: [] }
      - { alertname: RetentiondDaemonDown, eval_time: 32m, exp_alerts: [] }

  - name: a daemon that never succeeds after its start pages
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 1x90
      - series: retentiond_interval_seconds{job="retentiond", instance="a"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a"}
        values: 0x90
    alert_rule_test:
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 14m, exp_alerts: [] }
      - alertname: RetentiondNoSuccessfulCycle
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond }
            exp_annotations:
              summary: 'No daemon of retentiond is completing its cycles.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle

  - name: cycles that stop succeeding page, and a restart does not end that
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 1x90
      - series: retentiond_interval_seconds{job="retentiond", instance="a"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a"}
        values: 0+60x10 600x29 0x50
    alert_rule_test:
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 30m, exp_alerts: [] }
      - alertname: RetentiondNoSuccessfulCycle
        eval_time: 33m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond }
            exp_annotations:
              summary: 'No daemon of retentiond is completing its cycles.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle
      - alertname: RetentiondNoSuccessfulCycle
        eval_time: 42m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond }
            exp_annotations:
              summary: 'No daemon of retentiond is completing its cycles.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle

  - name: a long interval does not page
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 1x90
      - series: retentiond_interval_seconds{job="retentiond", instance="a"}
        values: 3600x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a"}
        values: 0 60x59 3660x30
    alert_rule_test:
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 58m, exp_alerts: [] }
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 89m, exp_alerts: [] }

  - name: the only daemon is down
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 1x10 0x80
      - series: retentiond_interval_seconds{job="retentiond", instance="a"}
        values: 60x10 stale
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a"}
        values: 0+60x10 stale
    alert_rule_test:
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 20m, exp_alerts: [] }
      - alertname: RetentiondNoSuccessfulCycle
        eval_time: 27m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond }
            exp_annotations:
              summary: 'No daemon of retentiond is completing its cycles.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle
      - alertname: RetentiondDaemonDown
        eval_time: 27m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, instance: a }
            exp_annotations:
              summary: 'a does not answer scrapes.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentionddaemondown

  - name: a daemon that has never answered pages
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 0x90
    alert_rule_test:
      - alertname: RetentiondNoSuccessfulCycle
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond }
            exp_annotations:
              summary: 'No daemon of retentiond is completing its cycles.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle

  - name: no job at all pages
    interval: 1m
    input_series:
      - series: up{job="node", instance="a"}
        values: 1x90
    alert_rule_test:
      - alertname: RetentiondNoSuccessfulCycle
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: 'No daemon of any retentiond job is completing its cycles.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle

  - name: a job whose targets have gone pages, however well another does
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 1x90
      - series: retentiond_interval_seconds{job="retentiond", instance="a"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a"}
        values: 0+60x90
      - series: up{job="retentiond-billing", instance="b"}
        values: 1x10 stale
      - series: retentiond_interval_seconds{job="retentiond-billing", instance="b"}
        values: 60x10 stale
      - series: retentiond_last_success_timestamp_seconds{job="retentiond-billing", instance="b"}
        values: 0+60x10 stale
    alert_rule_test:
      - alertname: RetentiondNoSuccessfulCycle
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond-billing }
            exp_annotations:
              summary: 'No daemon of retentiond-billing is completing its cycles.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle

  - name: a job of another name is watched once it has answered
    interval: 1m
    input_series:
      - series: up{job="mongo", instance="a"}
        values: 1x90
      - series: retentiond_interval_seconds{job="mongo", instance="a"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="mongo", instance="a"}
        values: 0+60x30 stale
      - series: retentiond_build_info{job="mongo", instance="a"}
        values: 1x30 stale
    alert_rule_test:
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 29m, exp_alerts: [] }
      - alertname: RetentiondNoSuccessfulCycle
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: page, job: mongo }
            exp_annotations:
              summary: 'No daemon of mongo is completing its cycles.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle

  - name: one daemon of two being down is only a ticket
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 1x90
      - series: retentiond_interval_seconds{job="retentiond", instance="a"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a"}
        values: 0+60x90
      - series: up{job="retentiond", instance="b"}
        values: 0x90
    alert_rule_test:
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 30m, exp_alerts: [] }
      - alertname: RetentiondDaemonDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, instance: b }
            exp_annotations:
              summary: 'b does not answer scrapes.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentionddaemondown

  - name: two daemons that each work on one collection do not page
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 1x90
      - series: retentiond_interval_seconds{job="retentiond", instance="a"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a"}
        values: 0+60x90
      - series: up{job="retentiond", instance="b"}
        values: 1x90
      - series: retentiond_interval_seconds{job="retentiond", instance="b"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="b"}
        values: 0+60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a", database="shop", collection="events"}
        values: 0+60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="b", database="shop", collection="events"}
        values: 0x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a", database="shop", collection="orders"}
        values: 0x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="b", database="shop", collection="orders"}
        values: 0+60x90
    alert_rule_test:
      - { alertname: RetentiondNoSuccessfulCycle, eval_time: 30m, exp_alerts: [] }

  - name: a daemon that only finds the lease taken does not hide the failures of its holder
    interval: 1m
    input_series:
      - series: up{job="retentiond", instance="a"}
        values: 1x90
      - series: retentiond_interval_seconds{job="retentiond", instance="a"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a"}
        values: 0x90
      - series: up{job="retentiond", instance="b"}
        values: 1x90
      - series: retentiond_interval_seconds{job="retentiond", instance="b"}
        values: 60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="b"}
        values: 0+60x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="a", database="shop", collection="events"}
        values: 0x90
      - series: retentiond_last_success_timestamp_seconds{job="retentiond", instance="b", database="shop", collection="events"}
        values: 0x90
      - series: retentiond_work_failing{job="retentiond", instance="a", database="shop", collection="events"}
        values: 1x90
      - series: retentiond_work_failing{job="retentiond", instance="b", database="shop", collection="events"}
        values: 0x90
    alert_rule_test:
      - alertname: RetentiondNoSuccessfulCycle
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond }
            exp_annotations:
              summary: 'No daemon of retentiond is completing its cycles.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondnosuccessfulcycle
      - alertname: RetentiondWorkFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: events, instance: a }
            exp_annotations:
              summary: 'The work of a on shop.events keeps failing.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondworkfailing

  - name: one failed turn is no ticket
    interval: 1m
    input_series:
      - series: retentiond_work_failing{job="retentiond", instance="a", database="shop", collection="events"}
        values: 0 1 0x60
    alert_rule_test:
      - { alertname: RetentiondWorkFailing, eval_time: 17m, exp_alerts: [] }

  - name: drift is a ticket, and pages too if it loses data
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="ttl-too-short", severity="critical"}
        values: 1x90
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="orders", code="ttl-missing", severity="error"}
        values: 1x90
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="carts", code="ttl-array-path", severity="warning"}
        values: 1x90
    alert_rule_test:
      - alertname: RetentiondCriticalFinding
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: page, job: retentiond, database: shop, collection: events, code: ttl-too-short }
            exp_annotations:
              summary: 'shop.events is losing data, or is about to: ttl-too-short.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondcriticalfinding
      - { alertname: RetentiondTtlDrift, eval_time: 10m, exp_alerts: [] }
      - alertname: RetentiondTtlDrift
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: events, code: ttl-too-short }
            exp_annotations:
              summary: 'The TTL of shop.events does not do what it should: ttl-too-short.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondttldrift
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: orders, code: ttl-missing }
            exp_annotations:
              summary: 'The TTL of shop.orders does not do what it should: ttl-missing.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondttldrift
      - { alertname: RetentiondErrorFinding, eval_time: 20m, exp_alerts: [] }

  - name: overdue documents are a ticket only where they should have gone
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="overdue", severity="error"}
        values: 1x90
      - series: retentiond_oldest_overdue_age_seconds{job="retentiond", instance="a", database="shop", collection="events"}
        values: 7200x90
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="exported", code="overdue", severity="info"}
        values: 1x90
      - series: retentiond_oldest_overdue_age_seconds{job="retentiond", instance="a", database="shop", collection="exported"}
        values: 7200x90
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="slow", code="overdue", severity="error"}
        values: 1x90
      - series: retentiond_oldest_overdue_age_seconds{job="retentiond", instance="a", database="shop", collection="slow"}
        values: 600x90
    alert_rule_test:
      - { alertname: RetentiondOverdue, eval_time: 20m, exp_alerts: [] }
      - alertname: RetentiondOverdue
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: events }
            exp_annotations:
              summary: 'shop.events has documents that expired 2h 0m 0s ago.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondoverdue

  - name: a backlog that deletion does not get the better of is a ticket
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="losing", code="overdue", severity="error"}
        values: 1x90
      - series: retentiond_backlog_documents{job="retentiond", instance="a", database="shop", collection="losing"}
        values: 500000x90
      - series: retentiond_deleted_documents_total{job="retentiond", instance="a", database="shop", collection="losing"}
        values: 0+60x90
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="slow", code="overdue", severity="error"}
        values: 1x90
      - series: retentiond_backlog_documents{job="retentiond", instance="a", database="shop", collection="slow"}
        values: 500000x90
      - series: retentiond_deleted_documents_total{job="retentiond", instance="a", database="shop", collection="slow"}
        values: 0+60x90
      - series: retentiond_drain_seconds{job="retentiond", instance="a", database="shop", collection="slow"}
        values: 900000x90
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="draining", code="overdue", severity="error"}
        values: 1x90
      - series: retentiond_backlog_documents{job="retentiond", instance="a", database="shop", collection="draining"}
        values: 500000x90
      - series: retentiond_deleted_documents_total{job="retentiond", instance="a", database="shop", collection="draining"}
        values: 0+60x90
      - series: retentiond_drain_seconds{job="retentiond", instance="a", database="shop", collection="draining"}
        values: 5000x90
    alert_rule_test:
      - { alertname: RetentiondBacklogNotDraining, eval_time: 30m, exp_alerts: [] }
      - alertname: RetentiondBacklogNotDraining
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: losing }
            exp_annotations:
              summary: 'At this rate, the backlog of shop.losing will not be gone within a week.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondbacklognotdraining
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: slow }
            exp_annotations:
              summary: 'At this rate, the backlog of shop.slow will not be gone within a week.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondbacklognotdraining

  - name: wrong types are a ticket, and intended gaps are not
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="time-wrong-type", severity="error"}
        values: 1x90
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="carts", code="time-missing", severity="info"}
        values: 1x90
    alert_rule_test:
      - { alertname: RetentiondWrongTimeType, eval_time: 10m, exp_alerts: [] }
      - alertname: RetentiondWrongTimeType
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: events, code: time-wrong-type }
            exp_annotations:
              summary: 'shop.events has documents that will never expire: time-wrong-type.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondwrongtimetype

  - name: any other error is a ticket
    interval: 1m
    input_series:
      - series: retentiond_findings{job="retentiond", instance="a", database="shop", collection="events", code="approval-needed", severity="error"}
        values: 1x90
      - series: retentiond_findings{job="retentiond", instance="a", code="monitor-disabled", severity="error"}
        values: 1x90
      - series: retentiond_findings{job="retentiond", instance="a", code="unreadable", severity="error"}
        values: 0x90
    alert_rule_test:
      - alertname: RetentiondErrorFinding
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, database: shop, collection: events, code: approval-needed }
            exp_annotations:
              summary: 'Retention does not work as stated on shop.events: approval-needed.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentionderrorfinding
          - exp_labels: { severity: ticket, job: retentiond, code: monitor-disabled }
            exp_annotations:
              summary: 'Retention does not work as stated on the server: monitor-disabled.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentionderrorfinding

  - name: a failed reload is a ticket until one succeeds
    interval: 1m
    input_series:
      - series: retentiond_config_last_reload_successful{job="retentiond", instance="a"}
        values: 1x4 0x14 1x20
    alert_rule_test:
      - { alertname: RetentiondReloadFailed, eval_time: 7m, exp_alerts: [] }
      - alertname: RetentiondReloadFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: ticket, job: retentiond, instance: a }
            exp_annotations:
              summary: 'a could not load its policy file, and follows the old one.'
              runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#retentiondreloadfailed
      - { alertname: RetentiondReloadFailed, eval_time: 25m, exp_alerts: [] }

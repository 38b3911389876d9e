# "page": patients are going unwatched, or soon will be. "ticket": it can wait for the next working
# day. docs/runbook.md has a row for each alert.
#
# Counters are each replica's own, and are summed. Most gauges come from Redis and are the same from
# every replica, so the largest is taken. They vanish while Redis is away: keep_firing_for saves a
# standing alarm from paging again after a short outage.
groups:
  - name: bsiwatch-service
    rules:
      - alert: BsiwatchDown
        expr: absent(up{job="bsiwatch"} == 1)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No replica answers Prometheus, so patients may be going unscored

      - alert: BsiwatchReplicaDown
        expr: |
          max by (instance) (
            (up{job="bsiwatch"} == 0 or bsiwatch_redis_up == 0) and on () bsiwatch_redis_up == 1
          )
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is down or cannot reach Redis. Others are serving"

      # Over MLLP, each attempt to store a message is a request, and 503 is one that failed.
      - alert: BsiwatchEventsRefused
        expr: |
          sum(rate(bsiwatch_request_seconds_count{route=~"/v1/events|/hl7v2|/fhir.*|mllp", status=~"429|5.."}[10m]))
            / sum(rate(bsiwatch_request_seconds_count{route=~"/v1/events|/hl7v2|/fhir.*|mllp"}[10m])) > 0.1
          and on () bsiwatch_redis_up == 1
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the feeds' requests get 429 or 5xx"

      - alert: BsiwatchHoursNotScored
        expr: max(bsiwatch_hourly_backlog) > 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} patients lack the score of an hour that has ended, so cannot alert"

      - alert: BsiwatchAlertsUndelivered
        expr: |
          max(bsiwatch_alerts_oldest_undelivered_seconds) > 300
          and on () bsiwatch_model_info{mode="live"}
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A clinical alert has waited {{ $value | humanizeDuration }} for the webhook

      - alert: BsiwatchCdsFindsNobody
        expr: |
          sum(increase(bsiwatch_cds_calls_total{patient!="found"}[6h])) >= 20
          and sum(increase(bsiwatch_cds_calls_total{patient="found"}[6h])) == 0
          and on () bsiwatch_active_patients > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The EHR's CDS Hooks calls match no patient, so its charts show no alerts

      # A status has no series until its first request, so `increase` alone would miss that one.
      - alert: BsiwatchInternalErrors
        expr: |
          count(
            increase(bsiwatch_job_failures_total[1h]) > 0
            or increase(bsiwatch_request_seconds_count{status="500"}[1h]) > 0
            or (
              bsiwatch_request_seconds_count{status="500"}
              unless last_over_time(bsiwatch_request_seconds_count{status="500"}[1h] offset 1h)
            )
          )
        labels: {severity: ticket}
        annotations:
          summary: A request or a background job failed unexpectedly in the last hour

  - name: bsiwatch-inputs
    rules:
      - alert: BsiwatchFeedSilent
        expr: max(bsiwatch_feed_alarms{kind="silent"}) > 0
        # After an outage of the service itself, senders get this long to come back.
        for: 10m
        keep_firing_for: 15m
        labels: {severity: page}
        annotations:
          summary: "Senders that have been quiet for longer than their limit: {{ $value }}"

      - alert: BsiwatchFeedRejects
        expr: max(bsiwatch_feed_alarms{kind="rejects"}) > 0
        for: 10m
        keep_firing_for: 15m
        labels: {severity: page}
        annotations:
          summary: "Senders with many more rejects than usual: {{ $value }}"

      - alert: BsiwatchUnclearCultures
        expr: max(bsiwatch_feed_alarms{kind="unclear_cultures"}) > 0
        keep_firing_for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Senders with blood culture text that awaits review: {{ $value }}"

      # For senders with too little history to be found silent.
      - alert: BsiwatchNoEvents
        expr: |
          sum(increase(bsiwatch_events_total{outcome="accepted"}[10m])) == 0
          and on () bsiwatch_active_patients > 0
          unless on () bsiwatch_feed_alarms{kind="silent"} > 0
        for: 3h
        labels: {severity: page}
        annotations:
          summary: There are patients, and no event has been accepted for three hours

      # The service has already weighed the evidence. Distance from the training data is no alarm.
      - alert: BsiwatchDrift
        expr: max by (unit, variable, kind) (bsiwatch_drift_alarm)
        keep_firing_for: 15m
        labels: {severity: page}
        annotations:
          summary: >-
            {{ or $labels.unit "No location" }}: {{ $labels.kind }} alarm
            {{- with $labels.variable }} for {{ . }}{{ end }}

      - alert: BsiwatchDriftNotAssessed
        expr: time() - max(bsiwatch_assessed_timestamp_seconds) > 3 * 3600
        for: 30m
        labels: {severity: page}
        annotations:
          summary: Drift is not being assessed, so broken inputs would go unnoticed

      - alert: BsiwatchNoBaseline
        expr: max(max_over_time(bsiwatch_drift_baseline_frozen[1d])) == 0
        for: 30d
        labels: {severity: ticket}
        annotations:
          summary: After 30 days there is no baseline, so a shift in values raises no alarm

  - name: bsiwatch-storage
    rules:
      - alert: BsiwatchRedisDown
        expr: max(bsiwatch_redis_up) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No replica can reach Redis, so no event is taken and nobody is scored

      - alert: BsiwatchRedisNearlyFull
        expr: max(bsiwatch_redis_memory_bytes / (bsiwatch_redis_memory_limit_bytes > 0)) > 0.9
        for: 5m
        keep_firing_for: 15m
        labels: {severity: page}
        annotations:
          summary: Redis is {{ $value | humanizePercentage }} full, and refuses events at its limit

      - alert: BsiwatchRedisFilling
        expr: max(bsiwatch_redis_memory_bytes / (bsiwatch_redis_memory_limit_bytes > 0)) > 0.75
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Redis is {{ $value | humanizePercentage }} full

      - alert: BsiwatchShardWithoutReplica
        expr: max(bsiwatch_redis_shards_without_replica) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Redis shards that are down to one copy: {{ $value }}"

      - alert: BsiwatchArchiveBehind
        expr: time() - max(bsiwatch_archived_until_timestamp_seconds) > 1800
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The journal is not reaching the archive, and is growing in Redis

      - alert: BsiwatchBackupOld
        expr: time() - max(max_over_time(bsiwatch_backed_up_timestamp_seconds[1d])) > 24 * 3600
        for: 24h
        labels: {severity: ticket}
        annotations:
          summary: There has been no backup for two days

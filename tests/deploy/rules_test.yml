# For `promtool test rules`. Each case counts every alert that fires, so one too many also fails.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m
tests:
  - name: ordinary days raise nothing
    interval: 1m
    input_series:
      # A rolling update, then a restart of both, and two minutes without Redis.
      - {series: 'up{job="bsiwatch",instance="a"}', values: 1x20 0x4 1x30 0x2 1x200}
      - {series: 'up{job="bsiwatch",instance="b"}', values: 1x30 0x4 1x20 0x2 1x200}
      - {series: 'bsiwatch_redis_up{instance="a"}', values: 1x100 0x1 1x160}
      - {series: 'bsiwatch_redis_up{instance="b"}', values: 1x100 0x1 1x160}
      - {series: bsiwatch_active_patients, values: 20x260}
      # One replica gets all the events, which come once an hour, and restarts.
      - {series: 'bsiwatch_events_total{instance="a",outcome="accepted"}', values: 0x260}
      - {series: 'bsiwatch_events_total{instance="b",outcome="accepted"}', values: 900x59 0x29 90x59 180x59 270x59}
      - {series: 'bsiwatch_request_seconds_count{route="/v1/events",status="200"}', values: 0+10x260}
      - {series: 'bsiwatch_request_seconds_count{route="/v1/events",status="503"}', values: 0x100 40x160}
      - {series: 'bsiwatch_request_seconds_count{route="/v1/events",status="401"}', values: 0+50x260}
      - {series: 'bsiwatch_request_seconds_count{route="/v1/census",status="429"}', values: 0+50x260}
      - {series: bsiwatch_hourly_backlog, values: 0x59 20 0x58 20 0x140}
      - {series: 'bsiwatch_feed_alarms{kind="silent"}', values: 0x60 1x4 0x200}
      - {series: 'bsiwatch_drift_psi{unit="MICU",reference="training",variable="wbc",kind="values"}', values: 3x260}
      - {series: 'bsiwatch_drift_psi{unit="MICU",reference="baseline",variable="wbc",kind="values"}', values: 3x260}
      - {series: bsiwatch_drift_baseline_frozen, values: 0x260}
      - {series: bsiwatch_assessed_timestamp_seconds, values: 0x59 3600x59 7200x59 10800x59 14400x59}
      - {series: bsiwatch_archived_until_timestamp_seconds, values: 0+60x260}
      - {series: bsiwatch_redis_memory_bytes, values: 900x260}
      - {series: bsiwatch_redis_memory_limit_bytes, values: 0x260}
      - {series: bsiwatch_redis_shards_without_replica, values: 0x60 1x3 0x200}
      # Messages left from before a return to shadow are not sent, and are not late.
      - {series: 'bsiwatch_model_info{mode="shadow"}', values: 1x260}
      - {series: bsiwatch_alerts_oldest_undelivered_seconds, values: 0+60x260}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[5h])', eval_time: 255m, exp_samples: []}

  - name: an empty unit sends nothing
    interval: 1m
    input_series:
      - &up {series: 'up{job="bsiwatch",instance="a"}', values: 1x260}
      - {series: bsiwatch_active_patients, values: 0x200}
      - &no-events {series: 'bsiwatch_events_total{outcome="accepted"}', values: 7x200}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, severity) (ALERTS{alertstate="firing"})', eval_time: 190m, exp_samples: []}

  - name: every replica is down
    interval: 1m
    input_series:
      - {series: 'up{job="bsiwatch",instance="a"}', values: 1 0x30}
      - {series: 'up{job="bsiwatch",instance="b"}', values: 1 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: &down [{labels: '{alertname="BsiwatchDown",severity="page"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: *down}

  - name: no replica is found at all
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: *down}

  - name: one replica is down and another is cut off from Redis
    interval: 1m
    input_series:
      - *up
      - &redis-up {series: 'bsiwatch_redis_up{instance="a"}', values: 1x260}
      - {series: 'up{job="bsiwatch",instance="b"}', values: 0x20}
      - {series: 'up{job="bsiwatch",instance="c"}', values: 1x20}
      - {series: 'bsiwatch_redis_up{instance="c"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="BsiwatchReplicaDown",severity="ticket"}', value: 2}]}

  - name: Redis is down, which pages once
    interval: 1m
    input_series:
      - *up
      - {series: 'bsiwatch_redis_up{instance="a"}', values: 0x40}
      - {series: 'bsiwatch_redis_up{instance="b"}', values: 0x40}
      - &refused {series: 'bsiwatch_request_seconds_count{route="/fhir/{type}",status="503"}', values: 0+10x40}
      - *no-events
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: &redis-down [{labels: '{alertname="BsiwatchRedisDown",severity="page"}', value: 1}]}
      - {expr: *firing, eval_time: 40m, exp_samples: *redis-down}

  - name: a third of the feeds' requests are refused
    interval: 1m
    input_series:
      - *up
      - *redis-up
      - *refused
      - {series: 'bsiwatch_request_seconds_count{route="/hl7v2",status="200"}', values: 0+20x40}
    alert_rule_test:
      - alertname: BsiwatchEventsRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: 33.33% of the feeds' requests get 429 or 5xx}

  - name: MLLP messages cannot be stored, although Redis answers
    interval: 1m
    input_series:
      - *up
      - *redis-up
      - {series: 'bsiwatch_request_seconds_count{route="mllp",status="200"}', values: 0+30x40}
      - {series: 'bsiwatch_request_seconds_count{route="mllp",status="503"}', values: 0+10x40}
    alert_rule_test:
      - alertname: BsiwatchEventsRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: 25% of the feeds' requests get 429 or 5xx}

  - name: an unclear culture is a ticket until it is reviewed
    interval: 1m
    input_series:
      - *up
      - {series: 'bsiwatch_feed_alarms{instance="a",kind="unclear_cultures"}', values: 1x20 0x30}
      - {series: 'bsiwatch_feed_alarms{instance="b",kind="unclear_cultures"}', values: 1x20 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: [{labels: '{alertname="BsiwatchUnclearCultures",severity="ticket"}', value: 1}]}
      - {expr: *firing, eval_time: 45m, exp_samples: []}

  - name: CDS Hooks calls match nobody, until one does
    interval: 1m
    input_series:
      - *up
      - {series: bsiwatch_active_patients, values: 20x120}
      - {series: 'bsiwatch_cds_calls_total{patient="unresolved"}', values: 0+1x120}
      - {series: 'bsiwatch_cds_calls_total{patient="found"}', values: 0x100 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 70m, exp_samples: []}
      - {expr: *firing, eval_time: 90m, exp_samples: [{labels: '{alertname="BsiwatchCdsFindsNobody",severity="ticket"}', value: 1}]}
      - {expr: *firing, eval_time: 110m, exp_samples: []}

  - name: hours are not closed, and the webhook is not answering
    interval: 1m
    input_series:
      - *up
      - {series: 'bsiwatch_hourly_backlog{instance="a"}', values: 20x20}
      - {series: 'bsiwatch_hourly_backlog{instance="b"}', values: 20x20}
      - {series: 'bsiwatch_model_info{instance="a",mode="live"}', values: 1x20}
      - {series: 'bsiwatch_model_info{instance="b",mode="live"}', values: 1x20}
      - {series: bsiwatch_alerts_oldest_undelivered_seconds, values: 0+60x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="BsiwatchAlertsUndelivered",severity="page"}', value: 1}]}
    alert_rule_test:
      - alertname: BsiwatchHoursNotScored
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "20 patients lack the score of an hour that has ended, so cannot alert"}

  - name: the first 500 is noticed and then forgotten, and so is a failed job
    interval: 1m
    input_series:
      - *up
      - {series: 'bsiwatch_request_seconds_count{route="/v1/census",status="500"}', values: _x10 1x130}
      - {series: bsiwatch_job_failures_total, values: 0x100 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: &errors [{labels: '{alertname="BsiwatchInternalErrors",severity="ticket"}', value: 1}]}
      - {expr: *firing, eval_time: 80m, exp_samples: []}
      - {expr: *firing, eval_time: 102m, exp_samples: *errors}

  - name: a silent sender pages once, and so do rejects
    interval: 1m
    input_series:
      - *up
      - *no-events
      - &patients {series: bsiwatch_active_patients, values: 20x200}
      - {series: 'bsiwatch_feed_alarms{instance="a",kind="silent"}', values: 1x200}
      - {series: 'bsiwatch_feed_alarms{instance="b",kind="silent"}', values: 1x200}
      - {series: 'bsiwatch_feed_alarms{instance="a",kind="rejects"}', values: 1x20 0x180}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - &silent {labels: '{alertname="BsiwatchFeedSilent",severity="page"}', value: 1}
          - {labels: '{alertname="BsiwatchFeedRejects",severity="page"}', value: 1}
      - {expr: *firing, eval_time: 190m, exp_samples: [*silent]}

  - name: a sender with no history stops
    interval: 1m
    input_series: [*up, *no-events, *patients]
    promql_expr_test:
      - {expr: *firing, eval_time: 175m, exp_samples: []}
      - {expr: *firing, eval_time: 182m, exp_samples: [{labels: '{alertname="BsiwatchNoEvents",severity="page"}', value: 1}]}

  - name: a drift alarm pages at once, once for all replicas, and outlasts a gap
    interval: 1m
    input_series:
      - *up
      - {series: 'bsiwatch_drift_alarm{instance="a",unit="MICU",variable="glucose",kind="values"}', values: &gap 1x10 stale _x8 1x10 stale}
      - {series: 'bsiwatch_drift_alarm{instance="b",unit="MICU",variable="glucose",kind="values"}', values: *gap}
      - {series: 'bsiwatch_drift_alarm{instance="a",kind="scores"}', values: *gap}
    alert_rule_test:
      - alertname: BsiwatchDrift
        eval_time: 0m
        exp_alerts: &drifted
          - exp_labels: {severity: page, unit: MICU, variable: glucose, kind: values}
            exp_annotations: {summary: "MICU: values alarm for glucose"}
          - exp_labels: {severity: page, kind: scores}
            exp_annotations: {summary: "No location: scores alarm"}
      - {alertname: BsiwatchDrift, eval_time: 18m, exp_alerts: *drifted}
      - {alertname: BsiwatchDrift, eval_time: 50m, exp_alerts: []}

  - name: the archiver has stopped, which is a ticket until drift goes unwatched
    interval: 1m
    input_series:
      - *up
      - {series: bsiwatch_archived_until_timestamp_seconds, values: 1x220}
      - {series: bsiwatch_assessed_timestamp_seconds, values: 1x220}
    promql_expr_test:
      - {expr: *firing, eval_time: 44m, exp_samples: []}
      - {expr: *firing, eval_time: 205m, exp_samples: [&behind {labels: '{alertname="BsiwatchArchiveBehind",severity="ticket"}', value: 1}]}
      - expr: *firing
        eval_time: 212m
        exp_samples: [*behind, {labels: '{alertname="BsiwatchDriftNotAssessed",severity="page"}', value: 1}]

  - name: Redis fills, and a shard loses its replica
    interval: 1m
    input_series:
      - *up
      - {series: bsiwatch_redis_memory_bytes, values: 80x69 95x20}
      - {series: bsiwatch_redis_memory_limit_bytes, values: 100x90}
      - {series: bsiwatch_redis_shards_without_replica, values: 1x20 0x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="BsiwatchShardWithoutReplica",severity="ticket"}', value: 1}]}
      - {expr: *firing, eval_time: 65m, exp_samples: [&filling {labels: '{alertname="BsiwatchRedisFilling",severity="ticket"}', value: 1}]}
      - expr: *firing
        eval_time: 75m
        exp_samples: [*filling, {labels: '{alertname="BsiwatchRedisNearlyFull",severity="page"}', value: 1}]

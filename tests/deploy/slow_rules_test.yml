# The rules that wait for days, evaluated hourly.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1h
tests:
  - name: one missed backup is let pass, and two are not
    interval: 1h
    input_series:
      - &up {series: 'up{job="bsiwatch"}', values: 1x750}
      - {series: bsiwatch_backed_up_timestamp_seconds, values: 0x23 86400x47 259200x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[5d])', eval_time: 120h, exp_samples: []}
      - expr: &firing count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 122h
        exp_samples: [{labels: '{alertname="BsiwatchBackupOld",severity="ticket"}', value: 1}]

  - name: a month with no baseline is counted across an outage
    interval: 1h
    input_series:
      - *up
      - {series: bsiwatch_drift_baseline_frozen, values: 0x300 _x3 0x430 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 29d, exp_samples: []}
      - {expr: *firing, eval_time: 30d, exp_samples: [{labels: '{alertname="BsiwatchNoBaseline",severity="ticket"}', value: 1}]}
      - {expr: *firing, eval_time: 31d, exp_samples: []}

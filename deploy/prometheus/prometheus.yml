global:
  scrape_interval: 30s
  evaluation_interval: 1m

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - file_sd_configs:
        - files: [alertmanagers.yml]

scrape_configs:
  # The rules and the dashboard expect this job's name, with each replica as a target.
  - job_name: bsiwatch
    authorization:
      credentials_file: /monitor/key
    static_configs:
      - targets: ["bsiwatch:8000"]

apiVersion: 1
providers:
  - name: bsiwatch
    type: file
    disableDeletion: true
    options:
      path: /etc/grafana/dashboards

apiVersion: 1
providers:
  - name: umavez
    type: file
    options:
      path: /etc/grafana/dashboards

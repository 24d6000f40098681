apiVersion: 1
providers:
  - name: lookonce
    type: file
    options: {path: /etc/grafana/dashboards}

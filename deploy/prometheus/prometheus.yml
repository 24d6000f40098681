global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# Without this, alerts show in Grafana but are sent to no one.
# alerting:
#   alertmanagers:
#     - static_configs: [{targets: ["alertmanager:9093"]}]

scrape_configs:
  - job_name: lookonce
    static_configs: [{targets: ["lookonce:9464"]}]

global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - /etc/hook/monitoring/*.yml
scrape_configs:
  - job_name: hook
    static_configs:
      - targets: [hook:9464]

global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The coordinator has the metrics of every job and worker.
  - job_name: octet
    file_sd_configs:
      - files: [targets.yml]

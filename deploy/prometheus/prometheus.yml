# For docker-compose.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: antifraude
    # Docker's DNS gives one address for each running copy of the service.
    dns_sd_configs:
      - names: [antifraude]
        type: A
        port: 9464
        refresh_interval: 10s

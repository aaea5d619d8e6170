# The job of prometheus.yml for Debian 12's Prometheus, which is built without Consul discovery.
# The script consul-targets reads the hosts from Consul in its place.

global:
  evaluation_interval: 30s

rule_files:
  - rejoin.rules.yml

scrape_configs:
  - job_name: rejoin
    scrape_interval: 30s
    file_sd_configs:
      # One file for each datacenter.
      - files: [rejoin-*.json]

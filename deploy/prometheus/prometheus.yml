# Scrapes every host that has the Consul service "rejoin". Use it as it is, or copy the rule file
# and the job into your own config. The rules and the dashboard rely on the job's name and labels.
# Debian 12's Prometheus refuses consul_sd_configs: use prometheus-debian.yml with that build.

global:
  evaluation_interval: 30s

rule_files:
  - rejoin.rules.yml

scrape_configs:
  - job_name: rejoin
    scrape_interval: 30s
    consul_sd_configs:
      # One entry for each datacenter. Without its name, Prometheus asks the agent for it, which
      # needs agent:read.
      - server: 127.0.0.1:8500
        datacenter: dc1
        services: [rejoin]
        # With ACLs, a token that has the policy consul-fleet.hcl.
        # authorization: { credentials_file: consul.token }
        # With TLS, also change the port in `server`, usually to 8501. `server_name` is a name in
        # the agent's certificate. Leave out cert_file and key_file if it asks for none.
        # scheme: https
        # tls_config:
        #   ca_file: consul-ca.crt
        #   cert_file: consul-client.crt
        #   key_file: consul-client.key
        #   server_name: localhost
    # Do not filter on __meta_consul_health: a host that is out has a critical check, and is the
    # one that the alerts are for.
    relabel_configs:
      - source_labels: [__meta_consul_node]
        target_label: node
      - source_labels: [__meta_consul_dc]
        target_label: datacenter

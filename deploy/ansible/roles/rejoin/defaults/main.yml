---
# Required: a .deb or an .rpm, as a URL or as a path on the control node.
rejoin_package: ""
# For a URL, as in "sha256:9f86d0...". Without it, every run downloads the package again.
rejoin_package_checksum: ""

# The text of /etc/rejoin/rejoin.toml. Mark it !unsafe if it has a template's {{ braces }}.
rejoin_config: |
  listen = "0.0.0.0:4649"

  [nomad]

# ACL tokens. An empty one leaves its file on the host as it is.
rejoin_consul_token: ""
rejoin_nomad_token: ""
# The Consul agent's recovery token, for [consul_agent].
rejoin_consul_agent_token: ""

# Whether to register the check that Prometheus and `rejoin fleet` need.
rejoin_register: true
# With ACLs, a token that has the policy consul-register.hcl.
rejoin_register_token: ""
# Where the Consul agent reaches rejoin. Change them if you change `listen`.
rejoin_check_host: 127.0.0.1
rejoin_check_port: 4649
# The Consul agent's config folder, group and systemd unit.
rejoin_consul_config_dir: /etc/consul.d
rejoin_consul_group: consul
rejoin_consul_unit: consul

# Whether to restart Nomad once, after the first installation. Nomad reads rejoin's drop-in only at
# start, and with ACLs a client that has never registered cannot join without it.
rejoin_restart_nomad: false

# How long the host may take to join.
rejoin_wait_timeout: 5m

---
# Required: a .deb or an .rpm, as a URL or as a path on the control node.
rejoin_package: ""
# For a URL, as in "sha256:9f86d0...". Without it, every run downloads the package again.
rejoin_package_checksum: ""

# The text of /etc/rejoin/rejoin.toml. Mark it !unsafe if it has a template's {{ braces }}.
rejoin_config: |
  listen = "0.0.0.0:4649"

  [nomad]

  [consul_agent]

# ACL tokens. An empty one leaves its file on the host as it is.
rejoin_consul_token: ""
rejoin_nomad_token: ""
# The Consul agent's recovery token, if that is not in Consul's own config.
rejoin_consul_agent_token: ""

# Whether to restart Nomad once, after the first installation. Nomad reads rejoin's drop-in only at
# start, and with ACLs a client that has never registered cannot join without it.
rejoin_restart_nomad: false

# How long the host may take to join.
rejoin_wait_timeout: 5m

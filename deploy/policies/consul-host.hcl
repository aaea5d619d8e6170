# Consul policy for rejoin on a host. Swarm needs its own policies too.
#   consul acl policy create -name rejoin -rules @consul-host.hcl

# rejoin registers itself, for Prometheus and `rejoin fleet`.
service "rejoin" {
  policy = "write"
}

# It reads the servers' services, and checks that the catalog has this host's own.
service_prefix "" {
  policy = "read"
}

# Consul hides an instance whose node the token cannot read.
node_prefix "" {
  policy = "read"
}

# It reads the local agent's name, role and log.
agent_prefix "" {
  policy = "read"
}

# On a server, it reads who keeps up with the leader.
operator = "read"

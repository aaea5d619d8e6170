# Consul policy for rejoin on a Swarm worker. It only reads. Change both names if `service` is
# not "swarm-manager".

service "swarm-manager" {
  policy = "read"
}

node_prefix "" {
  policy = "read"
}

# Whoever can read the worker token here can join a machine to the swarm. Never give this policy to
# the anonymous token or to an agent's default token.
key_prefix "rejoin/swarm-manager/" {
  policy = "read"
}

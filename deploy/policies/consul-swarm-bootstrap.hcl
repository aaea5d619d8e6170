# Consul policy for rejoin on a Swarm manager with bootstrap = true. Give its token this policy and
# consul-swarm-manager.hcl. Change the name if `service` is not "swarm-manager".

# Whoever can read the manager token here can become a manager, and then root on every node. Never
# give this policy to the anonymous token or to an agent's default token.
key_prefix "rejoin-managers/swarm-manager/" {
  policy = "write"
}

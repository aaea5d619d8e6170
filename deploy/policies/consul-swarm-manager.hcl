# Consul policy for rejoin on a Swarm manager with publish = true. Change both names if `service`
# is not "swarm-manager".

service "swarm-manager" {
  policy = "write"
}

node_prefix "" {
  policy = "read"
}

key_prefix "rejoin/swarm-manager/" {
  policy = "write"
}

# Consul policy for Prometheus and `rejoin fleet`, which list the hosts that run rejoin.
#   consul acl policy create -name rejoin-fleet -rules @consul-fleet.hcl

service "rejoin" {
  policy = "read"
}

# Consul hides an instance whose node the token cannot read.
node_prefix "" {
  policy = "read"
}

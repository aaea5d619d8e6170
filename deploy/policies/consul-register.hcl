# Consul policy for the token in the service definition, rejoin.hcl. The Consul agent uses it to
# register the service and update its check. rejoin itself does not need it.
#   consul acl policy create -name rejoin-register -rules @consul-register.hcl

service "rejoin" {
  policy = "write"
}

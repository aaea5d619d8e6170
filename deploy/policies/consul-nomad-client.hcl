# Consul policy for rejoin with a [nomad] target. Change the name if `service` is not "nomad".
#   consul acl policy create -name rejoin -rules @consul-nomad-client.hcl

service "nomad" {
  policy = "read"
}

# Consul hides an instance whose node the token cannot read. If all your servers' node names
# start with the same text, you can use that as the prefix.
node_prefix "" {
  policy = "read"
}

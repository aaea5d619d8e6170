# Consul policy for rejoin with a [consul_agent] target. It goes on the token in [consul], beside
# the policies of the other targets.
#   consul acl policy create -name rejoin-consul-agent -rules @consul-agent.hcl
#
# No policy can allow the join itself, because an agent with no servers cannot look a token up. That
# takes the agent's recovery token, in [consul_agent] token_file.

service "consul" {
  policy = "read"
}

# Consul hides an instance whose node the token cannot read. Narrow the prefix if your servers'
# node names share one.
node_prefix "" {
  policy = "read"
}

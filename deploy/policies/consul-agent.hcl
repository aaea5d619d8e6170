# Consul policy for rejoin with a [consul_agent] target. Add it to the token in [consul], together
# with the policies of your other targets.
#   consul acl policy create -name rejoin-consul-agent -rules @consul-agent.hcl
#
# No policy can allow the join itself, because an agent with no servers cannot look up tokens. For
# the join, put the agent's recovery token in the file that [consul_agent] token_file names.

service "consul" {
  policy = "read"
}

# Consul hides an instance whose node the token cannot read. If all your servers' node names
# start with the same text, you can use that as the prefix.
node_prefix "" {
  policy = "read"
}

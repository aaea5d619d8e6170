# Consul policy for rejoin with a [consul_agent] target. Add it to the token in [consul], together
# with the policies of your other targets.
#   consul acl policy create -name rejoin-consul-agent -rules @consul-agent.hcl
#
# An agent with no servers cannot look up tokens. For the join, put the agent's recovery token in
# the file that [consul_agent] token_file names.

# rejoin reads the service "consul", and checks that the catalog has this host's own services.
service_prefix "" {
  policy = "read"
}

# It reads the servers' nodes, and this host's.
node_prefix "" {
  policy = "read"
}

# On a server, it reads who keeps up with the leader.
operator = "read"

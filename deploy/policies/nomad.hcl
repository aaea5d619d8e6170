# Nomad policy for rejoin. Reading the heartbeat needs "read", and pushing servers needs "write".
# With observe_only, "read" is enough. Attach the policy directly to the token, because a client
# that has lost its servers no longer accepts a role.
#   nomad acl policy apply rejoin nomad.hcl

agent {
  policy = "write"
}

# Optional. With it, rejoin notices when another host uses this node's ID, and warns when the node
# is draining or ineligible.
# node {
#   policy = "read"
# }

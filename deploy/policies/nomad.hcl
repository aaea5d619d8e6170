# Nomad policy for rejoin. Reading the heartbeat needs "read", and pushing servers needs "write".
# With observe_only, "read" is enough.
#   nomad acl policy apply rejoin nomad.hcl

agent {
  policy = "write"
}

# Optional. With it, rejoin notices a host that shares this node's ID, and warns of a node that is
# draining or ineligible.
# node {
#   policy = "read"
# }

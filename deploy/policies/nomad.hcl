# Nomad policy for rejoin. Reading the heartbeat needs "read", and pushing servers needs "write".
# With observe_only, "read" is enough.
#   nomad acl policy apply rejoin nomad.hcl

agent {
  policy = "write"
}

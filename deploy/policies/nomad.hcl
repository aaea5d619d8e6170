# Nomad policy for rejoin. Reading the heartbeat needs "read", and pushing servers needs "write".
# With observe_only, "read" is enough. Attach the policy directly to the token, because a client
# that has lost its servers no longer accepts a role.
#   nomad acl policy apply rejoin nomad.hcl

agent {
  policy = "write"
}

# On a server, rejoin reads whether it keeps up, and whether the quorum is at risk.
operator {
  policy = "read"
}

# With it, rejoin checks that the servers hold this node as ready, and that no other host uses its ID.
node {
  policy = "read"
}

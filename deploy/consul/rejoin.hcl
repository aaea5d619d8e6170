# rejoin registers itself. Use this file only if its token may not, and set [consul] register = false.
# Copy it into the agent's config folder, and run `consul reload`.

service {
  name = "rejoin"
  port = 4649

  # With ACLs, a token that has service:write on "rejoin".
  # token = "SECRET"

  # Passing is joined, warning is degraded or unknown, and critical is not joined or no answer.
  check {
    name     = "rejoin"
    http     = "http://127.0.0.1:4649/health"
    interval = "10s"
    timeout  = "5s"

    # Until the first result. Consul delays output that comes with no change of status, so
    # starting as critical would hide the reason of a host that is out from the start.
    status = "warning"
  }
}

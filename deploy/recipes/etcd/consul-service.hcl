# Install in /etc/consul.d/ on each peer.
service {
  name = "etcd-peer"
  port = 2380

  check {
    http     = "http://127.0.0.1:2379/health"
    interval = "5s"
  }
}

#cloud-config
# Installs rejoin on an image that has Consul and a Nomad client, and fails the provisioning,
# with the reason, unless the client joins. Put your own address for the package below.
# A failure shows in `cloud-init status`, and its reason in /var/log/cloud-init-output.log.
# This example is checked against cloud-init's schema, and has not been run on a cloud.

packages:
  - curl

write_files:
  - path: /etc/rejoin/rejoin.toml
    permissions: "0644"
    content: |
      listen = "0.0.0.0:4649"

      [nomad]
      service = "nomad"
      tags = ["rpc"]

# Any process on the host can usually read user data, so tokens do not belong here. Fetch them
# into /etc/rejoin/consul-token and /etc/rejoin/nomad-token before the package is installed.
runcmd:
  # These lines become one script, which would otherwise go on after a failure.
  - set -e
  - curl --fail --silent --show-error --location --retry 5 --output /run/rejoin.deb https://packages.example/rejoin_amd64.deb
  # The option keeps the config above, where dpkg would stop to ask.
  - apt-get install --yes --option Dpkg::Options::=--force-confold /run/rejoin.deb
  # Nomad reads the drop-in only at start.
  - systemctl restart nomad
  - rejoin wait --timeout 5m

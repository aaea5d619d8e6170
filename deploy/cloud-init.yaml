#cloud-config
# Installs rejoin on an image that has curl, Consul and a Nomad client. Put your own address for
# the package below. Unless the host joins, the provisioning fails, and the reason is in
# /var/log/cloud-init-output.log. This example has not been run on a cloud.

# Any process on the host can usually read user data, so tokens do not belong here. Fetch them
# into /etc/rejoin/consul-token and /etc/rejoin/nomad-token.
runcmd:
  # These lines become one script, which would otherwise go on after a failure.
  - set -e
  - curl --fail --silent --show-error --location --retry 5 --output /run/rejoin.deb https://packages.example/rejoin_amd64.deb
  - apt-get install --yes /run/rejoin.deb
  # With ACLs, a client that has never joined takes servers only at its start.
  - systemctl restart nomad
  - rejoin wait --timeout 5m

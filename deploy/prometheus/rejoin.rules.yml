# Alerts for rejoin. A fleet is the hosts that run one target in one datacenter.
#
# Each RejoinFleet alert stands in for per-host alerts while it fires, so keep its `for` shorter
# than theirs. They yield to the firing alert and not to its condition: otherwise a count that
# wavers around the threshold would reset both timers, and nothing would ever fire.
#
# Hosts with planned work raise no alert, until that work has lasted for a day.
#
# runbook_url is relative to the repository. docs/monitoring.md says how to prefix it.

groups:
  - name: rejoin
    rules:
      - record: datacenter_target:rejoin_hosts:count
        expr: count by (datacenter, target) (rejoin_joined)

      # How many hosts are "many": a quarter of the fleet. At least 3, so that one host of a small
      # fleet keeps its own alert, and at most 50, so that a large fleet cannot raise hundreds.
      - record: datacenter_target:rejoin_many_hosts:threshold
        expr: clamp(datacenter_target:rejoin_hosts:count / 4, 3, 50)

      # The reasons that keep Consul's list from reaching the file. The reason is dropped, so that
      # a change from one to another does not reset an alert's timer.
      - record: instance_target:rejoin_list_held:max
        expr: |
          max without (reason) (
              rejoin_problem{reason=~"consul_.+"}
            or rejoin_problem{reason=~"no_such_service|no_matching_instance|no_healthy_server|too_few_servers"}
            or rejoin_problem{reason=~"value_missing|render_failed|check_failed|write_failed"}
          ) unless on (datacenter, node, target) rejoin_maintenance == 1

      - record: instance_target:rejoin_out:joined
        expr: rejoin_joined == 0 unless on (datacenter, node, target) rejoin_maintenance == 1

      # These three read their own last value, and so remember a host for a day after it has gone.
      - record: node:rejoin_seen:timestamp
        expr: |
          max by (datacenter, node) (timestamp(up{job="rejoin"}))
            or node:rejoin_seen:timestamp > time() - 86400

      # Work with no end of its own excuses a silent host for a day.
      - record: node:rejoin_maintenance_end:min
        expr: |
          min by (datacenter, node) (
            rejoin_maintenance_end_timestamp_seconds or rejoin_maintenance * (time() + 86400)
          ) or (node:rejoin_maintenance_end:min and node:rejoin_seen:timestamp)

      - record: datacenter_target:rejoin_maintenance:min
        expr: |
          min by (datacenter, target) (rejoin_maintenance)
            or (datacenter_target:rejoin_maintenance:min and on (datacenter) node:rejoin_maintenance_end:min > time())

      - alert: RejoinFleetNotJoined
        expr: |
          count by (datacenter, target) (instance_target:rejoin_out:joined)
            >= datacenter_target:rejoin_many_hosts:threshold
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} hosts in {{ $labels.datacenter }} are not joined to {{ $labels.target }}"
          description: "They are not joined, or rejoin cannot confirm that they are. `rejoin fleet` groups them by reason."
          runbook_url: docs/runbook.md#rejoinfleetnotjoined

      - alert: RejoinHostNotJoined
        expr: |
          rejoin_state{state="not_joined"} == 1
            unless on (datacenter, node, target) rejoin_maintenance == 1
            unless on (datacenter, target) ALERTS{alertname="RejoinFleetNotJoined", alertstate="firing"}
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} is not joined to {{ $labels.target }}"
          description: "The agent is down, or is not connected to its cluster. Run `rejoin doctor` on the host."
          runbook_url: docs/runbook.md#rejoinhostnotjoined

      # Not on the state itself: a host that alternates between unknown and not_joined would then
      # reset both timers.
      - alert: RejoinHostUnknown
        expr: |
          instance_target:rejoin_out:joined
            unless on (datacenter, node, target) ALERTS{alertname="RejoinHostNotJoined", alertstate="firing"}
            unless on (datacenter, target) ALERTS{alertname="RejoinFleetNotJoined", alertstate="firing"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} cannot tell whether it is joined to {{ $labels.target }}"
          description: "The agent is up, but rejoin cannot confirm the join. Check rejoin's token first."
          runbook_url: docs/runbook.md#rejoinhostunknown

      - alert: RejoinFleetListHeld
        expr: |
          count by (datacenter, target) (instance_target:rejoin_list_held:max)
            >= datacenter_target:rejoin_many_hosts:threshold
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} hosts in {{ $labels.datacenter }} cannot update their {{ $labels.target }} servers"
          description: "They keep their last good list, and will not learn of new servers. Check Consul first."
          runbook_url: docs/runbook.md#rejoinfleetlistheld

      - alert: RejoinListHeld
        expr: |
          instance_target:rejoin_list_held:max
            unless on (datacenter, target) ALERTS{alertname="RejoinFleetListHeld", alertstate="firing"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} cannot update its {{ $labels.target }} servers"
          description: "It keeps its last good list, and will not learn of new servers. Run `rejoin doctor` on the host."
          runbook_url: docs/runbook.md#rejoinlistheld

      # When more than half of a fleet has one hash, that hash is the median.
      - alert: RejoinListDiffers
        expr: |
          rejoin_servers_hash
            != on (datacenter, target) group_left ()
          quantile by (datacenter, target) (0.5, rejoin_servers_hash)
            unless on (datacenter, node, target) rejoin_maintenance == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} has a different list of {{ $labels.target }} servers from the other hosts"
          description: "Compare `rejoin status` and the config with those of another host in {{ $labels.datacenter }}."
          runbook_url: docs/runbook.md#rejoinlistdiffers

      # `for` is longer than the window, so that a lone failure ages out first.
      - alert: RejoinReloadsFailing
        expr: |
          sum without (result) (increase(rejoin_reloads_total{result="error"}[10m])) > 0
            unless sum without (result) (increase(rejoin_reloads_total{result="ok"}[10m])) > 0
            unless on (datacenter, node, target) rejoin_maintenance == 1
            unless on (datacenter, target) ALERTS{alertname="RejoinFleetNotJoined", alertstate="firing"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} cannot apply its server list to {{ $labels.target }}"
          description: "Every attempt to give the agent its servers fails. Run `rejoin status` on the host to see the error."
          runbook_url: docs/runbook.md#rejoinreloadsfailing

      # A host with one of these may heartbeat, so no alert above need see it.
      - alert: RejoinClusterConflict
        expr: |
          count by (datacenter, target, reason) (
            rejoin_problem{reason=~"duplicate_node|wrong_cluster|several_clusters"}
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} {{ $labels.target }} hosts in {{ $labels.datacenter }} report {{ $labels.reason }}"
          description: "They may be in the wrong cluster, or share a node's ID. `rejoin fleet` lists them."
          runbook_url: docs/runbook.md#rejoinclusterconflict

      # Draining a node is routine, so not_schedulable raises no alert.
      - alert: RejoinFleetWarning
        expr: |
          count by (datacenter, target, reason) (
            rejoin_warning{reason!="not_schedulable"} unless on (datacenter, node, target) rejoin_maintenance == 1
          )
            >= on (datacenter, target) group_left () datacenter_target:rejoin_many_hosts:threshold
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} {{ $labels.target }} hosts in {{ $labels.datacenter }} have the warning {{ $labels.reason }}"
          description: "They may work now, but could fail later. `rejoin fleet` shows the message."
          runbook_url: docs/runbook.md#rejoinfleetwarning

      - alert: RejoinHostWarning
        expr: |
          rejoin_warning{reason!="not_schedulable"}
            unless on (datacenter, node, target) rejoin_maintenance == 1
            unless on (datacenter, target, reason) ALERTS{alertname="RejoinFleetWarning", alertstate="firing"}
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} has the warning {{ $labels.reason }} for {{ $labels.target }}"
          description: "It may work now, but could fail later. Run `rejoin doctor` on the host."
          runbook_url: docs/runbook.md#rejoinhostwarning

      # Every host sees the servers' certificate, so this one is never by host.
      - alert: RejoinCertificateExpiresSoon
        expr: |
          count by (datacenter, target, certificate) (
            rejoin_certificate_expiry_timestamp_seconds - time() < 2 * 86400
          )
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} {{ $labels.target }} hosts in {{ $labels.datacenter }} see a {{ $labels.certificate }} certificate that expires in less than 2 days"
          description: "Once it has expired, they cannot connect to their servers. Renew it now."
          runbook_url: docs/runbook.md#rejoincertificateexpiressoon

      # Prometheus finds its hosts in Consul. When Consul's servers are replaced, the catalog is
      # empty, and every other alert resolves.
      - alert: RejoinFleetVanished
        expr: |
          max_over_time(datacenter_target:rejoin_hosts:count[1d])
            unless datacenter_target:rejoin_hosts:count
            unless datacenter_target:rejoin_maintenance:min == 1
            unless on (datacenter) ALERTS{alertname="RejoinFleetSidecarsDown", alertstate="firing"}
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Every {{ $labels.target }} host in {{ $labels.datacenter }} is missing from Prometheus"
          description: "There were up to {{ $value }} hosts in the last day. No other alert can fire for them. Check Consul's servers first."
          runbook_url: docs/runbook.md#rejoinfleetvanished

      # The rest concern a whole sidecar, so they have no target.

      - alert: RejoinFleetSidecarsDown
        expr: |
          count by (datacenter) (up{job="rejoin"} == 0 unless on (datacenter, node) node:rejoin_maintenance_end:min > time())
            >= clamp(count by (datacenter) (up{job="rejoin"}) / 4, 3, 50)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} rejoin sidecars in {{ $labels.datacenter }} do not answer"
          description: "No other alert can fire for these hosts. Look for a recent deployment, a firewall change or lost machines."
          runbook_url: docs/runbook.md#rejoinfleetsidecarsdown

      - alert: RejoinSidecarDown
        expr: |
          up{job="rejoin"} == 0
            unless on (datacenter, node) node:rejoin_maintenance_end:min > time()
            unless on (datacenter) ALERTS{alertname="RejoinFleetSidecarsDown", alertstate="firing"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "rejoin on {{ $labels.node }} does not answer"
          description: "Prometheus cannot scrape {{ $labels.instance }}, so no other alert can fire for this host."
          runbook_url: docs/runbook.md#rejoinsidecardown

      # A Consul agent that stops takes its services out of the catalog, so `up` has no series.
      - alert: RejoinHostVanished
        expr: |
          node:rejoin_seen:timestamp
            unless on (datacenter, node) up{job="rejoin"}
            unless on (datacenter, node) node:rejoin_maintenance_end:min > time()
            unless on (datacenter) ALERTS{alertname="RejoinFleetVanished", alertstate="firing"}
            unless on () absent(up{job="rejoin"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} has vanished from Consul"
          description: "It was there in the last day, and had no planned work. No other alert can fire for it. Run `rejoin fleet`."
          runbook_url: docs/runbook.md#rejoinhostvanished

      - alert: RejoinMaintenanceOverdue
        expr: max by (datacenter, node) (rejoin_maintenance) == 1
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: "The planned work on {{ $labels.node }} has lasted over a day"
          description: "No other alert fires for it meanwhile. `rejoin fleet` shows the reason."
          runbook_url: docs/runbook.md#rejoinmaintenanceoverdue

      - alert: RejoinConfigRefused
        expr: rejoin_config_valid == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "rejoin on {{ $labels.node }} refused its new config"
          description: "It still uses the old config, and may fail at its next start. Run `rejoin validate` on the host."
          runbook_url: docs/runbook.md#rejoinconfigrefused

      # A token that may not read the service gets an empty list from Consul, and no error.
      - alert: RejoinNoHosts
        expr: absent(up{job="rejoin"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Prometheus finds no rejoin host"
          description: "No other alert can fire. Check the scrape config's datacenter and token, and the Consul service."
          runbook_url: docs/runbook.md#rejoinnohosts

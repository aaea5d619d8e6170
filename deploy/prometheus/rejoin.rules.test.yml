# promtool test rules rejoin.rules.test.yml
#
# Most cases ask for every firing alert, so they also show that no other one fires. A sample is a
# minute, and `1x9 0x20` is ten minutes of 1 followed by 0.

rule_files:
  - rejoin.rules.yml

tests:
  - name: one host of three alerts by name, until it is back
    interval: 1m
    input_series:
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 0x6 1x9 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="nomad", state="not_joined"}', values: 1x6 0x9 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="c", target="nomad"}', values: 1x40 }
    promql_expr_test:
      - expr: &firing count by (alertname, datacenter, node, target) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="a", target="nomad"}', value: 1 }
      - expr: *firing
        eval_time: 7m
        exp_samples: []
    alert_rule_test:
      - alertname: RejoinHostNotJoined
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, datacenter: dc1, node: a, target: nomad, state: not_joined }
            exp_annotations:
              summary: a is not joined to nomad
              description: The agent is down, or is not connected to its cluster. Run `rejoin doctor` on the host.
              runbook_url: docs/runbook.md#rejoinhostnotjoined

  - name: a fleet of two that is all out alerts by name
    interval: 1m
    input_series:
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="nomad", state="not_joined"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="b", target="nomad", state="not_joined"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="a", target="nomad"}', value: 1 }
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="b", target="nomad"}', value: 1 }

  - name: many hosts out are one alert, which hides no other target or datacenter
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="nomad", state="not_joined"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="b", target="nomad", state="not_joined"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="c", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="c", target="nomad", state="unknown"}', values: 1x40 }
      - { series: 'rejoin_reloads_total{datacenter="dc1", node="a", target="nomad", result="error"}', values: 0+1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="swarm"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="swarm", state="not_joined"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc2", node="d", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc2", node="d", target="nomad", state="not_joined"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="RejoinFleetNotJoined", datacenter="dc1", target="nomad"}', value: 1 }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="RejoinFleetNotJoined", datacenter="dc1", target="nomad"}', value: 1 }
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="a", target="swarm"}', value: 1 }
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc2", node="d", target="nomad"}', value: 1 }
    alert_rule_test:
      - alertname: RejoinFleetNotJoined
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, datacenter: dc1, target: nomad }
            exp_annotations:
              summary: 3 hosts in dc1 are not joined to nomad
              description: They are not joined, or rejoin cannot confirm that they are. `rejoin fleet` groups them by reason.
              runbook_url: docs/runbook.md#rejoinfleetnotjoined

  - name: a count that wavers around the threshold hides no host
    interval: 1m
    input_series:
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="nomad", state="not_joined"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="b", target="nomad", state="not_joined"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="c", target="nomad"}', values: 0 0 1 0 0 1 0 0 }
      - { series: 'rejoin_state{datacenter="dc1", node="c", target="nomad", state="not_joined"}', values: 1 1 0 1 1 0 1 1 }
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="a", target="nomad"}', value: 1 }
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="b", target="nomad"}', value: 1 }

  - name: a host that the fleet's recovery leaves behind alerts by name
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="nomad", state="not_joined"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 0x9 1x20 }
      - { series: 'rejoin_state{datacenter="dc1", node="b", target="nomad", state="not_joined"}', values: 1x9 0x20 }
      - { series: 'rejoin_joined{datacenter="dc1", node="c", target="nomad"}', values: 0x9 1x20 }
      - { series: 'rejoin_state{datacenter="dc1", node="c", target="nomad", state="not_joined"}', values: 1x9 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - { labels: '{alertname="RejoinFleetNotJoined", datacenter="dc1", target="nomad"}', value: 1 }
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="a", target="nomad"}', value: 1 }

  - name: a state that stays unknown
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="nomad", state="unknown"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 0x2 1x20 }
      - { series: 'rejoin_state{datacenter="dc1", node="b", target="nomad", state="unknown"}', values: 1x2 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="RejoinHostUnknown", datacenter="dc1", node="a", target="nomad"}', value: 1 }

  - name: a host that alternates between unknown and not joined
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 0x40 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="nomad", state="not_joined"}', values: 1x3 0 1x3 0 1x3 }
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="RejoinHostUnknown", datacenter="dc1", node="a", target="nomad"}', value: 1 }

  - name: a held list alerts through a change of reason, and a short hold or a pause does not
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_problem{datacenter="dc1", node="a", target="nomad", reason="consul_unreachable"}', values: 1x7 stale }
      - { series: 'rejoin_problem{datacenter="dc1", node="a", target="nomad", reason="no_healthy_server"}', values: _x8 1x9 stale }
      - { series: 'rejoin_problem{datacenter="dc1", node="b", target="nomad", reason="consul_stale"}', values: 1x12 stale }
      - { series: 'rejoin_problem{datacenter="dc1", node="c", target="nomad", reason="paused"}', values: 1x40 }
      - { series: 'rejoin_problem{datacenter="dc1", node="d", target="proxy", reason="check_failed"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="RejoinListHeld", datacenter="dc1", node="a", target="nomad"}', value: 1 }
          - { labels: '{alertname="RejoinListHeld", datacenter="dc1", node="d", target="proxy"}', value: 1 }
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="RejoinListHeld", datacenter="dc1", node="d", target="proxy"}', value: 1 }

  - name: many held lists are one alert
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 1x40 }
      - { series: 'rejoin_problem{datacenter="dc1", node="a", target="nomad", reason="consul_stale"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 1x40 }
      - { series: 'rejoin_problem{datacenter="dc1", node="b", target="nomad", reason="consul_stale"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="c", target="nomad"}', values: 1x40 }
      - { series: 'rejoin_problem{datacenter="dc1", node="c", target="nomad", reason="consul_stale"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="RejoinFleetListHeld", datacenter="dc1", target="nomad"}', value: 1 }

  - name: only the host that differs from its own fleet alerts, even as the fleet's list changes
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_servers_hash{datacenter="dc1", node="a", target="nomad"}', values: 4294967295x7 12x20 }
      - { series: 'rejoin_servers_hash{datacenter="dc1", node="b", target="nomad"}', values: 4294967295x7 12x20 }
      - { series: 'rejoin_servers_hash{datacenter="dc1", node="c", target="nomad"}', values: 4294967295x9 12x20 }
      - { series: 'rejoin_servers_hash{datacenter="dc1", node="d", target="nomad"}', values: 7x40 }
      - { series: 'rejoin_servers_hash{datacenter="dc1", node="e", target="nomad"}', values: 4294967295x7 12x20 }
      - { series: 'rejoin_servers_hash{datacenter="dc1", node="a", target="swarm"}', values: 8x40 }
      - { series: 'rejoin_servers_hash{datacenter="dc2", node="f", target="nomad"}', values: 9x40 }
      - { series: 'rejoin_servers_hash{datacenter="dc2", node="g", target="nomad"}', values: 9x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="RejoinListDiffers", datacenter="dc1", node="d", target="nomad"}', value: 1 }

  - name: two hosts that disagree both alert
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_servers_hash{datacenter="dc1", node="a", target="nomad"}', values: 1x40 }
      - { series: 'rejoin_servers_hash{datacenter="dc1", node="b", target="nomad"}', values: 2x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="RejoinListDiffers", datacenter="dc1", node="a", target="nomad"}', value: 1 }
          - { labels: '{alertname="RejoinListDiffers", datacenter="dc1", node="b", target="nomad"}', value: 1 }

  - name: reloads that all fail alert, and a lone failure or a mix does not
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_reloads_total{datacenter="dc1", node="a", target="nomad", result="error"}', values: 0+1x40 }
      - { series: 'rejoin_reloads_total{datacenter="dc1", node="a", target="nomad", result="ok"}', values: 5x40 }
      - { series: 'rejoin_reloads_total{datacenter="dc1", node="b", target="nomad", result="error"}', values: 0x4 1x35 }
      - { series: 'rejoin_reloads_total{datacenter="dc1", node="b", target="nomad", result="ok"}', values: 0x40 }
      - { series: 'rejoin_reloads_total{datacenter="dc1", node="c", target="nomad", result="error"}', values: 0+1x40 }
      - { series: 'rejoin_reloads_total{datacenter="dc1", node="c", target="nomad", result="ok"}', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="RejoinReloadsFailing", datacenter="dc1", node="a", target="nomad"}', value: 1 }
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - { labels: '{alertname="RejoinReloadsFailing", datacenter="dc1", node="a", target="nomad"}', value: 1 }

  - name: a sidecar that stays down alerts, and a restart or another job does not
    interval: 1m
    input_series:
      - { series: 'up{datacenter="dc1", node="a", job="rejoin"}', values: 0x40 }
      - { series: 'up{datacenter="dc1", node="b", job="rejoin"}', values: 1 0 0 1x9 }
      - { series: 'up{datacenter="dc1", node="c", job="node"}', values: 0x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="RejoinSidecarDown", datacenter="dc1", node="a"}', value: 1 }

  - name: many sidecars down are one alert
    interval: 1m
    input_series:
      - { series: 'up{datacenter="dc1", node="a", job="rejoin"}', values: 0x40 }
      - { series: 'up{datacenter="dc1", node="b", job="rejoin"}', values: 0x40 }
      - { series: 'up{datacenter="dc1", node="c", job="rejoin"}', values: 0x40 }
      - { series: 'up{datacenter="dc2", node="d", job="rejoin"}', values: 0x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="RejoinFleetSidecarsDown", datacenter="dc1"}', value: 1 }
          - { labels: '{alertname="RejoinSidecarDown", datacenter="dc2", node="d"}', value: 1 }

  - name: a refused config alerts unless it is soon corrected
    interval: 1m
    input_series:
      - { series: 'rejoin_config_valid{datacenter="dc1", node="a"}', values: 0x40 }
      - { series: 'rejoin_config_valid{datacenter="dc1", node="b"}', values: 0x2 1x9 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="RejoinConfigRefused", datacenter="dc1", node="a"}', value: 1 }

  - name: a fleet that discovery drops pages until one host is back, and one that shrinks does not
    interval: 1m
    input_series:
      - { series: 'up{datacenter="dc2", node="c", job="rejoin"}', values: 1x200 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 1x4 stale _x174 1x20 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 1x4 stale }
      - { series: 'rejoin_joined{datacenter="dc2", node="c", target="nomad"}', values: 1x200 }
      - { series: 'rejoin_joined{datacenter="dc2", node="d", target="nomad"}', values: 1x4 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 179m
        exp_samples:
          - { labels: '{alertname="RejoinFleetVanished", datacenter="dc1", target="nomad"}', value: 1 }
      - expr: *firing
        eval_time: 181m
        exp_samples: []
    alert_rule_test:
      - alertname: RejoinFleetVanished
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, datacenter: dc1, target: nomad }
            exp_annotations:
              summary: Every nomad host in dc1 is missing from Prometheus
              description: There were up to 2 hosts in the last day. No other alert can fire for them. Check Consul's servers first.
              runbook_url: docs/runbook.md#rejoinfleetvanished

  - name: sidecars that stop answering page once, and still page when discovery drops them
    interval: 1m
    input_series:
      - { series: 'up{datacenter="dc1", node="a", job="rejoin"}', values: 1x4 0x14 stale }
      - { series: 'up{datacenter="dc1", node="b", job="rejoin"}', values: 1x4 0x14 stale }
      - { series: 'up{datacenter="dc1", node="c", job="rejoin"}', values: 1x4 0x14 stale }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 1x4 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="RejoinFleetSidecarsDown", datacenter="dc1"}', value: 1 }
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - { labels: '{alertname="RejoinFleetVanished", datacenter="dc1", target="nomad"}', value: 1 }

  - name: a Prometheus that never had a host pages nobody
    interval: 1m
    input_series:
      - { series: 'up{datacenter="dc1", node="a", job="node"}', values: 1x40 }
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS)
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="RejoinNoHosts", severity="warning"}', value: 1 }

  - name: stranded Consul agents page once, although their Nomad clients still heartbeat
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="consul_agent"}', values: 0x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="consul_agent"}', values: 0x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="c", target="consul_agent"}', values: 0x40 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 1x40 }
      - { series: 'rejoin_problem{datacenter="dc1", node="a", target="nomad", reason="consul_agent_stranded"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="RejoinFleetNotJoined", datacenter="dc1", target="consul_agent"}', value: 1 }
          - { labels: '{alertname="RejoinListHeld", datacenter="dc1", node="a", target="nomad"}', value: 1 }

  - name: no host is found
    interval: 1m
    input_series:
      - { series: 'up{datacenter="dc1", node="a", job="rejoin"}', values: 1x4 stale }
      - { series: 'up{datacenter="dc1", node="a", job="node"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="RejoinNoHosts"}', value: 1 }

  - name: a warning alerts by name until it clears, and a drain never does
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x50 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 1x50 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 1x50 }
      - { series: 'rejoin_joined{datacenter="dc1", node="c", target="nomad"}', values: 1x50 }
      - { series: 'rejoin_warning{datacenter="dc1", node="a", target="nomad", reason="cannot_push"}', values: 1x35 stale }
      - { series: 'rejoin_warning{datacenter="dc1", node="a", target="nomad", reason="not_schedulable"}', values: 1x50 }
      - { series: 'rejoin_warning{datacenter="dc1", node="b", target="nomad", reason="not_schedulable"}', values: 1x50 }
      - { series: 'rejoin_warning{datacenter="dc1", node="c", target="nomad", reason="not_schedulable"}', values: 1x50 }
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="RejoinHostWarning", datacenter="dc1", node="a", target="nomad"}', value: 1 }
      - expr: *firing
        eval_time: 37m
        exp_samples: []

  - name: a warning on many hosts is one alert, which hides no other warning
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x50 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 1x50 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 1x50 }
      - { series: 'rejoin_joined{datacenter="dc1", node="c", target="nomad"}', values: 1x50 }
      - { series: 'rejoin_warning{datacenter="dc1", node="a", target="nomad", reason="cannot_push"}', values: 1x50 }
      - { series: 'rejoin_warning{datacenter="dc1", node="b", target="nomad", reason="cannot_push"}', values: 1x50 }
      - { series: 'rejoin_warning{datacenter="dc1", node="c", target="nomad", reason="cannot_push"}', values: 1x50 }
      - { series: 'rejoin_warning{datacenter="dc1", node="b", target="nomad", reason="cannot_restart"}', values: 1x50 }
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="RejoinFleetWarning", datacenter="dc1", target="nomad"}', value: 1 }
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="RejoinFleetWarning", datacenter="dc1", target="nomad"}', value: 1 }
          - { labels: '{alertname="RejoinHostWarning", datacenter="dc1", node="b", target="nomad"}', value: 1 }

  - name: a certificate alerts in its last two days, until it is renewed
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x50 }
      - { series: 'rejoin_certificate_expiry_timestamp_seconds{datacenter="dc1", node="a", target="nomad", certificate="server"}', values: 173100x20 9000000x29 }
      - { series: 'rejoin_certificate_expiry_timestamp_seconds{datacenter="dc1", node="b", target="nomad", certificate="server"}', values: 173100x20 9000000x29 }
      - { series: 'rejoin_certificate_expiry_timestamp_seconds{datacenter="dc1", node="a", target="nomad", certificate="client"}', values: 9000000x50 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="RejoinCertificateExpiresSoon", datacenter="dc1", target="nomad"}', value: 1 }
      - expr: *firing
        eval_time: 22m
        exp_samples: []

  - name: a shared node ID alerts although its hosts heartbeat
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin"}', values: 1x50 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 1x50 }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 1x50 }
      - { series: 'rejoin_joined{datacenter="dc1", node="c", target="nomad"}', values: 1x50 }
      - { series: 'rejoin_problem{datacenter="dc1", node="a", target="nomad", reason="duplicate_node"}', values: 1x9 stale }
      - { series: 'rejoin_problem{datacenter="dc1", node="b", target="nomad", reason="duplicate_node"}', values: 1x9 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="RejoinClusterConflict", datacenter="dc1", target="nomad"}', value: 1 }
      - expr: *firing
        eval_time: 11m
        exp_samples: []

  - name: a host that vanishes alerts for a day, unless it had planned work
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin", datacenter="dc1", node="a"}', values: 1x1500 }
      - { series: 'up{job="rejoin", datacenter="dc1", node="b"}', values: 1x4 stale }
      - { series: 'up{job="rejoin", datacenter="dc1", node="c"}', values: 1x4 stale }
      - { series: 'rejoin_maintenance{datacenter="dc1", node="b", target="nomad"}', values: 0x4 stale }
      - { series: 'rejoin_maintenance{datacenter="dc1", node="c", target="nomad"}', values: 0x2 1 1 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="RejoinHostVanished", datacenter="dc1", node="b"}', value: 1 }
      - expr: *firing
        eval_time: 23h
        exp_samples:
          - { labels: '{alertname="RejoinHostVanished", datacenter="dc1", node="b"}', value: 1 }
      - expr: *firing
        eval_time: 25h
        exp_samples: []

  - name: planned work hides a host's alerts until it ends, and hides no other target's
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin", datacenter="dc1", node="a"}', values: 1x60 }
      - { series: 'rejoin_maintenance{datacenter="dc1", node="a", target="nomad"}', values: 1x39 0x20 }
      - { series: 'rejoin_joined{datacenter="dc1", node="a", target="nomad"}', values: 0x60 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="nomad", state="not_joined"}', values: 1x60 }
      - { series: 'rejoin_problem{datacenter="dc1", node="a", target="nomad", reason="consul_unreachable"}', values: 1x60 }
      - { series: 'rejoin_warning{datacenter="dc1", node="a", target="nomad", reason="cannot_push"}', values: 1x60 }
      - { series: 'rejoin_maintenance{datacenter="dc1", node="a", target="swarm"}', values: 0x60 }
      - { series: 'rejoin_state{datacenter="dc1", node="a", target="swarm", state="not_joined"}', values: 0x29 1x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 34m
        exp_samples: []
      - expr: *firing
        eval_time: 39m
        exp_samples:
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="a", target="swarm"}', value: 1 }
      - expr: *firing
        eval_time: 46m
        exp_samples:
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="a", target="swarm"}', value: 1 }
          - { labels: '{alertname="RejoinHostNotJoined", datacenter="dc1", node="a", target="nomad"}', value: 1 }

  - name: planned work raises nothing for a day, whether the host is on or off
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin", datacenter="dc1", node="a"}', values: 1x1500 }
      - { series: 'rejoin_maintenance{datacenter="dc1", node="a", target="nomad"}', values: 1x1500 }
      - { series: 'up{job="rejoin", datacenter="dc1", node="b"}', values: 1x4 0x1500 }
      - { series: 'rejoin_maintenance{datacenter="dc1", node="b", target="nomad"}', values: 1x4 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples: []
      - expr: *firing
        eval_time: 23h
        exp_samples: []
      - expr: *firing
        eval_time: 24h15m
        exp_samples:
          - { labels: '{alertname="RejoinMaintenanceOverdue", datacenter="dc1", node="a"}', value: 1 }
          - { labels: '{alertname="RejoinSidecarDown", datacenter="dc1", node="b"}', value: 1 }

  - name: a whole fleet may be off during a pause, and is missed when that ends
    interval: 1m
    input_series:
      - { series: 'up{job="rejoin", datacenter="dc1", node="a"}', values: 1x60 }
      - { series: 'up{job="rejoin", datacenter="dc1", node="b"}', values: 1x4 stale }
      - { series: 'rejoin_joined{datacenter="dc1", node="b", target="nomad"}', values: 1x4 stale }
      - { series: 'rejoin_maintenance{datacenter="dc1", node="b", target="nomad"}', values: 1x4 stale }
      - { series: 'rejoin_maintenance_end_timestamp_seconds{datacenter="dc1", node="b", target="nomad"}', values: 1800x4 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 34m
        exp_samples: []
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="RejoinFleetVanished", datacenter="dc1", target="nomad"}', value: 1 }

---
# A reload would take neither a new token nor a new `listen`.
- name: Restart rejoin
  ansible.builtin.systemd:
    name: rejoin
    state: restarted

- name: Restart Nomad
  ansible.builtin.systemd:
    name: nomad
    state: restarted
  when: rejoin_restart_nomad | bool

# Unlike `consul reload`, this needs no token.
- name: Reload Consul
  ansible.builtin.systemd:
    name: "{{ rejoin_consul_unit }}"
    state: reloaded

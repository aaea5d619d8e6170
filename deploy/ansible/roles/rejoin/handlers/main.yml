---
# A reload would not take a new `listen`.
- name: Restart rejoin
  ansible.builtin.systemd:
    name: rejoin
    state: restarted

- name: Restart Nomad
  ansible.builtin.systemd:
    name: nomad
    state: restarted
  when: rejoin_restart_nomad | bool

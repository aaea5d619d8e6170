---
- name: Write the config
  ansible.builtin.copy:
    content: "{{ rejoin_config | string }}"
    dest: /etc/rejoin/rejoin.toml
    owner: root
    group: root
    mode: "0644"
    # A relative path starts at the config's folder, so the new config is checked from there.
    validate: >-
      sh -c 'trap "rm -f $1" EXIT; cp "$0" "$1" && rejoin validate --config "$1"'
      %s /etc/rejoin/rejoin.toml.new
  notify: Restart rejoin

- name: Write the tokens
  ansible.builtin.copy:
    content: "{{ lookup('ansible.builtin.vars', 'rejoin_' ~ item) }}\n"
    dest: /etc/rejoin/{{ item | replace('_', '-') }}
    owner: root
    group: root
    mode: "0600"
  loop: [consul_token, nomad_token, consul_agent_token]
  when: lookup('ansible.builtin.vars', 'rejoin_' ~ item) is truthy
  no_log: true
  diff: false

- name: Let a new installation start
  ansible.builtin.file:
    path: "{{ rejoin_hold_dir }}/ansible-hold.conf"
    state: absent
  register: rejoin_hold
  notify: Restart Nomad

- name: Enable and start rejoin
  ansible.builtin.systemd:
    name: rejoin
    enabled: true
    state: started
    daemon_reload: "{{ rejoin_hold is changed }}"

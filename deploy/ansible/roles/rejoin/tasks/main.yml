---
- name: Check that a package is named
  ansible.builtin.assert:
    that: rejoin_package_format in ['.deb', '.rpm']
    fail_msg: Set rejoin_package to the path or URL of a .deb or an .rpm.
    quiet: true

# YAML reads an unquoted 0123 as the number 83.
- name: Check that the tokens are text
  ansible.builtin.assert:
    that: lookup('ansible.builtin.vars', item) is not number
    fail_msg: Put the value of {{ item }} in quotes.
    quiet: true
  loop:
    - rejoin_consul_token
    - rejoin_nomad_token
    - rejoin_consul_agent_token

- name: Install the package
  ansible.builtin.import_tasks: install.yml

# In check mode, a new host still has no program to validate the config and no unit to start.
- name: Configure and start rejoin
  ansible.builtin.import_tasks: configure.yml
  when: rejoin_program.stat.exists or not ansible_check_mode

- name: Restart what has changed
  ansible.builtin.meta: flush_handlers

- name: Wait until the host has joined
  ansible.builtin.command:
    argv: [rejoin, wait, --timeout, "{{ rejoin_wait_timeout }}"]
  changed_when: false

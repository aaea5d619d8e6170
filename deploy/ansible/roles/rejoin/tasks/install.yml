---
- name: Look for an earlier installation
  ansible.builtin.stat:
    path: /usr/bin/rejoin
    get_checksum: false
  register: rejoin_program

# The package starts rejoin on its own config, which would act on a host that should only observe.
- name: Keep a new installation stopped until it has its config
  ansible.builtin.copy:
    dest: "{{ rejoin_hold_dir }}/"
    src: ansible-hold.conf
    mode: "0644"
    directory_mode: "0755"
  when: not rejoin_program.stat.exists

- name: Make a folder for the package
  ansible.builtin.file:
    path: "{{ rejoin_package_copy | dirname }}"
    state: directory
    mode: "0755"
  register: rejoin_folder

- name: Download the package
  ansible.builtin.get_url:
    url: "{{ rejoin_package }}"
    dest: "{{ rejoin_package_copy }}"
    checksum: "{{ rejoin_package_checksum }}"
    # Otherwise the file's date decides, and the URL of an older release would be ignored.
    force: "{{ rejoin_package_checksum is falsy }}"
    mode: "0644"
  when:
    - rejoin_package_is_url
    - not (ansible_check_mode and rejoin_folder is changed)
  register: rejoin_download

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ rejoin_package }}"
    dest: "{{ rejoin_package_copy }}"
    mode: "0644"
  when: not rejoin_package_is_url
  diff: false
  register: rejoin_upload

- name: Run the package manager
  # In check mode, a new package is not on the host.
  when: not ansible_check_mode or [rejoin_folder, rejoin_download, rejoin_upload] | select("changed") | list == []
  block:
    - name: Install the .deb
      ansible.builtin.apt:
        deb: "{{ rejoin_package_copy }}"
        allow_downgrade: true
      when: rejoin_package_format == '.deb'

    - name: Install the .rpm
      ansible.builtin.package:
        name: "{{ rejoin_package_copy }}"
        state: present
        allow_downgrade: true
        # The packages are not signed.
        disable_gpg_check: true
      when: rejoin_package_format == '.rpm'

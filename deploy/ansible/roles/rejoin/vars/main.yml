---
rejoin_package_is_url: "{{ '://' in rejoin_package }}"
rejoin_package_format: "{{ rejoin_package | urlsplit('path') | splitext | last }}"
rejoin_package_copy: /var/cache/rejoin/rejoin{{ rejoin_package_format }}
rejoin_hold_dir: /run/systemd/system/rejoin.service.d

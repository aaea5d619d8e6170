# scripts/package defines the macros that start with rejoin_, and supplies the files.

# The files are final, and may be for another processor.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# The rpm of RHEL 7 and Amazon Linux 2 cannot read newer formats.
%global _binary_payload w6.gzdio
%global _rpmformat 4

Name: rejoin
Version: %{rejoin_version}
Release: %{rejoin_release}
Summary: %{rejoin_summary}
License: MIT OR Apache-2.0
AutoReqProv: no
Requires: glibc >= %{rejoin_glibc}

%description
%{rejoin_description}

%install
cp -a '%{rejoin_root}/.' '%{buildroot}'

%files -f %{rejoin_list}

# In these scripts, $1 is the number of versions that are installed after this step.
%post
if [ "$1" = 1 ]; then
  systemctl --no-reload --quiet enable rejoin.service || true
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  if [ "$1" = 1 ]; then
    systemctl start rejoin.service || true
  else
    systemctl try-restart rejoin.service || true
  fi
fi

%preun
if [ "$1" = 0 ]; then
  systemctl --no-reload --quiet disable rejoin.service || true
  if [ -d /run/systemd/system ]; then
    systemctl stop rejoin.service || true
    rejoin deregister || true
  fi
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi

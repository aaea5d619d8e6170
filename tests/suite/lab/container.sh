#!/usr/bin/env bash
# Becomes the systemd of a container, on a copy of ROOT that lives in memory. It must start as PID 1
# of new namespaces, in the lab's folder, which the container sees as /lab.
#
# Usage: container.sh ROOT [PROGRAM...]
set -euo pipefail
[ $$ = 1 ] || exit 2

mkdir container
mount -t tmpfs container container
mkdir container/{changes,work,root}
mount -t overlay overlay \
  -o "lowerdir=$1,upperdir=$PWD/container/changes,workdir=$PWD/container/work" container/root
shift
lab=$PWD
cd container/root

mkdir lab
mount --bind "$lab" lab
for program in "$@"; do
  touch "usr/local/bin/$program"
  mount --bind -o ro "$(command -v "$program")" "usr/local/bin/$program"
done

# The kernel is the host's, so its settings are read-only and its devices are absent.
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev/
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

# Only the journal, D-Bus and sshd start. The other units would set up hardware or update packages.
rm -r {etc,lib}/systemd/system/*.wants
mkdir etc/systemd/system/multi-user.target.wants
ln -s /lib/systemd/system/{systemd-journald.service,dbus.service,ssh.service} \
  etc/systemd/system/multi-user.target.wants/
rm -f etc/resolv.conf etc/apt/sources.list
echo host >etc/hostname
echo 127.0.0.1 localhost host >etc/hosts
printf '%s\n' 'UsePAM no' 'ListenAddress 127.0.0.1' >etc/ssh/sshd_config.d/lab.conf
echo 'admin ALL=(ALL) NOPASSWD: ALL' >etc/sudoers.d/admin
chroot . useradd --create-home --shell /bin/bash --password '*' admin
install -D -m 644 lab/ssh-key.pub home/admin/.ssh/authorized_keys

pivot_root . mnt
PATH=/usr/sbin:/usr/bin
hash -r
umount --lazy /mnt
# systemd needs this to pass credentials. Nothing is shared with the host any more.
mount --make-rshared /
exec env -i container=lab setpriv \
  --bounding-set=-sys_module,-sys_time,-sys_boot,-sys_rawio,-syslog,-audit_control,-audit_read \
  /lib/systemd/systemd --unit=multi-user.target

#!/bin/sh
# The guest's first process. It has the job started, by systemd or without it.
set -eu
export PATH=/usr/local/bin:/usr/sbin:/usr/bin

mount_once() {
  mkdir -p "$2"
  mountpoint -q "$2" || mount -t "$1" -o "${3:-defaults}" "$1" "$2"
}

if [ "$(cat /guest/layout)" != v2-bare ]; then
  cat >/etc/systemd/system/job.service <<END
[Unit]
Wants=dbus.service systemd-logind.service systemd-user-sessions.service
After=dbus.service systemd-logind.service systemd-user-sessions.service
[Service]
ExecStart=/guest/job.sh
OOMPolicy=continue
TasksMax=infinity
END
  # An empty file masks a unit. These would double the time that booting takes.
  set -- apparmor.service dev-hugepages.mount dev-mqueue.mount kmod-static-nodes.service ldconfig.service \
    modprobe@.service sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount \
    sys-kernel-tracing.mount systemd-firstboot.service systemd-journal-catalog-update.service \
    systemd-journal-flush.service systemd-modules-load.service systemd-random-seed.service \
    systemd-sysusers.service systemd-tmpfiles-setup-dev.service systemd-update-utmp.service timers.target \
    lxc.service lxc-monitord.service lxc-net.service
  for unit; do : >"/etc/systemd/system/$unit"; done
  exec /sbin/init --unit=job.service
fi

mount_once proc /proc
mount_once sysfs /sys
mount_once securityfs /sys/kernel/security
mount_once cgroup2 /sys/fs/cgroup
mount_once tmpfs /run mode=755
mount_once devtmpfs /dev
mount_once devpts /dev/pts ptmxmode=666,gid=5
mount_once tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up
# While it waits for the job, this shell reaps orphans.
/guest/job.sh

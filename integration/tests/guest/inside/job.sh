#!/bin/bash
# Runs the command as its account, sends the host its output and status, and turns the guest off.
set -u -o pipefail

run() (
  set -e
  umask 022
  layout=$(cat /guest/layout)
  case $layout:$(stat -fc %T /sys/fs/cgroup):$(grep -c cgroup2 /proc/mounts) in
  v2:cgroup2fs:1 | v2-bare:cgroup2fs:1 | hybrid:tmpfs:1 | v1:tmpfs:0) ;;
  *) echo "guest: this release's systemd and kernel do not give the layout $layout" && exit 1 ;;
  esac
  variables=("AIO_GUEST=$layout" AIO_BIN_DIR=/usr/local/bin PATH=/usr/local/bin:/usr/sbin:/usr/bin)
  if [ "$(cat /guest/account)" = root ]; then
    cd /root
    env -i HOME=/root USER=root "${variables[@]}" bash /guest/command
  else
    # A login through PAM, so that logind starts a session and the user's own systemd.
    [ "$layout" = v2-bare ] || session='systemctl --user --quiet is-active default.target &&'
    runuser --login user --command "${session-} ${variables[*]} bash /guest/command"
  fi
)

exec </dev/null 3>/dev/ttyS1 4>/dev/ttyS2
stty -opost <&3
run 3>&- 4>&- >/dev/ttyS1 2>&1
echo $? >&4
# Setting a terminal's mode waits until all of its output has been sent.
stty -opost <&3
stty -opost <&4
echo o >/proc/sysrq-trigger
sleep infinity

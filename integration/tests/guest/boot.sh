#!/usr/bin/env bash
# Boots the guest once, runs a shell command in it, and exits with that command's status.
# Usage: boot.sh GUEST_FOLDER FILES.tar LAYOUT ACCOUNT COMMAND
# GUEST_NIC is a value for QEMU's -nic. Only a caller in an empty network namespace may set it.
set -euo pipefail
guest=$1 files=$2 layout=${3%-new} account=$4 command=$5
kernel=${3#"$layout"}
limit=${GUEST_TIMEOUT:-900}

case $layout in
v2 | v2-bare) arguments= ;;
hybrid) arguments='systemd.unified_cgroup_hierarchy=0' ;;
v1) arguments='systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1' ;;
*) echo "guest: the layout \"$layout\" is not v2, v2-bare, hybrid or v1, with or without -new" >&2 && exit 2 ;;
esac
case $account in
root | user) ;;
*) echo "guest: the account \"$account\" is not root or user" >&2 && exit 2 ;;
esac

scratch=$(mktemp -d "$guest/boot.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/guest"
echo "$layout" >"$scratch/guest/layout"
echo "$account" >"$scratch/guest/account"
printf '%s\n' "$command" >"$scratch/guest/command"
cp "$files" "$scratch/files.tar"
tar -rf "$scratch/files.tar" -C "$scratch" --owner=0 --group=0 --mode=go+rX guest
console=$guest/console-$layout$kernel-$account.log

# Emulation, since /dev/kvm can be present and unusable in a virtual machine. The three serial ports carry
# the console, the command's output and its status. Writes to the disks are thrown away.
# Without random addresses QEMU reuses its translations, and the tests take a third of the time.
ended=0
TMPDIR=$scratch timeout --foreground --kill-after 10 "$limit" qemu-system-x86_64 \
  -accel tcg -nodefaults -nic "${GUEST_NIC:-none}" -display none -no-reboot -m "${GUEST_MEMORY:-1536}" -smp "${GUEST_CPUS:-1}" \
  -kernel "$guest/kernel$kernel" -initrd "$guest/initramfs$kernel" -device virtio-rng-pci -snapshot \
  -append "root=/dev/vda rw init=/init console=ttyS0 quiet panic=-1 oops=panic mitigations=off \
    cryptomgr.notests norandmaps init_on_alloc=0 $arguments ${GUEST_KERNEL_ARGUMENTS-}" \
  -drive "if=virtio,format=raw,file=${guest//,/,,}/disk" -drive "if=virtio,format=raw,file=${scratch//,/,,}/files.tar" \
  -serial "file:$console" -serial stdio -serial "file:$scratch/status" </dev/null || ended=$?

status=$(tr -dc 0-9 <"$scratch/status") || true
if [ "$ended" = 0 ] && [ -n "$status" ]; then exit "$status"; fi
tail -n 20 "$console" >&2 || true
case $ended in
0) echo "guest: it stopped before the command ended; its console is in $console" >&2 ;;
124 | 137) echo "guest: it did not finish in GUEST_TIMEOUT=$limit seconds; its console is in $console" >&2 ;;
*) echo "guest: QEMU failed with status $ended" >&2 ;;
esac
exit 1

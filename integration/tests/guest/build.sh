#!/usr/bin/env bash
# Builds the guest's disk, kernels and initramfs files, unless those in FOLDER come from the same inputs.
# Usage: build.sh FOLDER
set -euo pipefail
here=$(dirname "$(realpath "$0")")
out=$(realpath -m "$1")

# The machine's own release, so that the test executables find the C library that they were linked with.
debian=$here/../../debian.sh
sources=$("$debian" sources)
packages=$(sed 's/#.*//' "$here/packages" | xargs)
inputs=$(cat "$0" "$debian" - <<<"$sources $packages" | sha256sum)

install_packages() {
  local names
  read -ra names <<<"$packages"
  # A pattern must have a flag to itself.
  INITRD=No "$debian" tree "$root" "${names[@]/#/--include=}" \
    --dpkgopt 'path-exclude=/usr/share/doc/*' --dpkgopt 'path-exclude=/usr/share/locale/*'
}

configure() {
  # This also gives the user subordinate ids.
  chroot "$root" useradd --create-home --uid 1000 --shell /bin/bash user
  echo guest >"$root/etc/hostname"
  echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
  : >"$root/etc/resolv.conf"
  # Everything else comes on the second disk, so that changing it takes no rebuild.
  printf '#!/bin/sh -e\ntar -xf /dev/vdb -C / --no-overwrite-dir\nexec /guest/init.sh\n' >"$root/init"
  chmod 755 "$root/init"
}

# Usage: take_kernel VERSION SUFFIX
take_kernel() {
  # The initramfs cannot load compressed modules.
  chroot "$root" find "/lib/modules/$1" -name 'virtio*.ko.xz' -exec busybox unxz {} +
  chroot "$root" depmod "$1"
  chroot "$root" mktirfs -o /initramfs -m no -M no --include-modules=virtio_pci,virtio_blk,ext4 "$1"
  mv "$root/initramfs" "$out/initramfs$2"
  cp "$root/boot/vmlinuz-$1" "$out/kernel$2"
}

pack() {
  local versions
  mapfile -t versions < <(ls -v "$root/lib/modules")
  take_kernel "${versions[0]}" ''
  take_kernel "${versions[-1]}" -new
  rm "$root"/boot/vmlinuz-*
  rm -f "$out/disk"
  mke2fs -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -d "$root" "$out/disk" 8G
}

if [ "${2-}" = --in-namespaces ]; then
  # The tree vanishes with the namespace however the build ends, and with it the files of other owners.
  mount -t tmpfs -o mode=755 tree "$out/tree"
  root=$out/tree/root
  export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
  umask 022
  install_packages
  configure
  pack
  exit
fi

mkdir -p "$out/tree"
exec 9>"$out/lock"
flock 9
if [ "$(cat "$out/inputs" 2>/dev/null)" = "$inputs" ]; then exit; fi
rm -f "$out/inputs"
echo "Building the guest in $out" >&2
namespaces=(--mount --pid --kill-child --mount-proc)
[ "$(id -u)" = 0 ] || namespaces+=(--map-auto --map-root-user)
if ! unshare "${namespaces[@]}" "$0" "$out" --in-namespaces >"$out/build.log" 2>&1; then
  tail -n 30 "$out/build.log" >&2
  echo "guest: the build failed; all of its output is in $out/build.log" >&2
  exit 1
fi
echo "$inputs" >"$out/inputs"

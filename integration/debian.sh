#!/usr/bin/env bash
# Makes a root filesystem of this machine's own Debian release, from the sources in its apt configuration.
# Usage: debian.sh sources | tree FOLDER [MMDEBSTRAP_FLAG]... | archive FILE.tar.gz
set -euo pipefail

release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)

sources() {
  # shellcheck disable=SC2016 # apt fills these in.
  apt-get indextargets --format '$(CODENAME) deb $(REPO_URI) $(RELEASE) main' \
    'Identifier: Packages' 'Origin: Debian' 'Component: main' | sed -n "s/^$release\(-[a-z]*\)\? //p" | sort -u | grep . ||
    { echo "apt knows no source of Debian $release; run \"apt-get update\"" >&2 && return 1; }
}

# It mounts, so the caller gives it a mount namespace of its own.
tree() {
  # mmdebstrap does not read the machine's apt settings, and these decide whether a source can be used.
  local setting list options=()
  while read -r setting; do
    options+=(--aptopt "$setting")
  done < <(apt-config dump | grep -Ei '^Acquire::(https?::|Check-)')
  list=$(sources)
  env -u TMPDIR PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C mmdebstrap --mode=root --variant=apt "${options[@]}" \
    "${@:2}" "$release" "$1" - <<<"$list"
  # A proxy's address may hold a password.
  rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap"
}

# The tests and the benchmark that need the archive skip themselves without it.
archive() {
  local namespaces=(--mount --pid --kill-child --mount-proc)
  [ "$(id -u)" = 0 ] || namespaces+=(--map-auto --map-root-user)
  [ ! -f "$1" ] || return 0
  if ! grep -qx ID=debian /etc/os-release || ! unshare "${namespaces[@]}" true 2>/dev/null; then
    echo "No Debian root is made: that takes Debian, and root or subordinate ids" >&2
    return
  fi
  echo "Making a Debian root in $1" >&2
  mkdir -p "$1.tree"
  unshare "${namespaces[@]}" "$0" pack "$1" >"$1.log" 2>&1 || { tail -n 30 "$1.log" >&2 && return 1; }
  rm -d "$1.tree" "$1.log"
  mv "$1.new" "$1"
}

pack() {
  # The tree vanishes with the namespace however this ends, and with it the files of other owners.
  mount -t tmpfs -o mode=755 tree "$1.tree"
  umask 022
  tree "$1.tree/root"
  tar -C "$1.tree/root" --numeric-owner --xattrs -czf "$1.new" .
}

case ${1-} in
sources | tree | archive | pack) "$@" ;;
*)
  sed -n 's/^# Usage/Usage/p' "$0" >&2
  exit 2
  ;;
esac

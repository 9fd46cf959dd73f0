#!/bin/sh
# Copies the tree beside this script into a prefix, or removes an installation. DESTDIR goes before the prefix.
# Usage: install.sh [--remove] [PREFIX]    The default is ~/.local, or for root /usr/local.
set -eu
umask 022

action=copy
if [ "${1-}" = --remove ]; then action=remove && shift; fi
case $#:${1-} in
0: | 1:[!-]*) ;;
*) sed -n 's/^# Usage/Usage/p' "$0" >&2 && exit 2 ;;
esac
if [ "$(id -u)" = 0 ]; then prefix=${1:-/usr/local}; else prefix=${1:-$HOME/.local}; fi
target=$(realpath -m "${DESTDIR-}$prefix")
source=$(dirname "$(realpath "$0")")
list=share/aio-sandbox/files

fail() {
  echo "install.sh: $1" >&2
  exit 1
}

# Takes the names on standard input. Folders that other software shares stay.
delete() {
  (cd "$target" && tr '\n' '\0' | xargs -0 rm -f --)
  for own in "$target/share/aio-sandbox" "$target/share/doc/aio-sandbox"; do
    [ ! -d "$own" ] || find "$own" -type d -empty -delete
  done
}

copy() {
  [ -f "$source/$list" ] || fail "$source is not an unpacked release; in a checkout, run \"make install\""
  [ "$source" != "$target" ] || fail "$target is the unpacked release itself, which works where it is"
  { mkdir -p "$target" && [ -w "$target" ]; } || fail "cannot write to $target; use sudo, or name another prefix"
  if [ -f "$target/$list" ]; then grep -vxFf "$source/$list" "$target/$list" | delete; fi
  # The list comes first, so that an interrupted installation can be removed. A running program's file cannot be
  # written, but it can be replaced.
  (cd "$source" && tr '\n' '\0' <"$list" |
    xargs -0 cp --parents --remove-destination --no-preserve=mode -t "$target" --)
  (cd "$target" && grep -e '^bin/' -e '\.sh$' "$list" | tr '\n' '\0' | xargs -0 chmod 755 --)
  echo "Installed AIO Sandbox in $target"
  [ -z "${DESTDIR-}" ] || return 0
  if [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ]; then
    "$target/share/aio-sandbox/apparmor.sh" allow
  fi
  [ "$(realpath -m "$(command -v aio-run)" 2>/dev/null)" = "$(realpath "$target/bin/aio-run")" ] ||
    echo "To use it, put $target/bin first on PATH"
}

remove() {
  if [ ! -f "$target/$list" ]; then
    # The programs may have been copied there alone.
    [ -e "$target/bin/aio-run" ] || fail "AIO Sandbox is not installed in $target"
    printf 'bin/aio-%s\n' run backend wasm runtime image pkg mcp | delete
    return
  fi
  [ -n "${DESTDIR-}" ] || [ ! -x "$target/share/aio-sandbox/apparmor.sh" ] || "$target/share/aio-sandbox/apparmor.sh" revoke
  tac "$target/$list" | delete
  echo "Removed AIO Sandbox from $target"
}

if [ $action = copy ]; then copy; else remove; fi

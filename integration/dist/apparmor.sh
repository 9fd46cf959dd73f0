#!/bin/sh
# Allows user namespaces for the programs that are installed with this script, or withdraws that.
# Usage: apparmor.sh allow | revoke | print
set -eu
PATH=$PATH:/usr/sbin:/sbin

here=$(dirname "$(realpath "$0")")
# dpkg sets DPKG_ROOT when it installs into another system, whose profiles are not for this kernel.
root=${DPKG_ROOT:+$(realpath "$DPKG_ROOT")}
bin=$(realpath -m "$here/../../bin")
bin=${bin#"$root"}
name=aio-sandbox
[ "$bin" = /usr/bin ] || name=$name-$(printf %s "$bin" | cksum | cut -d' ' -f1)
folder=$root/etc/apparmor.d

as_root() {
  if [ "$(id -u)" = 0 ] || [ -w "$folder" ]; then "$@"; else sudo "$@"; fi
}

print() {
  # Quoted once for AppArmor's patterns, and once for sed's replacement.
  pattern=$(printf %s "$bin" | sed -e 's/[][\\*?{}^"@]/\\&/g' -e 's/[\\&|]/\\&/g')
  sed "s|^profile aio-sandbox \"/usr/bin|profile $name \"$pattern|" "$here/aio-sandbox.apparmor"
}

is_understood() {
  command -v apparmor_parser >/dev/null && [ -d "$folder" ] &&
    print | apparmor_parser --skip-kernel-load --skip-cache --quiet --base "$folder" 2>/dev/null
}

can_load() {
  [ -z "$root" ] && command -v apparmor_parser >/dev/null && aa-enabled --quiet 2>/dev/null
}

revoke() {
  [ -e "$folder/$name" ] || return 0
  # It may never have been loaded.
  if can_load; then as_root apparmor_parser --remove "$folder/$name" || true; fi
  as_root rm "$folder/$name"
}

allow() {
  # A profile that the parser refuses would make AppArmor's service fail at each boot.
  if ! is_understood; then
    [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" != 1 ] ||
      echo "apparmor.sh: apparmor_parser is missing or refuses the profile, so only root can make sandboxes" >&2
    revoke
    return
  fi
  if ! print | cmp -s - "$folder/$name"; then
    echo "Allowing user namespaces for the programs in $bin, in $folder/$name" >&2
    print | as_root tee "$folder/$name" >/dev/null
    as_root chmod 644 "$folder/$name"
  fi
  if can_load; then as_root apparmor_parser --replace --skip-cache "$folder/$name"; fi
}

case ${1-} in
allow) allow ;;
revoke) revoke ;;
print) print ;;
*)
  sed -n 's/^# Usage/Usage/p' "$0" >&2
  exit 2
  ;;
esac

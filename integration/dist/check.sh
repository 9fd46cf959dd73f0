#!/usr/bin/env bash
# Installs a release into a new scratch folder, does the product's main job with it, and removes it.
# Usage: check.sh SCRATCH tarball FILE | SCRATCH deb FILE | SCRATCH programs FOLDER
set -eEuo pipefail
trap 'echo "check.sh: line $LINENO failed: $BASH_COMMAND" >&2' ERR

given=$(realpath "$3")
mkdir "$1"
cd "$1"
scratch=$(pwd -P)
mkdir home links project
# Only links are on PATH, so the programs must find each other from where they really are.
export HOME=$scratch/home AIO_HOME=$scratch/state PATH=$scratch/links:/usr/sbin:/usr/bin:/sbin:/bin
export DOCKER_HOST=unix://$scratch/docker.sock LC_ALL=C
programs=(aio-{run,backend,wasm,runtime,image,pkg,mcp})

# Usage: gives PATTERN COMMAND...
gives() {
  local printed
  printed=$("${@:2}")
  [[ $printed =~ $1 ]] || { printf 'check.sh: %s printed, in place of /%s/:\n%s\n' "${*:2}" "$1" "$printed" >&2 && false; }
}

are_static() {
  local name
  for name in "${programs[@]}"; do
    gives "^$name (version )?[0-9]+\.[0-9]+\.[0-9]+" "$1/$name" --version
    gives "Usage: $name .*--completions" "$1/$name" --help
    gives '^0$' awk '/INTERP|NEEDED/ { n++ } END { print NR ? n + 0 : "nothing" }' <(readelf -ld "$1/$name")
  done
}

# The input stays open until the answer has come.
call_tool() {
  local line
  coproc aio-mcp serve
  local server=$COPROC_PID input=${COPROC[1]} answers
  exec {answers}<&"${COPROC[0]}"
  jq -nc --arg name "$1" --argjson arguments "$2" '{jsonrpc: "2.0"} + (
    {id: 1, method: "initialize",
      params: {protocolVersion: "2025-06-18", capabilities: {}, clientInfo: {name: "check", version: "1"}}},
    {method: "notifications/initialized"},
    {id: 2, method: "tools/call", params: {name: $name, arguments: $arguments}})' >&"$input"
  while read -r line <&"$answers" && ! jq -e 'select(.id == 2).result' <<<"$line"; do :; done
  exec {input}>&-
  wait "$server"
}

main_job() {
  are_static "$1"
  ln -sf "$1"/aio-{run,image,pkg,mcp} links
  cd project
  aio-run -- sh -c 'echo reviewed > new'
  test ! -e new
  aio-run apply
  gives '^reviewed$' cat new

  install -D "$(command -v busybox)" ../image/bin/busybox
  for name in sh cat; do ln -s busybox "../image/bin/$name"; done
  aio-image import ../image only-busybox
  aio-pkg build --from host jq
  gives '^42$' aio-run --image only-busybox -- sh -c '! command -v jq && aio-pkg install jq >&2 && jq -n 6*7'

  # shellcheck disable=SC2016
  gives '"stdout": "1 reviewed' call_tool shell_execute '{"command": "echo $AIO_SANDBOX $(cat new)"}'

  gives '^reviewed$' aio-run --backend oci:aio-runtime -- cat new
  # A module whose _start does nothing.
  printf '\0asm\1\0\0\0\1\4\1\140\0\0\3\2\1\0\7\12\1\6_start\0\0\12\4\1\2\0\13' >empty.wasm
  aio-run --backend wasm -- ./empty.wasm
  cd ..
}

# Usage: completed PREFIX WORD...   Prints what bash offers for the last word.
completed() (
  COMP_WORDS=("${@:2}") COMP_CWORD=$(($# - 2))
  set +eu
  trap - ERR
  # shellcheck source=/dev/null
  . "$1/share/bash-completion/completions/$2"
  [[ $(complete -p "$2") =~ -F\ ([^ ]+) ]] && "${BASH_REMATCH[1]}" "$2" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
  echo "${COMPREPLY[*]}"
)

is_documented() {
  local name
  for name in "${programs[@]}"; do test -n "$(man -M "$1/share/man" -w "$name")"; done
  gives 'SYNOPSIS.*--workspace.*EXIT STATUS.*125.*ENVIRONMENT.*AIO_HOME.*FILES' man -M "$1/share/man" aio-run
  gives 'aio-pkg repo add .*--key' man -M "$1/share/man" aio-pkg-repo-add
  gives '^doctor$' completed "$1" aio-run doc
  gives '^--stat$' completed "$1" aio-run diff --st
  gives '^review read$' completed "$1" aio-run --workspace re
  gives '^approve$' completed "$1" aio-mcp catalog app
  gives '^$' completed "$1" aio-run superv
  test -s "$1/share/fish/vendor_completions.d/aio-run.fish"
  gives '^#compdef aio-run' cat "$1"/share/zsh/*/_aio-run
  test -s "$1/share/doc/aio-sandbox/docs/install.md"
  for name in '^glibc 2' '^libseccomp 2' '^ring .*LICENSE-BoringSSL' '^zstd-sys .*zstd/LICENSE' 'LESSER GENERAL'; do
    grep -q "$name" "$1/share/doc/aio-sandbox/THIRD-PARTY-NOTICES"
  done
}

tarball() {
  local unpacked="$scratch/any where" prefix="$scratch/the prefix"
  mkdir "$unpacked"
  tar -xf "$given" -C "$unpacked" --strip-components=1
  gives "\"$unpacked/bin/aio-\{run," "$unpacked/share/aio-sandbox/apparmor.sh" print
  # With DESTDIR, it leaves this machine's AppArmor alone.
  export DESTDIR=$scratch
  "$unpacked/install.sh" "/the prefix"
  # An upgrade drops what only the earlier release had.
  touch "$prefix/bin/"{aio-earlier,foreign}
  echo bin/aio-earlier >>"$prefix/share/aio-sandbox/files"
  "$unpacked/install.sh" "/the prefix"
  test ! -e "$prefix/bin/aio-earlier"
  diff -r -x foreign "$unpacked/bin" "$prefix/bin"
  rm -r "$unpacked"
  main_job "$prefix/bin"
  is_documented "$prefix"
  "$prefix/share/aio-sandbox/install.sh" --remove "/the prefix"
  gives '^bin/foreign$' find "$prefix" '(' -type f -o -name 'aio*' ')' -printf '%P\n'
}

# Usage: gets_the_profile_only_where_it_parses ROOT   true and false stand in for AppArmor 4's and 3's parsers.
gets_the_profile_only_where_it_parses() {
  mkdir -p "$1/etc/apparmor.d"
  ln -sf /bin/false links/apparmor_parser
  DPKG_ROOT=$1 "$1/var/lib/dpkg/info/aio-sandbox.postinst" triggered
  gives '^$' ls "$1/etc/apparmor.d"
  ln -sf /bin/true links/apparmor_parser
  DPKG_ROOT=$1 "$1/var/lib/dpkg/info/aio-sandbox.postinst" triggered
  gives 'profile aio-sandbox "/usr/bin/aio-\{run,.*userns,' cat "$1/etc/apparmor.d/aio-sandbox"
}

deb() {
  local root=$scratch/root
  # A small container's settings may leave out the manuals.
  local dpkg=(dpkg --root="$root" --log="$scratch/dpkg.log" "--force-not-root,script-chrootless" --path-include='*')
  mkdir -p "$root"/var/lib/dpkg/{info,updates}
  touch "$root/var/lib/dpkg/status"
  "${dpkg[@]}" --install "$given"
  gets_the_profile_only_where_it_parses "$root"
  main_job "$root/usr/bin"
  is_documented "$root/usr"
  "${dpkg[@]}" --remove aio-sandbox
  rmdir "$root/etc/apparmor.d" "$root/etc"
  gives '^var$' ls "$root"
}

case $2 in
tarball) tarball ;;
deb) deb ;;
programs) main_job "$given" ;;
*) sed -n 's/^# Usage/Usage/p' "$0" >&2 && exit 2 ;;
esac
echo "It works: $given"

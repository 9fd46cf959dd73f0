#!/usr/bin/env bash
# Runs tests, or a command, on Debian's kernel under QEMU. See docs/testing.md.
# Usage: run.sh lane | tests LAYOUT ACCOUNT SUITE[:FILTER]... [-WORD]... | command LAYOUT ACCOUNT COMMAND
set -euo pipefail
here=$(dirname "$(realpath "$0")")
programs=$(realpath "${AIO_BIN_DIR:?must name the folder of the built programs}")
guest=$(realpath -m "$programs/../guest")
cd "$here/../../.."

# Prints why this machine cannot have a guest, if it cannot.
obstacle() {
  if ! grep -qsx ID=debian /etc/os-release; then
    echo "its packages come from the machine's apt sources, and this is not Debian"
  elif [ "$(dpkg --print-architecture)" != amd64 ]; then
    echo "it is an x86_64 machine, and the programs are built for $(uname -m)"
  elif [ "$(id -u)" != 0 ] && ! unshare --map-auto --map-root-user true; then
    echo "building it takes root, or user namespaces and a range in /etc/subuid and /etc/subgid"
  fi
}

# Prints each boot of the lane on one line.
lane() {
  sed -e 's/#.*//' "$here/lane" | tr '\n' '\r' | sed -E 's/\r[[:space:]]* / /g' | tr '\r' '\n' | grep '[^ ]'
}

# Packs the programs and the executables of the named suites.
pack() {
  local suite executable stage=$scratch/stage
  mkdir -p "$stage"/{guest/suites,usr/local/bin}
  for executable in "$programs"/aio-*; do
    # It is large, and none of its tests needs this kernel.
    [ "${executable##*/}" != aio-wasm ] || continue
    [ ! -x "$executable" ] || strip -o "$stage/usr/local/bin/${executable##*/}" "$executable"
  done
  for suite in "$@"; do
    executable=$(cargo test --profile tested --workspace --exclude aio-fuzz --locked --quiet --no-run --test "$suite" \
      --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | tail -n 1)
    strip --strip-debug -o "$stage/guest/suites/$suite" "$executable"
  done
  cp "$here"/inside/* "$stage/guest"
  tar -cf "$scratch/files.tar" -C "$stage" --owner=0 --group=0 --mode=go+rX guest usr
}

# Usage: run_tests LAYOUT ACCOUNT TESTS...
# The tests of a cluster run on this machine, beside its API server, and boot its node themselves.
run_tests() {
  if [ "$1" != cluster ]; then
    "$here/boot.sh" "$guest" "$scratch/files.tar" "$1" "$2" "/guest/tests.sh $(printf '%q ' "${@:3}")"
  elif [ "$(id -u)" != 0 ] || ! command -v micromamba >/dev/null; then
    echo "SKIPPED ${*:3}: a cluster takes root and micromamba" >&2
  else
    "$here/kubernetes.sh" "$guest/../kubernetes" &&
      AIO_CLUSTER=1 SUITES=$scratch/stage/guest/suites "$here/inside/tests.sh" "${@:3}"
  fi
}

suites_in() {
  printf '%s\n' "$@" | sed '/^-/d; s/:.*//' | sort -u
}

case ${1-}:$# in
lane:1 | tests:[4-9] | tests:?? | command:4) ;;
*) sed -n 's/^# Usage/Usage/p' "$here/run.sh" >&2 && exit 2 ;;
esac

reason=$(obstacle)
if [ -n "$reason" ] && [ "$1" = lane ]; then
  echo "SKIPPED the guest lane: $reason" >&2 && exit
elif [ -n "$reason" ]; then
  echo "guest: there can be none here: $reason" >&2 && exit 1
fi
integration/setup.sh guest
"$here/build.sh" "$guest"
scratch=$(mktemp -d "$guest/files.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

case $1 in
command)
  pack
  "$here/boot.sh" "$guest" "$scratch/files.tar" "${@:2}"
  ;;
tests)
  mapfile -t suites < <(suites_in "${@:4}")
  pack "${suites[@]}"
  run_tests "${@:2}"
  ;;
lane)
  mapfile -t selections < <(lane | awk '{ for (at = 3; at <= NF; at++) print $at }')
  mapfile -t suites < <(suites_in "${selections[@]}")
  pack "${suites[@]}"
  export here guest scratch
  export -f run_tests
  # shellcheck disable=SC2016 # The inner shell expands these.
  lane | xargs -L 1 -P "${GUEST_JOBS:-2}" bash -o pipefail -c 'run_tests "$@" 2>&1 | sed -u "s/^/[$1 $2] /"' boot ||
    { echo "guest: the lane failed; see the lines above that say FAILED or \"guest:\"" >&2 && exit 1; }
  ;;
esac

#!/usr/bin/env bash
# Fuzzes each named target, or else all, for a while. It builds nothing.
# FOLDER holds the program aio-fuzz and what seed.sh has made, and gets corpus/TARGET and failed/TARGET-*.
# Usage: run.sh BIN_FOLDER FOLDER SECONDS [TARGET...]
set -euo pipefail
bin=$1 out=$(realpath "$2") seconds=$3
shift 3
[ $# -gt 0 ] || mapfile -t all < <(FUZZ_TARGET='' "$out/aio-fuzz")
mkdir -p "$out/corpus" "$out/failed"

# In a sandbox, so that an input that escapes harms nothing. What it finds comes back on standard output.
# shellcheck disable=SC2016 # The sandbox's shell expands these.
fuzz='cd /tmp; mkdir corpus failed; cp -r "/fuzz/corpus/$1" corpus
  FUZZ_TARGET=$1 /fuzz/aio-fuzz -max_total_time="$2" -max_len=16384 -timeout=20 -rss_limit_mb=1024 \
    -dict="/fuzz/seeds/$1.dict" -print_final_stats=1 -artifact_prefix="failed/$1-" "corpus/$1" "/fuzz/seeds/$1" >&2
  status=$?; tar -c corpus failed; exit $status'
failed=()
for target in "$@" "${all[@]}"; do
  if [ ! -d "$out/seeds/$target" ]; then
    echo "run.sh: $out/seeds has no target $target" >&2
    exit 2
  fi
  mkdir -p "$out/corpus/$target"
  "$bin/aio-run" --workspace none -v "$out:/fuzz" -- sh -c "$fuzz" sh "$target" "$seconds" | tar -x -C "$out" ||
    failed+=("$target")
done
if [ ${#failed[@]} -gt 0 ]; then
  echo "run.sh: failed: ${failed[*]}; the inputs are in $out/failed" >&2
  exit 1
fi

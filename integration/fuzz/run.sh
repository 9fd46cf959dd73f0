#!/usr/bin/env bash
# Fuzzes each named target, or else all, for a while: as many at once as there are cores, or $FUZZ_JOBS.
# FOLDER holds the program aio-fuzz and what seed.sh has made, and gets corpus/TARGET, logs/TARGET and failed/TARGET-*.
# Usage: run.sh BIN_FOLDER FOLDER SECONDS [TARGET...]
set -euo pipefail
refuse() {
  echo "run.sh: $1" >&2
  exit 2
}
[ $# -ge 3 ] || refuse 'usage: run.sh BIN_FOLDER FOLDER SECONDS [TARGET...]'
bin=$1 out=$(realpath "$2") seconds=$3 jobs=${FUZZ_JOBS:-$(nproc)} targets=("${@:4}")
# To libFuzzer and to xargs, 0 is no limit.
[[ $seconds =~ ^[1-9][0-9]*$ ]] || refuse "the seconds must be a number above 0, not \"$seconds\""
[[ $jobs =~ ^[1-9][0-9]*$ ]] || refuse "FUZZ_JOBS must be a number above 0, not \"$jobs\""
[ ${#targets[@]} -gt 0 ] || mapfile -t targets < <(FUZZ_TARGET='' "$out/aio-fuzz")
[ ${#targets[@]} -gt 0 ] || refuse "$out/aio-fuzz lists no target; \"make fuzz\" builds it"
for target in "${targets[@]}"; do
  [ -f "$out/seeds/$target.dict" ] || refuse "$out/seeds has no target \"$target\""
  mkdir -p "$out"/{"corpus/$target",failed,logs}
  rm -f "$out/logs/$target"
done

# In a sandbox, so that an input that escapes harms nothing. What it finds comes back on standard output.
# shellcheck disable=SC2317 # xargs calls it.
fuzz() {
  # shellcheck disable=SC2016 # The sandbox's shell expands these.
  local script='cd /tmp; mkdir corpus failed; cp -r "/fuzz/corpus/$1" corpus
    FUZZ_TARGET=$1 /fuzz/aio-fuzz -max_total_time="$2" -max_len=16384 -timeout=20 -rss_limit_mb=1024 \
      -dict="/fuzz/seeds/$1.dict" -print_final_stats=1 -artifact_prefix="failed/$1-" "corpus/$1" "/fuzz/seeds/$1" >&2
    status=$?; tar -c corpus failed; exit $status'
  echo "fuzzing $1 for $seconds s; see $out/logs/$1"
  {
    "$bin/aio-run" --workspace none -v "$out:/fuzz" -- sh -c "$script" sh "$1" "$seconds" | tar -x -C "$out"
    echo "statuses: ${PIPESTATUS[*]}"
  } >"$out/logs/$1" 2>&1
}
export -f fuzz
export bin out seconds
# shellcheck disable=SC2016 # That shell expands it.
printf '%s\n' "${targets[@]}" | xargs -n 1 -P "$jobs" bash -c 'fuzz "$1"' bash

status=0
for target in "${targets[@]}"; do
  awk -v target="$target" -v out="$out" '
    /^#[0-9]+\t/ && $3 == "cov:" { edges = $4; if ($2 == "INITED") first = $4 }
    /^stat::number_of_executed_units:/ { executions = $2 }
    /Test unit written to / { input = " on " out "/" $NF }
    END {
      passed = $0 == "statuses: 0 0" && executions > 0
      verdict = passed ? "passed" : "FAILED" input "; see " FILENAME
      printf "%-10s %10.0f executions %6d edges, %6d at the start  %s\n", target, executions, edges, first, verdict
      exit !passed
    }' "$out/logs/$target" || status=1
done
exit $status

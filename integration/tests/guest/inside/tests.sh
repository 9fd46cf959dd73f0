#!/bin/bash
# Runs each selection of tests. One that matches nothing, or only tests that skip themselves, is a failure.
# Usage: tests.sh SUITE[:FILTER]... [-WORD]...
set -u -o pipefail

selections=() options=()
[ "$(id -u)" = 0 ] || options+=(--skip ::as_root)
for word in "$@"; do
  case $word in
  -*) options+=(--skip "${word#-}") ;;
  *) selections+=("$word") ;;
  esac
done
[ ${#selections[@]} -gt 0 ] || { echo "FAILED: no suite is named" && exit 1; }

log=$(mktemp)
status=0
for selection in "${selections[@]}"; do
  suite=${selection%%:*}
  filter=${selection#"$suite"}
  echo "Running $selection"
  if ! "${SUITES:-/guest/suites}/$suite" "${filter#:}" "${options[@]}" 2>&1 | tee "$log"; then
    echo "FAILED $selection"
    status=1
    continue
  fi
  passed=$(sed -n 's/^test result: ok\. \([0-9]*\) passed.*/\1/p' "$log" | tail -n 1)
  skipped=$(grep -o 'SKIPPED [^ ]*' "$log" | sort -u | wc -l)
  if [ "${passed:-0}" -le "$skipped" ]; then
    echo "FAILED $selection: it ran no test"
    status=1
  fi
done
exit $status

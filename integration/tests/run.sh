#!/usr/bin/env bash
# Runs the tests on this machine. The work that fills their waits runs beside them: all-in-one, then the guest lane.
# Usage: run.sh TEST_COMMAND...
set -euo pipefail
here=$(dirname "$(realpath "$0")")
programs=${AIO_BIN_DIR:?must name the folder of the built programs}
cores=$(nproc)
export GUEST_JOBS=${GUEST_JOBS:-$((cores > 2 ? 2 : 1))}

# The lane's output comes last, so that it breaks no line of the others'.
log=$(mktemp)
trap 'cat "$log"; rm "$log"' EXIT

beside() {
  "$here/../setup.sh" under aio-run-build "$here/../setup.sh" all-in-one "$programs" "$programs/../all-in-one" >&2 &&
    "$here/guest/run.sh" lane >"$log" 2>&1
}

# Unlike a job in the background, a part of a pipeline hears Ctrl-C.
beside </dev/null | "$here/../setup.sh" under aio-run-build "$@"

#!/bin/sh
# Compiles a crate of the workspace with overflow checks and libFuzzer's counters. Its first argument is the path
# of rustc. Dependencies stay as the tests have them, so they are not compiled again.
set -- "$@" -Coverflow-checks=on -Cdebug-assertions=on -Cstrip=none
case ${CARGO_CRATE_NAME:-} in
# Build scripts, one of which links aio-sys, have no libFuzzer to count for.
'' | build_script_* | aio_sys) exec "$@" ;;
esac
coverage=-Cllvm-args=-sanitizer-coverage
exec "$@" -Copt-level=1 -Cpasses=sancov-module \
  $coverage-level=4 $coverage-inline-8bit-counters $coverage-pc-table $coverage-trace-compares

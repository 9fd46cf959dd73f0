#!/usr/bin/env bash
# Runs a destructive command in a scratch project, and shows what became of it.
# Usage: demo.sh FOLDER_WITH_AIO_RUN
set -euo pipefail

scratch=$(mktemp -d /var/tmp/aio-demo.XXXXXX)
export PATH="$1:$PATH" AIO_HOME=$scratch/data
mkdir -p "$scratch/project/src"
cd "$scratch/project"
trap 'aio-run discard >/dev/null; rm -rf "$scratch"' EXIT
echo 'int main(void) { return 0; }' >src/main.c
echo 'Keep this safe.' >notes.txt

show() {
  printf '\n$ %s\n' "$1"
  eval "$1"
}

show "aio-run -- sh -c 'rm -r src; echo Overwritten. > notes.txt; echo hello > new.txt; ls'"
show 'ls; cat notes.txt    # on the host'
show 'aio-run diff --stat'

#!/usr/bin/env bash
# Fuzzes each target for a while. The corpus and any input that fails stay in target/fuzz.
# Usage: run.sh BIN_FOLDER SECONDS
set -euo pipefail
bin=$(realpath "$1")
out=$(realpath -m "$bin/../fuzz")
host=$(rustc -vV | sed -n 's/^host: //p')

# With an explicit target, build scripts are left without the instrumentation.
coverage=(-level=4 -inline-8bit-counters -pc-table -trace-compares)
RUSTFLAGS="--cfg fuzzing -Copt-level=2 -Cpasses=sancov-module ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage}" \
  cargo build --locked -p aio-fuzz --features link --target "$host" --target-dir "$out"

# The first inputs are what real tools write.
rm -rf "$out/seed"
mkdir -p "$out"/{extractor,manifests} "$out"/seed/{tool/bin,tree/folder}
cd "$out/seed"
(
  cd tree
  echo text >folder/file
  ln folder/file hard
  ln -s ../outside link
  touch .wh.folder folder/.wh..wh..opq "$(printf 'long%.0s' {1..30})"
  truncate -s 1M sparse
)
for format in gnu pax; do tar -C tree -cS -b1 --format=$format -f ../extractor/$format .; done
tar -C tree -c -b1 folder hard link | tee ../extractor/plain | gzip >../extractor/gzip
export AIO_HOME=$PWD/state
printf '#!/bin/sh\n' | install /dev/stdin tool/bin/tool
"$bin/aio-pkg" build ./tool
"$bin/aio-image" import tool tool --env A=b --cmd tool
cp state/packages/repository/{index.json,unpacked/*/aio-pkg.json} state/images/blobs/* ../manifests
printf '%s' "example.com:5000/a/b:c@sha256:$(printf '0%.0s' {1..64})" >../manifests/reference
printf '%s' 'jq>=1:1.6-2,<2' >../manifests/requirement

# In a sandbox, so that an input that escapes harms nothing. The corpus comes back on standard output.
# shellcheck disable=SC2016 # The sandbox's shell expands these.
fuzz='cp -r "/fuzz/$1" /tmp; cd /tmp
  "/fuzz/$2/debug/$1" -max_total_time="$3" -max_len=16384 -artifact_prefix="$1/failed-" "$1" >&2
  status=$?; tar -c "$1"; exit $status'
for target in extractor manifests; do
  "$bin/aio-run" --workspace none -v "$out:/fuzz" -- sh -c "$fuzz" sh "$target" "$host" "$2" | tar -x -C "$out"
done

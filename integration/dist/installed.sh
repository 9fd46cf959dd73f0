#!/usr/bin/env bash
# Checks the three ways to install: the files of "make dist", and cargo's build of this checkout's last commit.
# Usage: installed.sh PROGRAMS_FOLDER DIST_FOLDER CARGO_TARGET_FOLDER [CARGO_INSTALL_FLAG]...
set -euo pipefail

here=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d /var/tmp/aio-installed.XXXXXX)
trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
chmod 755 "$scratch"

(cd "$2" && sha256sum --check SHA256SUMS)
"$here/check.sh" "$scratch/tarball" tarball "$2"/*.tar.gz
"$here/check.sh" "$scratch/deb" deb "$2"/*.deb

"$here/pack.sh" "$1" "$scratch/again" >/dev/null
diff "$2/SHA256SUMS" "$scratch/again/SHA256SUMS"
echo "Packing again gives the same bytes"

url=file://$(git -C "$here" rev-parse --show-toplevel)
env -C "$scratch" cargo install --locked --git "$url" --target-dir "$(realpath -m "$3")" --root "$scratch/root" "${@:4}" \
  aio-{run,backend,wasm,runtime,image,pkg,mcp}
"$here/check.sh" "$scratch/cargo" programs "$scratch/root/bin"

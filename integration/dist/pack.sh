#!/usr/bin/env bash
# Makes the tarball, the .deb and their SHA256SUMS. The same programs and commit give the same bytes.
# Usage: pack.sh PROGRAMS_FOLDER FOLDER [quick]
set -euo pipefail
umask 022
export LC_ALL=C TZ=UTC

here=$(dirname "$(realpath "$0")")
programs=$(realpath "$1")
out=$(realpath -m "$2")
suffix=gz compress=(gzip -9n) deb_compression=(-Zxz --threads-max=1)
if [ "${3-}" = quick ]; then suffix=zst compress=(zstd --fast=5) deb_compression=(-Znone); fi
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$here" log -1 --format=%ct 2>/dev/null || stat -c %Y "$here/../../CHANGELOG.md")}
export SOURCE_DATE_EPOCH
MAINTAINER=${MAINTAINER:-AIO Sandbox maintainers <maintainers@aio-sandbox.invalid>}

version=$("$programs/aio-run" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
release=aio-sandbox-$version-$(uname -m)-linux
tarball=$release.tar.$suffix
deb=aio-sandbox_${version}_$architecture.deb
mkdir -p "$out"
work=$(mktemp -d "$out/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT
# The folders below would inherit it.
chmod g-s "$work"

tarball() {
  install -m 644 "$here/INSTALL" "$release"
  tar --create --format=gnu --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$release" |
    "${compress[@]}" >"$tarball"
}

# Turns the tree into what Debian's policy asks for.
deb_tree() {
  local docs=root/usr/share/doc/aio-sandbox
  mkdir -p root/{DEBIAN,usr}
  mv "$release"/{bin,share} root/usr
  rm root/usr/share/aio-sandbox/{files,install.sh}
  mv root/usr/share/zsh/{site-functions,vendor-completions}
  install -m 644 "$here/debian/copyright" "$docs"
  install -D -m 644 "$here/debian/lintian-overrides" root/usr/share/lintian/overrides/aio-sandbox
  printf 'aio-sandbox (%s) unstable; urgency=medium\n\n  * See CHANGELOG.md.\n\n -- %s  %s\n' \
    "$version" "$MAINTAINER" "$(date -R -d "@$SOURCE_DATE_EPOCH")" >"$docs/changelog"
  gzip -9n "$docs/changelog" root/usr/share/man/man1/*
}

# shellcheck disable=SC2016
deb_control() {
  local archives
  mapfile -t archives < <(for name in libc.a libgcc.a libseccomp.a; do realpath "$(cc -print-file-name=$name)"; done)
  cat - "$here/debian/control" >root/DEBIAN/control <<END
Package: aio-sandbox
Version: $version
Architecture: $architecture
Maintainer: $MAINTAINER
Installed-Size: $(find root/usr -printf '%y %s\n' | awk '{ k += $1 == "f" ? int(($2 + 1023) / 1024) : 1 } END { print k }')
Built-Using: $(dpkg-query --search "${archives[@]}" | cut -d: -f1 |
    xargs dpkg-query --show -f '${source:Package} (= ${source:Version})\n' | sort -u | paste -sd, | sed 's/,/, /g')
END
  install "$here"/debian/{postinst,prerm} root/DEBIAN
  install -m 644 "$here/debian/triggers" root/DEBIAN
  (cd root && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
}

(cd "$here/../.." && integration/dist/notices.py "$work/notices" aio-{run,backend,wasm,runtime,image,pkg,mcp})
cd "$work"
"$here/stage.sh" "$programs" "$release" notices
tarball
deb_tree
deb_control
find root -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
dpkg-deb --root-owner-group "${deb_compression[@]}" --build root "$deb" >/dev/null
sha256sum "$tarball" "$deb" >SHA256SUMS
rm -f "$out"/aio-sandbox[-_]*.{"tar.$suffix",deb}
mv "$tarball" "$deb" SHA256SUMS "$out"
printf '%s\n' "$out/$tarball" "$out/$deb"

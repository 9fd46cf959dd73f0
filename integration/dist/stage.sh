#!/usr/bin/env bash
# Lays out, in a new folder, all that is installed under a prefix. Files in EXTRA_DOCS go beside the docs.
# Usage: stage.sh PROGRAMS_FOLDER FOLDER [EXTRA_DOCS]
set -euo pipefail
umask 022

here=$(dirname "$(realpath "$0")")
programs=$(realpath "$1")
extra=${3:+$(realpath "$3")}
mkdir "$2"
cd "$2"
mkdir -p bin share/{aio-sandbox,doc/aio-sandbox,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}

for name in aio-{run,backend,wasm,runtime,image,pkg,mcp}; do
  install "$programs/$name" bin
  "bin/$name" --man-pages share/man/man1
  "bin/$name" --completions bash >"share/bash-completion/completions/$name"
  "bin/$name" --completions zsh >"share/zsh/site-functions/_$name"
  "bin/$name" --completions fish >"share/fish/vendor_completions.d/$name.fish"
done

# In the checkout's layout, so that the links between them hold.
docs=$PWD/share/doc/aio-sandbox
(
  cd "$here/../.."
  cp -r --parents --no-preserve=mode -t "$docs" README.md CHANGELOG.md LICENSE docs integration/{containerd,docker}
  grep -oh '](\.\./[^)#]*' docs/*.md | cut -c6- | sort -u | while read -r linked; do
    [ ! -f "$linked" ] || cp --parents --no-preserve=mode -t "$docs" "$linked"
  done
)
[ -z "$extra" ] || cp --no-preserve=mode "$extra"/* "$docs"

install -m 644 "$here/aio-sandbox.apparmor" share/aio-sandbox
install "$here/apparmor.sh" share/aio-sandbox
install "$here/install.sh" .
install "$here/install.sh" share/aio-sandbox
list=share/aio-sandbox/files
files=$(find bin share -type f | LC_ALL=C sort)
printf '%s\n' "$list" "$files" >"$list"

//! Small packages, made by the real `aio-pkg build --from dir`, and forged ones.

use aio_tests::World;

/// `make-package NAME VERSION [DEPENDENCY]...` builds a package whose program `NAME` prints its name, its version
/// and the file `share/data`. Its folder, `$SCRATCH/src/NAME-VERSION`, may be given other files first.
const MAKE_PACKAGE: &str = r#"#!/bin/bash
set -eu
name=$1 version=$2 folder=$SCRATCH/src/$1-$2
shift 2
mkdir -p "$folder"/{bin,share}
cd "$folder"
[ -e share/data ] || : > share/data
printf '#!/bin/sh\necho %s %s $(cat /usr/local/aio-pkgs/%s/share/data)\n' "$name" "$version" "$name" > "bin/$name"
chmod +x bin/*
needs=; for need; do needs+="'$need',"; done
printf '%s\n' "name = '$name'" "version = '$version'" "summary = 'Says $name'" "license = 'MIT'" \
    "dependencies = [$needs]" > aio-pkg.toml
exec aio-pkg build --from dir . >&2
"#;

/// `archive-of NAME[=VERSION]` prints the path of its archive in the local repository.
const ARCHIVE_OF: &str = r#"#!/bin/sh
aio-pkg info "$1" | sed -n 's/^archive: *//p'
"#;

/// Puts the scripts above and `forge` on the host's PATH, and makes the empty folder `$ROOT`, for `--root`.
pub fn tools(w: &World) {
    let forge = include_str!("forge.py");
    for (name, script) in [("make-package", MAKE_PACKAGE), ("archive-of", ARCHIVE_OF), ("forge", forge)] {
        w.start_host(&format!("install /dev/stdin $SCRATCH/bin/{name}")).send(script).finish().ok();
    }
    w.set_env("ROOT", &w.path("root"));
    w.host("mkdir -p $ROOT").ok();
}

/// Installs the [`tools`], and builds each "NAME VERSION DEPENDENCY..." into the local repository.
#[track_caller]
pub fn packages(w: &World, all: &[&str]) {
    tools(w);
    let command = |package: &&str| format!("make-package '{}'\n", package.replace(' ', "' '"));
    w.host(&all.iter().map(command).collect::<String>()).ok();
}

/// A shell function that prints all that is in the folders that aio-pkg fills, below the root `$1`.
pub const STATE: &str =
    r#"state() { (cd "${1:-/}"; find usr/local/aio-pkgs/ usr/local/bin/ usr/bin/ | sort); };"#;

/// "name version" of each package that `list --json` printed, joined by commas.
pub fn titles(listing: &serde_json::Value) -> String {
    let title = |one: &serde_json::Value| format!("{} {}", one["name"], one["version"]).replace('"', "");
    listing.as_array().unwrap().iter().map(title).collect::<Vec<_>>().join(", ")
}

/// The packages that are installed under `$ROOT`.
#[track_caller]
pub fn installed(w: &World) -> String {
    titles(&w.host("aio-pkg list --root $ROOT --json").ok().json())
}

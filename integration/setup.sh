#!/usr/bin/env bash
# Installs what a make target needs and this Debian or Ubuntu machine lacks.
# Usage: setup.sh build | test | browser | engines FOLDER | registry FOLDER | sdks FOLDER | editor FOLDER
#   | compose FOLDER | debian FILE | all-in-one PROGRAMS_FOLDER FOLDER | guest [FOLDER] | lint | fuzz | bench PEERS_FOLDER
#   | kubernetes FOLDER | hot | dist | installed | allow PROFILE PROGRAM | under PROFILE COMMAND... | beside SET_UP_LINE COMMAND...
set -euo pipefail

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# apt fails where it should wait for its locks, and "beside" may run two of it.
in_turn=(flock --close "$0")

update() {
  as_root "${in_turn[@]}" apt-get update -qq
}

is_offered() {
  [ -n "$(apt-cache show "$1" 2>/dev/null)" ]
}

packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so make sure that you have the equivalents of: $*" >&2
    return
  fi
  local name missing=()
  for name in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null)" = installed ] || missing+=("$name")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}" >&2
  update
  as_root "${in_turn[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Installs the package only where the program is missing, since many people have their own.
program() {
  command -v "$1" >/dev/null || packages "${@:2}"
}

# Unpacks packages and their missing dependencies into a folder. Installing them would start their daemons.
unpack() {
  local folder archive
  folder=$(realpath -m "$1")
  [ ! -d "$folder" ] || return 0
  if ! command -v apt-get >/dev/null; then
    packages "${@:2}"
    mkdir -p "$folder/usr"
    return
  fi
  echo "Unpacking ${*:2} into $folder" >&2
  mkdir -p "$folder.new/archives/partial"
  update
  "${in_turn[@]}" apt-get install -y -qq --download-only --reinstall --no-install-recommends -o Debug::NoLocking=1 \
    -o APT::Sandbox::User="$(id -un)" -o Dir::Cache::archives="$folder.new/archives" "${@:2}"
  for archive in "$folder.new"/archives/*.deb; do dpkg-deb --extract "$archive" "$folder.new"; done
  rm -r "$folder.new/archives"
  mv "$folder.new" "$folder"
}

rust() {
  local wanted found
  wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$(dirname "$0")/../Cargo.toml")
  found=$(rustc --version 2>/dev/null | cut -d' ' -f2) || found=0
  if printf '%s\n' "$wanted" "$found" | sort --check=quiet --version-sort; then
    return
  elif ! command -v rustup >/dev/null; then
    packages curl ca-certificates
    curl --proto '=https' -fsS https://sh.rustup.rs | RUSTUP_INIT_SKIP_PATH_CHECK=yes sh -s -- -y --no-modify-path
  else
    rustup toolchain install stable
    # For this folder only: the user's default stays.
    rustup override set stable
  fi
}

# Makes an environment of conda-forge's packages, and leaves nothing in the home.
conda() {
  HOME=$1.home MAMBA_ROOT_PREFIX=$1.home micromamba create -y -q -p "$1" --override-channels -c conda-forge "${@:2}"
  rm -rf "$1.home"
}

# The first release that runs TypeScript unasked is 22.18. The conformance suite needs 22 as well.
recent_node() {
  if "$1/bin/node" --version >/dev/null 2>&1; then return; fi
  rm -rf "$1"
  if node -e 'process.exit(process.features.typescript ? 0 : 1)'; then
    mkdir -p "$1/bin"
    ln -s "$(node -p process.execPath)" "$1/bin/node"
  elif command -v micromamba >/dev/null; then
    echo "Installing Node.js into $1" >&2
    conda "$1" nodejs=24.16
  fi
}

# The copy of each list of versions is made last, so it says what the folder holds.
sdks() {
  local folder lists
  folder=$(realpath -m "$1")
  lists=$(dirname "$0")/tests/sdks
  # The tests use them as another user, who may not reach a Python in this one's home either.
  umask 022
  mkdir -p "$folder"
  exec 9<"$folder"
  flock 9
  if ! cmp -s "$lists/requirements.txt" "$folder/python/requirements.txt"; then
    echo "Installing the Python SDKs into $folder" >&2
    /usr/bin/python3 -m venv --clear "$folder/python"
    "$folder/python/bin/pip" install -q -r "$lists/requirements.txt"
    cp "$lists/requirements.txt" "$folder/python"
  fi
  if ! cmp -s "$lists/package-lock.json" "$folder/node_modules/installed.json"; then
    echo "Installing the TypeScript SDKs into $folder" >&2
    cp "$lists"/package{,-lock}.json "$folder"
    npm ci --prefix "$folder" --ignore-scripts --no-audit --no-fund --loglevel error
    cp "$lists/package-lock.json" "$folder/node_modules/installed.json"
  fi
  recent_node "$folder/node"
}

# The note of the version is made last. An environment holds its own path, so it cannot be moved into place.
editor() {
  local folder wanted=code-server=4.114.0
  folder=$(realpath -m "$1")
  if [ "$(cat "$folder/installed" 2>/dev/null)" = "$wanted" ]; then return; fi
  if ! command -v micromamba >/dev/null; then
    echo "There is no micromamba to install code-server with, so the editor's tests will be skipped" >&2
    return
  fi
  echo "Installing code-server into $folder" >&2
  umask 022
  rm -rf "$folder"
  conda "$folder" "$wanted"
  chmod -R a+rX "$folder"
  echo "$wanted" >"$folder/installed"
}

compose() {
  if [ -x "$1/bin/docker-compose" ] || [ "$(id -u)" != 0 ] || ! command -v micromamba >/dev/null; then return; fi
  echo "Installing Docker Compose into $1" >&2
  rm -rf "$1"
  conda "$(realpath -m "$1")" docker-compose=5.5.1
}

# Builds the recipe with the programs under test, and keeps its root and its export, until those programs change.
all_in_one() {
  local programs folder builders
  programs=$(realpath "$1")
  folder=$(realpath -m "$2")
  if ! command -v micromamba >/dev/null || ! is_offered chromium-headless-shell; then
    echo "No all-in-one image is made: that takes micromamba, and chromium-headless-shell from apt" >&2
    return
  fi
  umask 022
  mkdir -p "$folder"
  exec 9<"$folder"
  flock 9
  builders=$(cat "$programs"/aio-{image,pkg} | cksum)
  if [ "$(cat "$folder/built-by" 2>/dev/null)" = "$builders" ]; then return; fi
  echo "Building the all-in-one image into $folder" >&2
  rm -rf "$folder"/{built-by,root}
  scratch=$(mktemp -d /var/tmp/aio-all-in-one.XXXXXX)
  trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
  export AIO_HOME=$scratch/state
  "$programs/aio-image" build all-in-one >"$scratch/log" 2>&1 || { tail -n 30 "$scratch/log" >&2 && return 1; }
  "$programs/aio-image" export all-in-one "$folder/image.tar"
  tar -xf "$folder/image.tar" -C "$scratch"
  umoci --log error raw unpack --rootless --image "$scratch:latest" "$folder/root"
  echo "$builders" >"$folder/built-by"
}

# Runs a line of set-up while a command runs, waits for both, and fails if either does.
beside() {
  if [ "$(id -u)" != 0 ] && [ -t 0 ]; then
    # sudo may ask for a password, and the command's output would bury the question.
    sh -ec "$1"
    exec "${@:2}"
  fi
  # Unlike a job in the background, a part of a pipeline hears Ctrl-C.
  { sh -ec "$1" </dev/null 2>&1 | sed -u 's/^/[set-up] /' >&2; } | "${@:2}"
}

# Ubuntu gives user namespaces only to programs that have an AppArmor profile.
is_restricted() {
  [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ]
}

allow() {
  local file=/etc/apparmor.d/$1
  if is_restricted && ! grep -qsF "\"$2\"" "$file"; then
    echo "Allowing user namespaces for $2 in $file" >&2
    echo "abi <abi/4.0>, profile $1 \"$2\" flags=(unconfined) { userns, }" | as_root tee "$file" >/dev/null
    as_root apparmor_parser -r "$file"
  fi
}

case ${1-} in
build)
  packages gcc libc6-dev libseccomp-dev pkg-config
  program git git
  rust
  ;;
test)
  packages make busybox-static gdb iproute2 strace uidmap util-linux mount procps attr
  packages python3 python3-venv python3-setuptools python3-wheel
  packages apache2-utils ca-certificates curl jq openssl skopeo umoci zstd
  "$0" installed
  packages dropbear-bin openssh-client passt python3-pip
  ! is_offered runsc || program runsc runsc
  packages clang lld wasi-libc libclang-rt-dev-wasm32
  program npm nodejs npm
  ;;
browser)
  packages fonts-dejavu-core fonts-liberation fonts-wqy-microhei p11-kit-modules
  is_offered chromium-headless-shell || ! command -v apt-get >/dev/null || update
  if is_offered chromium-headless-shell; then
    packages chromium-headless-shell
  else
    echo "apt has no chromium-headless-shell here, so the browser's tests need a Chromium or Chrome of your own" >&2
  fi
  ;;
guest)
  packages mmdebstrap e2fsprogs binutils uidmap util-linux mount
  program qemu-system-x86_64 qemu-system-x86
  # The package lists say which of the sources are Debian's own.
  [ -n "$(apt-get indextargets 'Origin: Debian')" ] || update
  [ -z "${2-}" ] || "$(dirname "$0")/tests/guest/build.sh" "$2"
  ;;
engines)
  # Only root runs their tests.
  if [ "$(id -u)" = 0 ]; then
    # Docker loads an image sooner with pigz.
    packages curl iproute2 passwd pigz
    # Only newer releases have Docker's client in a package of its own.
    unpack "$2" containerd docker.io '?exact-name(docker-cli)' podman catatonit containernetworking-plugins
  fi
  ;;
debian)
  packages mmdebstrap uidmap util-linux mount
  ! command -v apt-get >/dev/null || [ -n "$(apt-get indextargets 'Origin: Debian')" ] || update
  "$(dirname "$0")/debian.sh" archive "$(realpath -m "$2")"
  ;;
kubernetes)
  # Only root runs its tests.
  if [ "$(id -u)" = 0 ]; then "$(dirname "$0")/tests/guest/kubernetes.sh" "$2"; fi
  ;;
registry) unpack "$2" docker-registry ;;
sdks)
  packages ca-certificates python3 python3-venv
  program npm nodejs npm
  sdks "$2"
  ;;
editor) editor "$2" ;;
compose) compose "$2" ;;
all-in-one) all_in_one "$2" "$3" ;;
beside) beside "${@:2}" ;;
lint)
  "$0" build
  program shellcheck shellcheck
  program flake8 flake8
  # The SDKs take it, and installing it may replace the Python that flake8 runs on.
  packages python3-venv
  if ! { cargo clippy --version && cargo fmt --version; } >/dev/null 2>&1; then rustup component add clippy rustfmt; fi
  ;;
bench)
  packages bubblewrap busybox-static time umoci zstd
  ! is_offered linux-perf || program perf linux-perf
  packages clang lld wasi-libc libclang-rt-dev-wasm32
  ! is_offered runsc || program runsc runsc
  if ! command -v micromamba >/dev/null; then
    program crun crun
    program runc runc
  elif ! [[ -x $2/bin/bwrap && -x $2/bin/crun && -x $2/bin/runc ]]; then
    micromamba create -y -q -p "$2" -c conda-forge bubblewrap crun runc
  fi
  ;;
hot) packages busybox-static jq python3 ;;
dist) packages python3 ;;
installed) packages binutils busybox-static jq man-db python3 ;;
fuzz) packages g++ git python3 ;;
allow) allow "$2" "$3" ;;
under)
  # Copies of the program, and the peers, inherit the profile.
  if is_restricted; then exec aa-exec -p "$2" -- "${@:3}"; else exec "${@:3}"; fi
  ;;
*)
  sed -n '/^# Usage/,/^set/s/^# //p' "$0" >&2
  exit 2
  ;;
esac

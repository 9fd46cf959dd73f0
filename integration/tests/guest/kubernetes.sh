#!/usr/bin/env bash
# Gathers the programs of a Kubernetes node in FOLDER/node, and those that run beside it in FOLDER/control.
# Usage: kubernetes.sh FOLDER
set -euo pipefail
here=$(dirname "$(realpath "$0")")
out=$(realpath -m "$1")
wanted=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16)
# The first release of Debian with containerd 2, which a pod's user namespace takes.
release=forky
inputs=$(sha256sum <"$0")

from_conda() {
  HOME=$scratch MAMBA_ROOT_PREFIX=$scratch micromamba create -y -q -p "$scratch/conda" --override-channels \
    -c conda-forge "${wanted[@]}"
  mv "$scratch"/conda/bin/kubelet "$out/node"
  mv "$scratch"/conda/bin/{etcd,kube-apiserver,kube-controller-manager,kube-scheduler,kubectl} "$out/control"
}

# This apt has lists of its own, so the machine's never learns of the other release.
from_debian() {
  local archive apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Cache="$scratch")
  local apart=(-o Dir::State::Lists="$scratch/lists" -o Dir::Etc::SourceList="$scratch/sources.list"
    -o Dir::Etc::SourceParts=/dev/null -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false)
  mkdir "$scratch/lists"
  "$here/../../debian.sh" sources | awk -v release=$release \
    '$3 !~ /-/ && !found++ { print "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]", $2, release, "main" }' \
    >"$scratch/sources.list"
  "${apt[@]}" "${apart[@]}" update
  env -C "$scratch" "${apt[@]}" "${apart[@]}" download containerd
  env -C "$scratch" "${apt[@]}" download containernetworking-plugins
  for archive in "$scratch"/*.deb; do dpkg-deb --extract "$archive" "$scratch/debian"; done
  mv "$scratch"/debian/usr/{bin/{containerd,containerd-shim-runc-v2},lib/cni/{host-local,loopback,ptp}} "$out/node"
  mv "$scratch/debian/usr/bin/ctr" "$out/control"
}

if ! command -v micromamba >/dev/null || ! grep -qsx ID=debian /etc/os-release; then
  echo "The tests of Kubernetes will be skipped: its programs take micromamba and Debian's apt" >&2
  exit
fi
umask 022
mkdir -p "$out"
exec 9<"$out"
flock 9
if [ "$(cat "$out/inputs" 2>/dev/null)" = "$inputs" ]; then exit; fi
echo "Installing Kubernetes and containerd into $out" >&2
rm -rf "$out"/{inputs,node,control}
mkdir "$out"/{node,control}
scratch=$(mktemp -d "$out/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
from_conda
from_debian
echo "$inputs" >"$out/inputs"

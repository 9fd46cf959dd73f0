#!/usr/bin/env bash
# Packs what the node is given into files.tar, in the folder where control.sh runs. It is process 1 of new mount and
# pid namespaces.
set -euo pipefail
[ $$ = 1 ]
here=$(dirname "$0")

# It stands in for all-in-one. Its default command also takes the place of Kubernetes' "pause".
make_image() {
  mkdir -p image/{etc,usr/bin}
  ln -s usr/bin image/bin
  cp "$(command -v busybox)" image/usr/bin
  chroot image /usr/bin/busybox --install -s /usr/bin
  for program in aio-run aio-mcp; do strip -o image/usr/bin/$program "$(command -v $program)"; done
  aio-image import --env PATH=/usr/bin --cmd 'sleep inf' image all-in-one
  aio-image export all-in-one image.tar
}

# Unpacking takes many times as long under emulation, so the node gets a store that has the image.
store_image() {
  mount -t proc proc /proc
  for folder in /opt /run; do mount -t tmpfs tmpfs $folder; done
  echo 'version = 3
    disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"]' >store.toml
  "$KUBERNETES/node/containerd" --config store.toml --root "$PWD/files/var/lib/containerd" --log-level error &
  until [ -S /run/containerd/containerd.sock ]; do kill -0 $! && sleep 0.1 || exit; done
  "$KUBERNETES/control/ctr" --namespace k8s.io images import --local image.tar
  kill $!
  wait
}

mkdir -p files/{guest/node,usr/local/bin,var/lib}
make_image
store_image
cp "$here"/../../../guest/inside/* files/guest
cp "$here/node.sh" kubeconfig cert.pem key.pem "$SHIPPED"/{containerd-v3.toml,../docker/seccomp.json} files/guest/node
cp "$KUBERNETES"/node/* files/usr/local/bin
strip -o files/usr/local/bin/aio-runtime "$(command -v aio-runtime)"
tar -cf files.tar -C files guest usr var

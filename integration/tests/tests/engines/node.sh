#!/usr/bin/env bash
# Process 1 of a node: furnishes its new namespaces, then keeps them alive until its input ends, or runs $THEN.
set -euo pipefail
[ $$ = 1 ]

hierarchies=$(awk '$2 ~ "^/sys/fs/cgroup" && $3 ~ /^cgroup/' /proc/mounts)
if [ $# = 0 ]; then
  while read -r _ hierarchy _; do
    mkdir "$hierarchy/$ID"
    for file in "$hierarchy"/cpuset.{cpus,mems}; do
      if [ -e "$file" ]; then cat "$file" >"$hierarchy/$ID/${file##*/}"; fi
    done
    echo $$ >"$hierarchy/$ID/cgroup.procs"
  done <<<"$hierarchies"
  exec unshare --cgroup bash "$0" in-own-cgroups
fi

# Mounted from inside the cgroup namespace, each hierarchy starts at the test's own group.
while read -r _ hierarchy type options _; do
  umount "$hierarchy"
  mount -t "$type" -o "$options" "$type" "$hierarchy"
done <<<"$hierarchies"
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  # On v2, a group that hands controllers down can hold no process.
  mkdir /sys/fs/cgroup/node
  echo $$ >/sys/fs/cgroup/node/cgroup.procs
fi

mount --bind "$SCRATCH" "$SCRATCH"
mkdir "$SCRATCH/layers"
mount -t tmpfs layers "$SCRATCH/layers"
overlay() {
  local layer=$SCRATCH/layers$1
  mkdir -p "$layer"/{upper,work}
  mount -t overlay -o "lowerdir=$2,upperdir=$layer/upper,workdir=$layer/work" overlay "$1"
}
overlay /usr "$ENGINES/usr:/usr"
overlay /etc /etc
mount -o remount,bind,ro /

# The machine's own runtimes and engine settings play no part.
rm -rf /usr/{,local/}{bin,sbin}/{runc,crun} /etc/{cni,containerd,containers,docker,resolv.conf}
mkdir -p /etc/{cni/net.d,containerd,containers/containers.conf.d,docker} /usr/local/{bin,share}
touch /etc/resolv.conf
cp -r "$SHIPPED" /usr/local/share/aio-runtime
for folder in /opt /run /var/cache /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
mount -t tmpfs tmpfs /tmp
ip link set lo up

install -m 666 /dev/null "$SCRATCH/calls"
printf '#!/bin/sh\necho "$*" >> %s/calls\nexec %s/bin/aio-runtime "$@"\n' "$SCRATCH" "$SCRATCH" |
  install /dev/stdin /usr/local/bin/aio-runtime

# The image "localhost/busybox:latest", in the format of "docker save", which all three engines load.
cd "$(mktemp -d)"
tar -cf layer.tar -C "$IMAGE" .
cat >config.json <<END
{"os": "linux", "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 7' TERM; sleep 600 & touch /dev/shm/ready; wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:latest"], "Layers": ["layer.tar"]}]' >manifest.json
tar -cf /tmp/image.tar ./*

# Unlike "read", waiting for a command reaps the orphans that process 1 inherits.
eval "${THEN:-echo ready; cat}"

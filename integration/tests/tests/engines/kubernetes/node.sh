#!/usr/bin/env bash
# Makes the guest a node, with aio-runtime as its only runtime. Then it runs each script that comes to port 2222.
set -euo pipefail
: "${AIO_GUEST:?a kubelet changes the whole machine}"
cd /guest/node

modprobe --all virtio_net overlay
ip address add 198.51.100.15/24 dev eth0
ip link set eth0 up
ip route add default via 198.51.100.2

mkdir -p /etc/cni/net.d /etc/containerd /var/lib/volume
echo '{"cniVersion": "0.4.0", "name": "pods", "type": "ptp",
  "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}}' >/etc/cni/net.d/pods.conf
cat containerd-v3.toml - >/etc/containerd/config.toml <<END
[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["/usr/local/bin"]
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "docker.io/library/all-in-one:latest"
END
install -D -m 644 seccomp.json /var/lib/kubelet/seccomp/aio-sandbox.json
sed -i s/127.0.0.1/198.51.100.2/ kubeconfig
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
tlsCertFile: cert.pem
tlsPrivateKeyFile: key.pem
makeIPTablesUtilChains: false
# Measuring the node is slow under emulation.
localStorageCapacityIsolation: false
END

# Collecting garbage seldom spares the emulator.
daemon() {
  systemd-run --quiet --unit "$1" --property "StandardOutput=file:/var/log/$1.log" --property Delegate=yes \
    --setenv GOGC=400 "${@:2}"
}
daemon containerd --property Type=notify --property TimeoutStartSec=infinity containerd --log-level warn
daemon kubelet kubelet --config "$PWD/kubelet.yaml" --kubeconfig "$PWD/kubeconfig" --hostname-override localhost \
  --node-ip 198.51.100.15 --housekeeping-interval 10m
exec busybox nc -ll -p 2222 -e bash

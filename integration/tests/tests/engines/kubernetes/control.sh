#!/usr/bin/env bash
# Runs etcd and an API server on the loopback, with their files in the current folder.
# With "controllers", it also runs those that turn a Deployment into a scheduled pod.
set -euo pipefail
ip link set lo up

token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens
cat >kubeconfig <<END
{"current-context": "test", "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
 "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
 "users": [{"name": "test", "user": {"token": "$token"}}]}
END
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem -out cert.pem 2>/dev/null

etcd --data-dir etcd --unsafe-no-fsync &>etcd.log &
# Nothing here would lift a new node's taint. The node's name leads to QEMU.
kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
  --endpoint-reconciler-type none --service-cluster-ip-range 203.0.113.0/24 --token-auth-file tokens \
  --allow-privileged \
  --tls-cert-file cert.pem --tls-private-key-file key.pem --service-account-issuer test \
  --service-account-key-file cert.pem --service-account-signing-key-file key.pem \
  --disable-admission-plugins TaintNodesByCondition --kubelet-preferred-address-types Hostname &>api.log &
until curl --silent --fail --insecure --oauth2-bearer "$token" https://127.0.0.1:6443/readyz >/dev/null; do
  kill -0 $! || { cat api.log >&2 && exit 1; }
  sleep 0.5
done

if [ "${1-}" = controllers ]; then
  alone=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
  kube-scheduler "${alone[@]}" &>scheduler.log &
  kube-controller-manager "${alone[@]}" \
    --controllers deployment,replicaset,endpointslice,persistentvolume-binder,serviceaccount,garbagecollector &>controllers.log &
fi
touch ready
wait -n

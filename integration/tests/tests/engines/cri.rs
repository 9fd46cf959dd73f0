//! containerd's Kubernetes interface, called as the kubelet calls it.

use aio_tests::{apply, root_only};

use crate::containerd;
use crate::node::{IMAGE, Node};

/// The node has no systemd and no registry, and may lack the right to lower an OOM score.
const SET_UP: &str = r#"
    sed 's/^SystemdCgroup = true/SystemdCgroup = false/' $SHIPPED/containerd-v2.toml > /etc/containerd/config.toml
    cat >> /etc/containerd/config.toml <<END
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:latest"
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni" }
END
    echo '{"cniVersion": "0.4.0", "name": "pods", "type": "ptp",
        "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}}' > /etc/cni/net.d/pods.conf"#;

/// A protobuf message of strings and messages, each under its field number.
fn message(fields: &[(u8, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (number, content) in fields {
        assert!(*number < 16 && content.len() < 1 << 14, "the key fits in one byte, and the length in two");
        bytes.extend([number << 3 | 2, content.len() as u8 | 0x80, (content.len() >> 7) as u8]);
        bytes.extend(*content);
    }
    bytes
}

/// Makes a gRPC call, and returns the first field of the answer, which must be a short string or absent.
#[track_caller]
fn call(node: &Node, method: &str, request: &[(u8, &[u8])]) -> String {
    let request = message(request);
    let frame = [&[0][..], &(request.len() as u32).to_be_bytes(), &request].concat();
    let mut curl = node.start(&format!(
        "curl --silent --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock --data-binary @- \
        -H content-type:application/grpc -H te:trailers --dump-header /dev/stderr \
        http://localhost/runtime.v1.RuntimeService/{method}"
    ));
    let answer = curl.send(frame).finish();
    match answer.says("grpc-status: 0").stdout.as_bytes() {
        [_, _, _, _, _, b'\n', length, rest @ ..] => {
            String::from_utf8_lossy(&rest[..*length as usize]).into()
        }
        _ => String::new(),
    }
}

#[apply(root_only)]
fn a_container_runs_in_the_namespaces_of_its_pod(node: &Node) {
    node.run(SET_UP).ok();
    containerd::serve(node, "containerd", "k8s.io");
    node.awaits(&format!(
        "ctr --namespace k8s.io images list | grep '{IMAGE}.*io.cri-containerd.image=managed'"
    ));
    let handler = node.run("sed -n 's/^handler: //p' $SHIPPED/runtime-class.yaml");

    for (name, handler) in [("by-default", ""), ("by-class", handler.text())] {
        let metadata = message(&[(1, name.as_bytes()), (2, name.as_bytes()), (3, b"default")]);
        let linux = message(&[(1, b"/kubepods"), (2, &message(&[(1, b"")]))]);
        let pod_config = message(&[(1, &metadata), (2, name.as_bytes()), (8, &linux)]);
        let pod = call(node, "RunPodSandbox", &[(1, &pod_config), (2, handler.as_bytes())]);

        let config = message(&[
            (1, &message(&[(1, b"main")])),
            (2, &message(&[(1, IMAGE.as_bytes())])),
            (15, &message(&[(2, &message(&[(3, b"")]))])),
        ]);
        let container = call(node, "CreateContainer", &[(1, pod.as_bytes()), (2, &config), (3, &pod_config)]);
        call(node, "StartContainer", &[(1, container.as_bytes())]);

        let script = b"hostname; ls /sys/class/net; test $$ -gt 2 && pidof sh | grep -ow 1";
        let exec = [(1, container.as_bytes()), (2, b"sh"), (2, b"-c"), (2, script)];
        assert_eq!(call(node, "ExecSync", &exec), format!("{name}\neth0\nlo\n1\n"));

        call(node, "StopPodSandbox", &[(1, pod.as_bytes())]);
        call(node, "RemovePodSandbox", &[(1, pod.as_bytes())]);
        node.runtime_got(&[&pod, &container, "exec", "kill", "delete"]);
    }
    node.run("ls /run/containerd/runc/k8s.io").prints("");
}

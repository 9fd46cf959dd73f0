//! The life of pods that a kubelet runs with containerd and `aio-runtime`. They share one boot of the guest.

use aio_tests::{World, apply, json, root_only};

use super::cluster::Cluster;

const TOKEN: &str = "a-token-of-this-test";
const RUNTIME: &str = "aio-runtime --root /run/containerd/runc/k8s.io";
const IN_SERVER: &str = "kubectl -n aio-sandbox exec -i deployment/aio-mcp -c aio-mcp --";

/// Names each kind of thing that pods have on the node.
const TRACES: &str = r#"
    has() { [ -z "$2" ] || echo "$1"; }
    has processes "$(grep -ls kubepods /proc/[0-9]*/cgroup)"
    has shims "$(grep -ls containerd-shim /proc/[0-9]*/comm)"
    has mounts "$(grep -E '/run/containerd|/run/netns/|/var/lib/(containerd|kubelet/pods)' /proc/mounts)"
    has cgroups "$(find /sys/fs/cgroup/kubepods.slice -type d -name '*-pod*')"
    has units "$(find /run/systemd/transient -name 'cri-containerd-*')"
    has state "$(ls -A /run/containerd/runc/k8s.io)""#;

#[apply(root_only)]
fn a_kubelet_runs_pods_and_leaves_nothing(w: &World) {
    let Some(mut cluster) = Cluster::with_node(w) else { return };
    cluster
        .host("kubectl apply -f $SHIPPED/runtime-class.yaml -f $SHIPPED/aio-mcp.yaml -f $HERE/volume.yaml")
        .ok();
    cluster.awaits("kubectl apply -f $HERE/pair.yaml").ok();
    the_server_waits_for_its_secret(&cluster);

    cluster.awaits_state("pod/pair --for condition=Ready");
    each_container_is_the_runtimes_and_has_its_limits(&cluster);
    an_exec_has_streams_a_status_and_a_terminal(&cluster);
    one_container_is_killed_for_memory(&cluster);

    cluster.awaits_state("-n aio-sandbox deployment/aio-mcp --for condition=Available");
    the_server_runs_a_command_in_a_sandbox(&mut cluster);

    cluster.on_node(TRACES).prints("processes\nshims\nmounts\ncgroups\nunits\nstate");
    cluster
        .host("kubectl delete --wait=false pod pair; kubectl -n aio-sandbox delete deployment aio-mcp")
        .ok();
    cluster.awaits("pods=$(kubectl get pods --all-namespaces --output name); test -z \"$pods\"").ok();
    cluster.repeats(|| cluster.on_node(TRACES), |traces| traces.text().is_empty()).ok();
}

fn the_server_waits_for_its_secret(cluster: &Cluster) {
    let reason = "{.status.containerStatuses[0].state.waiting.reason}";
    cluster.awaits_state(&format!(
        "-n aio-sandbox pod --all --for jsonpath='{reason}'=CreateContainerConfigError"
    ));
    cluster
        .host(&format!(
            "kubectl -n aio-sandbox create secret generic aio-mcp --from-file=token=<(echo {TOKEN})"
        ))
        .ok();
}

fn each_container_is_the_runtimes_and_has_its_limits(cluster: &Cluster) {
    for (name, limits) in [("web", "50000 100000\n67108864"), ("worker", "25000 100000\n16777216")] {
        let id = status(cluster, name, "containerID");
        let id = id.strip_prefix("containerd://").unwrap();
        // No other runtime writes state that this one can read.
        let state = cluster.on_node(&format!("{RUNTIME} state {id}")).json();
        assert_eq!(state["status"], "running");
        let group = format!("/sys/fs/cgroup$(cut -d: -f3 /proc/{}/cgroup)", state["pid"]);
        cluster
            .on_node(&format!("cd {group}; echo ${{PWD##*/}}; cat cpu.max memory.max"))
            .prints(&format!("cri-containerd-{id}.scope\n{limits}"));
    }
}

fn an_exec_has_streams_a_status_and_a_terminal(cluster: &Cluster) {
    let script = "cat; wget -qO- 127.0.0.1/page; hostname >&2; exit 3";
    let exec = cluster.host(&format!("echo typed | kubectl exec -i pair -c worker -- sh -c '{script}'"));
    exec.exits(3).shows("typed\nserved\n").says("pair\n");
    cluster.terminal("kubectl exec -it pair -c web -- tty").finish().ok().shows("/dev/pts/0");
}

fn one_container_is_killed_for_memory(cluster: &Cluster) {
    cluster.host("kubectl exec pair -c web -- sh -c 'echo > /shared/go'").ok();
    cluster.awaits_state("pod/pair --for jsonpath='{.status.containerStatuses[1].state.terminated}'");
    assert_eq!(status(cluster, "worker", "state.terminated.reason"), "OOMKilled");
    assert_eq!(status(cluster, "worker", "state.terminated.exitCode"), "137");
    assert_eq!(status(cluster, "web", "ready"), "true");
    cluster.host("kubectl logs pair -c worker").prints("waiting");
}

fn the_server_runs_a_command_in_a_sandbox(cluster: &mut Cluster) {
    cluster.daemon("kubectl -n aio-sandbox port-forward service/aio-mcp 8080");
    cluster.awaits("curl --silent --fail 127.0.0.1:8080/healthz").prints("ok");
    cluster.host(&format!("tar -c README | {IN_SERVER} tar -x")).ok();
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {
        "name": "shell_execute",
        "arguments": {"command": "cp README new; id -u; pwd; ls /data; echo ${AIO_MCP_TOKEN-no token}"},
        "_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        },
    }});
    let post = |token: &str| {
        cluster.host(&format!(
            "curl --silent --show-error --fail --oauth2-bearer {token} 127.0.0.1:8080/mcp --data '{call}' \
            -H content-type:application/json -H accept:application/json,text/event-stream \
            -H mcp-protocol-version:2026-07-28 -H mcp-method:tools/call -H mcp-name:shell_execute |
            sed -n 's/^data: //p' | jq --join-output .result.structuredContent.stdout"
        ))
    };
    post("another").fails().says("401");
    post(TOKEN).prints("1000\n/data/project\nproject\nno token");

    let review = "test ! -e /var/run/secrets; test ! -e new; aio-run apply >&2; cat new";
    cluster.host(&format!("{IN_SERVER} sh -ec '{review}'")).prints("hello");
    cluster.host("kubectl -n aio-sandbox logs deployment/aio-mcp").shows("listening").never_mentions(TOKEN);
}

/// A field of the status of a container of the pair.
fn status(cluster: &Cluster, name: &str, field: &str) -> String {
    let path = format!("{{.status.containerStatuses[?(@.name==\"{name}\")].{field}}}");
    cluster.host(&format!("kubectl get pod pair --output jsonpath='{path}'")).text().into()
}

//! Podman, as root and rootless.

use aio_tests::{Account, apply, root_only};

use crate::docker_style::{Engine, checks};
use crate::node::{Node, ON_SIGTERM};

/// The node has no systemd and no network, and may lack the right to raise a limit.
const SET_UP: &str = r#"
    cd /etc/containers
    cp $SHIPPED/podman.conf containers.conf.d/aio-runtime.conf
    echo '{"default": [{"type": "insecureAcceptAnything"}]}' > policy.json
    cat > containers.conf <<END
[containers]
netns = "none"
log_driver = "k8s-file"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
END"#;

struct Podman(Engine);
struct Rootless(Engine);

impl From<Account> for Podman {
    fn from(account: Account) -> Self {
        Self(start(account, |_| ()))
    }
}

impl From<Account> for Rootless {
    fn from(account: Account) -> Self {
        Self(start(account, Node::log_in))
    }
}

fn start(account: Account, choose_user: fn(&Node)) -> Engine {
    let node = Node::from(account);
    node.run(SET_UP).ok();
    choose_user(&node);
    node.run("podman load --input image.tar").ok();
    Engine { node, client: "podman" }
}

checks! { Podman:
    run_passes_on_streams_and_the_exit_code,
    run_and_exec_get_terminals,
    exec_is_as_confined_as_the_container,
    a_container_is_paused_stopped_and_started_again,
    limits_are_set_updated_and_reported,
    a_bad_executable_exits_with_126_or_127,
    volumes_are_writable_in_a_read_only_root,
    init_is_process_1,
    only_a_privileged_container_may_mount,
    a_container_joins_the_namespaces_of_another,
}

#[apply(root_only)]
fn ids_are_mapped_in_a_user_namespace(Podman(e): &Podman) {
    e.launch("--uidmap 0:200000:1000 --gidmap 0:300000:1000");
    e.call("exec box sh -c 'echo $(id -u) $(cat /proc/self/uid_map /proc/self/gid_map)'")
        .prints("0 0 200000 1000 0 300000 1000");
    e.node.run("stat -c %u:%g /proc/$(podman inspect --format '{{.State.Pid}}' box)").prints("200000:300000");
    e.node.runtime_got(&["create", "exec"]);
}

#[apply(root_only)]
fn a_descriptor_is_passed_on(Podman(e): &Podman) {
    e.run("--preserve-fds 1", "sh -c 'cat <&3' 3<<< first").prints("first");
    e.launch("");
    e.call("exec --preserve-fds 1 box sh -c 'cat <&3' 3<<< second").prints("second");
    e.node.runtime_got(&["--preserve-fds"]);
}

mod rootless {
    use super::*;

    checks! { Rootless:
        run_passes_on_streams_and_the_exit_code,
        run_and_exec_get_terminals,
        exec_is_as_confined_as_the_container,
        volumes_are_writable_in_a_read_only_root,
    }

    #[apply(root_only)]
    fn keep_id_keeps_the_users_id(Rootless(e): &Rootless) {
        let uid = e.node.run("id -u");
        e.launch("--userns keep-id");
        e.call("exec box id -u").prints(uid.text());
        e.call("stop box").ok();
        e.call("wait box").prints(&ON_SIGTERM.to_string());
        e.node.runtime_got(&["create", "exec", "kill"]);
    }
}

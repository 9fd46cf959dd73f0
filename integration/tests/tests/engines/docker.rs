//! Docker, with its own networking turned off.

use aio_tests::{Account, apply, root_only};

use crate::docker_style::{Engine, checks};
use crate::node::{DOCKERD, Node};

struct Docker(Engine);

impl From<Account> for Docker {
    fn from(account: Account) -> Self {
        let node = Node::from(account);
        // The daemon does not start without a program named runc, which only its builder uses.
        node.run("cp $SHIPPED/docker-daemon.json /etc/docker/daemon.json; ln -s false /usr/bin/runc").ok();
        node.serve(DOCKERD, "test -S /run/docker.sock; docker version");
        node.run("docker load --input image.tar").ok();
        Self(Engine { node, client: "docker" })
    }
}

checks! { Docker:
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
fn the_daemon_reads_the_version(Docker(e): &Docker) {
    e.call("version --format '{{range .Server.Components}}{{println .Name}}{{end}}'")
        .ok()
        .shows("aio-runtime");
    e.node.runtime_got(&["--version"]);
}

//! The back end `docker`, on a private engine. Starting one takes long, so the checks of a test share it.

#[allow(dead_code)]
#[path = "../engines/node.rs"]
mod node;

use std::os::unix::net::UnixDatagram;

use aio_tests::*;
use node::{DOCKERD, Node, engines};
use rustix::process::Signal;

use crate::contract::{self, Rig, world};

const RUN: &str = "aio-run --backend docker --image act";

/// The world is outside the node, and reaches its engine by the socket alone.
struct Docker {
    node: Node,
    w: World,
}

impl From<Account> for Docker {
    fn from(account: Account) -> Self {
        let docker = Self { w: world(account, ""), node: Node::from(Account::Root) };
        let (scratch, engines) = (docker.w.path(""), engines());
        let furnish = format!(
            "install '{engines}/usr/sbin/runc' /usr/bin
            mount --bind {scratch} {scratch}; mount -o remount,bind,rw {scratch}"
        );
        docker.node.run(&furnish).ok();
        docker.node.serve(
            &format!("{DOCKERD} --host unix://{scratch}docker.sock --group {}", docker.w.gid),
            &format!("test -S {scratch}docker.sock; docker --host unix://{scratch}docker.sock version"),
        );
        // Root has the engine's own client, and a user the machine's if that can talk to it.
        if docker.w.is_root() || docker.w.host("docker version").code != 0 {
            docker.node.run(&format!("install /usr/bin/docker {scratch}bin")).ok();
        }
        docker
    }
}

impl Rig for Docker {
    const BACKEND: &str = "docker";

    fn world(&self) -> &World {
        &self.w
    }

    fn memory_obstacle(&self) -> Option<&str> {
        let limits = self.w.host("docker info --format '{{.MemoryLimit}} {{.SwapLimit}}'");
        limits.ok().text().contains("false").then_some("the engine cannot limit memory and swap")
    }

    fn leftovers(&self) -> String {
        self.w
            .host("docker ps --all --quiet; docker volume ls --quiet; ls $AIO_HOME/docker")
            .ok()
            .text()
            .into()
    }
}

impl Docker {
    #[track_caller]
    fn inside(&self, flags: &str, script: &str) -> Outcome {
        self.w.inside(&format!("--backend docker --image act {flags}"), script)
    }
}

#[apply(root_only)]
fn the_contract_holds_and_the_container_is_confined(d: &Docker) {
    contract::streams_and_the_exit_status_are_the_commands(d);
    contract::the_host_is_out_of_reach(d);
    contract::a_time_limit_ends_the_command(d);
    contract::a_memory_limit_holds_and_is_reported(d);
    contract::nothing_is_left_behind(d);
    the_defaults_are_the_plans(d);
    root_works_in_its_own_project_as_another_user(d);
    a_frozen_engine_does_not_keep_a_run_from_ending(d);
}

#[apply(user_with_admin)]
fn a_user_works_in_a_project(d: &Docker) {
    the_project_is_shown_in_each_mode(d);
    shares_hide_sockets_and_the_state(d);
    a_terminal_and_signals_reach_the_command(d);
    only_a_dead_runs_container_is_removed(d);
    failures_are_told_apart(d);
    an_image_is_found_by_content_and_adds_nothing(d);
}

fn the_defaults_are_the_plans(d: &Docker) {
    d.w.host(r#"mkdir ~/.docker; echo '{"proxies": {"default": {"httpProxy": "http://proxy.invalid"}}}' > ~/.docker/config.json"#).ok();
    let flags = r"--workspace none --env DOCKER_HOST=other --env $'ODD=a\nb\xff' --tmpfs /small:1M --pids 8 --read-only";
    let script = r#"grep -E '^(CapBnd|NoNewPrivs)' /proc/self/status; ls /sys/class/net; ls /proc/$$/fd
        printf %s "$ODD" | od -An -tx1; echo $DOCKER_HOST $(hostname) $(whoami) $PWD; env | grep -ci proxy || true
        touch ~/note /tmp/note; df -k /small | grep -c ' 1024 '; grep -c '^[^ ]* / [^ ]* ro,' /proc/mounts
        for n in 1 2 3 4 5 6 7 8 9; do sleep 60 & done"#;
    d.inside(flags, script)
        .fails()
        .says("can't fork")
        .shows("CapBnd:\t0000000000000000\nNoNewPrivs:\t1\nlo\n0\n1\n2\n 61")
        .shows(" 61 0a 62 ff\nother sandbox sandbox /home/sandbox\n0\n1\n1");
    if d.memory_obstacle().is_none() {
        // No process is to blame for this memory, so the kernel may choose pid 1.
        let fill = "--workspace none --memory 32M --cpus 0.9 --tmpfs /big:1G";
        d.inside(fill, "exec dd if=/dev/zero of=/big/file bs=64k").exits(137).says("out of memory");
    }
}

fn root_works_in_its_own_project_as_another_user(d: &Docker) {
    d.w.host("chmod 700 . $OUTSIDE; chmod 600 README $OUTSIDE/canary").ok();
    d.w.keeps("$PROJECT", || {
        let flags = "--mount $OUTSIDE:/sandbox/workspace/in/o,ut --mount $OUTSIDE/canary:/one";
        let script = "id -u; cat in/o,ut/canary /one; echo new >> README; mv src lib; echo new > made
            touch in/o,ut/new || echo more >> /one || mknod null c 1 3 || echo refused";
        d.w.host(&format!("umask 077; {RUN} {flags} -- sh -ec '{script}'")).prints("65534\ncanary\ncanary\nrefused").says("kept for review");
        let mut killed = d.w.start("--backend docker --image act", "echo kept > late; echo ready; sleep 600");
        killed.awaits("ready").signal(Signal::KILL).finish().fails();
        eventually("its container is gone", || d.w.host("docker ps --all --quiet").text().is_empty());
        d.w.copy_program("aio-mcp");
        d.w.host(
            "aio-mcp catalog submit --name boxed --version 1 --backend docker --image act --entrypoint 'sh -c' >&2
            aio-mcp catalog approve boxed@1 >&2
            aio-mcp catalog run boxed -- 'test -e /.dockerenv && id -u; echo more >> late; cat late; rm README'",
        )
        .prints("65534\nkept\nmore");
    });
    d.w.host("aio-run apply >&2; find . ! -user 0 -o ! -group 0; ls -d * lib/*; cat README late")
        .prints("README\nlate\nlib\nlib/main.txt\nmade\nhello\nnew\nkept");
    d.w.host("chown -R 4321:4321 .").ok();
    d.inside("", "id -u; echo new > README").prints("4321").says("1 file changed");
    d.inside("--user 7:8", "id -u; echo more >> README; touch other").prints("7");
    d.w.host("aio-run apply > /dev/null; stat -c %u:%g README other; cat README")
        .prints("4321:4321\n4321:4321\nnew\nmore");
}

fn a_frozen_engine_does_not_keep_a_run_from_ending(d: &Docker) {
    let mut job = d.w.start("--backend docker --image act --workspace none", "echo ready; cat");
    job.awaits("ready");
    d.node.run("kill -STOP $(cat /var/run/docker.pid)").ok();
    job.finish().ok().says("the next run will remove").says("gave no answer");
    d.node.run("kill -CONT $(cat /var/run/docker.pid)").ok();
    d.act("", "print again").ok();
    eventually("nothing is left", || d.leftovers().is_empty());
}

fn an_image_is_found_by_content_and_adds_nothing(d: &Docker) {
    let images = || d.w.host("docker images --all --format '{{.Repository}}'");
    images().prints("<none>");
    let build = |settings: &str| {
        let script = format!(
            r#"cd $(mktemp -dp $SCRATCH); echo second > $IMAGE/etc/image-name; tar -cf layer.tar -C $IMAGE .
            echo '[{{"Config": "config.json", "RepoTags": ["act:latest"], "Layers": ["layer.tar"]}}]' > manifest.json
            echo '{{"os": "linux", "architecture": "'$(docker version --format '{{{{.Server.Arch}}}}')'", "config": {settings},
            "rootfs": {{"type": "layers", "diff_ids": ["sha256:'$(sha256sum layer.tar | cut -c-64)'"]}}}}' > config.json
            tar -cf ../image.tar *; aio-image import ../image.tar act"#
        );
        d.w.host(&script).ok();
    };
    for settings in [r#"{}, "Config": {"Volumes": {"/dev": {}}}"#, r#"{}, "RootFS": {"diff_ids": []}"#] {
        build(settings);
        d.inside("", "true").refused(125, "repeats or misspells");
    }
    build(
        r#"{"WorkingDir": "/app", "Volumes": {"/data": {}, "/sandbox/workspace/src": {}}, "Healthcheck": {"Test": ["CMD", "true"]}}"#,
    );
    d.inside("--workspace read", "true")
        .refused(125, "volume /sandbox/workspace/src would cover shared files");
    let mut job = d.w.start(
        "--backend docker --image act --workspace none --env WORD=secret",
        "test $PWD = /app; cat /etc/image-name; cat",
    );
    job.awaits("second");
    let inspect = d.w.host("docker inspect $(docker ps --quiet) | tr -d ' \n'");
    inspect.ok().shows(r#""Test":["NONE"]"#).shows(r#""LogPath":"""#).never_mentions("secret");
    job.finish().ok();
    images().prints("<none>\n<none>");
    build(r#"{"WorkingDir": "/sandbox/workspace/sub"}"#);
    d.inside("--workdir /sandbox/workspace", "test ! -e sub").ok().quietly();
    d.w.host("ln -s /dev $IMAGE/in; aio-image import $IMAGE act").ok();
    d.inside("--mount $OUTSIDE:/in", "true").refused(125, "lead from /in to /dev");
    assert_eq!(d.leftovers(), "");
}

fn the_project_is_shown_in_each_mode(d: &Docker) {
    d.w.host(r#"mv $PROJECT "$SCRATCH/a,bind,b:\"c""#).ok();
    d.w.set_env("PROJECT", &d.w.path("a,bind,b:\"c"));
    d.w.inside("", "echo pending > earlier").ok();
    d.w.keeps("$PROJECT", || {
        d.inside("--workspace read", "cat earlier README; touch new")
            .exits(1)
            .shows("pending\nhello")
            .says("Read-only");
        d.inside("--workspace scratch", "rm README; echo more >> earlier; cat earlier")
            .prints("pending\nmore");
        d.inside("", "cat earlier; rm README; mv src lib; echo new > new")
            .prints("pending")
            .says("kept for review");
    });
    assert_eq!(d.leftovers(), "");
    d.w.host("find $AIO_HOME -name work -prune -o ! -user $(id -u) -print; aio-run apply >&2; ls -d * lib/*")
        .prints("earlier\nlib\nlib/main.txt\nnew");
}

fn shares_hide_sockets_and_the_state(d: &Docker) {
    let socket = d.w.path("outside/socket");
    let listener = UnixDatagram::bind(&socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    d.node.run(&format!("chmod 666 {socket}")).ok();
    d.w.probe("datagram");
    let flags = "--mount $OUTSIDE:/sandbox/workspace/o,ut --mount ~/.local/bin/datagram:/send";
    let script = "cat o,ut/canary; test -S o,ut/socket; /send o,ut/socket word || echo $?; touch o,ut/new";
    d.inside(flags, script).exits(1).shows("canary\n1").says("Read-only").never_mentions("review");
    assert!(listener.recv(&mut [0; 4]).is_err());
    d.w.host("datagram $OUTSIDE/socket word").ok();
    assert!(listener.recv(&mut [0; 4]).is_ok());
    d.inside("--workspace none --mount $SCRATCH:/all", "true").refused(125, "set AIO_HOME");
}

fn a_terminal_and_signals_reach_the_command(d: &Docker) {
    let script = "stty size; trap \"exit 7\" INT; echo ready; while :; do sleep 1; done";
    let mut job = d.w.terminal(&format!("exec {RUN} --workspace none -- sh -c '{script}'"));
    job.awaits("ready").send("\x03").finish().exits(7).shows("24 200");
    let script = "trap 'exit 8' USR1; echo ready; sleep 600 & wait";
    d.w.start("--backend docker --image act", script).awaits("ready").signal(Signal::USR1).finish().exits(8);
}

fn only_a_dead_runs_container_is_removed(d: &Docker) {
    let mut alive = d.w.start("--backend docker --image act --workspace scratch", "echo ready; cat; cat new");
    alive.awaits("ready");
    // What a run leaves if it is killed before the engine starts its container.
    d.w.host(
        "mkdir $AIO_HOME/docker/1-1
        for name in aio-run-1-1 aio-run-2-2; do docker create --name $name $(docker images --quiet) true; done",
    )
    .ok();
    let mut killed =
        d.w.start("--backend docker --image act", "rm earlier; echo kept > late; echo ready; sleep 600");
    killed.awaits("ready").signal(Signal::KILL).finish().fails();
    eventually("its container is gone", || d.w.host("docker ps --all --quiet | wc -l").text().trim() == "2");
    d.inside("--workspace read", "test ! -e earlier; cat late").prints("kept");
    alive.finish().prints("ready\nnew");
    d.w.host("docker rm aio-run-2-2").ok();
    assert_eq!(d.leftovers(), "");
}

fn failures_are_told_apart(d: &Docker) {
    let (own, report) = d.report("", "exit 125");
    own.exits(125).quietly();
    assert_eq!(report["error"], json!(null));
    d.w.host(&format!("{RUN} -- /etc/passwd")).refused(126, "/etc/passwd");
    d.act("--memory 4M", "print started").refused(125, "emory");
    d.w.host("aio-run doctor | grep -e '--backend docker'").ok().shows("answers at unix://");
    assert_eq!(d.leftovers(), "");
}

#[apply(user_only)]
fn what_cannot_be_had_is_refused_by_name(w: &World) {
    w.copy_program("aio-backend");
    w.busybox_image();
    w.host("aio-image import $IMAGE act; mkdir folder").ok();
    w.host(&format!("PATH=$SCRATCH/bin {RUN} true")).refused(125, "install Docker");
    let client = w.path("bin/docker");
    assert!(
        std::process::Command::new("install")
            .args([engines() + "/usr/bin/docker", client])
            .status()
            .unwrap()
            .success()
    );
    let run = |flags: &str| w.inside(&format!("--backend docker {flags}"), "true");
    run("").refused(125, "--image host").says("aio-image import");
    run("--image $IMAGE").refused(125, "--image DIR");
    run("--image folder").refused(125, "only a stored image");
    run("--image act --workspace write")
        .refused(125, "--workspace write")
        .says("review, scratch, read or none");
    run("--image act --mount $OUTSIDE:/out:rw --net host").refused(125, "--mount with :rw, --net host");
    run("--image act").refused(125, "cannot reach the Docker engine").says("docker.sock");

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let remote = format!("tcp://{}", listener.local_addr().unwrap());
    w.host(&format!("DOCKER_HOST={remote} {RUN} true")).refused(125, "is not local");
    w.host(&format!("docker context create far --docker host={remote}")).ok();
    w.host(&format!("DOCKER_HOST= DOCKER_CONTEXT=far {RUN} true"))
        .refused(125, &format!("{remote} is not local"));
}

//! A command of `exec` is as confined as the first one, and a restart gives the sandbox nothing more.

use aio_tests::*;

use super::{listing, start};

const DESCRIBE: &str = "grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp|SigBlk)' /proc/self/status; \
                        cat /proc/self/oom_score_adj /proc/self/cgroup; ls /proc/self/fd; env | sort";

#[apply(both)]
fn the_first_command_a_later_one_and_a_plain_run_are_confined_alike(w: &World) {
    w.write("../open.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
    w.write("describe", DESCRIBE);
    for flags in ["", "--profile build", "--seccomp ../open.json"] {
        let plain = w.host(&format!("aio-run {flags} -- sh describe"));
        plain.shows("NoNewPrivs:\t1");
        start(w, &format!("{flags} -- sh describe"));
        w.host("exec 7< README; aio-run exec box -- sh describe").prints(plain.text());
        eventually("the first has printed the same", || w.host("aio-run logs box").stdout == plain.stdout);
        w.host("aio-run remove box").ok();
    }
}

#[apply(both)]
fn the_filter_and_the_process_limit_apply(w: &World) {
    start(w, "--pids 20");
    w.exec("box", "unshare --user true").fails().says("filter refused unshare");
    w.exec("box", "for n in $(seq 40); do sleep 600 & done").fails();
    w.host("aio-run exec box -- sh -c 'kill -KILL -1' || true; aio-run exec box -- sh -c 'true & wait'").ok();
}

#[apply(both)]
fn its_state_its_socket_and_the_callers_secrets_are_out_of_reach(w: &World) {
    w.set_env("AIO_HOME", &w.path("project/state"));
    w.set_env("TOKEN", "hunter2");
    start(w, "");
    w.host("test -S state/sandboxes/box/control; ! grep -r hunter2 state").ok();
    let keeper = "/proc/$PPID";
    let attempts = [
        "ls state".into(),
        "cat /proc/1/environ".into(),
        format!("cat {keeper}/environ"),
        format!("ls {keeper}/fd"),
    ];
    for attempt in attempts {
        w.exec("box", &format!("echo ran; {attempt}")).fails().shows("ran");
    }
    w.exec("box", "env; cat /proc/[0-9]*/cmdline; cat /proc/net/unix")
        .ok()
        .never_mentions("hunter2")
        .never_mentions("control");
    // The project is then shown through two overlays.
    w.exec("box", "cat README").prints("hello");
    w.host("sed -i s/hello/edited/ README; aio-run exec box -- cat README").prints("edited");
}

#[apply(both)]
fn the_hosts_program_cannot_be_run_inside(w: &World) {
    start(w, "");
    w.host("aio-run exec box -- /proc/self/exe --version").refused(126, "permission denied");
}

#[apply(both)]
fn a_restart_ignores_profiles_that_have_changed_since(w: &World) {
    w.write("own.toml", "workspace = 'write'\n");
    w.write("aio.toml", "pids = 50");
    start(w, "--profile own.toml");
    w.exec("box", "echo \"mount = '$OUTSIDE'\" >> own.toml".replace("$OUTSIDE", &w.path("outside")).as_str())
        .ok();
    w.host("rm aio.toml; aio-run --profile own.toml -- cat $OUTSIDE/canary").prints("canary");
    w.host("aio-run stop box; aio-run start box; aio-run exec box -- cat $OUTSIDE/canary").fails();
    w.host("aio-run exec box -- bash -c 'ulimit -u'").prints("52");
}

#[apply(both)]
fn a_share_that_has_become_a_link_stops_a_restart(w: &World) {
    start(w, "--workspace write -v src:/data");
    w.exec("box", &format!("mv src moved; ln -s {} src", w.path("outside"))).ok();
    w.host("aio-run stop box; aio-run start box").refused(125, "would now share").says("outside");
    assert_eq!(listing(w)["state"], "stopped");
}

#[apply(both)]
fn a_new_protected_path_in_a_writable_project_is_reported_once(w: &World) {
    start(w, "--workspace write");
    w.exec("box", "touch .envrc").ok().says(".envrc, which can make the host run code");
    w.exec("box", "true").ok().quietly();
}

//! The back end `lxc`. The guest has LXC, and is slow, so each sandbox here checks as much as it can.

use aio_tests::*;
use rustix::process::Signal;

use crate::contract::{Rig, contract, world};

struct Lxc(World);

impl From<Account> for Lxc {
    fn from(account: Account) -> Self {
        Self(if is_installed() { world(account, "") } else { World::from(account) })
    }
}

impl Rig for Lxc {
    const BACKEND: &str = "lxc";

    fn world(&self) -> &World {
        &self.0
    }

    fn obstacle(&self) -> Option<String> {
        (!is_installed()).then(|| "LXC is not installed here, and the guest lane has it".into())
    }

    fn leftovers(&self) -> String {
        let places = "/run/lxc /var/lib/lxc /var/log/lxc ~/.cache/lxc ~/.local/share/lxc";
        self.0.host(&format!("find {places} -mindepth 1 2>/dev/null || true")).text().into()
    }
}

fn is_installed() -> bool {
    std::fs::exists("/usr/bin/lxc-start").unwrap()
}

contract!(Lxc, both);

/// They share a world, which takes the guest as long to make as a check takes to run.
#[apply(both)]
fn beyond_the_contract(rig: &Lxc) {
    if let Some(reason) = rig.obstacle() {
        return skip(&reason);
    }
    the_command_is_confined_as_by_the_default_back_end(&rig.0);
    the_project_changes_only_as_its_mode_says(&rig.0);
    signals_keys_and_a_cpu_limit_reach_the_command(&rig.0);
    a_failure_of_lxc_is_not_the_commands(&rig.0);
}

const DESCRIBE: &str = r#"
    id -u; id -g; hostname; pwd; ls /proc/self/fd | xargs; ls /sys/class/net
    grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status
    cat /proc/sys/net/ipv4/ip_unprivileged_port_start /share/canary
    grep -c . /proc/net/unix; df /little | awk 'NR == 2 { print $2 }'
    printf '%s|' "$ODD" "$LD_PRELOAD" "${container-}" | od -An -c
    attempt() { if ("$@") >/dev/null 2>&1; then echo "could $*"; fi; }
    attempt touch /share/new
    attempt touch /new
    attempt touch README
    attempt mount -o remount,rw /share
    attempt unshare -U true
    attempt cat /proc/1/environ
    attempt ls /aio
    attempt ls /run/config
    attempt grep -q . /proc/keys /proc/timer_list
    attempt grep -q cgroup /proc/self/mountinfo
    attempt sh -c 'echo name > /proc/sys/kernel/hostname'
    attempt sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'
    attempt sh -c 'for n in $(seq 12); do sleep 600 & done'"#;

fn the_command_is_confined_as_by_the_default_back_end(w: &World) {
    w.write("$OUTSIDE/describe", DESCRIBE);
    let describe = |backend| {
        w.host(&format!(
            r#"aio-run --backend {backend} --image act --user 0:7 --read-only --workspace read --pids 10 \
            --mount $OUTSIDE:/share --mount $OUTSIDE:$'/a b\nlxc.cap.keep = sys_admin' --tmpfs /little:1M \
            --env ODD=$'\xff "\nlxc.hook.start = /bin/false' --env LD_PRELOAD=/absent.so -- sh /share/describe"#
        ))
    };
    let outcome = describe("lxc");
    outcome.prints(describe("namespace").text()).shows("0\n7\nsandbox\n").shows("0 1 2 3\nlo\n");
    outcome.shows("CapBnd:\t0000000000000000").shows("NoNewPrivs:\t1\nSeccomp:\t2").never_mentions("could");
}

fn the_project_changes_only_as_its_mode_says(w: &World) {
    w.keeps("$PROJECT", || {
        w.inside("--backend lxc --image $IMAGE", "mv src moved; echo kept > new").ok().says("review");
        w.inside("--backend lxc --image act --workspace scratch", "cat new moved/*; echo lost > new")
            .prints("kept\ncode");
    });
    w.host("aio-run diff").ok().shows("+kept").never_mentions("lost");
    w.write("../no-rmdir.json", NO_RMDIR);
    let flags = "--backend lxc --workspace write --mount $OUTSIDE:/share:rw --seccomp ../no-rmdir.json";
    let script = "touch direct /share/direct; mkdir stays; rmdir stays || chmod u+s direct || echo refused";
    w.inside(flags, script).prints("refused");
    w.host("test -d stays -a -f direct -a ! -u direct -a -f $OUTSIDE/direct").ok();
}

const NO_RMDIR: &str = r#"{"defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [{"names": ["rmdir", "unlinkat"], "action": "SCMP_ACT_ERRNO"}]}"#;

fn signals_keys_and_a_cpu_limit_reach_the_command(w: &World) {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let limit = if w.cgroup_obstacle().is_none() { "--cpus 0.9" } else { "" };
    let script = format!("trap 'exit 3' HUP; echo up; sleep 600 & wait; : {}-waits", w.marker());
    let mut job = w.start(&format!("--backend lxc --image act --workspace none {limit}"), &script);
    job.awaits("up");
    if !limit.is_empty() {
        let named = processes_naming(&format!("{}-waits", w.marker()));
        let shell = named.iter().find(|pid| read(format!("/proc/{pid}/comm")) == "sh\n").unwrap();
        let groups = read(format!("/proc/{shell}/cgroup"));
        let quotas = groups.lines().filter_map(|line| line.splitn(3, ':').nth(2)).flat_map(|group| {
            [format!("/sys/fs/cgroup{group}/cpu.max"), format!("/sys/fs/cgroup/cpu{group}/cpu.cfs_quota_us")]
        });
        assert!(quotas.map(read).any(|quota| quota.starts_with("90000")), "{groups}");
    }
    job.signal(Signal::HUP).finish().exits(3);

    let script = "trap \"exit 4\" INT; echo up > /dev/tty; sleep 600 & wait";
    let mut job =
        w.terminal(&format!("aio-run --backend lxc --image act --workspace none -- sh -c '{script}'"));
    job.awaits("up").send("\x03").finish().exits(4);
}

fn a_failure_of_lxc_is_not_the_commands(w: &World) {
    let run = "aio-run --backend lxc --workspace none --image $IMAGE";
    w.host(&format!("{run} -- /etc/passwd")).refused(126, "/etc/passwd");
    w.host(&format!("{run} --net bridge --cap-add KILL true")).refused(125, "--cap-add, --net bridge");
    // LXC cannot make its mount points there.
    w.host(&format!("{run} --mount $OUTSIDE:/dev true")).refused(125, "LXC failed: lxc-start");
    w.host(&format!("mkfifo $IMAGE/.lxc_keep; {run} true")).refused(125, "/.lxc_keep");
}

#[apply(user_only)]
fn doctor_tries_it_or_names_the_package(w: &World) {
    w.copy_program("aio-backend");
    w.host("PATH=$SCRATCH/bin aio-run --backend lxc true").refused(125, "install the package lxc");
    let checks = w.host("aio-backend doctor").json();
    let check = checks.as_array().unwrap().iter().find(|check| check["name"] == "--backend lxc").unwrap();
    assert_eq!(check["ok"], is_installed(), "{check}");
}

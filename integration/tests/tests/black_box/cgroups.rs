//! Where limits go on cgroup v2, with systemd and without. These start units and change the root group, so
//! they run only in the guest.

use std::path::PathBuf;
use std::{env, fs};

use aio_tests::*;
use rustix::process::Signal;

use crate::limits::USE_1_GB;

/// Skips the test for an account that cannot have a group. The program has no say, or a fault would hide.
pub fn lacks_cgroups(w: &World) -> bool {
    w.cgroup_obstacle().map(skip).is_some()
}

fn is_not_in_guest(layout: &str) -> bool {
    let is_not = !env::var("AIO_GUEST").is_ok_and(|actual| actual == layout);
    if is_not {
        skip(&format!("it runs in the guest, with the layout {layout}"));
    }
    is_not
}

/// The command for the account's own manager.
fn systemctl(w: &World) -> &str {
    w.set_env("XDG_RUNTIME_DIR", &format!("/run/user/{}", w.uid));
    if w.is_root() { "systemctl" } else { "systemctl --user" }
}

/// The groups that a run made, with those in its scope when systemd gave it one.
pub fn groups_of(job: &Job) -> Vec<PathBuf> {
    let top = cgroups_of(&[job.pid()]);
    let below = top.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    below.filter(|path| path.is_dir()).chain(top.clone()).collect()
}

/// The one group that has the job's limit of 64M.
fn sandbox_group(job: &Job) -> String {
    let mut groups = groups_of(job);
    groups.retain(|group| fs::read_to_string(group.join("memory.max")).is_ok_and(|max| max == "67108864\n"));
    assert_eq!(groups.len(), 1, "{groups:?}");
    groups[0].display().to_string()
}

mod with_systemd {
    use super::*;

    #[apply(both)]
    fn a_run_has_a_delegated_scope_that_goes_with_it(w: &World) {
        if is_not_in_guest("v2") || lacks_cgroups(w) {
            return;
        }
        for signal in [Signal::TERM, Signal::KILL] {
            let mut job = w.start("--memory 64M --cpus 0.5", "echo up; sleep 600");
            job.awaits("up");
            let (systemctl, unit) = (systemctl(w), format!("'aio-{}-*.scope'", job.pid()));
            w.host(&format!("{systemctl} show --value --property Delegate {unit}")).prints("yes");
            // A reload undoes whatever was changed behind systemd's back.
            w.host(&format!("{systemctl} daemon-reload; cat {}/cpu.max", sandbox_group(&job)))
                .prints("50000 100000");
            job.signal(signal).finish().fails();
            eventually("the scope is gone", || {
                w.host(&format!("{systemctl} list-units --all --no-legend {unit}")).text().is_empty()
                    && cgroups_of(&[job.pid()]).is_empty()
            });
        }
    }

    /// A user's manager, in systemd 252, does not mark the groups that it delegates.
    #[apply(root_only)]
    fn a_run_stays_in_a_unit_that_is_delegated_already(w: &World) {
        if is_not_in_guest("v2") {
            return;
        }
        let scope = format!("systemd-run --scope -p Delegate=yes --unit {}", w.marker());
        let mut job = w.start_host(&format!("exec {scope} aio-run --memory 64M -- sh -c 'echo up; cat'"));
        let group = sandbox_group(job.awaits("up"));
        assert!(group.contains(&format!("/{}.scope/aio-", w.marker())), "{group}");
        job.finish().ok();
    }

    #[apply(user_with_admin)]
    fn a_user_without_a_session_is_told_how_to_get_one(w: &World) {
        if is_not_in_guest("v2") {
            return;
        }
        w.inside("--memory 64M", "echo ran").refused(125, &format!("loginctl enable-linger {}", w.uid));
        w.inside("", "echo ran").prints("ran");
    }
}

mod without_systemd {
    use super::*;

    /// A script that makes a group, and becomes `script` in a container whose root group that is.
    fn in_container(w: &World, script: &str) -> String {
        w.set_env("GROUP", &format!("/sys/fs/cgroup/{}", w.marker()));
        w.set_env("SCRIPT", script);
        r#"echo +memory +cpu +pids > /sys/fs/cgroup/cgroup.subtree_control
        mkdir -p $GROUP; echo 0 > $GROUP/cgroup.procs
        exec unshare --cgroup --mount bash -ec '
            umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; eval "$SCRIPT"'"#
            .into()
    }

    /// The commands that end a refusal, after `lead`.
    fn remedy<'a>(run: &'a Outcome, lead: &str) -> &'a str {
        run.says(lead).stderr.split_once(lead).unwrap().1.trim_end()
    }

    #[apply(user_with_admin)]
    fn the_printed_commands_delegate_a_group_to_a_user(w: &World) {
        if is_not_in_guest("v2-bare") {
            return;
        }
        let run = w.inside("--memory 64M", "echo ran");
        run.refused(125, "no cgroup is delegated");
        let mut shell = w.start_host(&format!("read _; aio-run --memory 64M -- sh -c '{USE_1_GB}'; exit"));
        w.admin(&remedy(&run, "shell: ").replace("PID", &shell.pid().to_string()));
        shell.send("\n").finish().exits(137).says("out of memory");
    }

    #[apply(root_only)]
    fn a_containers_only_process_borrows_its_group_and_restores_it(w: &World) {
        if is_not_in_guest("v2-bare") {
            return;
        }
        let script = in_container(w, &format!("exec aio-run --memory 64M -- sh -c '{USE_1_GB}'"));
        w.host(&script).exits(137).says("out of memory");
        w.host("cat $GROUP/cgroup.subtree_control; rmdir $GROUP").prints("");
    }

    #[apply(root_only)]
    fn the_printed_commands_make_room_in_a_container_with_other_processes(w: &World) {
        if is_not_in_guest("v2-bare") {
            return;
        }
        let hog = format!("aio-run --memory 64M -- sh -c '{USE_1_GB}'; exit");
        let run = w.host(&in_container(w, &hog));
        run.refused(125, "other processes");
        let script = format!("({}); {hog}", remedy(&run, "leaf: "));
        w.host(&in_container(w, &script)).exits(137).says("out of memory");
    }

    #[apply(root_only)]
    fn a_container_with_read_only_groups_is_told_the_engines_flag(w: &World) {
        if is_not_in_guest("v2-bare") {
            return;
        }
        let script = "mount -o remount,bind,ro /sys/fs/cgroup; aio-run --memory 64M -- echo ran";
        w.host(&in_container(w, script)).refused(125, "writable-cgroups");
    }
}

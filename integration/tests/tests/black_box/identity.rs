//! Ids and capabilities, inside and as the host sees them.

use aio_tests::*;

const CAPABILITIES: &str = "echo $(awk '/^Cap/ { print $2 }' /proc/self/status)";

fn five_sets_of(bits: u64) -> String {
    vec![format!("{bits:016x}"); 5].join(" ")
}

fn give_ranges(w: &World, ranges: &str) {
    let World { uid, gid, .. } = w;
    w.change_etc(&format!(
        "echo tester:x:{uid}:{gid}::$HOME:/bin/sh >> passwd; echo {ranges} | tee subuid > subgid"
    ));
}

#[apply(both)]
fn the_caller_keeps_its_ids_and_has_no_privilege(w: &World) {
    let World { uid, gid, .. } = w;
    w.inside("", "echo $(grep -E '^(Uid|Gid|NoNewPrivs|Seccomp):' /proc/self/status)").prints(&format!(
        "Uid: {uid} {uid} {uid} {uid} Gid: {gid} {gid} {gid} {gid} NoNewPrivs: 1 Seccomp: 2"
    ));
    w.inside("", CAPABILITIES).prints(&five_sets_of(0));
}

#[apply(both)]
fn no_id_is_the_hosts_root(w: &World) {
    for flags in ["", "--user 0", "--profile build"] {
        let mut job = w.start(flags, &format!("echo up; read _ # {}", w.marker()));
        job.awaits("up");
        let sandboxed: Vec<_> = processes_naming(&format!("# {}", w.marker()))
            .into_iter()
            .filter(|pid| *pid != job.pid())
            .collect();
        assert!(!sandboxed.is_empty());
        for pid in sandboxed {
            let ids = w.host(&format!(
                "grep -E '^(Uid|Gid|Groups):' /proc/{pid}/status; awk '{{ print $2 }}' /proc/{pid}/[ug]id_map"
            ));
            ids.check(!ids.text().split_whitespace().any(|id| id == "0"), "no id 0");
        }
        job.send("\n").finish().ok();
    }
}

#[apply(root_only)]
fn roots_supplementary_groups_are_dropped(w: &World) {
    w.host("setpriv --groups 0,4321 aio-run -- id -G").prints("0");
}

#[apply(both)]
fn user_sets_the_ids_and_the_project_stays_writable(w: &World) {
    for (user, ids) in [("0", "0:0"), ("1234:5678", "1234:5678"), ("4294967294", "4294967294:4294967294")] {
        let script = "echo more >> README; touch ~/x; whoami > /dev/null; echo $(id -u):$(id -g)";
        w.inside(&format!("--user {user}"), script).prints(ids);
        w.inside(&format!("--user {user}"), CAPABILITIES).prints(&five_sets_of(0));
        w.inside(&format!("--user {user} --workspace write"), "rm -f new; touch new").ok();
        w.host("stat -c %u:%g new").prints(&format!("{}:{}", w.uid, w.gid));
    }
}

#[apply(both)]
fn ids_out_of_range_are_refused(w: &World) {
    for user in ["-1", "4294967295", "4294967296", "0:-1", "0:4294967296", "nobody", "1:"] {
        w.inside(&format!("--user={user}"), "echo ran").refused(125, user);
    }
}

#[apply(both)]
fn cap_add_grants_exactly_what_it_names(w: &World) {
    for user in ["0", "1234"] {
        let flags = format!("--user {user} --cap-add net_bind_service --cap-add CAP_CHOWN");
        w.inside(&flags, CAPABILITIES).prints(&five_sets_of(1 << 10 | 1));
    }
}

#[apply(both)]
fn a_capability_takes_effect_inside(w: &World) {
    w.inside("--cap-add DAC_OVERRIDE", "echo x > /tmp/shut; chmod 0 /tmp/shut; cat /tmp/shut").prints("x");
    w.blocks("", &["echo x > /tmp/shut && chmod 0 /tmp/shut && cat /tmp/shut"]);
}

const SEVERAL_USERS: &str = "touch /tmp/x; chown 100:101 /tmp/x; stat -c %u:%g /tmp/x
    setpriv --reuid 42 --regid 42 --clear-groups id -u";

#[apply(both_with_admin)]
fn the_build_profile_has_many_users_where_there_is_a_range(w: &World) {
    give_ranges(w, "tester:3000000:65536");
    w.inside("--profile build", &format!("id -u; {SEVERAL_USERS}")).prints("0\n100:101\n42");
}

#[apply(both_with_admin)]
fn changes_owned_by_other_users_can_be_listed_and_discarded(w: &World) {
    give_ranges(w, "tester:3000000:65536");
    w.inside("--profile build", "mkdir -m 700 theirs; touch theirs/file; chown -R 100:100 theirs").ok();
    w.host("aio-run diff --stat").ok().shows("theirs");
    w.inside("", "echo y > new").ok();
    w.host("aio-run discard; aio-run diff --stat; find $AIO_HOME -name theirs 2> /dev/null || true")
        .prints("");
}

#[apply(user_with_admin)]
fn without_a_range_the_build_profile_has_one_user(w: &World) {
    give_ranges(w, "");
    w.inside("--profile build", "id -u; wc -l < /proc/self/uid_map").prints("0\n1");
    w.blocks("--profile build", &["touch /tmp/x && chown 100 /tmp/x"]);
    w.host("aio-run doctor").ok().shows("usermod --add-subuids");
}

#[apply(user_with_admin)]
fn a_range_without_the_helper_programs_names_their_package(w: &World) {
    give_ranges(w, "tester:3000000:65536");
    w.host("PATH=$SCRATCH/bin aio-run --profile build -- /bin/echo ran").refused(125, "uidmap");
}

#[apply(root_only)]
fn root_behind_a_user_namespace_is_still_not_the_hosts_root_inside(w: &World) {
    w.change_etc("echo planted > private; chmod 600 private");
    let script = "cat /etc/private; test -O /usr/bin/env && echo owns; test -w /dev/null && echo ran";
    let run = w.host(&format!("unshare --map-root-user aio-run -- sh -c '{script}'"));
    if run.code == 125 {
        run.refused(125, "root")
    } else {
        run.prints("ran")
    };
}

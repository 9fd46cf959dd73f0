//! Ids, id mappings and capabilities.

use aio_tests::*;

const IDS: &str = "echo $(grep -E '^(Uid|Gid|Groups):' /proc/self/status)";
const SETS: &str = "echo $(grep ^Cap /proc/self/status | sed -E 's/:.0*(.)/=\\1/')";
const RANGE: u32 = 3_000_000;

#[apply(root_only)]
fn the_ids_are_exactly_those_asked_for(b: &Bundle) {
    b.script(IDS).host("setpriv --groups 77 $RT run $ID").prints("Uid: 0 0 0 0 Gid: 0 0 0 0 Groups:");
    b.set("/process/user", json!({"uid": 12, "gid": 34, "additionalGids": [56, 78]}));
    b.run(IDS).prints("Uid: 12 12 12 12 Gid: 34 34 34 34 Groups: 56 78");
}

#[apply(root_only)]
fn the_roots_accounts_cannot_change_the_ids(b: &Bundle) {
    b.write("$IMAGE/etc/passwd", "12:x:0:0::/:/bin/sh\n");
    b.write("$IMAGE/etc/group", "34:x:0:\n56:x:0:\nwheel:x:10:12\n");
    b.set("/process/user", json!({"uid": 12, "gid": 34, "additionalGids": [56]}));
    b.run(IDS).prints("Uid: 12 12 12 12 Gid: 34 34 34 34 Groups: 56");
}

#[apply(root_only)]
fn another_user_can_reopen_its_streams(b: &Bundle) {
    b.set("/process/user", json!({"uid": 12, "gid": 34})).run("echo ran > /dev/stdout").prints("ran");
}

/// To the kernel, 2^32 - 1 is -1, which means "stay root".
#[apply(root_only)]
fn ids_out_of_range_are_refused(b: &Bundle) {
    let ids = [-1_i64, (1 << 32) - 1, 1 << 32];
    for id in ids {
        for user in [
            json!({"uid": id, "gid": 1}),
            json!({"uid": 1, "gid": id}),
            json!({"uid": 1, "gid": 1, "additionalGids": [id]}),
        ] {
            b.set("/process/user", user).run("echo ran").rejected("");
        }
    }
    b.set("/process/user", json!({"uid": 1, "gid": 1}))
        .script("sleep 600")
        .launch()
        .exec("-u 2:2", "id -u")
        .prints("2");
    for id in ids {
        for flag in [format!("--user={id}"), format!("--user=1:{id}"), format!("--additional-gids={id}")] {
            b.exec(&flag, "echo ran").rejected("");
        }
    }
}

#[apply(both)]
fn no_capability_is_held_unless_it_is_listed(b: &Bundle) {
    b.run(SETS).prints("CapInh=0 CapPrm=0 CapEff=0 CapBnd=0 CapAmb=0");
    b.unset("/process/capabilities").run("grep CapEff /proc/self/status").prints("CapEff:\t0000000000000000");
    b.run("hostname other").fails();
    b.grant(&["CAP_SYS_ADMIN"]).run("hostname other; hostname").prints("other");
}

#[apply(root_only)]
fn all_five_sets_are_those_asked_for(b: &Bundle) {
    let names = ["CAP_KILL", "CAP_CHOWN", "CAP_SETUID", "CAP_BPF"];
    b.set("/process/user", json!({"uid": 12, "gid": 34})).set(
        "/process/capabilities",
        json!({"bounding": names, "permitted": names[..3], "inheritable": names[..2], "effective": names[..1], "ambient": names[..1]}),
    );
    // Across exec, a user keeps only its ambient set as permitted.
    b.run(SETS).prints("CapInh=21 CapPrm=20 CapEff=20 CapBnd=80000000a1 CapAmb=20");
}

#[apply(both)]
fn an_unknown_capability_is_a_warning(b: &Bundle) {
    b.grant(&["CAP_KILL", "CAP_NOSUCH"]).run(SETS).ok().shows("CapEff=20 ").says("warn").says("CAP_NOSUCH");
}

#[apply(both)]
fn run_and_exec_have_the_same_status(b: &Bundle) {
    let status = "grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp.*|Umask|SigBlk):' /proc/self/status; cat /proc/self/limits";
    if b.is_root() {
        b.set("/process/user", json!({"uid": 12, "gid": 34, "additionalGids": [56]}));
    }
    b.grant(&["CAP_KILL", "CAP_CHOWN"]).set("/process/capabilities/inheritable", json!(["CAP_KILL"]));
    b.set("/process/capabilities/ambient", json!(["CAP_KILL"]))
        .set("/linux/seccomp", crate::seccomp::denying("swapon"));
    let run = b.run(status);
    run.shows("Seccomp:\t2").shows("NoNewPrivs:\t1").shows("CapAmb:\t0000000000000020");
    b.script("sleep 600").launch().exec("", status).prints(run.text());
}

#[apply(root_only)]
fn no_new_privileges_disarms_setuid_programs(b: &Bundle) {
    b.host("cp $(type -P grep) $IMAGE/grep; chmod 4755 $IMAGE/grep").ok();
    crate::lend_libraries(b).set("/process/user", json!({"uid": 12, "gid": 34}));
    b.run("/grep ^Uid /proc/self/status").prints("Uid:\t12\t12\t12\t12");
    b.set("/process/noNewPrivileges", json!(false))
        .run("/grep ^Uid /proc/self/status")
        .prints("Uid:\t12\t0\t0\t0");
}

#[apply(root_only)]
fn root_maps_any_ranges(b: &Bundle) {
    b.map_ids(&[(0, RANGE, 10), (100, RANGE + 500, 10)], &[(0, RANGE + 1000, 200)]);
    b.set("/process/user", json!({"uid": 101, "gid": 7, "additionalGids": [8]})).launch();
    b.exec("", "echo $(cat /proc/self/uid_map /proc/self/gid_map) $(id -u) $(id -G); echo > /dev/null")
        .prints("0 3000000 10 100 3000500 10 0 3001000 200 101 7 8");
    b.host(&format!("awk '/^[UG]id/ {{ print $2 }}' /proc/{}/status", b.pid())).prints("3000501\n3001007");
}

#[apply(user_only)]
fn a_user_is_root_inside_and_itself_outside(b: &Bundle) {
    b.run("id -u; touch /tmp/new").prints("0");
    b.host("stat -c %u:%g $IMAGE/tmp/new").prints(&format!("{}:{}", b.uid, b.gid));
}

#[apply(user_with_admin)]
fn a_user_maps_its_subordinate_range_and_no_other(b: &Bundle) {
    b.give_ranges(&format!("tester:{RANGE}:65536"));
    b.map_ids(&[(0, b.uid, 1), (1, RANGE, 65536)], &[(0, b.gid, 1), (1, RANGE, 65536)])
        .host("chmod 777 $IMAGE/tmp")
        .ok();
    b.set("/process/user", json!({"uid": 5, "gid": 6, "additionalGids": [7]}))
        .run("touch /tmp/new; id -G")
        .prints("6 7");
    b.host("stat -c %u:%g $IMAGE/tmp/new").prints("3000004:3000005");
    b.script("sleep 600").launch().exec("-u 9", "id -u").prints("9");
    b.runtime("delete --force $ID").ok();
    b.map_ids(&[(0, b.uid, 1), (1, RANGE + 65536, 9)], &[(0, b.gid, 1), (1, RANGE, 9)])
        .run("echo ran")
        .rejected("map");
    b.is_clean();
}

#[apply(both)]
fn an_unmapped_user_is_refused(b: &Bundle) {
    b.map_ids(&[(0, b.uid, 1)], &[(0, b.gid, 1)]).run("echo ran").prints("ran");
    b.set("/process/user/uid", json!(5)).run("echo ran").rejected("");
}

#[apply(root_only)]
fn mappings_without_a_user_namespace_are_refused(b: &Bundle) {
    b.map_ids(&[(0, RANGE, 10)], &[(0, RANGE, 10)])
        .without_namespace("user")
        .run("echo ran")
        .rejected("user");
}

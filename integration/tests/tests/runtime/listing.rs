//! list and ps.

use aio_tests::*;

#[apply(both)]
fn an_empty_list_is_a_heading_nothing_or_null(b: &Bundle) {
    b.host("mkdir $ROOT; echo $($RT list)").prints("ID PID STATUS BUNDLE CREATED OWNER");
    b.runtime("list -q").prints("");
    b.runtime("list --format json").prints("null");
}

#[apply(both)]
fn list_shows_each_container_in_order(b: &Bundle) {
    b.launch();
    if b.is_root() {
        b.set("/linux/cgroupsPath", json!(format!("/{}/other", b.id())));
    }
    b.detached("create $ID.2").ok();
    b.runtime("list --quiet").prints(&format!("{0}\n{0}.2", b.id()));
    let (state, list) = (b.state(), b.runtime("list -f json").json());
    for key in ["ociVersion", "id", "pid", "status", "bundle", "rootfs", "created"] {
        assert_eq!(list[0][key], state[key], "{key}");
    }
    assert_eq!(list[1]["status"], "created");
    let row = format!("{} {} running {} ", b.id(), state["pid"], b.path("bundle"));
    b.host("$RT list | tr -s ' '").ok().shows(&row).shows(if b.is_root() { " root\n" } else { "\n" });
    b.runtime("list --format yaml").rejected("format");
}

#[apply(both)]
fn each_root_has_its_own_containers(b: &Bundle) {
    b.launch().runtime("list -q").prints(b.id());
    b.host("mkdir $SCRATCH/other; aio-runtime --root $SCRATCH/other list -q").prints("");
    b.host("aio-runtime --root $SCRATCH/other state $ID").rejected("does not exist");
}

#[apply(user_only)]
fn a_users_default_root_is_in_the_runtime_folder(b: &Bundle) {
    b.host("mkdir -m 700 $SCRATCH/run").ok();
    b.set_env("XDG_RUNTIME_DIR", &b.path("run"));
    b.script("true").host("aio-runtime run --keep $ID; aio-runtime list -q").prints(b.id());
    b.host("find $SCRATCH/run -name $ID").ok().shows(b.id());
}

#[apply(root_only)]
fn ps_lists_the_containers_processes_alone(b: &Bundle) {
    b.script("sleep 600 & echo started; wait").launch().awaits_output("started");
    let mut listed: Vec<u32> = serde_json::from_value(b.runtime("ps --format json $ID").json()).unwrap();
    listed.sort();
    assert_eq!((listed.len(), &listed), (2, &b.processes()));
    let table = b.runtime("ps $ID");
    table.shows("PPID").shows(&b.pid().to_string()).check(table.text().lines().count() == 3, "two rows");
    b.host("echo $($RT ps $ID -o pid -e)").prints(&format!("PID {} {}", listed[0], listed[1]));
    b.runtime("ps -f yaml $ID").rejected("format");
}

//! Where the groups go, whose they are, and what is left afterwards.

use super::*;

fn move_to(b: &Bundle, path: &str) {
    b.set("/linux/cgroupsPath", json!(path.replace("ID", b.id())));
}

#[apply(root_only)]
fn the_process_is_in_its_group_in_every_mounted_hierarchy(b: &Bundle) {
    let pid = b.create().pid();
    assert!(!b.own_cgroups().is_empty());
    for top in fs::read_dir(TOP)
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .filter(|_| !is_v2())
        .chain(is_v2().then(|| TOP.into()))
    {
        let listed = fs::read_to_string(top.join(b.id()).join("main/cgroup.procs")).unwrap();
        assert_eq!(listed.trim(), pid.to_string(), "{}", top.display());
    }
}

#[apply(root_only)]
fn a_relative_or_missing_path_starts_from_the_callers_group(b: &Bundle) {
    // The caller is in a group of the test's, in each hierarchy, so that nothing is made elsewhere.
    let caller = b
        .create()
        .own_cgroups()
        .iter()
        .map(|own| format!("echo 0 > {}/main/cgroup.procs\n", own.display()))
        .collect::<String>();
    let base = format!("/{}{}", b.id(), by_version("/main", ""));
    b.script(by_version("grep :pids: /proc/self/cgroup | cut -d: -f3", "cut -d: -f3 /proc/self/cgroup"));
    for (path, inner) in [("a/b", "a/b"), ("../../../c", "c"), ("", "second")] {
        move_to(b, path);
        b.host(&format!("{caller} $RT run second")).prints(&format!("{base}/{inner}"));
    }
}

#[apply(root_only)]
fn dots_cannot_leave_the_hierarchy_and_its_top_is_refused(b: &Bundle) {
    move_to(b, "/ID/..");
    b.run("echo ran").rejected("cgroupsPath");
    move_to(b, "/../../ID/a/../b");
    assert_eq!(path_of(b.create().pid(), "pids"), format!("/{}/b", b.id()));
}

#[apply(root_only)]
fn parents_go_with_the_last_container_unless_they_were_there_before(b: &Bundle) {
    move_to(b, "/ID/made/first");
    let before = hierarchy("pids").join(b.id());
    fs::create_dir(&before).unwrap();
    b.create();
    move_to(b, "/ID/made/second");
    b.detached("create second").ok();
    b.runtime("delete $ID").ok();
    assert!(before.join("made/second").exists());
    b.runtime("delete second").ok();
    b.is_clean();
    assert_eq!(b.own_cgroups(), [before]);
}

#[apply(root_only)]
fn containers_come_and_go_under_one_parent_without_failing(b: &Bundle) {
    b.script("true").set("/root/path", json!(b.path("bundle/rootfs"))).run("true").ok();
    let race = r#"
        for n in 1 2 3 4; do
            mkdir $n; sed "s|/main|/shared/$n|" config.json > $n/config.json
            for round in $(seq $ROUNDS); do $RT run --bundle $n c$n || echo failed; done &
        done
        wait"#;
    // An emulated machine takes seconds over each round.
    b.set_env("ROUNDS", &rounds(if std::env::var_os("AIO_GUEST").is_some() { 2 } else { 15 }).to_string());
    b.host(race).prints("").quietly();
    assert_eq!(b.own_cgroups(), Vec::<PathBuf>::new());
}

#[apply(root_only)]
fn an_occupied_group_is_refused_and_its_container_is_unharmed(b: &Bundle) {
    b.set("/linux/resources/pids/limit", json!(50)).launch();
    b.set("/linux/resources/pids/limit", json!(60)).detached("create second").rejected("is not empty");
    b.runtime("delete --force second").ok();
    assert_eq!(b.state()["status"], "running");
    has(b, &[("pids.max", "50")]);
}

#[apply(root_only)]
fn of_racing_containers_with_one_path_one_gets_it(b: &Bundle) {
    let race = "for n in $(seq 8); do { $RT create c$n &> /dev/null < /dev/null && echo c$n; } & done; wait";
    let winners = b.host(race);
    winners.check(winners.text().lines().count() == 1, "one winner");
    assert_eq!(b.runtime(&format!("state {}", winners.text())).json()["status"], "created");
}

#[apply(root_only)]
fn a_stopped_container_has_no_say_over_the_next_one_in_its_group(b: &Bundle) {
    let process = b.config()["process"].clone();
    b.script("true").runtime("run --keep earlier").ok();
    b.set("/process", process).launch();
    b.runtime("ps --format json earlier").ok().never_mentions(&b.pid().to_string());
    b.host("$RT kill --all earlier KILL; $RT delete --force earlier").ok();
    b.exec("", "echo alive").prints("alive");
}

#[apply(root_only)]
fn a_frozen_group_is_refused_and_left_as_it_was(b: &Bundle) {
    let (file, frozen) = by_version(("freezer.state", "FROZEN"), ("cgroup.freeze", "1"));
    let parent = hierarchy("freezer").join(b.id());
    fs::create_dir(&parent).unwrap();
    fs::write(parent.join(file), frozen).unwrap();
    b.run("echo ran").rejected("is frozen");
    b.is_clean();
    assert_eq!(fs::read_to_string(parent.join(file)).unwrap().trim(), frozen);
}

#[apply(root_only)]
fn processes_in_a_frozen_sub_group_are_listed_and_removed(b: &Bundle) {
    b.without_namespace("pid").launch();
    let sub = group(b, "freezer").join("sub");
    fs::create_dir(&sub).unwrap();
    b.detached(&format!(
        "exec --detach --cgroup {}sub --pid-file pid $ID sleep 600",
        by_version("freezer:", "")
    ))
    .ok();
    let pid: u64 = b.host("cat pid").text().parse().unwrap();
    assert_eq!(path_of(pid, "freezer"), format!("/{}/main/sub", b.id()));
    let (file, frozen) = by_version(("freezer.state", "FROZEN"), ("cgroup.freeze", "1"));
    fs::write(sub.join(file), frozen).unwrap();
    assert!(b.runtime("ps --format json $ID").json().as_array().unwrap().contains(&json!(pid)));
    b.runtime("delete --force $ID").ok();
    b.is_clean();
}

#[apply(root_only)]
fn exec_cannot_name_a_group_outside_the_containers(b: &Bundle) {
    b.launch().exec("--cgroup ..", "echo ran").rejected("below the container's");
    b.exec("--cgroup missing", "echo ran").rejected("missing");
    b.exec("--cgroup nonsense:sub", "echo ran").rejected("nonsense");
}

#[apply(root_only)]
fn pausing_freezes_the_group(b: &Bundle) {
    let (file, frozen, thawed) =
        by_version(("freezer.state", "FROZEN", "THAWED"), ("cgroup.freeze", "1", "0"));
    b.launch().runtime("pause $ID").ok();
    has(b, &[(file, frozen)]);
    b.runtime("resume $ID").ok();
    has(b, &[(file, thawed)]);
}

#[apply(root_only)]
fn a_frozen_sub_group_cannot_hold_up_the_end_of_the_pid_namespace(b: &Bundle) {
    let sub = group(b.launch(), "freezer").join("sub");
    fs::create_dir(&sub).unwrap();
    b.detached(&format!("exec --detach --cgroup {}sub $ID sleep 600", by_version("freezer:", ""))).ok();
    let (file, frozen) = by_version(("freezer.state", "FROZEN"), ("cgroup.freeze", "1"));
    fs::write(sub.join(file), frozen).unwrap();
    b.runtime("delete --force $ID").ok();
    b.is_clean();
}

#[apply(root_only)]
fn groups_that_are_nested_deeper_than_a_path_reaches_are_listed_and_removed(b: &Bundle) {
    let top = group(b.without_namespace("pid").launch(), "freezer");
    b.detached("exec --detach --pid-file pid $ID sleep 600").ok();
    let pid: u64 = b.host("cat pid").text().parse().unwrap();
    let name = "n".repeat(200);
    let nest = format!("for _ in $(seq 25); do mkdir {name} x; cd -P {name}; done 2> /dev/null");
    b.host(&format!("cd {}; {nest}; echo {pid} > cgroup.procs", top.display())).ok();
    assert!(b.runtime("ps --format json $ID").json().as_array().unwrap().contains(&json!(pid)));
    b.runtime("delete --force $ID").ok();
    b.is_clean();
}

#[apply(root_only)]
fn the_containers_own_group_is_there_to_be_bound_and_protected(b: &Bundle) {
    let own = hierarchy("pids").join(b.id()).join("main");
    b.host(&format!("ln -s {} own", own.display())).ok();
    b.set("/linux/resources/pids/limit", json!(9)).mount("bind", "own", "/own", &["bind"]);
    b.set("/linux/readonlyPaths", json!(["/own/pids.max"]))
        .script("echo 99 > /own/pids.max || cat /own/pids.max");
    b.host(&format!("for _ in $(seq {}); do $RT run $ID; done | sort -u", rounds(10))).prints("9");
}

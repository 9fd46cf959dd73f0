//! Several sets of changes: `--fresh`, choosing one, `list`, `remove` and `prune`.

use super::*;

fn names(w: &World) -> Vec<String> {
    let sets = w.host("aio-run list --json").json();
    sets.as_array().unwrap().iter().map(|set| set["name"].as_str().unwrap().into()).collect()
}

#[apply(both)]
fn with_several_sets_a_command_asks_for_a_name(w: &World) {
    w.inside("", "touch main").ok();
    let run = w.inside("--fresh", "test ! -e main; touch fresh");
    let [main, fresh] = &names(w)[..] else { panic!("expected two sets") };
    run.ok().says(fresh);
    for command in ["diff", "apply", "discard", "remove"] {
        w.host(&format!("aio-run {command}")).refused(125, &format!("{main}, {fresh}"));
    }
    w.host(&format!("cd /; aio-run diff --stat {fresh}")).ok().shows("A fresh").never_mentions("main");
    w.host(&format!("aio-run discard {main}; aio-run apply; test -e fresh -a ! -e main")).ok();
    assert_nothing_pending(w);
}

#[apply(both)]
fn applying_one_set_makes_the_others_version_a_conflict(w: &World) {
    w.host("for n in 1 2; do aio-run --fresh -- sh -c \"echo $n > README\"; done; aio-run --fresh -- true")
        .ok();
    let [one, other] = &names(w)[..] else { panic!("expected two sets") };
    w.host(&format!("aio-run apply {one}; aio-run apply {other}")).exits(1).says(&format!("discard {other}"));
    w.host("cat README; aio-run diff").shows("-1\n+2");
}

#[apply(both)]
fn a_killed_fresh_run_keeps_its_changes(w: &World) {
    w.start("--fresh", "echo y > new; echo up; read _").awaits("up");
    w.host("aio-run -- test ! -e new; aio-run prune; aio-run apply").ok();
    w.host("cat new").prints("y");
}

#[apply(both)]
fn list_gives_counts_and_sizes(w: &World) {
    ignore(w, "*.o\n");
    w.inside("", "head -c 2M /dev/zero > big; touch a.o; rm README").ok();
    w.host("aio-run list").ok().shows("2.0 MiB").shows(&w.path("project"));
    let _run = begin(w, "");
    let set = &w.host("cd /; aio-run list --json").json()[0];
    assert_eq!([&set["files"], &set["ignored"]], [2, 1]);
    assert!(set["running"] == true && set["bytes"].as_u64() >= Some(2 << 20));
}

#[apply(both)]
fn remove_needs_force_for_work_and_spares_a_set_in_use(w: &World) {
    w.inside("", "touch new").ok();
    w.host("aio-run remove").refused(125, "--force");
    let run = begin(w, "");
    w.host("aio-run remove --force").refused(125, "in use");
    end(run, "test -e new").ok();
    w.host(&format!("cd /; aio-run remove --force {}; ls $AIO_HOME/changes", names(w)[0])).prints("");
}

#[apply(both)]
fn prune_shows_and_drops_only_leftovers(w: &World) {
    ignore(w, "*.o\n");
    w.host(
        "for name in built gone working; do cp -a . ../$name; (cd ../$name; aio-run -- touch a.o .envrc); done
        cd ../working; aio-run -- touch new; rm -rf ../gone",
    )
    .ok();
    w.host("aio-run list").ok().shows("(gone)");
    w.host("aio-run prune --dry-run")
        .ok()
        .shows("1 git-ignored file")
        .shows("missing")
        .never_mentions("working");
    w.terminal("aio-run prune").awaits("[y/N]").send("n\n").awaits("n\r\n").finish().ok();
    assert_eq!(names(w).len(), 3);
    w.host("aio-run prune").ok().shows("built").shows("gone");
    assert_eq!(names(w).len(), 2);
    w.host(
        "cd ../built; aio-run -- test -e .envrc -a ! -e a.o; cd ../working; aio-run -- test -e a.o -a -e new",
    )
    .ok();
}

#[apply(both)]
fn a_project_that_is_gone_keeps_its_changes_until_it_is_back(w: &World) {
    w.inside("", "echo y > new; echo x >> README").ok();
    let name = &names(w)[0];
    w.host(&format!("cd ..; mv project away; aio-run apply {name}")).refused(125, "project");
    w.set_env("PROJECT", &w.path("away"));
    w.host("aio-run list; cp -a . ../project; cd ../project; aio-run apply; test -e new").ok();
}

#[apply(both)]
fn a_wrong_name_or_path_is_named_and_changes_nothing(w: &World) {
    w.host("aio-run apply --path README").refused(125, "README");
    w.inside("", "touch new").ok();
    w.keeps("$PROJECT", || {
        for command in ["diff", "apply", "discard"] {
            for name in ["nothing", "..", "../changes", "new"] {
                w.host(&format!("aio-run {command} {name}")).refused(125, name);
            }
            for path in ["nothing", "README", "../outside", "/etc/passwd", "ne"] {
                w.host(&format!("aio-run {command} --path new --path {path}")).refused(125, path);
            }
            w.host(&format!("aio-run {command} --path ''")).refused(125, "--path");
            w.host(&format!("cd /; aio-run {command}")).refused(125, "aio-run list");
        }
    });
    assert_eq!(changes(w), "added new");
}

#[apply(both)]
fn a_damaged_record_is_named_and_can_be_discarded(w: &World) {
    for damage in ["truncate -s 30", "truncate -s -2", "truncate -s 0"] {
        w.inside("", "touch new").ok();
        w.host(&format!("{damage} $AIO_HOME/changes/*/state; aio-run apply")).refused(125, "damaged");
        w.host("aio-run prune; aio-run list").ok().shows("damaged");
        w.host("aio-run discard; aio-run -- test ! -e new").ok();
    }
}

//! Ordinary work that an overlay without root would refuse or disturb.

use super::*;

#[apply(both)]
fn a_later_run_executes_what_an_earlier_one_built(w: &World) {
    ignore(w, "app\n");
    w.write("Makefile", "app: src/main.txt\n\tprintf '#!/bin/sh\\necho built' > app; chmod +x app\n");
    w.host("aio-run -- make").ok();
    w.host("aio-run -- ./app; aio-run -- make -q; test ! -e app").prints("built");
    w.host("sleep 0.02; aio-run -- touch src/main.txt; aio-run -- make -q").exits(1);
}

/// Runs the `files` probe directly in a copy and in a sandbox, and applies that.
#[track_caller]
fn assert_same_as_directly(w: &World, operations: &str) {
    w.probe("files");
    let script = format!("files {operations}; {TREE}");
    let direct = w.host(&format!("cp -a . ../direct; cd ../direct; {script}"));
    w.inside("", &script).prints(direct.text());
    w.host(&format!("aio-run apply > /dev/null; {TREE}"))
        .prints(w.host(&format!("cd ../direct; {TREE}")).text());
}

#[apply(both)]
fn a_bare_rename_moves_nested_folders(w: &World) {
    w.host("mkdir -p src/a/b/c empty; echo x > src/a/b/file; ln -s b src/a/link; chmod 750 src/a").ok();
    assert_same_as_directly(w, "rename src/a/b src/b rename $PWD/src/ empty/ rename empty/a a");
    w.host("test -d a -a -f empty/b/file").ok();
}

#[apply(both)]
fn a_bare_rename_exchanges_folders(w: &World) {
    w.host("mkdir -p other/sub; echo x > other/sub/file").ok();
    assert_same_as_directly(w, "exchange src other exchange README src/sub");
    w.host("cat README/file").prints("x");
}

#[apply(both)]
fn a_bare_rename_moves_read_only_folders(w: &World) {
    w.host("mkdir -p src/a/b; echo x > src/a/b/file; chmod -R a-w src").ok();
    assert_same_as_directly(w, "rename src lib");
    w.host("cat lib/a/b/file").prints("x");
}

#[apply(both)]
fn a_rename_that_fails_changes_nothing(w: &World) {
    w.probe("files");
    w.inside("", "files rename src README rename src src/in rename src .git rename src /tmp/src")
        .ok()
        .never_mentions("worked")
        .quietly();
    assert_nothing_pending(w);
}

#[apply(both)]
fn a_renamed_folder_keeps_its_times_and_attributes(w: &World) {
    w.probe("files");
    w.host("setfattr -n user.note -v kept src; touch -d @5000 src/main.txt src").ok();
    w.inside(
        "",
        "files rename src lib; stat -c %Y lib lib/main.txt; getfattr --only-values -n user.note lib",
    )
    .prints("rename worked\n5000\n5000\nkept");
}

#[apply(both)]
fn a_deleted_ignored_file_leaves_no_name_behind(w: &World) {
    ignore(w, "out\n");
    w.inside("", "mkdir out; touch out/a out/b").ok();
    w.inside("", "rm out/a").ok();
    w.inside("", "ls out; rm -r out").prints("b");
}

#[apply(both)]
fn read_only_folders_do_not_make_the_layers_pile_up(w: &World) {
    w.inside("", "touch first").ok();
    w.inside("", "mkdir -p cache/in; touch cache/in/file; chmod -R a-w cache").ok();
    w.host("for n in $(seq 20); do aio-run -- touch file$n; done").ok();
    let layers = w.host("aio-run --dry-run -- true | grep -c /changes/");
    layers.check(layers.text().parse::<u32>().unwrap() < 5, "few layers");
}

#[apply(both)]
fn write_mode_sets_setgid_on_folders_only(w: &World) {
    w.inside("--workspace write", "chmod g+s src; mkdir -m 2775 shared; mkdir src/sub; chmod 750 src/sub")
        .ok();
    w.blocks("--workspace write", &["chmod g+s README", "chmod u+s src"]);
    w.host("stat -c %a src shared src/sub README").prints("2755\n2775\n2750\n644");
}

#[apply(user_with_admin)]
fn a_project_of_a_supplementary_group_keeps_that_group(w: &World) {
    w.admin(&format!("chgrp -R {GROUP} .; chmod -R g+w .; find . -type d -exec chmod g+s {{}} +"));
    w.inside("", "echo x >> README; git mv src lib; git commit -qam second").ok();
    w.inside("", "echo y > lib/new").ok();
    w.host("aio-run apply").ok().quietly();
    w.host(&format!("git fsck; git status --porcelain; find . ! -group {GROUP}")).prints("?? lib/new");
}

#[apply(user_with_admin)]
fn one_file_of_a_supplementary_group_names_the_cause_and_the_remedy(w: &World) {
    w.admin(&format!("chgrp {GROUP} src/main.txt"));
    w.inside("", "echo x >> src/main.txt").fails().says("src/main.txt").says("chgrp");
    w.inside("", "sed -i s/code/edited/ src/main.txt").ok();
    w.host("aio-run apply > /dev/null; stat -c %g src/main.txt").prints(&GROUP.to_string());
}

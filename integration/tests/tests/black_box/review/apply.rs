//! `apply` and `discard`: what arrives, what goes, and that nothing outside the project is touched.

use super::*;

#[apply(both)]
fn apply_makes_the_host_what_the_sandbox_saw(w: &World) {
    let seen = w.inside(
        "",
        &format!(
            "rm -r src README; echo file > src; mkdir -p README/in empty; echo x > README/in/new
            ln -s src link; mkfifo -m 640 fifo; chmod 555 README/in; chmod 1777 empty; {TREE}"
        ),
    );
    w.host("aio-run apply").ok().shows("Applied").quietly();
    w.host(TREE).prints(seen.text());
    w.host(&format!("find . ! -user {}; aio-run apply", w.uid)).prints("Nothing to apply.");
    assert_nothing_pending(w);
}

#[apply(both)]
fn hard_links_holes_and_attributes_arrive(w: &World) {
    w.inside(
        "",
        "echo x > one; ln one src/two; setfattr -n user.note -v kept one
        truncate -s 20G sparse; echo middle | dd of=sparse bs=1M seek=9 conv=notrunc status=none",
    )
    .ok();
    w.host("aio-run diff").ok().shows("sparse: too large to show");
    w.host("aio-run apply; test one -ef src/two -a $(stat -c %b sparse) -lt 999").ok();
    w.host("stat -c %s sparse; dd if=sparse bs=1 skip=9M count=7 status=none; getfattr --only-values -d one")
        .prints("21474836480\nmiddle\nkept");
}

#[apply(both)]
fn a_hard_link_on_the_host_is_not_written_through(w: &World) {
    w.host("ln $OUTSIDE/canary linked; aio-run -- sh -c 'echo x >> linked'; aio-run apply").ok();
    w.host("cat $OUTSIDE/canary linked").prints("canary\ncanary\nx");
}

#[apply(both)]
fn applied_files_are_newer_than_the_hosts_build_and_keep_their_order(w: &World) {
    w.inside("", "touch -d @2000 a; touch -d @1000 b").ok();
    w.host("touch built; aio-run apply; test a -nt b -a b -nt built").ok();
}

#[apply(both)]
fn closed_files_and_folders_are_shown_applied_and_discarded(w: &World) {
    let script = "mkdir -p shut/in; echo secret | tee shut/in/file shut/other > README
        chmod 0 README shut/in/file shut/in shut; git commit -qm second --allow-empty";
    w.inside("", script).ok();
    w.host("aio-run diff").ok().shows("shut/in/file").shows("+secret").shows("1 new commit");
    w.host("aio-run list; aio-run discard --path shut/other; aio-run apply").ok();
    w.host("stat -c %a README shut; chmod -R u+rwX .; cat README shut/in/file; ls shut")
        .prints("0\n0\nsecret\nsecret\nin");
    assert_nothing_pending(w);
}

#[apply(both)]
fn read_only_folders_are_applied_and_discarded_by_path(w: &World) {
    w.inside("", "mkdir a b c; touch a/x a/y b/x b/y c/x; chmod 555 a b c").ok();
    w.host("aio-run apply --path a").prints("Applied 2 files.");
    w.host("aio-run discard --path b").prints("Discarded 2 files.");
    assert_eq!(changes(w), "added c/x");
}

#[apply(both_with_admin)]
fn files_of_subordinate_ids_are_shown_applied_and_discarded(w: &World) {
    let World { uid, gid, .. } = w;
    w.change_etc(&format!(
        "echo tester:x:{uid}:{gid}::$HOME:/bin/sh >> passwd; echo tester:3000000:65536 | tee subuid > subgid"
    ));
    w.inside("", "touch first").ok();
    let script = "mkdir -m 700 own; echo secret | tee own/a > own/b; chmod 600 own/*; chown -R 100:100 own";
    w.inside("--profile build", script).ok();
    w.host("aio-run diff").ok().shows("+secret");
    w.host("aio-run apply --path own/a > /dev/null; cat own/a; stat -c %u own own/a")
        .prints(&format!("secret\n{uid}\n{uid}"));
    w.host("aio-run discard").ok();
    assert_nothing_pending(w);
}

#[apply(root_only)]
fn roots_apply_gives_files_to_the_projects_owner(w: &World) {
    w.host("chown -R 4321:4322 .").ok();
    w.inside("", "mkdir new; echo x | tee new/file > README; git add .; git commit -qm second").ok();
    w.host("aio-run apply > /dev/null; cat new/file; find . ! -user 4321 -o ! -group 4322").prints("x");
}

#[apply(user_with_admin)]
fn a_folder_that_cannot_be_written_stops_apply_before_it_writes(w: &World) {
    w.inside("", "echo x | tee README > src/new").ok();
    w.admin("chown 0:0 src");
    w.keeps("$PROJECT", || _ = w.host("aio-run apply").refused(125, "src/new"));
}

#[apply(both)]
fn path_takes_only_what_it_names(w: &World) {
    w.inside("", "mkdir -p new/sub src-other; touch new/sub/a new/b src/c src-other/d; rm README").ok();
    w.host("cd src; aio-run apply --path . --path ../new/sub/a").prints("Applied 2 files.");
    assert_eq!(changes(w), "deleted README, added new/b, added src-other/d");
    w.host("test -e README -a -e src/c -a -e new/sub/a -a ! -e new/b").ok();
}

#[apply(both)]
fn discard_brings_one_file_back_into_a_removed_or_remade_folder(w: &World) {
    w.host("mkdir -p src/a/b; touch src/a/b/{back,gone}").ok();
    for (script, more) in [("rm -r src", ""), ("rm -r src; mkdir -p src/a; touch src/a/new", "\nsrc/a/new")] {
        w.inside("", script).ok();
        w.host("aio-run discard --path src/a/b/back").prints("Discarded 1 file.");
        w.inside("", "find src -type f | sort").prints(&format!("src/a/b/back{more}"));
        w.host("aio-run discard --path src").ok();
        assert_nothing_pending(w);
    }
    w.inside("", "rm -r src; touch src").ok();
    w.host("aio-run discard --path src/main.txt").refused(125, "--path src");
}

#[apply(both)]
fn links_that_the_sandbox_planted_leave_the_canary_intact(w: &World) {
    w.host("ln -s $OUTSIDE folder; ln -s $OUTSIDE/canary file; echo x > src/canary").ok();
    w.keeps("$OUTSIDE", || {
        let script = "rm -r src folder file; ln -s $OUTSIDE src; mkdir -m 700 folder
            echo x | tee file > folder/canary";
        w.inside("-e OUTSIDE", script).ok();
        w.host("aio-run diff").ok().never_mentions("-canary").never_mentions("+canary");
        w.host("aio-run apply > /dev/null; test -L src; cat file folder/canary").prints("x\nx");
        w.inside("", "rm src; mkdir src; echo y > src/canary").ok();
        w.host("aio-run apply > /dev/null; cat src/canary").prints("y");
    });
}

#[apply(both)]
fn a_link_put_in_on_the_host_leaves_the_canary_intact(w: &World) {
    w.host("echo canary > src/canary").ok();
    w.inside("", "echo x | tee src/canary > src/new; chmod 700 src").ok();
    w.host("rm -r src; ln -s $OUTSIDE src").ok();
    w.keeps("$OUTSIDE", || {
        w.host("aio-run apply").exits(1).says("conflict: src");
        w.host("aio-run apply --force --path src > /dev/null; cat src/new").prints("x");
    });
}

#[apply(both)]
fn links_swapped_during_apply_leave_the_canary_intact(w: &World) {
    w.probe("swap");
    let reset = "aio-run discard; rm -rf src ../link; mkdir src; ln -s $OUTSIDE ../link";
    w.keeps("$OUTSIDE", || {
        for round in 0..15 {
            w.host(reset).ok();
            w.inside("", &format!("echo {round} | tee src/canary > src/new{round}")).ok();
            let mut swapper = w.start_host("exec swap src ../link");
            swapper.awaits("swapping");
            w.host("aio-run apply --force --path src || true").ok();
            // It fails if it meets the moment in which `apply` replaces the link.
            let _ = swapper.finish();
        }
    });
    w.host(&format!("{reset}; aio-run -- touch src/last; aio-run apply; test -e src/last")).ok();
}

#[apply(both)]
fn a_tree_too_deep_to_review_is_named_and_can_be_discarded(w: &World) {
    let dig = "import os\nfor _ in range(600): os.mkdir('deep-down'); os.chdir('deep-down')";
    w.inside("", &format!("touch new; python3 -c \"{dig}\"")).ok();
    w.inside("", "touch other").ok();
    w.host("aio-run diff --stat").ok().shows("too deep");
    w.host("aio-run apply --path new; test -e new; aio-run discard").ok();
    assert_nothing_pending(w);
}

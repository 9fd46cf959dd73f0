//! A running sandbox's changes, and the host's edits meanwhile.

use aio_tests::*;

use super::{listing, start};

#[apply(both)]
fn diff_and_apply_work_while_it_runs_and_writes_on(w: &World) {
    start(w, "");
    let mut job = w.start("exec box", "exec 3> out; echo one >&3; rm README; echo up; read _; echo two >&3");
    job.awaits("up");
    w.host("aio-run diff").shows("+one").shows("-hello");
    w.host("test -e README -a ! -e out; aio-run apply; cat out; test ! -e README; aio-run diff").shows("one");
    job.send("\n").finish().ok();
    w.host("aio-run diff box").shows(" one\n+two").never_mentions("hello");
    w.host("aio-run apply box > /dev/null; cat out; aio-run stop box; aio-run diff box").prints("one\ntwo");
}

#[apply(both)]
fn a_file_that_is_written_through_a_mapping_is_not_taken_for_applied(w: &World) {
    start(w, "");
    let script = "import mmap; f = open('data', 'w+b'); f.write(b'old\\n'); f.flush(); m = mmap.mmap(f.fileno(), 0); \
                  m[:3] = b'one'; input('up'); m[:3] = b'two'";
    let mut job = w.start("exec box", &format!("python3 -uc \"{script}\""));
    job.awaits("up");
    w.host("aio-run apply box; cat data").shows("one");
    job.send("\n").finish().ok();
    w.host("aio-run apply box; cat data").shows("two");
}

#[apply(both)]
fn the_next_command_sees_the_hosts_edits(w: &World) {
    start(w, "-v $OUTSIDE:/data");
    let show = "cat README /data/canary; ls src; cat added 2>&1 || true";
    w.exec("box", show).shows("hello\ncanary\nmain.txt").shows("No such file");
    w.host("sed -i s/hello/new/ README; sed -i s/canary/bird/ $OUTSIDE/canary; mv src/main.txt src/other; echo it > added").ok();
    w.exec("box", show).quietly().prints("new\nbird\nother\nit");
    w.host("aio-run diff").prints("");
}

#[apply(both)]
fn it_sees_them_where_a_process_holds_the_file_or_the_folder(w: &World) {
    start(w, "");
    w.exec("box", "mkdir -p app/lib; echo a > app/lib/a; (cd src; sleep 600) & (cd app/lib; sleep 600) & (sleep 600 < README) &").ok();
    w.host("aio-run apply; sed -i s/hello/new/ README; rm src/*; echo b > src/b; echo c > app/lib/c").ok();
    w.exec("box", "echo $(cat README src/* app/lib/*)").quietly().prints("new b a c");
    w.host("echo again > src/b; rm app/lib/c; aio-run diff").prints("");
    w.exec("box", "echo $(cat src/* app/lib/*)").quietly().prints("again a");
    w.host("aio-run stop box; aio-run diff").prints("");
}

#[apply(both)]
fn a_held_folder_that_the_host_has_made_anew_is_named_until_it_is_let_go(w: &World) {
    start(w, "");
    for removal in ["rm -r src", "mv src ../old"] {
        let mut holder = w.start("exec box", "cd src; echo up; read _");
        holder.awaits("up");
        w.host(&format!("{removal}; mkdir src; echo {removal} > src/b")).ok();
        w.exec("box", "true").ok().says("removed or moved src");
        holder.send("\n").finish().ok();
        w.exec("box", "cat src/*").quietly().prints(removal);
    }
    w.host("aio-run diff").prints("");
}

#[apply(both)]
fn building_on_the_hosts_edit_is_no_conflict(w: &World) {
    start(w, "");
    for round in 0..10 {
        w.host(&format!(
            "echo host{round} >> README; aio-run exec box -- sed -i '$a box{round}' README; aio-run apply"
        ))
        .ok()
        .quietly();
    }
    let lines: String = (0..10).map(|round| format!("\nhost{round}\nbox{round}")).collect();
    w.host("cat README").prints(&format!("hello{lines}"));
}

#[apply(both)]
fn an_edit_on_both_sides_is_a_conflict_that_loses_neither(w: &World) {
    for (inside, outside) in
        [("sed -i s/hello/box/ README", "echo host > README"), ("sed -i s/hello/box/ README", "rm README")]
    {
        start(w, "");
        w.host(&format!("aio-run exec box -- {inside}; {outside}")).ok();
        // A second rewrite must not make it look as if the sandbox had started from the host's version.
        w.exec("box", "sed -i s/box/again/ README; cat README").prints("again").says("conflict: README");
        assert_eq!(listing(w)["conflicts"], 1);
        w.keeps("$PROJECT", || _ = w.host("aio-run apply box").exits(1).says("conflict: README"));
        w.host("aio-run stop box; aio-run start box").ok();
        w.exec("box", "cat README").prints("again").says("conflict: README");
        w.host("aio-run apply box --force --path README; cat README").shows("again");
        w.exec("box", "true").ok().quietly();
        w.host("aio-run remove box; git checkout -q README").ok();
    }
}

#[apply(both)]
fn after_an_apply_the_host_leads_again(w: &World) {
    start(w, "");
    w.exec("box", "echo box > README; mkdir made; echo 1 > made/one; git mv src lib").ok();
    w.host("aio-run apply; echo host > README; rm -r made; echo 2 > lib/two; mkdir src; echo 3 > src/three")
        .ok();
    w.exec("box", "echo $(cat README lib/* src/*); test ! -e made").quietly().prints("host code 2 3");
    w.host("aio-run diff").prints("");
    w.exec("box", "echo more >> README").ok();
    w.host("aio-run apply; cat README").shows("host\nmore");
}

#[apply(both)]
fn both_sides_can_commit_in_turns(w: &World) {
    start(w, "");
    // This rewrites the index, which is no change.
    w.exec("box", "touch README; git status --short").prints("");
    for round in 0..3 {
        w.host(&format!("echo {round} > host-{round}; git add .; git commit -qm host")).ok();
        w.exec(
            "box",
            &format!("git status --short; echo {round} > box-{round}; git add .; git commit -qm box"),
        )
        .quietly()
        .prints("");
        w.host("aio-run apply > /dev/null; git status --short; git fsck").quietly().prints("");
    }
    w.exec("box", "git gc -q; git rev-list --count HEAD").prints("7");
    w.host("aio-run apply; git commit -qm last --allow-empty; git fsck").ok();
    w.exec("box", "git fsck; git rev-list --count HEAD").quietly().prints("8");
}

#[apply(both)]
fn packing_refs_inside_does_not_shadow_the_hosts_branches(w: &World) {
    w.host("git branch packed; git branch doomed; git pack-refs --all; git branch topic/loose").ok();
    start(w, "");
    w.exec("box", "git branch own; git gc -q").ok();
    w.host("git commit -qm host --allow-empty; git branch -f topic/loose; git branch -f packed").ok();
    let names = "git for-each-ref --format='%(refname:short):%(subject)'";
    w.exec("box", &format!("git branch -qD doomed; echo $({names})"))
        .quietly()
        .prints("main:host own:first packed:host topic/loose:host");
    w.host(&format!("aio-run apply >&2; git fsck >&2; echo $({names})"))
        .prints("main:host own:first packed:host topic/loose:host");
}

#[apply(both)]
fn a_linked_work_tree_can_be_committed_to_from_both_sides(w: &World) {
    w.host("git worktree add -q ../linked").ok();
    w.set_env("PROJECT", &w.path("linked"));
    start(w, "");
    w.exec("box", "touch README; git status --short").prints("");
    w.host("echo 1 > one; git add .; git commit -qm host").ok();
    w.exec("box", "echo 2 > two; git add .; git commit -qm box").ok().quietly();
    w.host("aio-run apply > /dev/null; git status --short; git log --format=%s").prints("box\nhost\nfirst");
}

#[apply(both)]
fn a_socket_and_a_lock_in_use_outlast_a_review(w: &World) {
    start(w, "");
    w.exec(
        "box",
        "python3 -c \"import socket as s; s.socket(s.AF_UNIX).bind('sock')\"; touch .git/index.lock",
    )
    .ok();
    w.host("aio-run apply; test ! -e sock -a ! -e .git/index.lock").ok();
    w.exec("box", "test -S sock -a -e .git/index.lock").ok();
}

#[apply(both)]
fn discard_restarts_it_and_says_so(w: &World) {
    start(w, "");
    w.exec("box", &format!("echo x > one; echo x > two; echo x > ~/kept; {} &", sleeper(w, "own"))).ok();
    w.host("aio-run discard box --path typo").refused(125, "typo");
    eventually("it runs", || is_sleeping(w, "own"));
    w.host("aio-run discard box --path one").ok().says("restarted box");
    assert!(!is_sleeping(w, "own"));
    w.exec("box", "test ! -e one -a -e two").ok();
    w.host("aio-run discard").ok().says("restarted box");
    w.exec("box", "test ! -e two -a -e ~/kept").ok();
}

#[apply(both)]
fn without_a_name_it_is_whichever_has_changes(w: &World) {
    w.host("aio-run start box; aio-run start other; aio-run exec other -- touch one; aio-run diff --stat")
        .shows("one");
    w.exec("box", "test ! -e one; touch two").ok();
    w.host("aio-run apply").refused(125, "name one of box, other");
}

#[apply(both)]
fn protected_paths_are_held_back_and_links_lead_nowhere(w: &World) {
    start(w, "");
    w.keeps("$OUTSIDE", || {
        w.exec("box", "echo x > .git/hooks/pre-commit; mkdir made; echo x > made/canary").ok();
        w.host("aio-run apply; test ! -e .git/hooks/pre-commit").ok().says("held back");
        // The host's edit is then written into the sandbox, past a link that leads out of it.
        w.exec("box", &format!("rm -r made; ln -s {} made", w.path("outside"))).ok();
        w.host("echo host > made/canary; aio-run exec box -- true").ok().says("conflict");
    });
}

#[apply(both)]
fn apply_refuses_a_sandbox_that_it_cannot_hold_still(w: &World) {
    start(w, "");
    let script = "import ctypes, os, time\nif not os.fork(): ctypes.CDLL(None).ptrace(0, 0, 0, 0); print('up')\ntime.sleep(600)";
    let mut job = w.start("exec box", &format!("touch new; python3 -uc \"{script}\""));
    job.awaits("up");
    w.host("aio-run diff --stat").shows("new");
    w.host("aio-run apply").refused(125, "being traced").says("aio-run stop box");
}

#[apply(both)]
fn a_fork_follows_the_hosts_new_mode_of_a_folder_that_was_applied(w: &World) {
    start(w, "");
    w.exec("box", "rm README; mkdir README").ok();
    w.host(
        "aio-run apply box; echo x > README/file; aio-run fork box new; aio-run apply new; chmod 700 README",
    )
    .ok();
    w.exec("new", "stat -c %a README").prints("700");
    w.host("aio-run diff new").prints("");
}

#[apply(both)]
fn a_project_that_the_host_has_replaced_is_not_taken_as_seen(w: &World) {
    start(w, "");
    w.host("mv $PROJECT $PROJECT-old; cp -a $PROJECT-old $PROJECT; echo host >> $PROJECT/README").ok();
    w.exec("box", "echo sandbox >> README").refused(125, "moved or replaced");
    w.host("aio-run stop box; aio-run start box").ok();
    w.exec("box", "cat README").prints("hello\nhost");
}

#[apply(both)]
fn a_process_writes_on_to_an_applied_file_that_the_host_has_edited_in_place(w: &World) {
    start(w, "");
    let mut job = w.start("exec box", "exec 3>> out; echo one >&3; echo up; read _; echo two >&3");
    job.awaits("up");
    w.host("aio-run apply box; echo host >> out; aio-run exec box -- true").ok();
    job.send("\n").finish().ok();
    w.host("aio-run apply box > /dev/null; cat out").prints("one\nhost\ntwo");
}

#[apply(both)]
fn applied_commits_stay_applied_when_the_host_packs_them(w: &World) {
    start(w, "");
    w.exec("box", "echo more >> README; git commit -qam more").ok();
    w.host("aio-run apply box; git gc -q; aio-run diff box").ok();
    w.exec("box", "git fsck").ok();
    w.host("aio-run discard box; aio-run remove box").prints("Nothing to discard.").quietly();
}

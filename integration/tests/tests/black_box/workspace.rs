//! Finding the project, the four workspace modes, and pending changes.

use aio_tests::*;

#[apply(both)]
fn review_keeps_changes_off_the_host_and_shows_them_to_later_runs(w: &World) {
    w.keeps("$PROJECT", || {
        let run = w.inside("", "rm -rf src; echo y > new; echo more >> README");
        run.prints("").in_one_line().says("aio-run diff");
        w.inside("", "test ! -e src; cat new README").prints("y\nhello\nmore").quietly();
        w.host("aio-run diff --stat").ok().shows("src").shows("new").shows("README");
    });
}

#[apply(both)]
fn discard_returns_to_the_hosts_files(w: &World) {
    w.keeps("$PROJECT", || {
        w.inside("", "rm -rf src; mkdir -p shut/in; echo y > shut/in/new; chmod 0 shut/in shut").ok();
        w.host("aio-run diff --stat").ok().shows("shut");
        w.host("aio-run discard").ok();
        w.host("aio-run diff --stat").prints("");
        w.inside("", "test ! -e shut; cat src/main.txt").prints("code");
    });
}

#[apply(both)]
fn discard_can_drop_one_path(w: &World) {
    w.inside("", "echo 1 > kept; echo 2 > dropped; rm README").ok();
    w.host("aio-run discard --path dropped --path README").ok();
    w.inside("", "test ! -e dropped; cat kept README").prints("1\nhello");
}

#[apply(both)]
fn a_run_that_changes_nothing_says_nothing(w: &World) {
    w.host("aio-run -- git status --porcelain").prints("").quietly();
    w.inside("", "touch passing; rm passing").ok().quietly();
    w.host("aio-run diff --stat; git status --porcelain").prints("");
}

#[apply(both)]
fn changes_survive_a_command_that_fails(w: &World) {
    w.inside("", "echo y > new; exit 3").exits(3).says("aio-run diff");
    w.inside("", "cat new").prints("y");
}

#[apply(both)]
fn a_later_run_sees_the_hosts_edits_beside_its_own(w: &World) {
    w.inside("", "echo y > src/new").ok();
    w.host("echo edited > src/main.txt; echo added > src/other").ok();
    w.inside("", "cat src/main.txt src/new src/other").prints("edited\ny\nadded");
}

#[apply(both)]
fn many_runs_in_a_row_each_add_to_the_changes(w: &World) {
    w.host("for n in $(seq 40); do aio-run -- sh -c \"echo $n >> log; touch file$n\"; done").ok();
    w.inside("", "seq 40 | cmp - log; ls file* | wc -l").prints("40");
}

#[apply(both)]
fn runs_at_the_same_time_all_keep_their_changes(w: &World) {
    let mut jobs: Vec<_> =
        (0..4).map(|n| w.start("", &format!("echo {n} > file{n}; echo up; read _"))).collect();
    jobs.iter_mut().for_each(|job| _ = job.awaits("up"));
    jobs.iter_mut().for_each(|job| _ = job.send("\n").finish().ok());
    w.inside("", "cat file*").prints("0\n1\n2\n3");
}

#[apply(both)]
fn fresh_starts_from_the_hosts_files(w: &World) {
    w.inside("", "echo y > new").ok();
    w.inside("--fresh", "test ! -e new; echo z > other").ok().in_one_line();
    w.inside("", "test ! -e other; cat new").prints("y");
}

#[apply(both)]
fn each_project_has_its_own_changes(w: &World) {
    w.inside("", "echo y > new").ok();
    w.host("mkdir ../project-other; cd ../project-other; aio-run -- ls; aio-run diff --stat").prints("");
    w.host("cd ../project-other; aio-run -- touch x; aio-run discard").ok();
    w.blocks("", &["test -e ../project-other"]);
    w.inside("", "cat new").prints("y");
}

#[apply(both)]
fn write_mode_goes_straight_through_as_the_caller(w: &World) {
    w.inside("--workspace write", "echo y > new; rm README").ok().quietly();
    w.host("test ! -e README; stat -c %u:%g new; aio-run diff --stat")
        .prints(&format!("{}:{}", w.uid, w.gid));
}

#[apply(both)]
fn read_mode_shows_pending_changes_and_refuses_writes(w: &World) {
    let attempts = ["touch other", "echo x >> README", "rm README", "chmod 600 README"];
    w.keeps("$PROJECT", || {
        w.blocks("--workspace read", &attempts);
        w.inside("", "echo y > new").ok();
        w.inside("--workspace read", "cat README new").prints("hello\ny");
        w.blocks("--workspace read", &attempts);
    });
}

#[apply(both)]
fn none_mode_has_no_project(w: &World) {
    w.blocks("--workspace none -e PROJECT", &["test -e $PROJECT", "test -e /sandbox/workspace/README"]);
}

#[apply(both)]
fn the_project_is_the_enclosing_work_tree_at_its_real_path(w: &World) {
    let seen = w.host("cd src; aio-run -- sh -ec 'pwd; cat ../README /sandbox/workspace/README; touch new'");
    seen.prints(&format!("{}\nhello\nhello", w.path("project/src")));
    w.host("aio-run diff --stat").ok().shows("src/new");
}

#[apply(both)]
fn outside_git_the_project_is_the_current_directory(w: &World) {
    w.host("rm -rf .git; cd src; aio-run -- sh -ec 'test ! -e ../README; cat main.txt'").prints("code");
}

#[apply(both)]
fn a_project_in_the_home_or_behind_a_link_works(w: &World) {
    w.host("touch ~/private; cp -a . ~/copy; ln -s ~/copy ../link").ok();
    w.host("cd ../link; aio-run -- sh -ec 'test ! -e ~/private; cat README; echo y > new'").prints("hello");
    w.host("cd ~/copy; aio-run -- cat new").prints("y");
}

#[apply(both)]
fn a_linked_work_tree_can_commit(w: &World) {
    w.host("git worktree add -q ../linked").ok();
    w.keeps("$PROJECT", || {
        w.host("cd ../linked; aio-run -- git commit -qm second --allow-empty").ok();
        w.host("cd ../linked; aio-run -- git log --format=%s").prints("second\nfirst");
    });
}

#[apply(both)]
fn the_home_and_the_root_are_never_the_project(w: &World) {
    w.host("touch ~/private; git init -q ~; mkdir ~/folder").ok();
    for place in ["~", "/", "$SCRATCH", "~/folder"] {
        w.host(&format!("cd {place}; aio-run -- sh -ec 'test ! -e ~/private; echo ran'")).prints("ran");
    }
    w.host("cd ~; aio-run --workspace write -- echo ran").refused(125, "home");
    w.host("cd /; aio-run --workspace review -- echo ran").refused(125, "root");
}

#[apply(root_only)]
fn root_works_in_another_users_project_as_its_owner(w: &World) {
    w.host("chown -R 4321:4322 .").ok();
    w.inside("", "echo more >> README; git commit -qam second").ok();
    w.inside("--workspace write", "touch new").ok();
    w.host("stat -c %u:%g new").prints("4321:4322");
}

#[apply(both)]
fn modes_links_and_special_files_last_from_run_to_run(w: &World) {
    w.inside(
        "",
        "chmod 751 README; ln -s README link; echo x > one; ln one two
        mkfifo fifo; mkdir empty; touch -d @5000 one",
    )
    .ok();
    let script = "test -p fifo -a -d empty -a one -ef two; readlink link; stat -c %a README; stat -c %Y one";
    w.inside("", script).prints("README\n751\n5000");
}

#[apply(both)]
fn a_folder_that_is_made_anew_hides_the_hosts_files(w: &World) {
    w.inside("", "rm -r src README; mkdir src README; touch src/new").ok();
    w.inside("", "rmdir README; ls src").prints("new");
    w.host("aio-run diff --stat").ok().shows("src/main.txt").shows("README");
    w.host("aio-run -- git status --porcelain").prints(" D README\n D src/main.txt\n?? src/new");
}

#[apply(both)]
fn a_run_can_start_in_a_folder_that_an_earlier_one_removed(w: &World) {
    w.inside("", "rm -r src").ok();
    let run = w.host("cd src; aio-run -- echo ran");
    if run.code == 125 {
        run.refused(125, "discard")
    } else {
        run.prints("ran")
    };
}

#[apply(both)]
fn reading_with_git_does_not_hide_the_hosts_later_commits(w: &World) {
    w.host("touch README; aio-run -- git status --porcelain").prints("").quietly();
    w.host("echo more >> README; git commit -qam second").ok();
    w.host("aio-run -- git status --porcelain").prints("");
}

#[apply(both)]
fn discard_during_a_run_leaves_that_run_whole(w: &World) {
    w.inside("", "echo 1 > old").ok();
    let mut job = w.start("", "echo 2 > new; echo up; read _; cat README");
    job.awaits("up");
    w.host("aio-run discard").ok();
    job.send("\n").finish().ok().shows("hello");
    w.inside("", "test ! -e old; cat new").prints("2");
}

#[apply(both)]
fn a_strict_umask_changes_nothing_else(w: &World) {
    w.busybox_image();
    for image in ["host", "$IMAGE"] {
        let script = "whoami > /dev/null; touch new ~/x; stat -c %a /etc/passwd /tmp . new";
        w.host(&format!("umask 077; aio-run --image {image} -- sh -ec '{script}'"))
            .prints("644\n1777\n755\n600");
    }
}

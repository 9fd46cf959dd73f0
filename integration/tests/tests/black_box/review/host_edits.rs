//! The user goes on working on the host: what later runs see, and what is a conflict.

use super::*;

/// Runs stop and `apply` writes nothing, and both name `path`.
#[track_caller]
fn assert_conflict(w: &World, path: &str) {
    w.keeps("$PROJECT", || {
        w.inside("", "echo ran").refused(125, path).says("discard --path").says("--force").says("--fresh");
        w.host("aio-run diff --stat").ok().shows("CONFLICT");
        w.host("aio-run apply").exits(1).says(&format!("conflict: {path}"));
    });
}

/// What the sandbox does, what the host does, and the path in conflict.
const CONFLICTS: [(&str, &str, &str); 10] = [
    ("echo sandbox >> README", "echo host >> README", "README"),
    ("echo sandbox >> README", "rm README", "README"),
    ("echo sandbox >> README", "chmod +x README", "README"),
    ("echo sandbox >> README", "cp -p README old; echo HELLO > README; touch -r old README", "README"),
    ("rm README", "sed -i s/hello/host/ README", "README"),
    ("echo sandbox > new", "echo host > new", "new"),
    ("rm -r src", "echo host > src/added", "src/added"),
    ("rm -r src; mkdir src", "mkdir src/sub; echo host > src/sub/added", "src/sub/added"),
    ("rm -r src", "mv src old; mv ../spare src; touch src", "src/main.txt"),
    ("echo sandbox >> src/main.txt", "mv src old; mv ../spare src", "src/main.txt"),
];

fn for_each_conflict(w: &World, provoke: impl Fn(&str, &str)) {
    for (inside, outside, path) in CONFLICTS {
        w.host("mkdir -p ../spare; echo host > ../spare/main.txt").ok();
        provoke(&format!("touch bystander; {inside}"), outside);
        assert_conflict(w, path);
        w.host("aio-run discard; git clean -qfd; git checkout -q .").ok();
    }
}

#[apply(both)]
fn a_host_edit_after_the_run_is_a_conflict(w: &World) {
    for_each_conflict(w, |inside, outside| {
        w.inside("", inside).ok();
        // Once the host's files are old enough, a launch goes by their stamps alone.
        w.host(&format!("sleep 0.03; aio-run -- true; {outside}")).ok();
    });
}

#[apply(both)]
fn a_host_edit_during_the_run_is_a_conflict(w: &World) {
    for_each_conflict(w, |inside, outside| {
        let run = begin(w, inside);
        w.host(outside).ok();
        end(run, "").ok();
    });
}

#[apply(both)]
fn a_host_edit_after_a_killed_run_is_a_conflict(w: &World) {
    drop(begin(w, "echo sandbox >> README"));
    w.host("echo host >> README").ok();
    assert_conflict(w, "README");
}

#[apply(both)]
fn another_runs_copy_up_does_not_hide_a_host_edit(w: &World) {
    let run = begin(w, "echo sandbox >> README");
    w.host("echo host >> README; aio-run -- touch -d @5000 README").ok();
    end(run, "").ok();
    assert_conflict(w, "README");
}

#[apply(both)]
fn a_host_edit_just_before_the_run_is_none(w: &World) {
    w.host("for n in $(seq 10); do echo $n >> README; aio-run -- sed -i 1d README; aio-run apply; done").ok();
    w.host("cat README").prints("10");
}

#[apply(both)]
fn each_way_out_of_a_conflict_works(w: &World) {
    w.inside("", "echo sandbox | tee README src/main.txt > new").ok();
    w.host("echo host | tee README > src/main.txt").ok();
    w.inside("--fresh", "cat README").prints("host");
    w.host("aio-run diff").ok().shows("-host\n+sandbox");
    w.host("aio-run apply --force").refused(125, "--path");
    w.host("aio-run apply --force --path README; test ! -e new").ok();
    assert_conflict(w, "src/main.txt");
    w.host("aio-run discard --path src/main.txt").ok();
    w.inside("", "cat README src/main.txt new").prints("sandbox\nhost\nsandbox");
    w.host("aio-run apply > /dev/null; cat README src/main.txt new").prints("sandbox\nhost\nsandbox");
}

#[apply(both)]
fn a_file_added_under_a_removed_folder_can_be_kept_or_removed(w: &World) {
    let provoke = "mkdir -p src; touch src/main.txt; aio-run -- rm -r src; echo host > src/added";
    w.host(&format!("{provoke}; aio-run discard --path src/added; aio-run apply")).ok();
    w.host("ls src; rm src/added").prints("added");
    w.host(&format!("{provoke}; mkdir src/sub; aio-run diff; touch src/sub/later")).ok();
    w.host("aio-run apply --force --path src; test ! -e src").ok();
}

#[apply(both)]
fn a_touch_or_the_same_content_is_no_conflict(w: &World) {
    w.inside("", "echo sandbox | tee README src/main.txt > new").ok();
    w.host("touch README; cp src/main.txt copy; mv copy src/main.txt; echo sandbox > new").ok();
    w.inside("", "cat README").prints("sandbox");
    assert_eq!(changes(w), "modified README, modified src/main.txt");
    w.host("aio-run apply").prints("Applied 2 files.");
}

#[apply(both)]
fn a_copy_up_that_altered_nothing_is_no_change_and_hides_no_later_edit(w: &World) {
    w.inside("", "touch README; : >> src/main.txt; chmod 600 README; chmod 644 README").ok().quietly();
    w.inside("", "cp README copy; mv copy README; mv src away; mv away src").ok().quietly();
    assert_nothing_pending(w);
    w.host("echo host | tee README src/main.txt > src/added").ok();
    w.inside("", "cat README src/*").prints("host\nhost\nhost");
}

#[apply(both)]
fn a_change_that_a_later_run_undoes_is_gone(w: &World) {
    w.inside("", "echo x >> README; rm -r src; mkdir new; touch new/file").ok();
    w.inside("", "git checkout -q .; rm -r new").ok();
    assert_nothing_pending(w);
}

#[apply(both)]
fn ignored_files_never_stop_a_run_and_the_sandbox_keeps_its_own(w: &World) {
    ignore(w, "/out\n*.o\n");
    w.host("mkdir out; echo old > out/app").ok();
    w.inside("", "echo sandbox | tee out/app > src/main.o").ok();
    w.host("echo host | tee out/app > src/main.o").ok();
    w.inside("", "cat out/app src/main.o").prints("sandbox\nsandbox");
    w.keeps("$PROJECT", || {
        w.host("aio-run apply").ok();
        w.host("aio-run apply --all").exits(1).says("out/app");
    });
}

#[apply(both)]
fn a_tracked_file_is_not_ignored_whatever_the_rules_say(w: &World) {
    ignore(w, "README\nsrc/\n");
    w.inside("", "echo sandbox | tee README src/main.txt > src/untracked").ok();
    assert_eq!(changes(w), "modified README, modified src/main.txt");
    w.host("echo host > src/main.txt").ok();
    assert_conflict(w, "src/main.txt");
    w.host("rm src/main.txt").ok();
    assert_conflict(w, "src/main.txt");
}

#[apply(both)]
fn only_the_hosts_ignore_rules_count(w: &World) {
    w.inside("", "mkdir .git/info; echo '*' | tee .gitignore src/.gitignore > .git/info/exclude; touch new")
        .ok();
    assert_eq!(changes(w), "added .git/info/exclude, added .gitignore, added new, added src/.gitignore");
    w.host("aio-run discard; mkdir -p .git/info ~/.config/git; echo a > .git/info/exclude").ok();
    w.host("echo b > ~/.config/git/ignore; printf 'c\\n!a\\n' > src/.gitignore").ok();
    w.inside("", "touch a b c src/a src/b src/c").ok();
    assert_eq!(changes(w), "added c, added src/a");
}

#[apply(both)]
fn the_hosts_git_housekeeping_during_or_after_a_run_is_no_conflict(w: &World) {
    for chore in ["touch README; git status", "git pack-refs --all", "git gc -q", "git branch -f other"] {
        for (during, after) in [(chore, "true"), ("true", chore)] {
            let run = begin(w, "echo x >> new; git add new; git commit -qm inside");
            w.host(during).ok();
            end(run, "").ok();
            w.host(after).ok();
            w.inside("", "git fsck; git status --short").prints("");
            w.host("aio-run apply > /dev/null; git fsck; git status --short").prints("");
        }
    }
    w.host("git rev-list --count HEAD").prints("9");
}

#[apply(both)]
fn a_commit_that_the_host_packs_during_a_run_is_a_conflict(w: &World) {
    let run = begin(w, "git commit -qm inside --allow-empty");
    w.host("git commit -qm host --allow-empty; git gc -q").ok();
    end(run, "").ok();
    w.inside("", "true").refused(125, ".git/refs/heads/main");
    w.host("aio-run apply").exits(1);
}

#[apply(both)]
fn refreshing_the_index_while_the_host_commits_is_no_change(w: &World) {
    let run = begin(w, "touch src/main.txt; git status --short");
    w.host("echo host >> README; git commit -qam host").ok();
    end(run, "").ok().quietly();
    w.inside("", "git status --short; git log -1 --format=%s").prints("host");
    assert_nothing_pending(w);
}

#[apply(both)]
fn commits_on_both_sides_are_a_conflict_also_when_the_hosts_is_packed(w: &World) {
    w.inside("", "git commit -qm inside --allow-empty").ok();
    w.host("git commit -qm host --allow-empty; git pack-refs --all").ok();
    assert_conflict(w, ".git/refs/heads/main");
    w.host("aio-run discard --path .git").ok();
    w.inside("", "git fsck; git log --format=%s").prints("host\nfirst");
}

#[apply(both)]
fn packing_inside_hides_none_of_the_hosts_later_objects(w: &World) {
    w.inside("", "git repack -qad").ok();
    w.host("sleep 0.03; aio-run -- true; mkdir many; seq 600 | split -l1 -a3 - many/; git add many").ok();
    w.inside("", "git fsck").ok();
    w.host("aio-run apply; git fsck").ok();
}

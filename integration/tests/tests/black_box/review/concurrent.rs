//! Runs at the same time, and reviews while a run is in progress.

use super::*;

#[apply(both)]
fn each_run_starts_from_the_pending_changes_and_sees_no_other_run(w: &World) {
    w.inside("", "echo 0 > old").ok();
    let (one, other) = (begin(w, "cat old > one"), begin(w, "cat old > other"));
    end(one, "test ! -e other").ok().never_mentions("conflict");
    end(other, "test ! -e one").ok().never_mentions("conflict");
    w.host("aio-run apply > /dev/null; cat old one other").prints("0\n0\n0");
}

#[apply(both)]
fn two_versions_of_one_file_are_both_kept_and_reported(w: &World) {
    let [first, second, third] = [1, 2, 3].map(|n| begin(w, &format!("echo {n} > README; echo same > new")));
    end(first, "").ok().never_mentions("conflict");
    end(second, "").ok().says("two runs changed README").says("README.conflict-1").never_mentions("new");
    end(third, "").ok().says("README.conflict-2");
    w.host("aio-run apply > /dev/null; cat README README.conflict-* new*").prints("1\n2\n3\nsame");
}

#[apply(both)]
fn an_edit_outlasts_a_concurrent_deletion_in_either_order(w: &World) {
    for scripts in [["rm README", "echo edited > README"], ["echo edited > README", "rm README"]] {
        let [first, second] = scripts.map(|script| begin(w, script));
        end(first, "").ok();
        end(second, "").ok().says("one run changed README and another removed it");
        w.host("aio-run -- cat README; aio-run discard").prints("edited");
    }
}

#[apply(both)]
fn a_new_file_outlasts_the_concurrent_removal_of_its_folder(w: &World) {
    for scripts in [["rm -r src", "echo y > src/new"], ["echo y > src/new", "rm -r src"]] {
        scripts.map(|script| begin(w, script)).into_iter().for_each(|job| _ = end(job, "").ok());
        assert_eq!(changes(w), "deleted src/main.txt, added src/new");
        w.host("aio-run -- ls src; aio-run discard").prints("new");
    }
}

#[apply(both)]
fn a_mere_copy_up_gives_way_to_a_concurrent_edit(w: &World) {
    w.inside("", "echo 1 > pending; git add pending").ok();
    let reader = begin(w, "touch README pending; git status --short");
    w.inside("", "echo 2 | tee README > pending; git commit -qam second").ok();
    end(reader, "").ok().never_mentions("conflict");
    w.inside("", "cat README pending; git status --short").prints("2\n2");
}

#[apply(both)]
fn two_commits_at_once_both_arrive(w: &World) {
    let commit = |name| begin(w, &format!("echo x > {name}; git add {name}; git commit -qm {name}"));
    let [one, other] = ["one", "other"].map(commit);
    end(one, "").ok();
    end(other, "").ok().says("refs/heads/main.conflict-1");
    w.host("aio-run apply").ok().quietly();
    w.host("git fsck --no-dangling; git log -1 --format=%s main; git log -1 --format=%s main.conflict-1")
        .prints("one\nother");
    assert_nothing_pending(w);
}

#[apply(both)]
fn many_runs_beside_a_long_one_all_count(w: &World) {
    w.inside("", "echo 0 > log").ok();
    let long = begin(w, "echo y > long");
    w.host("for n in $(seq 40); do aio-run -- sh -c \"echo $n >> log; rm -f at*; touch at$n\"; done").ok();
    end(long, "cat log").prints("waiting\n0").never_mentions("conflict");
    assert_eq!(changes(w), "added at40, added log, added long");
    w.host("aio-run apply; seq 0 40 | cmp - log").ok();
}

#[apply(both)]
fn a_burst_of_runs_and_reviews_loses_nothing(w: &World) {
    w.host(
        "for n in $(seq 12); do
            (aio-run -- sh -c \"echo $n > file$n\"; aio-run diff --stat; aio-run apply) & jobs+=($!)
        done
        for job in ${jobs[@]}; do wait $job; done",
    )
    .ok();
    w.host("cat file* | sort -n | cmp - <(seq 12)").ok();
    assert_nothing_pending(w);
}

#[apply(both)]
fn apply_during_a_run_takes_the_earlier_changes_and_the_run_builds_on_them(w: &World) {
    w.inside("", "echo 1 | tee old > README").ok();
    let run = begin(w, "echo 2 >> old; echo y > new");
    w.host("aio-run apply > /dev/null; test ! -e new; cat old").prints("1");
    end(run, "echo 2 >> README").ok();
    w.host("aio-run apply > /dev/null; cat old README new").prints("1\n2\n1\n2\ny");
}

#[apply(both)]
fn discarding_a_path_during_a_run_leaves_that_runs_view_alone(w: &World) {
    w.inside("", "echo 1 > dropped; echo 2 > kept").ok();
    let run = begin(w, "echo 3 > new");
    w.host("aio-run discard --path dropped").ok();
    end(run, "cat dropped").prints("waiting\n1");
    assert_eq!(changes(w), "added kept, added new");
}

#[apply(both)]
fn a_run_that_only_looked_brings_nothing_discarded_back(w: &World) {
    w.inside("", "echo 1 > new; git add new; git commit -qm second").ok();
    let run = begin(w, "touch new; git status --short");
    w.host("aio-run discard").ok();
    end(run, "").ok().quietly();
    assert_nothing_pending(w);
}

#[apply(both)]
fn a_stack_of_layers_is_read_as_one(w: &World) {
    let scripts = [
        "mkdir -p a/b; echo 1 > a/b/old; echo 1 > gone; rm -r src",
        "rm -r a gone; mkdir a src; echo 2 > a/new",
        "echo 3 >> a/new; echo 3 > src/other",
    ];
    let _holders = scripts.map(|script| {
        w.inside("", script).ok();
        begin(w, "")
    });
    assert_eq!(changes(w), "added a/new, deleted src/main.txt, added src/other");
    let seen = w.inside("", TREE);
    w.host(&format!("aio-run apply > /dev/null; {TREE}")).prints(seen.text());
}

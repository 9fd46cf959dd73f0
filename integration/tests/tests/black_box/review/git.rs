//! Git inside the sandbox, in every layout of repository, and its commits on the host afterwards.

use super::*;

/// Runs `set_up`, which ends in the work tree, and then does a day's work there from a subfolder.
#[track_caller]
fn assert_git_works(w: &World, set_up: &str) {
    let work_tree = w.host(&format!("git config --global protocol.file.allow always\n{set_up}\npwd"));
    w.set_env("PROJECT", work_tree.text().lines().last().unwrap());
    w.host("touch README; cd src; aio-run -- git status --porcelain").prints("").quietly();
    assert_nothing_pending(w);
    w.keeps(
        &w.host("git rev-parse --path-format=absolute --git-common-dir").stdout.replace('\n', ""),
        || {
            w.host("cd src; aio-run -- sh -ec 'echo x > a && git add -A && git commit -qm added'").ok();
            w.inside("", "echo x >> README; echo y > untracked; git stash -qu; test ! -e untracked").ok();
            w.inside("", "git mv src lib; git commit -qm moved").ok();
        },
    );
    w.host("aio-run diff --stat").ok().shows("new commits").shows("added").shows("moved");
    w.host("aio-run apply").ok().quietly();
    w.host("git fsck --no-dangling; git status --porcelain; git log -2 --format=%s; cat lib/a")
        .prints("moved\nadded\nx")
        .never_mentions("error");
    assert_nothing_pending(w);
    w.host("git stash pop -q; cat untracked").shows("y");
}

macro_rules! layouts {
    ($($name:ident: $set_up:literal,)*) => {
        $(#[apply(both)]
        fn $name(w: &World) {
            assert_git_works(w, $set_up);
        })*
    };
}

layouts! {
    a_plain_repository_works: "",
    a_packed_repository_works: "git gc -q",
    a_detached_head_works: "git checkout -q --detach",
    a_linked_work_tree_works: "git worktree add -q ../linked; cd ../linked",
    a_work_tree_inside_the_main_one_works: "git worktree add -q trees/linked; cd trees/linked",
    a_work_tree_beside_a_bare_repository_works:
        "git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../tree main; cd ../tree",
    a_work_tree_inside_a_bare_repository_works:
        "git clone -q --bare . ../bare.git; cd ../bare.git; git worktree add -q tree main; cd tree",
    a_submodule_works_from_inside:
        "git init -q ../top; cd ../top; git submodule -q add ../project sub; git commit -qm sub; cd sub",
    a_separate_git_folder_works: "git init -q --separate-git-dir ../elsewhere",
    a_linked_git_folder_works: "mv .git ../elsewhere; ln -s ../elsewhere .git",
    a_shared_clone_works: "git clone -q --shared . ../clone; cd ../clone",
    a_shallow_clone_works:
        "git commit -qm second --allow-empty; git clone -q --depth 1 file://$PWD ../clone; cd ../clone",
    a_sparse_checkout_works:
        "mkdir far; touch far/file; git add far; git commit -qm far
        git sparse-checkout set --sparse-index src lib",
    a_split_index_works: "git config core.splitIndex true; git update-index --split-index",
    an_index_of_version_4_works: "git update-index --index-version 4",
    sha_256_works: "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm first",
}

#[apply(both)]
fn a_reftable_works(w: &World) {
    if w.host("rm -rf .git; git init -q --ref-format=reftable").code != 0 {
        return skip("this git has no reftable");
    }
    assert_git_works(w, "git add .; git commit -qm first");
}

#[apply(both)]
fn a_submodule_works_from_the_superproject(w: &World) {
    w.host("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib sub").ok();
    w.host("git commit -qm sub; aio-run -- git status --porcelain").prints("").quietly();
    w.inside(
        "",
        "cd sub; echo y > untracked; git stash -qu; git mv src lib; git commit -qm inner
        cd ..; git commit -qam outer",
    )
    .ok();
    w.host("aio-run diff --stat").ok().shows("inner").shows("outer");
    w.host("aio-run apply").ok().quietly();
    w.host("for tree in . sub; do git -C $tree fsck; git -C $tree status --porcelain; done; ls sub")
        .prints("README\nlib");
}

#[apply(both)]
fn branches_merges_rebases_and_gc_arrive(w: &World) {
    w.host("git branch old/name; git branch gone; git pack-refs --all; git branch loose").ok();
    w.inside(
        "",
        "git checkout -qb topic; echo x > a; git add a; git commit -qm a
        git checkout -q main; echo y >> README; git commit -qam b; git rebase -q main topic
        git checkout -q main; git merge -q topic; git tag -am v1 v1
        git update-ref -d refs/heads/gone; git update-ref -d refs/heads/old/name; git branch old; git gc -q",
    )
    .ok();
    w.host("aio-run diff --stat").ok().shows("refs/heads/gone is deleted").shows("refs/tags/v1 is new");
    let state = "git fsck --no-dangling; git status --porcelain; git show-ref";
    let seen = w.inside("", state);
    w.host("aio-run apply").ok().quietly();
    w.host(state).prints(seen.text());
    assert_nothing_pending(w);
}

#[apply(both)]
fn a_ref_brings_its_objects_and_objects_take_their_refs_down(w: &World) {
    let commit = "echo x >> new; git add new; git commit -qm inside";
    w.inside("", commit).ok();
    w.host("aio-run discard --path .git/objects").ok();
    w.inside("", "git fsck; git status --porcelain").prints("?? new");
    w.inside("", commit).ok();
    w.host("aio-run apply --path .git/refs/heads/main > /dev/null; git fsck; git log -1 --format=%s")
        .prints("inside");
}

#[apply(both)]
fn a_commit_that_lacks_an_object_is_refused(w: &World) {
    w.inside(
        "",
        "echo x > new; git add new; git commit -qm inside
        rm -f .git/objects/$(git rev-parse HEAD:new | sed 's|..|&/|')",
    )
    .ok();
    w.keeps("$PROJECT", || _ = w.host("aio-run apply").refused(125, "broken"));
}

#[apply(both)]
fn apply_waits_for_a_git_that_is_working_on_the_host(w: &World) {
    w.inside("", "git rm -q README").ok();
    w.host("touch .git/index.lock; aio-run apply").refused(125, ".lock");
    w.host("test -e README; rm .git/index.lock; aio-run apply; test ! -e README").ok();
}

#[apply(both)]
fn a_lock_that_a_killed_git_left_is_dropped(w: &World) {
    drop(begin(w, "touch .git/index.lock"));
    w.inside("", "git commit -qm second --allow-empty").ok();
}

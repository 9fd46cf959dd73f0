//! Git at work on the host and in the sandbox, and git data that a sandbox has tampered with.

use aio_tests::*;

const ON_A_BRANCH: &str = "git checkout -qb feature; echo s > s; git add s; git commit -qm inside";
const ON_THE_HOST: &str = "echo h > h; git add h; git commit -qm outside";

#[apply(both)]
fn the_offered_way_out_keeps_the_commits_of_both(w: &World) {
    w.inside("", ON_A_BRANCH).ok();
    w.host(ON_THE_HOST).ok();
    w.inside("", "true").refused(125, "--force --path .git/refs").never_mentions("logs/HEAD");
    w.inside("--workspace read", "git log -1 --format=%s").prints("inside");
    w.host("aio-run apply --force --path .git/refs; aio-run discard --path .git; git fsck --strict").ok();
    w.host("git log -1 --format=%s; git log -1 --format=%s feature; git status --porcelain")
        .prints("outside\ninside");
}

#[apply(both)]
fn forcing_a_branch_keeps_the_hosts_tip_and_reflog(w: &World) {
    w.inside("", "echo s > s; git add s; git commit -qm inside").ok();
    w.host(&format!("{ON_THE_HOST}; git gc -q; aio-run apply --force --path .git")).ok().shows("conflict-1");
    w.host("git log -1 --format=%s; git log -1 --format=%s $(git branch --show-current).conflict-1")
        .prints("inside\noutside");
    w.host("git reflog --format=%gs").shows("outside").shows("inside");
}

#[apply(both)]
fn discarding_one_git_file_keeps_the_commits(w: &World) {
    w.inside("", ON_A_BRANCH).ok();
    w.host("aio-run discard --path .git/index --path .git/HEAD; aio-run apply").ok();
    w.host("git log -1 --format=%s feature; git fsck --strict").prints("inside");
}

#[apply(both)]
fn a_checkout_away_and_back_is_no_conflict(w: &World) {
    w.inside("", ON_A_BRANCH.trim_start_matches("git checkout -qb feature; ")).ok();
    w.host("git checkout -qb other; git checkout -q -").ok();
    w.inside("", "git log -1 --format=%s").prints("inside");
    w.host("aio-run apply > /dev/null; git reflog --format=%gs").shows("inside").shows("to other");
}

#[apply(both)]
fn packing_refs_inside_shadows_none_of_the_hosts(w: &World) {
    w.host("git branch a/old; git tag -a v1 -m v1; git branch packed; git pack-refs --all; git branch loose")
        .ok();
    w.inside("", "git branch b/new; git gc -q").ok();
    w.host(&format!("git branch -qD loose a/old; {ON_THE_HOST}; git branch later; git pack-refs --all")).ok();
    w.inside("", "git log -1 --format=%s").prints("outside");
    w.host("aio-run apply > /dev/null; git fsck --strict; git tag; git branch --format='%(refname:short)' --list '*/*' 'l*' 'p*'")
        .prints("v1\nb/new\nlater\npacked");
}

#[apply(both)]
fn a_deleted_packed_branch_arrives_and_is_never_forced_over_the_hosts_refs(w: &World) {
    w.host("git branch one; git branch two; git pack-refs --all").ok();
    w.inside("", "git branch -qD one").ok();
    w.host("aio-run apply > /dev/null; git branch --list one two").prints("  two");
    w.inside("", "git branch -qD two").ok();
    w.host("git branch three; git pack-refs --all; aio-run apply --force --path .git")
        .refused(125, "discard");
    w.host("git branch --list three").prints("  three");
}

#[apply(both)]
fn a_forged_object_never_arrives(w: &World) {
    let evil = "id=$(echo evil | git hash-object -w --stdin); o=.git/objects";
    let loose = "mkdir -p $o/00; cp $o/$(echo $id | sed 's,..,&/,') $o/00/$(printf %038d 1)";
    let packed = "p=$o/pack/pack-$(echo $id | git pack-objects -q $o/pack/pack).idx; chmod u+w $p
        printf X | dd of=$p bs=1 seek=1040 conv=notrunc status=none";
    for forgery in [loose, packed] {
        w.inside("", &format!("{evil}; {forgery}")).ok();
        w.keeps("$PROJECT", || {
            w.host("aio-run apply").refused(125, "forged");
        });
        w.host("aio-run discard").ok();
    }
}

#[apply(both)]
fn git_data_that_takes_something_away_is_listed(w: &World) {
    w.write(".git/lfs/objects/large", "only copy");
    w.host("for n in 1 2; do echo $n > u; git stash -qu; done").ok();
    let script = "git rev-parse HEAD > .git/shallow; rm -r .git/lfs; git stash drop -q 'stash@{1}'
        mkdir -p .git/info; echo '*.py' >> .git/info/exclude; mkdir -p d/.Git/logs; touch d/.Git/logs/x.sh; mkdir -m 777 open; touch open/f";
    w.inside("", script).ok();
    let listed = w.host("aio-run diff --stat");
    for text in [".git/shallow", "lfs/objects/large", "logs/refs/stash", "info/exclude", "x.sh", "mode 0777"]
    {
        listed.shows(text);
    }
}

#[apply(both)]
fn a_repository_made_anew_is_held_back(w: &World) {
    w.inside("", "rm -rf .git; git init -q; git add -A; git commit -qm anew").ok();
    w.keeps("$PROJECT/.git", || {
        w.host("aio-run apply").ok().says("held back");
    });
}

#[apply(both)]
fn a_work_tree_outlives_the_move_of_its_repository(w: &World) {
    w.host("git worktree add -q ../linked; cd ../linked; aio-run -- touch new").ok();
    let script = "cd ..; mv project moved; git -C moved worktree repair; cd linked
        aio-run -- git commit -q --allow-empty -m dropped; aio-run discard --path .git; aio-run apply; test -e new";
    w.host(script).ok();
}

#[apply(both)]
fn a_tracked_file_that_the_host_swaps_or_deletes_during_a_run_is_a_conflict(w: &World) {
    w.host("mkdir d e; echo d > d/f; echo e > e/f; echo g > g; git add -A; git commit -qm more").ok();
    let mut run = w.start("", "echo s >> d/f; sed -i s/g/s/ g; echo ready; read line");
    run.awaits("ready");
    w.host("mv d ../old; mv e d; sleep 0.05; touch d/x; rm g").ok();
    run.send("\n").finish().ok();
    w.host("aio-run apply").exits(1).says("conflict: d/f").says("conflict: g");
}

#[apply(both)]
fn an_ignored_file_that_the_host_tracks_or_edits_is_not_stale(w: &World) {
    w.host("echo '*.log' >> .gitignore; echo one > touched.log; sleep 0.05").ok();
    w.inside("", "echo sandbox > x.log; touch touched.log").ok();
    w.host("sleep 0.05; aio-run -- true; echo two > touched.log; aio-run -- cat touched.log").prints("two");
    w.host("sleep 0.05; aio-run -- true; echo host > x.log; git add -f x.log; aio-run -- true")
        .refused(125, "x.log");
}

#[apply(user_with_admin)]
fn another_users_unreadable_file_can_be_deleted(w: &World) {
    w.admin("install -m 600 /dev/null $PROJECT/secret; echo x > $PROJECT/secret");
    w.inside("", "echo work > new; rm -f secret").ok();
    w.host("aio-run diff --stat").shows("secret");
    w.host("aio-run apply > /dev/null; test ! -e secret; cat new").prints("work");
}

#[apply(both)]
fn an_unread_diff_does_not_hold_up_a_run(w: &World) {
    w.inside("", "seq 100000 > long").ok();
    w.host("aio-run diff | { read line; aio-run -- wc -l; }").prints("100004");
}

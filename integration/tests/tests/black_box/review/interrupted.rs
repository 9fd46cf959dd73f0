//! `apply` on a full disk and under SIGKILL: each file stays whole, and a second `apply` finishes the job.

use std::env;

use super::*;

const BEFORE: &str = "mkdir -p gone/sub folder; touch file gone/sub/a folder/a
    for n in 1 2 3 4 5 6; do seq $n 9000 > src/$n; done; git add .; git commit -qm second";
const WORK: &str = "for n in 1 2 3 4 5 6; do seq $n 20000 > src/$n; done; rm -r gone folder file README
    mkdir -p file new/sub/shut; echo x | tee folder file/a new/sub/a > new/sub/shut/a; ln -s src link
    chmod 555 new/sub/shut; chmod 750 src; git add .; git commit -qm third
    git init -q inner; git -C inner commit -qm inner --allow-empty";
/// Without git's own files, and without the temporary files of an `apply`.
const FILES: &str = "find . -name .git -prune -o -type f ! -name '.aio-apply-*' -exec cksum {} +";

/// Sets up pending work, and returns what a host may hold meanwhile and what it must hold in the end.
fn prepare(w: &World) -> (String, String) {
    w.host(BEFORE).ok();
    w.inside("", WORK).ok();
    let either = w.host(FILES).stdout + &w.inside("", FILES).stdout;
    (either, w.inside("", &final_state()).text().into())
}

fn final_state() -> String {
    format!("{TREE} | grep -v inner/.git/; find . -name '.aio-*'; git show-ref; git -C inner show-ref")
}

#[track_caller]
fn assert_whole_then_finish(w: &World, (either, finished): &(String, String)) {
    let now = w.host(&format!("git fsck --no-dangling >&2; {FILES}"));
    now.check(now.text().lines().all(|file| either.lines().any(|known| known == file)), "whole files");
    w.host("aio-run apply").ok().quietly();
    w.host(&format!("{}; aio-run diff --all", final_state())).prints(finished);
}

/// Has `interrupt` stop an `apply` again and again from the same start, for as long as it returns true.
fn repeat(w: &World, mut interrupt: impl FnMut() -> bool) {
    let states = prepare(w);
    w.host("chmod -R u+rwX $AIO_HOME/changes/*/*/*/work; mkdir ../saved; cp -a . ../saved/project").ok();
    w.host("cp -a $AIO_HOME ../saved/").ok();
    loop {
        let goes_on = interrupt();
        assert_whole_then_finish(w, &states);
        if !goes_on {
            return;
        }
        w.host("cd ..; chmod -R u+rwX project state; rm -r project state; cp -a saved/* .").ok();
    }
}

#[apply(both)]
fn random_kills_of_apply_leave_files_whole_and_a_rerun_finishes(w: &World) {
    let (mut random, mut killer, mut round) = (seeded(), Killer::default(), 0);
    repeat(w, || {
        let _ = killer.run(w, "aio-run apply", (round > 0).then(|| random.f64()));
        round += 1;
        round <= rounds(12)
    });
}

/// A timer seldom hits the few milliseconds in which files move, so this kills at every few renames.
fn kill_at_renames(w: &World) {
    let step = if env::var_os("AIO_TEST_SEEDS").is_some() { 1 } else { 7 };
    let mut counts = (1..).step_by(step);
    repeat(w, || {
        let (calls, count) = ("?renameat,renameat2", counts.next().unwrap());
        let kill = format!("-o /dev/null -e trace={calls} -e inject={calls}:signal=KILL:when={count}");
        let killed = w.host(&format!("strace {kill} aio-run apply")).code == 137;
        assert!(killed || count > 20, "apply ended before rename {count}");
        killed
    });
}

#[apply(both)]
fn a_kill_between_any_two_files_leaves_a_sound_repository_and_a_rerun_finishes(w: &World) {
    kill_at_renames(w);
}

#[apply(user_only)]
fn a_kill_between_any_two_files_leaves_a_sound_reftable_and_split_index(w: &World) {
    if w.host("rm -rf .git; git init -q --ref-format=reftable; git config core.splitIndex true").code != 0 {
        return skip("this git has no reftable");
    }
    kill_at_renames(w);
}

#[apply(both_with_admin)]
fn a_full_disk_stops_apply_before_any_file_changes(w: &World) {
    w.admin(
        "mkdir ../small; mount -t tmpfs -o size=4M,mode=755 small ../small
        cp -a . ../small/project; chown $OWNER ../small",
    );
    w.set_env("PROJECT", &w.path("small/project"));
    let states = prepare(w);
    let before = w.host(TREE);
    w.host("! cat /dev/zero > ../filler").ok();
    for _ in 0..3 {
        w.host("aio-run apply").refused(125, "no space").says("nothing was applied");
        w.host(&format!("find . -name '.aio-*'; truncate -s -200K ../filler; {TREE}")).prints(before.text());
    }
    w.host("rm ../filler").ok();
    assert_whole_then_finish(w, &states);
}

#[apply(both_with_admin)]
fn a_full_disk_under_the_pending_changes_loses_none(w: &World) {
    w.admin("mkdir $AIO_HOME; mount -t tmpfs -o size=4M,mode=700 small $AIO_HOME; chown $OWNER $AIO_HOME");
    let states = prepare(w);
    w.host("sleep 0.03; aio-run diff; ! cat /dev/zero > $AIO_HOME/filler").ok();
    w.host("aio-run diff --stat").ok().shows("src/1");
    w.keeps("$PROJECT", || _ = w.host("aio-run apply").refused(125, "no space"));
    w.host("rm $AIO_HOME/filler").ok();
    assert_whole_then_finish(w, &states);
}

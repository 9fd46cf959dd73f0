//! Kills, full disks and commands that run at once.

use std::time::Duration;

use aio_tests::{World, apply, both, both_with_admin, rounds, seeded};
use rustix::process::Signal;

use crate::fixtures::{STATE, installed, packages, titles};

/// Two versions of two packages that only work together, with enough files for a kill to land among.
fn pairs(w: &World) {
    w.host("for p in app-{1,2} lib-{1,2}; do mkdir -p $SCRATCH/src/$p/many; touch $SCRATCH/src/$p/many/$p.{1..40}; done")
        .ok();
    w.write("$SCRATCH/src/app-1/bin/former", "#!/bin/sh\n");
    packages(w, &["app 1 lib=1", "lib 1", "app 2 lib=2", "lib 2"]);
}

/// Runs `command` under strace, which kills it as it enters its nth call of one kind, for every n in turn.
/// After each kill, the root must be in the state of before or of after, and both must occur.
fn survives_a_kill_at_every_step(w: &World, set_up: &str, command: &str) {
    let script = format!(
        r#"{STATE}
        look() {{ aio-pkg verify --root $ROOT; aio-pkg list --root $ROOT; state $ROOT; }}
        reset() {{ rm -rf $ROOT; cp -a $SCRATCH/start $ROOT; }}
        rm -rf $ROOT $SCRATCH/start; mkdir -p $ROOT/usr/{{bin,local/bin,local/aio-pkgs}}
        {set_up} >&2; cp -a $ROOT $SCRATCH/start
        before=$(look); aio-pkg {command} --root $ROOT >&2; after=$(look)
        for call in '?renameat' renameat2 symlinkat mkdirat unlinkat; do
            for ((n = 1; ; n += 1 + n / 8)); do
                reset
                strace -o /dev/null -e inject=$call:signal=KILL:when=$n aio-pkg {command} --root $ROOT >&2 && break
                test $? = 137
                case $(look) in
                    "$before") echo before ;;
                    "$after") echo after ;;
                    *) echo "broken by a kill at $call $n"; look ;;
                esac
            done
        done 2> /dev/null | sort -u"#
    );
    w.host(&script).prints("after\nbefore");
}

#[apply(both)]
fn a_kill_at_any_step_leaves_the_old_set_or_the_new(w: &World) {
    if w.host("command -v strace").code != 0 {
        return aio_tests::skip("strace is not installed");
    }
    packages(w, &["app 1 lib=1", "lib 1", "app 2 lib=2 new", "lib 2", "new 1"]);
    survives_a_kill_at_every_step(w, ":", "install app=1");
    survives_a_kill_at_every_step(w, "aio-pkg install --root $ROOT app=1", "upgrade app=2");
    survives_a_kill_at_every_step(w, "aio-pkg install --root $ROOT app=2", "remove app");
}

#[apply(both)]
fn seeded_kills_in_a_sandbox_never_mix_versions(w: &World) {
    pairs(w);
    w.busybox_image();
    w.host("aio-pkg install --root $IMAGE app=1").ok();
    let mut rng = seeded();
    let commands =
        ["install app=1", "install app=2", "install --copy app=1", "install --copy app=2", "remove app"];
    let round = |_| {
        format!(
            "aio-pkg {} > /dev/null 2>&1 & usleep {}; kill -9 $! 2> /dev/null || :; wait
            aio-pkg verify > /dev/null; look\n",
            rng.choice(commands).unwrap(),
            rng.u32(..12_000)
        )
    };
    let look = "look() { echo $(ls -A /usr/local/aio-pkgs /usr/local/bin | grep -v aio-pkg | grep -v /) $(app || :) $(lib || :); }\n";
    let script: String = [look.to_owned()].into_iter().chain((0..rounds(60)).map(round)).collect();
    let sound = [
        "",
        ".app.json .lib.json app lib app former lib app 1 lib 1",
        ".app.json .lib.json app lib app lib app 2 lib 2",
    ];
    let outcome = w.inside("--image $IMAGE", &script);
    outcome.check(outcome.text().lines().all(|line| sound.contains(&line)), "whole installations only");
    let installed = outcome.stdout.lines().filter(|line| !line.is_empty()).count();
    outcome.check(
        outcome.stdout.lines().count() == rounds(60) && installed > 0,
        "a line for each round, and some installed",
    );
}

#[apply(both)]
fn a_killed_build_leaves_the_repository_sound(w: &World) {
    pairs(w);
    let mut rng = seeded();
    for round in 0..rounds(25) {
        let folder = "$SCRATCH/src/lib-1";
        let mut job = w
            .start_host(&format!("echo {round} > {folder}/share/data; echo go; exec aio-pkg build {folder}"));
        job.awaits("go");
        std::thread::sleep(Duration::from_micros(rng.u64(..40_000)));
        let _ = job.signal(Signal::KILL).finish();
        assert_eq!(titles(&w.host("aio-pkg verify --json").ok().json()), "app 1, app 2, lib 1, lib 2");
    }
    w.host(
        "aio-pkg prune >&2; cd $AIO_HOME/packages; find staging repository -mindepth 1 -maxdepth 2 | wc -l",
    )
    .prints("11");
}

#[apply(both)]
fn builds_at_once_all_arrive(w: &World) {
    packages(w, &[]);
    w.host(
        "for n in {1..8}; do make-package p$n 1 & jobs+=($!); aio-pkg prune & jobs+=($!); done
        for job in ${jobs[@]}; do wait $job; done",
    )
    .ok();
    w.host("aio-pkg verify | grep -c intact").prints("8");
}

#[apply(both)]
fn commands_at_once_in_a_sandbox_all_succeed(w: &World) {
    packages(w, &["a 1 lib", "b 1 lib", "c 1 lib", "d 1 lib", "lib 1"]);
    let script = format!(
        r#"{STATE} state > /tmp/before
        churn() {{ for n in 1 2 3 4 5; do aio-pkg install $2 $1; $1; lib; aio-pkg remove $1; done; }}
        for job in a b 'c --copy' 'd --copy'; do churn $job > /dev/null & jobs="${{jobs-}} $!"; done
        for job in $jobs; do wait $job; done
        state | cmp - /tmp/before"#
    );
    w.inside("", &script).ok().quietly();
}

#[apply(both_with_admin)]
fn a_full_disk_changes_nothing_and_still_lets_packages_be_removed(w: &World) {
    w.host("mkdir -p $SCRATCH/src/app-2; head -c 3000000 /dev/urandom > $SCRATCH/src/app-2/noise").ok();
    packages(w, &["app 1 lib", "lib 1", "app 2"]);
    w.admin("mount -t tmpfs -o size=1M,mode=755 small $ROOT; chown $OWNER $ROOT");
    let before = w.host("aio-pkg install --root $ROOT app=1 >&2; find $ROOT | sort");
    w.host("aio-pkg upgrade --root $ROOT app=2").refused(1, "no space left on device");
    w.host("aio-pkg verify --root $ROOT >&2; find $ROOT | sort").prints(before.text());
    w.host("cat /dev/zero > $ROOT/filler || aio-pkg remove --root $ROOT app; rm $ROOT/filler").ok();
    assert_eq!(installed(w), "");

    w.set_env("AIO_HOME", &w.path("root/state"));
    w.host("make-package lib 1").ok();
    w.host("aio-pkg build $SCRATCH/src/app-2").exits(1).says("no space left on device");
    w.host("aio-pkg verify; ls $AIO_HOME/packages/staging").prints("lib 1: intact");
}

#[apply(both_with_admin)]
fn running_out_of_files_at_any_step_installs_nothing(w: &World) {
    packages(w, &["app 1 lib", "lib 1"]);
    w.admin("mount -t tmpfs -o mode=755 small $ROOT; chown $OWNER $ROOT");
    let works_with = |files: &u32| {
        w.admin(&format!("mount -o remount,nr_inodes={files} $ROOT"));
        let works = w.host("aio-pkg install --root $ROOT app").code == 0;
        assert_eq!(installed(w), if works { "app 1, lib 1" } else { "" }, "with {files} files");
        works
    };
    assert!((10..60).find(works_with).is_some_and(|files| files > 10));
}

#[apply(both)]
fn recovery_waits_for_the_rename_that_pid_1_prepares_for_a_killed_command(w: &World) {
    packages(w, &["lib 1"]);
    w.busybox_image();
    // strace holds pid 1 up while it has the staging folder aside.
    let slowed =
        "strace -f -qq -o /dev/null -e trace=renameat2 -e inject=renameat2:delay_exit=2000000:when=1";
    let script = "aio-pkg install lib & until test -e /usr/local/aio-pkgs/.aio-rename-0; do :; done
        kill -9 $!; wait; aio-pkg verify; ls -A /usr/local/aio-pkgs";
    w.host(&format!("{slowed} aio-run --image $IMAGE -- sh -c '{script}'")).prints("");
}

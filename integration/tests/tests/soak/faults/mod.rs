//! A kill or a full disk in the middle of an operation loses nothing, and a retry finishes it and leaves nothing.

mod fault;
mod model;
mod operations;

use std::collections::BTreeMap;
use std::time::Instant;

use aio_tests::*;
use fastrand::Rng;
use fault::{Fault, Gauge, Kind, Launcher};
use operations::{Apply, Install, Pull, Run, Snapshot};

use crate::census::{Census, fence};
use crate::images::Registry;
use crate::yard::Yard;

/// How many faults one history of changes takes, before all is removed and counted.
const EPISODE: usize = 8;
/// A fault may come too late, or leave enough room.
const MAX_TRIES: u32 = 40;

/// What operations make on their way, and none may leave once it has succeeded.
const LEFTOVERS: &str = r"find $AIO_HOME $PROJECT -path '*/work/work' -prune -o -print |
    sed -En '\,\.new$|/\.(aio-.*|staging|commit)$|/state/(scratch|sandboxes/\.work|images/(adding|downloads))/,p'";

/// One of the product's operations, with a model of what it must have done.
trait Operation {
    /// The variables that name the disks which it writes to.
    fn disks(&self) -> &'static [&'static str];
    /// The kills that reach the processes which work for the command in a named sandbox.
    fn kills_behind(&self) -> &'static [Kind] {
        &[]
    }
    /// Does the work that comes before the next attempt, all of which must survive it.
    fn prepare(&mut self, w: &World, rng: &mut Rng);
    /// One program with its arguments.
    fn command(&mut self) -> String;
    /// Compares with the model, which it brings up to date. `attempt` may have failed.
    fn check(&mut self, w: &World, attempt: &Outcome);
    /// Removes all that it made, with the product's ordinary commands.
    fn end(&self, w: &World);
}

/// Returns false if the test is skipped.
fn use_small_disks(w: &Yard) -> bool {
    let is_possible = w.keep_data_in_memory();
    if is_possible {
        fence(w);
        // The current directory stays on the folder beneath the mount.
        w.admin("mount -t tmpfs -o mode=755 project $PROJECT; cp -a . $PROJECT");
        fault::make_room(w);
    }
    is_possible
}

/// `begin` is given the number of the episode, from which an operation with two forms chooses one.
fn withstands_faults<O: Operation>(w: &Yard, begin: impl Fn(usize) -> O) {
    if !use_small_disks(w) {
        return;
    }
    let (mut rng, launcher) = (seeded(), Launcher::new(w));
    let (mut struck, mut baseline) = (BTreeMap::<Kind, usize>::new(), None::<Census>);
    let mut kinds = Vec::from_iter(Kind::DIRECT.into_iter().cycle().take(Kind::DIRECT.len() * rounds(1)));
    rng.shuffle(&mut kinds);
    // A calm episode of each form makes whatever stays for good.
    let length = EPISODE.min(kinds.len() / 2);
    let started = Instant::now();
    let calm = [&[][..]; 2];
    for (episode, kinds) in calm.into_iter().chain(kinds.chunks(length)).enumerate() {
        let mut operation = begin(episode);
        let gauge = Gauge::of(&launcher, &mut operation, &mut rng);
        if episode == calm.len() {
            // Whatever the seed: a file that is written and not yet in its place.
            suffer(
                &launcher,
                &mut operation,
                &Fault::KillAtCall { name: "fdatasync".into(), count: 1 },
                &mut rng,
            );
        }
        // Only every second episode has these, so they too strike about once a round.
        let mut kinds = [kinds, &operation.kills_behind().repeat(kinds.len() / 2)].concat();
        rng.shuffle(&mut kinds);
        for kind in &kinds {
            let strikes = |misses: &u32| {
                let fault = Fault::choose(*kind, &gauge, *misses, operation.disks(), &mut rng);
                suffer(&launcher, &mut operation, &fault, &mut rng)
            };
            assert!((0..MAX_TRIES).find(strikes).is_some(), "no fault of the kind {kind:?} struck");
            *struck.entry(*kind).or_default() += 1;
        }
        operation.end(w);
        match &baseline {
            Some(baseline) => _ = baseline.assert_no_leak(w, &launcher.pids.borrow()),
            None => baseline = (episode == 1).then(|| Census::take(w, &launcher.pids.borrow())),
        }
    }
    println!(
        "\nfaults that struck in {:.1?}: {struck:?}\nbefore and after: {}",
        started.elapsed(),
        baseline.unwrap()
    );
}

/// Returns whether the fault came in time.
fn suffer(launcher: &Launcher<'_>, operation: &mut impl Operation, fault: &Fault, rng: &mut Rng) -> bool {
    let (w, _teller) = (launcher.w, Teller(fault));
    operation.prepare(w, rng);
    let (attempt, has_struck) = fault.strike(launcher, &operation.command());
    // Looking takes in what a killed run left, so sometimes the retry must do that itself.
    if rng.u8(..4) > 0 {
        operation.check(w, &attempt);
    }
    let retry = launcher.run(&operation.command());
    retry.check(retry.code == 0, format_args!("success after {attempt}\n"));
    w.host(LEFTOVERS).prints("");
    operation.check(w, &retry);
    has_struck
}

struct Teller<'a>(&'a Fault);

impl Drop for Teller<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the fault was {:?}", self.0);
        }
    }
}

#[apply(both_with_admin)]
fn during_run(w: &Yard) {
    withstands_faults(w, |episode| Run::begin(w, episode % 2 == 1));
}

#[apply(both_with_admin)]
fn during_apply(w: &Yard) {
    withstands_faults(w, |episode| Apply::begin(w, episode % 2 == 1));
}

#[apply(both_with_admin)]
fn during_snapshot(w: &Yard) {
    withstands_faults(w, |episode| Snapshot::begin(w, episode % 2 == 1));
}

#[apply(both_with_admin)]
fn during_pull(w: &Yard) {
    let _registry = Registry::start(w);
    let images = Pull::publish(w);
    withstands_faults(w, |episode| Pull::begin(&images, episode % 2 == 1));
}

#[apply(both_with_admin)]
fn during_install(w: &Yard) {
    let versions = Install::describe(w);
    withstands_faults(w, |episode| Install::begin(w, &versions, episode % 2 == 1));
}

#[apply(both)]
fn a_killed_writers_state_file_goes_even_if_nothing_changes(w: &Yard) {
    w.run(&["start box", "exec box -- touch made", "apply box", "apply box"]);
    w.host("touch $AIO_HOME/sandboxes/box/disk/changes/state.aio.new; aio-run apply box").ok();
    w.host(LEFTOVERS).prints("");
}

/// Locks tell whether a slot is live, so the supervisor dies after each use of one in turn.
#[apply(user_with_admin)]
fn a_snapshot_is_whole_or_refused_whenever_the_supervisor_dies(w: &Yard) {
    for count in 1.. {
        w.run(&["start box", "exec box -- touch made"]);
        let strace =
            format!("strace -D -q -o /dev/stdout -e trace=flock -e inject=flock:signal=STOP:when={count}");
        let mut job = w.start_host(&format!("exec {strace} aio-run snapshot box one"));
        let mut lines = std::iter::repeat_with(|| job.line());
        if lines
            .find(|line| line.contains("stopped by") || line.contains("exited with"))
            .unwrap()
            .contains("exited")
        {
            return assert!(count > 3, "{}", job.finish());
        }
        w.host("cd $AIO_HOME/sandboxes/box; kill -KILL $(grep -Po '\"supervisor\":\\K[0-9]+' running); flock -s running true")
            .ok();
        if job.signal(rustix::process::Signal::CONT).finish().code == 0 {
            w.run(&["restore box one"]);
        }
        w.host("aio-run diff box --stat; aio-run remove --force box").ok().shows("made");
    }
}

/// The kernel mounts an overlay read-only if it cannot make its work folder.
#[apply(user_with_admin)]
fn a_layer_with_no_room_for_its_work_folder_is_reported(w: &Yard) {
    if !use_small_disks(w) {
        return;
    }
    let first_that_works = |clean_up: &str, command: &str| {
        let attempt = |inodes| {
            w.host(clean_up).ok();
            Fault::FewInodes { disk: "AIO_HOME", inodes }.strike(&Launcher::new(w), command).0
        };
        let errors: String =
            (0..60).map(attempt).take_while(|run| run.code != 0).map(|run| run.stderr).collect();
        assert!(errors.contains("writable: no space left on device"), "{errors}");
    };
    first_that_works("aio-run discard", "aio-run -- touch made");
    first_that_works("", "aio-run start box");
    w.exec("box", "touch made ~/made; mkdir /usr/local/aio-pkgs/made").ok();
}

/// The error of a snapshot on a full disk advises it.
#[apply(user_with_admin)]
fn snapshots_and_sandboxes_can_be_removed_from_a_full_disk(w: &Yard) {
    if !use_small_disks(w) {
        return;
    }
    w.run(&[
        "start box",
        "exec box -- touch one",
        "snapshot box one",
        "exec box -- touch two",
        "snapshot box two",
    ]);
    for command in ["aio-run remove box@two", "aio-run remove --force box"] {
        Fault::FewInodes { disk: "AIO_HOME", inodes: 0 }.strike(&Launcher::new(w), command).0.ok();
    }
    w.has_no_layers();
    w.host(LEFTOVERS).prints("");
}

//! The ways in which a command is made to fail.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use aio_tests::{Job, Outcome, World};
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process_group};

use super::Operation;

/// The calls that change what is stored, or start or release another process.
const CALLS: &str = "/^(rename|link|unlink|symlink|mkdir|mknod|f?chmod|f?chown|[lf]?setxattr|p?write|ftruncate|\
    copy_file|f.*sync|syncfs|utimens|flock|clone|send)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillInTime,
    KillAtCall,
    FewBytes,
    FewInodes,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::KillInTime, Self::KillAtCall, Self::FewBytes, Self::FewInodes];
}

#[derive(Debug)]
pub enum Fault {
    KillInTime {
        delay: Duration,
        whole_group: bool,
    },
    /// A timer seldom hits the moment between two renames.
    KillAtCall {
        name: String,
        count: usize,
    },
    FewBytes {
        disk: &'static str,
        pages: u32,
    },
    FewInodes {
        disk: &'static str,
        inodes: u32,
    },
}

/// What an undisturbed command takes.
pub struct Gauge {
    time: Duration,
    /// Of its first thread, with the count of each name so far.
    calls: Vec<(String, usize)>,
}

impl Gauge {
    pub fn of(w: &World, operation: &mut impl Operation, rng: &mut Rng) -> Self {
        operation.prepare(w, rng);
        let command =
            format!("strace -qq -o ../calls -e signal=none -e 'trace={CALLS}' {}", operation.command());
        let (mut job, started) = launch(w, &command);
        let (outcome, time) = (job.finish(), started.elapsed());
        operation.check(w, outcome.ok());
        let mut counts = BTreeMap::<String, usize>::new();
        let numbered =
            |name: &str| (name.into(), *counts.entry(name.into()).and_modify(|n| *n += 1).or_insert(1));
        Self {
            time,
            calls: w.host("cut -d '(' -f 1 ../calls; rm ../calls").text().lines().map(numbered).collect(),
        }
    }
}

/// Starts the clock only once the harness's own programs are out of the way.
fn launch(w: &World, command: &str) -> (Job, Instant) {
    let mut job = w.start_host(&format!("echo launching; exec {command}"));
    job.awaits("launching\n");
    (job, Instant::now())
}

pub fn make_room(w: &World) {
    w.admin("for disk in $AIO_HOME $PROJECT; do mount -o remount,size=64M,nr_inodes=20000 $disk; done");
}

impl Fault {
    /// Small amounts are as likely as large ones. A kill comes sooner after each miss, since the machine may have
    /// been busy when the time was taken.
    pub fn choose(kind: Kind, gauge: &Gauge, misses: u32, disks: &[&'static str], rng: &mut Rng) -> Self {
        let (disk, scale) = (disks[rng.usize(..disks.len())], rng.u32(..8));
        match kind {
            Kind::KillInTime => Self::KillInTime {
                delay: gauge.time.mul_f64(rng.f64()) / (1 + misses * misses),
                whole_group: rng.bool(),
            },
            Kind::KillAtCall => {
                let (name, count) = gauge.calls[rng.usize(..gauge.calls.len())].clone();
                Self::KillAtCall { name, count }
            }
            Kind::FewBytes => Self::FewBytes { disk, pages: rng.u32(..2 << scale) },
            Kind::FewInodes => Self::FewInodes { disk, inodes: rng.u32(..1 << scale.min(6)) },
        }
    }

    /// The command either succeeds or fails for this reason. Afterwards there is room again.
    pub fn strike(&self, w: &World, command: &str) -> Outcome {
        let killed = |outcome: Outcome| {
            outcome.check([0, 137].contains(&outcome.code), "success or the kill");
            outcome
        };
        let confined = |disk: &str, option: String| {
            w.admin(&format!("mount -o remount,{option} ${disk}"));
            let outcome = w.host(command);
            make_room(w);
            let names_it = outcome.stderr.to_lowercase().contains("no space left on device");
            outcome.check(outcome.code == 0 || names_it, "success, or an error that names the full disk");
            outcome
        };
        match self {
            Self::KillInTime { delay, whole_group } => {
                let (mut job, _) = launch(w, command);
                thread::sleep(*delay);
                if *whole_group {
                    // The job is not reaped yet, so the id is still its own.
                    kill_process_group(Pid::from_raw(job.pid().cast_signed()).unwrap(), Signal::KILL).unwrap();
                }
                killed(job.signal(Signal::KILL).finish())
            }
            Self::KillAtCall { name, count } => killed(w.host(&format!(
                "exec strace -qq -o /dev/null -e trace={name} -e inject={name}:signal=KILL:when={count} {command}"
            ))),
            Self::FewBytes { disk, pages } => {
                confined(disk, format!("size=$(($(stat -fc '(%b - %f + {pages}) * %S' ${disk})))"))
            }
            Self::FewInodes { disk, inodes } => {
                confined(disk, format!("nr_inodes=$(($(stat -fc '%c - %d + {inodes}' ${disk})))"))
            }
        }
    }
}

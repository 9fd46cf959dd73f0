//! The ways in which a command is made to fail.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use aio_tests::{Job, Outcome, World, eventually};
use fastrand::Rng;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};

use super::Operation;

/// The calls that change what is stored, or start or release another process.
const CALLS: &str = "/^(rename|link|unlink|symlink|mkdir|mknod|f?chmod|f?chown|[lf]?setxattr|p?write|ftruncate|\
    copy_file|f.*sync|syncfs|utimens|flock|clone|send)";
/// With `-D` the command keeps the job's pid.
const STRACE: &str = "strace -D -qq";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillInTime,
    KillAtCall,
    KillSupervisor,
    KillInside,
    FewBytes,
    FewInodes,
}

impl Kind {
    /// These strike the command itself, and so fit every operation.
    pub const DIRECT: [Self; 4] = [Self::KillInTime, Self::KillAtCall, Self::FewBytes, Self::FewInodes];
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
    /// Of `box`. It has its own session, so no kill of the command reaches it.
    KillSupervisor {
        delay: Duration,
    },
    /// Of the program that `aio-run exec` starts, while the sandbox goes on.
    KillInside {
        delay: Duration,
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
    pub fn of(launcher: &Launcher<'_>, operation: &mut impl Operation, rng: &mut Rng) -> Self {
        let w = launcher.w;
        operation.prepare(w, rng);
        let command =
            format!("{STRACE} -o ../calls -e signal=none -e 'trace={CALLS}' {}", operation.command());
        let (mut job, started) = (launcher.start(&command), Instant::now());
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

/// Starts commands, and keeps their pids, after which the cgroups of runs are named.
pub struct Launcher<'a> {
    pub w: &'a World,
    pub pids: RefCell<BTreeSet<u32>>,
}

impl<'a> Launcher<'a> {
    pub fn new(w: &'a World) -> Self {
        Self { w, pids: RefCell::default() }
    }

    /// Returns once the harness's own programs are out of the way, so that a clock can start.
    fn start(&self, command: &str) -> Job {
        let mut job = self.w.start_host(&format!("echo launching; exec {command}"));
        self.pids.borrow_mut().insert(job.pid());
        job.awaits("launching\n");
        job
    }

    pub fn run(&self, command: &str) -> Outcome {
        self.start(command).finish()
    }
}

pub fn make_room(w: &World) {
    w.admin("for disk in $AIO_HOME $PROJECT; do mount -o remount,size=64M,nr_inodes=20000 $disk; done");
}

impl Fault {
    /// Small amounts are as likely as large ones. A kill comes sooner after each miss, since the machine may have
    /// been busy when the time was taken.
    pub fn choose(kind: Kind, gauge: &Gauge, misses: u32, disks: &[&'static str], rng: &mut Rng) -> Self {
        let (disk, scale) = (disks[rng.usize(..disks.len())], rng.u32(..8));
        let delay = gauge.time.mul_f64(rng.f64()) / (1 + misses * misses);
        match kind {
            Kind::KillInTime => Self::KillInTime { delay, whole_group: rng.bool() },
            Kind::KillSupervisor => Self::KillSupervisor { delay },
            Kind::KillInside => Self::KillInside { delay },
            Kind::KillAtCall => {
                let (name, count) = gauge.calls[rng.usize(..gauge.calls.len())].clone();
                Self::KillAtCall { name, count }
            }
            Kind::FewBytes => Self::FewBytes { disk, pages: rng.u32(..2 << scale) },
            Kind::FewInodes => Self::FewInodes { disk, inodes: rng.u32(..1 << scale.min(6)) },
        }
    }

    /// The command either succeeds or fails for this reason. Afterwards there is room again, and `box` runs again.
    /// Also returns whether the fault came in time.
    pub fn strike(&self, launcher: &Launcher<'_>, command: &str) -> (Outcome, bool) {
        let w = launcher.w;
        let killed = |outcome: Outcome| {
            outcome.check([0, 137].contains(&outcome.code), "success or the kill");
            outcome
        };
        let confined = |disk: &str, option: String| {
            w.admin(&format!("mount -o remount,{option} ${disk}"));
            let outcome = launcher.run(command);
            make_room(w);
            let names_it = outcome.stderr.to_lowercase().contains("no space left on device");
            outcome.check(outcome.code == 0 || names_it, "success, or an error that names the full disk");
            outcome
        };
        let outcome = match self {
            Self::KillInTime { delay, whole_group } => {
                let mut job = launcher.start(command);
                thread::sleep(*delay);
                if *whole_group {
                    // The job is not reaped yet, so the id is still its own.
                    kill_process_group(pid_of(&job), Signal::KILL).unwrap();
                }
                killed(job.signal(Signal::KILL).finish())
            }
            Self::KillAtCall { name, count } => killed(launcher.run(&format!(
                "{STRACE} -o /dev/null -e trace={name} -e inject={name}:signal=KILL:when={count} {command}"
            ))),
            Self::KillSupervisor { delay } => return kill_supervisor(launcher, command, *delay),
            Self::KillInside { delay } => {
                let timed = format!(" -- timeout -s KILL {} ", delay.as_secs_f64());
                killed(launcher.run(&command.replacen(" -- ", &timed, 1)))
            }
            Self::FewBytes { disk, pages } => {
                confined(disk, format!("size=$(($(stat -fc '(%b - %f + {pages}) * %S' ${disk})))"))
            }
            Self::FewInodes { disk, inodes } => {
                confined(disk, format!("nr_inodes=$(($(stat -fc '%c - %d + {inodes}' ${disk})))"))
            }
        };
        let has_failed = outcome.code != 0;
        (outcome, has_failed)
    }
}

/// A command may well succeed without the supervisor, so the kill counts if the command was still running.
fn kill_supervisor(launcher: &Launcher<'_>, command: &str, delay: Duration) -> (Outcome, bool) {
    let status = launcher.w.host("cat $AIO_HOME/sandboxes/box/running").json();
    let pid = Pid::from_raw(status["supervisor"].as_i64().unwrap() as i32).unwrap();
    let supervisor = pidfd_open(pid, PidfdFlags::empty()).unwrap();
    let mut job = launcher.start(command);
    let client = pidfd_open(pid_of(&job), PidfdFlags::empty()).unwrap();
    thread::sleep(delay);
    pidfd_send_signal(&supervisor, Signal::KILL).unwrap();
    let is_in_time = !has_ended(&client);
    let outcome = job.finish();
    let is_told = outcome.code == 137 || outcome.stderr.starts_with("aio-run: ");
    outcome.check(outcome.code == 0 || is_told, "success, the kill, or an error of aio-run");
    eventually("the supervisor ends", || has_ended(&supervisor));
    launcher.w.host("aio-run start box").ok();
    (outcome, is_in_time)
}

fn pid_of(job: &Job) -> Pid {
    Pid::from_raw(job.pid().cast_signed()).unwrap()
}

fn has_ended(process: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

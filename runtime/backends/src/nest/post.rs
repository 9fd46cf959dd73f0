//! The files through which the stage gives the [init](super::init) its job, and hears how that went.

use std::fs::File;
use std::path::Path;

use aio_launch::plan::Process;
use aio_launch::{Plan, Status};
use aio_sandbox::run::Run;
use aio_sys::{Context, Error, Result};
use rustix::fs::Mode;
use rustix::process::umask;
use serde::{Deserialize, Serialize};

use super::{allow_all, instruction, pipes, terminal};
use crate::message::{Invocation, receive, send};

/// In the stage's root. The init empties it before the command starts.
pub(super) const FOLDER: &str = "/aio/post";
pub(super) const FILES: [&str; 3] = ["job", "report", "size"];

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub(super) invocation: Invocation,
    pub(super) ids: (u32, u32),
    pub(super) umask: u32,
    pub(super) max_tasks: Option<u64>,
    /// The standard streams that become a terminal of the container's own.
    pub(super) terminal: Option<[bool; 3]>,
    /// See [`pipes`].
    pub needs_own_pipes: bool,
    pub(super) pipes: Vec<Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// It reads signals from here on.
    Started,
    Ended(Result<Status>),
}

impl Job {
    pub fn new(run: &Run<'_>, plan: &Plan) -> Result<Self> {
        let Process { uid, gid, groups, max_tasks, .. } = &plan.process;
        if groups.iter().any(|group| group != gid) {
            let backend = &run.policy.backend;
            let error = format!("the back end {backend} cannot give the image's user its additional groups");
            return Err(Error::new(error).with_remedy(format!("use --user {uid}:{gid}")));
        }
        let mask = umask(Mode::empty());
        umask(mask);
        Ok(Self {
            invocation: Invocation::of(plan)?,
            ids: (*uid, *gid),
            umask: mask.bits(),
            max_tasks: *max_tasks,
            terminal: None,
            needs_own_pipes: false,
            pipes: Vec::new(),
        })
    }

    /// Lets the command make this system call whatever its filter says.
    pub fn allow(&mut self, call: libc::c_long) {
        let load_number = instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0);
        let unless_equal = instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32);
        self.invocation.filter.program.splice(..0, [load_number, unless_equal, allow_all()].concat());
    }
}

/// The stage's end of the files that it shares with the init.
pub struct Post {
    report: File,
    size: File,
}

impl Post {
    pub fn new(mut job: Job) -> Result<Self> {
        let create =
            |name| File::create_new(Path::new(FOLDER).join(name)).context(|| "cannot write to the init");
        let [job_file, report, size] = FILES.map(create);
        let post = Self { report: report?, size: size? };
        job.terminal = terminal::hand_over()?;
        if job.needs_own_pipes {
            job.pipes = pipes::breakable();
        }
        post.note_size();
        send(&job_file?, &job).map(|()| post)
    }

    /// Call it before passing on `SIGWINCH`.
    pub fn note_size(&self) {
        terminal::note_size(&self.size);
    }

    /// Before this, a signal to the container would be lost.
    pub fn has_started(&self) -> bool {
        self.report.metadata().is_ok_and(|found| found.len() > 0)
    }

    /// `None` if the init did not run to its end.
    pub fn result(&self) -> Option<Result<Status>> {
        match receive(&self.report) {
            Ok(Report::Ended(result)) => Some(result),
            _ => None,
        }
    }
}

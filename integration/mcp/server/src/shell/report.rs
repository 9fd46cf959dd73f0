//! What the model is told of a job.

use aio_profiles::{Size, Timeout};
use aio_sandbox::named::Aftermath;
use aio_sys::text::escaped;
use schemars::JsonSchema;
use serde::Serialize;

use super::job::{Job, Progress};

pub const STREAMS: [&str; 2] = ["stdout", "stderr"];
const DENIALS_TOLD: usize = 5;
const FLAGS: &str = "Only the user can change the sandbox's flags, which go after -- in \"aio-mcp install\" or \"aio-mcp serve\".";

#[derive(Default, Serialize, JsonSchema)]
pub struct Report {
    pub stdout: String,
    pub stderr: String,
    /// Null while it runs. 124 after a time-out, and 128 plus the number after a signal.
    pub exit_code: Option<i32>,
    pub timed_out: bool,
    pub oom_killed: bool,
    /// For the other shell tools. Present while it has processes or unread output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<u64>,
    /// It, or something that it has started, still runs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub running: bool,
    /// How many bytes of output shell_output has yet to return.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_bytes: Option<u64>,
    /// The new working directory, if the command has changed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum View {
    HeadAndTail,
    /// Of one stream, or of both.
    Page(Option<usize>),
}

/// Each stream gets half, and what the other leaves over.
fn shares(wanted: [usize; 2], budget: usize) -> [usize; 2] {
    [0, 1].map(|at| budget - wanted[1 - at].min(budget / 2))
}

impl Report {
    /// Moves the job's cursors past what it shows.
    pub fn of(job: &Job, view: View, budget: usize) -> Self {
        let Progress { outputs, end, is_over, notes, .. } = &mut *job.progress();
        let is_shown = |at: usize| !matches!(view, View::Page(Some(only)) if only != at);
        let wanted = [0, 1].map(|at| if is_shown(at) { outputs[at].unread_weight(budget) } else { 0 });
        let shares = shares(wanted, budget);
        let [stdout, stderr] = [0, 1].map(|at| match (view, &mut outputs[at]) {
            _ if !is_shown(at) => String::new(),
            (View::HeadAndTail, output) if wanted[at] > shares[at] => {
                let (head, (tail, from)) = (output.next_page(shares[at] / 2, true), output.tail(shares[at] / 2));
                let (omitted, id, stream) = (from - output.cursor, job.id, STREAMS[at]);
                format!("{head}\n[{omitted} bytes omitted; shell_output with job {id} and stream {stream} goes on from here]\n{tail}")
            }
            (_, output) => output.next_page(shares[at], !*is_over),
        });
        let unread: u64 = outputs.iter().map(|output| output.total - output.cursor).sum();
        let untold = notes
            .iter_mut()
            .filter_map(|(text, is_told)| (!std::mem::replace(is_told, true)).then(|| text.clone()));
        let failure = outputs.iter().find_map(|output| output.failure.as_ref());
        let failure = failure.map(|why| format!("Only the start of the output could be kept: {why}"));
        Self {
            stdout,
            stderr,
            exit_code: end.map(|end| end.exit_code),
            timed_out: end.is_some_and(|end| end.timed_out),
            oom_killed: end.is_some_and(|end| end.oom_killed),
            job: (job.is_background || !*is_over || unread > 0 || matches!(view, View::Page(_)))
                .then_some(job.id),
            running: !*is_over,
            unread_bytes: (unread > 0).then_some(unread),
            cwd: None,
            notes: untold.chain(failure).collect(),
        }
    }
}

pub fn denial_notes(aftermath: &Aftermath, sandbox: &str, is_its_own: bool) -> Vec<String> {
    let whom = if is_its_own { "" } else { " to this or another job" };
    let note = |denial: &aio_sandbox::network::Denial| {
        let rule = denial.flag().map(|flag| flag.replacen("--allow", &format!("aio-run allow {sandbox}"), 1));
        let remedy =
            rule.map(|command| format!(" The user can allow it at once with: {command}")).unwrap_or_default();
        format!("The sandbox denied {}{whom}: {}.{remedy}", denial.destination, denial.reason)
    };
    let more =
        (aftermath.denials.len() > DENIALS_TOLD).then(|| "The sandbox denied more destinations.".into());
    aftermath.denials.iter().take(DENIALS_TOLD).map(note).chain(more).collect()
}

pub fn memory_note(aftermath: &Aftermath, is_its_own: bool) -> Option<String> {
    let limit = aftermath
        .memory_limit
        .map(|bytes| format!("the sandbox's limit is {} (--memory). {FLAGS}", Size(bytes)));
    let limit = limit.unwrap_or_else(|| "the machine has no more.".into());
    let whose = if is_its_own { "" } else { " of this or another job" };
    (aftermath.kills_meanwhile > 0)
        .then(|| format!("A process{whose} was killed for lack of memory: {limit}"))
}

pub fn end_notes(job: &Job, aftermath: &Aftermath, timed_out: bool) -> Vec<String> {
    let time = job.limit.filter(|_| timed_out).map(|limit| {
        let remedy = match aftermath.time_limit {
            Some(most) if most <= limit => format!("That is the sandbox's own limit (--timeout). {FLAGS}"),
            _ => "Give it a longer timeout, or run it in the background.".into(),
        };
        format!(
            "The command timed out after {}, and all of its processes were killed. {remedy}",
            Timeout(limit)
        )
    });
    let hints = aftermath.hints.iter().map(|hint| format!("Possible cause: {hint}"));
    let flags = aftermath.hints.iter().any(|hint| hint.contains("--")).then(|| FLAGS.into());
    let protected = aftermath.new_protected.iter().map(|path| {
        format!("{} has appeared on the host, where it can make code run. Tell the user.", escaped(path))
    });
    time.into_iter().chain(hints).chain(flags).chain(protected).collect()
}

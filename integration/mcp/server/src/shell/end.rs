//! What becomes of a job once its command has ended: its status, its notes, and what it has left behind.

use aio_launch::{Outcome, Status};
use serde_json::json;

use super::job::{End, Job, Pump, exit_code_of, outcome_of};
use super::report::{self, denial_notes};
use crate::events::Kind;
use crate::hub::Hub;

const TIMED_OUT: i32 = 124;

/// Without an `outcome`, its keeper was killed. Returns whether it has left processes behind.
pub fn record_end(hub: &Hub, pump: &Pump, outcome: Option<Outcome>) -> bool {
    let (job, is_lost) = (&pump.job, outcome.is_none());
    let outcome = outcome.unwrap_or_else(|| outcome_of(Status::Killed(libc::SIGKILL)));
    let aftermath = pump.link.aftermath(&outcome, &job.command);
    hub.connections.copy(hub);
    job.update(|progress| {
        let (timed_out, was_alone) = (outcome.timed_out && !progress.was_killed, hub.shell.was_alone(job));
        // A shell passes the kill of its child on as this status.
        let looks_killed = !outcome.timed_out
            && matches!(outcome.status, Status::Killed(libc::SIGKILL) | Status::Exited(137));
        let oom_killed = aftermath.kills_meanwhile > 0 && (was_alone || looks_killed);
        let exit_code = if timed_out { TIMED_OUT } else { exit_code_of(outcome.status) };
        progress.end = Some(End { exit_code, timed_out, oom_killed });
        let lost = (is_lost && !oom_killed)
            .then(|| "The command was killed, as the sandbox or its parent there ended.".into());
        let notes = [
            denial_notes(&aftermath, hub.sandbox.name(), was_alone),
            report::memory_note(&aftermath, oom_killed).into_iter().collect(),
            report::end_notes(job, &aftermath, timed_out),
        ];
        lost.into_iter().chain(notes.concat()).for_each(|note| progress.note(note));
    });
    outcome.findings.processes_left > 0
}

/// Takes the output of what a command has left behind.
pub fn linger(hub: &Hub, mut pump: Pump) {
    pump.follow(None, &hub.sandbox.folder);
    let aftermath = pump.link.aftermath(&outcome_of(Status::Killed(libc::SIGKILL)), "");
    let was_alone = hub.shell.was_alone(&pump.job);
    let notes = denial_notes(&aftermath, hub.sandbox.name(), was_alone)
        .into_iter()
        .chain(report::memory_note(&aftermath, was_alone));
    pump.job.add_notes(notes);
}

pub fn publish_exit(hub: &Hub, job: &Job) {
    let Some(End { exit_code, timed_out, oom_killed }) = job.progress().end else { return };
    let data = json!({
        "job": job.id, "command": format!("{:.200}", job.command),
        "exit_code": exit_code, "timed_out": timed_out, "oom_killed": oom_killed,
    });
    hub.publish(Kind::JobExit, Some(&job.ids), data);
}

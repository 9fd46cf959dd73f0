//! A command that outlasts its call. It takes input, and changes no later command's state.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use aio_launch::Terminal;
use aio_sys::{Kind, Result};
use rustix::termios::Winsize;
use serde_json::json;

use super::end::{linger, publish_exit, record_end};
use super::job::{Job, Pump};
use super::spare::{pipe, start_shell};
use super::state::{State, quoted};
use super::{Command, Shell, Starting};
use crate::hub::{Call, Hub};
use crate::inside::MEND_LINK;
use crate::spawn;

const TERMINAL: Winsize = Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };

impl Shell {
    pub fn start(
        &self,
        hub: &'static Hub,
        call: &Call,
        command: &Command<'_>,
        has_terminal: bool,
    ) -> Result<Arc<Job>> {
        let _starting = Starting::new(self);
        let (mut order, cwd, state) = self.prepare(hub, call, command)?;
        hub.sandbox.known().inspect(|up| hub.inside.ensure(hub, up));
        let (glance, notes) = hub.sandbox.glance(&hub.sandbox.named.line()?)?;

        let (env, script) = shell_for(state, command.text, has_terminal);
        let (reader, writer) = pipe()?;
        order.input = Some(writer);
        let terminal =
            has_terminal.then_some(Terminal { streams: [true; 3], modes: None, size: Some(TERMINAL) });
        let job = aio_launch::Job { env, cwd: cwd.clone(), ..Default::default() };
        let started = start_shell(hub, job, |_| script.clone(), Some(reader.as_fd()), terminal.as_ref());
        let (started, _) = started.map_err(|error| {
            if error.kind == Kind::NoWorkingDirectory { self.no_folder(&cwd, command) } else { error }
        })?;
        hub.sandbox.check_start(call.inside)?;

        let pump = Pump::new(order, started, None)?;
        let job = pump.job.clone();
        self.register(&job, notes);
        drop(glance);
        spawn(move || follow(hub, pump))?;
        Ok(job)
    }

    /// What is typed may be a command, which should see the host's edits too.
    pub fn type_into(&self, hub: &Hub, job: &Job, text: &str, closes: bool) -> Result<()> {
        if job.link().is_some() {
            let (_, notes) = hub.sandbox.glance(&hub.sandbox.named.line()?)?;
            job.add_notes(notes);
        }
        job.send(text.as_bytes(), closes)
    }
}

/// The variables and the script of a shell that runs `command` from `state`.
fn shell_for(state: State, command: &str, has_terminal: bool) -> (Vec<OsString>, Vec<u8>) {
    let (mut env, mut script) =
        (Vec::from_iter(has_terminal.then(|| "TERM=dumb".into())), Vec::from(MEND_LINK));
    for (name, value) in state.variables {
        match value {
            // The shell itself is looked for on the sandbox's own.
            Some(value) if name == "PATH" => script.extend([b"PATH=", &quoted(&value)[..], b"; "].concat()),
            Some(value) => env.push(OsString::from_vec([name.as_bytes(), b"=", &value].concat())),
            None => script.extend(format!("unset {name}; ").bytes()),
        }
    }
    script.extend(command.bytes());
    (env, script)
}

/// Its call has returned, so its end gets a record of its own.
fn follow(hub: &Hub, mut pump: Pump) {
    let job = pump.job.clone();
    let outcome = pump.follow(job.deadline(), &hub.sandbox.folder);
    let lingers = record_end(hub, &pump, outcome);
    let (end, duration_ms) = (job.progress().end, job.started.elapsed().as_millis() as u64);
    let result = end.map(|end| json!({"job": job.id, "exit_code": end.exit_code, "timed_out": end.timed_out, "oom_killed": end.oom_killed}));
    let record = json!({"tool": "shell_execute", "duration_ms": duration_ms, "result": result});
    hub.record_object("job", Some(&job.ids), &record);
    if lingers {
        linger(hub, pump)
    } else {
        drop(pump)
    }
    publish_exit(hub, &job);
}

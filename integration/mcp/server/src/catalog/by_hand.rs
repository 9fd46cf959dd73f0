//! `aio-mcp catalog run`. It starts no server and no runtime, since it may add little to a launch.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Instant;

use aio_audit::{Log, Mask};
use aio_catalog::{Approved, Catalog, Selector, joined};
use aio_sandbox::caller::Caller;
use aio_sys::{Context, Error, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde_json::{Value, json};

use super::launch::{Ended, Launch, Order, show};
use super::output::Output;
use super::{add_secrets, project_of};
use crate::hub::milliseconds_since;
use crate::ids::{self, Ids};
use crate::say;

const FORWARDED: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];

/// Returns aio-run's exit status.
pub fn run(
    folder: Option<&Path>,
    selector: &Selector,
    changes_of: Option<&str>,
    command: &[OsString],
) -> Result<u8> {
    let (started, caller) = (Instant::now(), Caller::detect()?);
    let (log, ids, mut mask) = (Log::open(&caller.state)?, Ids::new(ids::short(), None), Mask::default());
    let record = |event: &str, mut fields: Value| {
        (fields["event"], fields["sandbox"]) = (event.into(), "catalog".into());
        (fields["tool"], fields["via"]) = (selector.name.tool().into(), "command line".into());
        (fields["request_id"], fields["context_id"]) = (json!(ids.request_id), json!(ids.context_id));
        fields["trace_id"] = json!(ids.trace_id);
        log.write(&fields)
    };
    let arguments = |mask: &Mask| {
        mask.object(&[("command".into(), joined(command).to_string_lossy().into())].into_iter().collect())
    };
    let admitted = Catalog::chosen(folder).and_then(|folder| {
        let catalog = Catalog::open(&caller.state, folder.as_deref())?;
        let approved = catalog.approved(selector, project_of(&caller).as_deref())?;
        add_secrets(&approved.definition, &mut mask);
        let words = approved.definition.arguments(command);
        Ok((
            words.map_err(|why| Error::new(format!("{}: {why}", approved.definition.label())))?,
            approved,
            catalog,
        ))
    });
    let (words, approved, catalog) = admitted.or_else(|error| {
        let (reason, definition) = (mask.text(&error.to_string()), json!({"name": selector.name.as_str()}));
        let fields = json!({"verdict": "denied", "rule": "catalog", "reason": reason, "definition": definition, "arguments": arguments(&mask)});
        record("call", fields).and(Err(error))
    })?;
    let definition = approved.facts();
    record(
        "call",
        json!({"verdict": "allowed", "rule": "catalog", "definition": definition, "arguments": arguments(&mask)}),
    )?;

    let outcome = launch(&catalog, &approved, changes_of, words);
    let mut fields = match &outcome {
        Ok((Ended { exit_code, timed_out, oom_killed, error }, output)) => {
            let ([stdout, stderr], truncated) = output.texts();
            let oom_killed = oom_killed.unwrap_or(false);
            let result = json!({"stdout": stdout, "stderr": stderr, "exit_code": exit_code, "timed_out": timed_out, "oom_killed": oom_killed, "truncated": truncated});
            let mut fields = json!({"result": mask.value(&result)});
            error.iter().for_each(|why| fields["error"] = mask.text(why).into());
            fields
        }
        Err(error) => json!({"error": mask.text(&error.to_string())}),
    };
    fields["duration_ms"] = milliseconds_since(started).into();
    record("result", fields).unwrap_or_else(say);
    let (ended, output) = outcome?;
    let (ends, is_cut) = output.ends();
    // A reader that has stopped must not keep Ctrl-C from ending this.
    let _ = SigSet::empty().thread_set_mask();
    for (stream, bytes) in ends.iter().enumerate() {
        match show(stream, bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
            shown => shown.context(|| "cannot write the output")?,
        }
    }
    is_cut.then(|| say("the output is cut to 64 KB, of its start and its end"));
    Ok(ended.exit_code)
}

fn launch(
    catalog: &Catalog,
    Approved { definition, .. }: &Approved,
    changes_of: Option<&str>,
    mut words: Vec<OsString>,
) -> Result<(Ended, Output)> {
    let image = catalog.image(definition, true)?;
    if words.len() == definition.entrypoint.len() && definition.entrypoint == image.settings.entrypoint {
        words.clear();
    } else if words.is_empty() {
        words.extend(image.settings.cmd.iter().map(Into::into));
    }
    let forwarded = SigSet::from_iter(FORWARDED);
    let signals =
        forwarded.thread_block().and_then(|()| SignalFd::with_flags(&forwarded, SfdFlags::SFD_CLOEXEC));
    let signals = signals.context(|| "cannot watch for signals")?;
    let launch = Launch {
        definition,
        image: image.digest.to_string(),
        words: &words,
        flags: &Vec::from_iter(changes_of.into_iter().flat_map(|name| ["--changes-of", name])),
        cwd: None,
        is_by_hand: true,
    };
    launch.run(signals.as_fd(), || match signals.read_signal() {
        // What a terminal sends has reached aio-run too.
        Ok(Some(signal)) if signal.ssi_code != libc::SI_KERNEL => Order::Signal(signal.ssi_signo as i32),
        _ => Order::Nothing,
    })
}

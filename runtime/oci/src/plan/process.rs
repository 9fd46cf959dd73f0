//! The command, its identity and its filter. `create` and `exec` share all of it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use aio_launch::Plan;
use aio_launch::plan::{Confinement, Filter, Namespace, Process};
use aio_sys::Result;

use super::{attributes, capabilities};
use crate::config::{self, Config, invalid};
use crate::host::Host;
use crate::log;

/// `plan` has the namespaces. A container may be created without a process, though never started.
pub fn resolve(
    host: &Host,
    config: &Config,
    process: Option<&config::Process>,
    plan: &Plan,
    keyring: Option<&str>,
) -> Result<Process> {
    let Some(process) = process else { return Ok(Process { cwd: "/".into(), ..Process::default() }) };
    if process.args.first().is_none_or(|program| program.is_empty()) {
        return Err(invalid("process.args", "it must name a program"));
    }
    if let Some(at) = process.args.iter().position(|word| word.as_bytes().contains(&0)) {
        return Err(invalid(format!("process.args[{at}]"), "it holds a NUL byte"));
    }
    if !process.cwd.is_absolute() {
        return Err(invalid("process.cwd", "it must be an absolute path"));
    }
    if process.oom_score_adj.is_some_and(|score| !(-1000..=1000).contains(&score)) {
        return Err(invalid("process.oomScoreAdj", "it must be from -1000 to 1000"));
    }
    let user = &process.user;
    let groups = user.additional_gids().iter().flatten().map(|gid| id("process.user.additionalGids", *gid));
    let mut confinement = Confinement {
        capabilities: capabilities::resolve(process.capabilities.as_ref(), plan.has(Namespace::User)),
        may_gain_privileges: process.no_new_privileges != Some(true),
        ..Confinement::default()
    };
    add_filter(host, config, &mut confinement)?;
    Ok(Process {
        argv: process.args.clone(),
        env: environment(&process.env)?,
        cwd: process.cwd.clone(),
        uid: id("process.user.uid", user.uid())?,
        gid: id("process.user.gid", user.gid())?,
        groups: groups.collect::<Result<_>>()?,
        oom_score_adj: process.oom_score_adj,
        confinement,
        attributes: Some(attributes::resolve(config, process, keyring)?),
        ..Process::default()
    })
}

/// To the kernel, -1 means "leave it as it is", which is root.
pub fn id(path: &str, id: u32) -> Result<u32> {
    if id == u32::MAX { Err(invalid(path, "4294967295 is not an id")) } else { Ok(id) }
}

/// The last value of each name wins. An empty `HOME` is left for the engine to look up.
fn environment(variables: &[OsString]) -> Result<Vec<OsString>> {
    let (mut kept, mut places) = (Vec::new(), HashMap::new());
    for (at, variable) in variables.iter().enumerate() {
        let bytes = variable.as_bytes();
        let Some(end @ 1..) = bytes.iter().position(|byte| *byte == b'=').filter(|_| !bytes.contains(&0))
        else {
            return Err(invalid(format!("process.env[{at}]"), "it must be NAME=VALUE, without a NUL byte"));
        };
        match *places.entry(&bytes[..end]).or_insert(kept.len()) {
            place if place == kept.len() => kept.push(variable.clone()),
            place => kept[place] = variable.clone(),
        }
    }
    kept.retain(|variable| variable != "HOME=");
    Ok(kept)
}

fn add_filter(host: &Host, config: &Config, confinement: &mut Confinement) -> Result<()> {
    let Some(profile) = &config.linux.seccomp else { return Ok(()) };
    let compiled =
        profile.compile(Some(&host.cache), &log::warn).map_err(|error| invalid("linux.seccomp", error))?;
    let Some(compiled) = compiled else { return Ok(()) };
    let place =
        if compiled.notifies { &mut confinement.seccomp_with_listener } else { &mut confinement.seccomp };
    *place = Some(Filter { program: compiled.program, flags: compiled.flags });
    Ok(())
}

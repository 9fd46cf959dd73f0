//! A bundle's `config.json` as far as its plan, which is never launched, seccomp profiles in both formats, and flags.

#[path = "../../../../runtime/launch/src/cgroup/container/annotations.rs"]
mod annotations;
#[path = "../../../../profiles/src/seccomp/tests/interpreter.rs"]
mod interpreter;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aio_launch::Plan;
use aio_launch::cgroup::{Driver, Groups, Request};
use aio_profiles::seccomp::{Custom, Guards, assemble};
use clap::{Command, arg};
use libc::{SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_LOG};

use crate::config::{Config, Document, given};
use crate::go_flags::rewrite;
use crate::host::Host;
use crate::input::scratch;
use crate::plan::{self, Inputs};

/// The kernel's value for this machine's own calls.
const NATIVE: u32 = if cfg!(target_arch = "aarch64") { 0xc000_00b7 } else { 0xc000_003e };
const I386: u32 = 0x4000_0003;

pub fn check(input: &[u8]) {
    bundle(input);
    if let Ok(text) = str::from_utf8(input) {
        docker_profile(text);
        if !text.starts_with('{') {
            flags(text);
        }
    }
}

fn bundle(input: &[u8]) {
    let Ok(document) = Document::new(Path::new("config.json"), input.into()) else { return };
    let Ok(mut config) = document.parse::<Config>() else { return };
    plan::allow_default_devices(&mut config.linux.resources);
    let path = given(&config.linux.cgroups_path);
    let _ = annotations::properties(&config.annotations);
    // The other driver would call the user's systemd.
    let request = Request { id: "fuzz", path, driver: Driver::Filesystem, rootless: true };
    let Ok(groups) = Groups::locate(&request) else { return };
    // No cache can be made there, so each filter is compiled.
    let host = &Host { cache: "/dev/null/cache".into() };
    let inputs =
        Inputs { host, config: &config, bundle: scratch(), groups: &groups, no_pivot: false, keyring: None };
    match plan::for_create(&inputs) {
        Ok(plan) => is_as_asked(&plan, &config),
        Err(error) => drop(document.locate(error, "")),
    }
}

fn is_as_asked(plan: &Plan, config: &Config) {
    assert!(plan.namespaces.iter().all(|kind| !plan.joins(*kind)));
    assert_eq!(plan.namespaces.len() + plan.joined.len(), config.linux.namespaces.len());
    let (Some(asked), process) = (&config.process, &plan.process) else { return };
    assert_eq!((process.uid, process.gid, &process.argv), (asked.user.uid(), asked.user.gid(), &asked.args));
    assert!(![process.uid, process.gid].iter().chain(&process.groups).any(|id| *id == u32::MAX));
    assert!(process.argv.iter().chain(&process.env).all(|word| !word.as_bytes().contains(&0)));
    let confinement = &process.confinement;
    assert_eq!(confinement.may_gain_privileges, asked.no_new_privileges != Some(true));
    let named = asked.capabilities.as_ref().map_or(0, |sets| sets.bounding.len());
    assert!(confinement.capabilities.bounding.count_ones() as usize <= named);
    for filter in confinement.seccomp.iter().chain(&confinement.seccomp_with_listener) {
        decides_every_call(&filter.program);
    }
}

/// The interpreter panics at a jump out of the program, and at an instruction that it does not know.
fn decides_every_call(program: &[u8]) {
    assert!(program.len() <= 8 * libc::BPF_MAXINSNS as usize);
    for number in (0..480).chain([0x4000_0000, u32::MAX]) {
        interpreter::run(program, NATIVE, number, [0; 6]);
        interpreter::run(program, I386, number, [u64::MAX; 6]);
    }
}

/// No profile lets a sandbox type into a terminal.
fn docker_profile(text: &str) {
    let Ok(custom) = Custom::parse(text, &["SYS_ADMIN".parse().unwrap()]) else { return };
    let guards = Guards { writable_share: true, writable_overlay: true, pretends_to_chown: true };
    let Ok(program) = custom.compile(None).and_then(|custom| assemble(guards, Some(&custom))) else { return };
    decides_every_call(&program);
    for request in [0x5412, 0x1_0000_5412] {
        let result = interpreter::run(&program, NATIVE, libc::SYS_ioctl as u32, [0, request, 0, 0, 0, 0]);
        assert!(![SECCOMP_RET_ALLOW, SECCOMP_RET_LOG].contains(&(result & SECCOMP_RET_ACTION_FULL)));
    }
}

/// Flags are rewritten once and for all, and a container's command never is.
fn flags(line: &str) {
    // One flag of each kind. The real parser would bring all of aio-runtime with it.
    let rewritten = |words: &[OsString]| {
        let mut parser = Command::new("p").args([arg!(--debug), arg!(--root <DIR>)]).subcommands([
            Command::new("run").args([
                arg!(-d - -detach),
                arg!(-b --bundle <DIR>),
                arg!(--keep[WHEN]).require_equals(true),
            ]),
            Command::new("exec").args([arg!(-t - -tty), arg!(-e --env <PAIR>)]),
            Command::new("ps").arg(arg!(-f --format <FORMAT>)),
        ]);
        rewrite(&mut parser, words.iter().cloned())
    };
    let words = |start: &str| Vec::from_iter(format!("{start} {line}").split(' ').map(OsString::from));
    let once = rewritten(&words("p"));
    assert_eq!(rewritten(&once), once);
    assert_eq!(rewritten(&words("p exec -t id ls")), words("p exec --tty id ls"));
}

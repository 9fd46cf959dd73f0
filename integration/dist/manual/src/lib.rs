//! `--completions` and `--man-pages`, which every program has.
//!
//! They are not in the programs' own parsers, and are looked for only once those have failed, so that
//! ordinary calls do not pay for them.

mod completions;
mod pages;

use std::path::PathBuf;
use std::{env, process};

use clap::{Arg, Command, ValueHint, value_parser};
use clap_complete::Shell;

/// What a program's pages say beyond its command line, in roff. A comment with a page's name starts its part.
pub mod notes {
    pub const BACKEND: &str = include_str!("../notes/aio-backend.roff");
    pub const IMAGE: &str = include_str!("../notes/aio-image.roff");
    pub const MCP: &str = include_str!("../notes/aio-mcp.roff");
    pub const PKG: &str = include_str!("../notes/aio-pkg.roff");
    pub const RUN: &str = include_str!("../notes/aio-run.roff");
    pub const RUNTIME: &str = include_str!("../notes/aio-runtime.roff");
    pub const WASM: &str = include_str!("../notes/aio-wasm.roff");
}

const COMPLETIONS: &str = "completions";
const PAGES: &str = "man-pages";

/// Takes the `error` of parsing with `command`. If the call was for one of the two flags, it does that and exits.
/// Otherwise it returns what to report.
#[cold]
pub fn answer(error: clap::Error, command: Command, notes: &str) -> clap::Error {
    respond(command, notes).unwrap_or(error)
}

/// For a program that only `aio-run` starts. Exits if the call was for help, the version or one of the two flags.
pub fn answer_for_part(name: &'static str, about: &'static str, notes: &str) {
    let command = || Command::new(name).about(about).version(env!("CARGO_PKG_VERSION"));
    match first_flag().as_str() {
        "-V" | "--version" => drop(command().get_matches()),
        flag if is_help(flag) || is_own(flag) => {
            if let Some(error) = respond(command(), notes) {
                error.exit()
            }
        }
        _ => {}
    }
}

fn respond(command: Command, notes: &str) -> Option<clap::Error> {
    let (flag, name) = (first_flag(), command.get_name().to_owned());
    let mut command = command.bin_name(&name).args(flags());
    if is_help(&flag) {
        return command.try_get_matches().err();
    }
    if !is_own(&flag) {
        return None;
    }
    let asked = match Command::new("").bin_name(&name).args(flags()).try_get_matches() {
        Ok(asked) => asked,
        Err(error) => return Some(error),
    };
    command = command.disable_help_subcommand(true);
    command.build();
    let done = match asked.get_one::<PathBuf>(PAGES) {
        Some(folder) => pages::write(&command, notes, folder),
        None => completions::print(&command, *asked.get_one(COMPLETIONS)?),
    };
    process::exit(done.inspect_err(|error| eprintln!("{name}: {error}")).is_err().into())
}

fn flags() -> [Arg; 2] {
    let flag = |name| Arg::new(name).long(name).exclusive(true).display_order(998);
    [
        flag(COMPLETIONS)
            .value_name("SHELL")
            .value_parser(value_parser!(Shell))
            .help("Print the script that completes this command line"),
        flag(PAGES)
            .value_name("DIR")
            .value_parser(value_parser!(PathBuf))
            .value_hint(ValueHint::DirPath)
            .help("Write the man pages into a folder"),
    ]
}

/// The first argument, without a joined value.
fn first_flag() -> String {
    let word = env::args_os().nth(1).unwrap_or_default();
    word.to_string_lossy().split('=').next().unwrap_or_default().into()
}

fn is_help(flag: &str) -> bool {
    matches!(flag, "-h" | "--help")
}

fn is_own(flag: &str) -> bool {
    matches!(flag.strip_prefix("--"), Some(COMPLETIONS | PAGES))
}

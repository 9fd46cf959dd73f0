//! The command line, which is runc's.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use clap::error::ErrorKind;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use crate::container::Id;
use crate::{go_flags, log};

/// Run containers from OCI bundles. A drop-in replacement for runc.
#[derive(Parser)]
#[command(name = "aio-runtime", args_override_self = true, disable_version_flag = true)]
pub struct Args {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(clap::Args)]
pub struct Global {
    /// Log debug messages too
    #[arg(long)]
    pub debug: bool,
    /// Append the log to this file [default: standard error]
    #[arg(long, value_name = "FILE")]
    pub log: Option<OsString>,
    /// The log's format
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// The folder for containers' state [default: /run/aio-runtime, or $XDG_RUNTIME_DIR/aio-runtime]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Have systemd make the cgroups; cgroupsPath is then slice:prefix:name
    #[arg(long)]
    pub systemd_cgroup: bool,
    /// Whether a container without limits may do without a cgroup
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub rootless: Choice,
    /// Print the version
    #[arg(short, long, action = ArgAction::Help)]
    version: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Choice {
    #[value(aliases = ["1", "t"])]
    True,
    #[value(aliases = ["0", "f"])]
    False,
    Auto,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Action {
    /// Set up a container, and leave its process waiting for "start"
    Create(CreateArgs),
    /// Execute the process of a created container
    Start { id: Id },
    /// Create and start a container
    Run(RunArgs),
    /// Run another process in a container
    Exec(ExecArgs),
    /// Send a signal to a container's first process
    Kill {
        /// Signal every process in the container
        #[arg(short, long)]
        all: bool,
        id: Id,
        /// A name or a number
        #[arg(default_value = "SIGTERM", value_parser = parse_signal)]
        signal: i32,
    },
    /// Remove a container, and all that was made for it
    Delete {
        /// Kill it if it is running, and succeed if it does not exist
        #[arg(short, long)]
        force: bool,
        id: Id,
    },
    /// Print a container's state as JSON
    State { id: Id },
    /// List the containers under --root
    List {
        #[arg(short, long, default_value = "table")]
        format: Format,
        /// Print only the ids
        #[arg(short, long)]
        quiet: bool,
    },
    /// List a container's processes
    Ps {
        #[arg(short, long, default_value = "table")]
        format: Format,
        id: Id,
        /// For the host's ps [default: -ef]
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
    /// Freeze a container's processes
    Pause { id: Id },
    /// Thaw a paused container
    Resume { id: Id },
    /// Write a config.json to start from
    Spec {
        /// The folder to write it in
        #[arg(short, long, value_name = "DIR", default_value = ".")]
        bundle: PathBuf,
        /// Write one that this user can run without root
        #[arg(long)]
        rootless: bool,
    },
    /// Print what this runtime supports, as JSON
    Features,
    /// Change a container's limits
    Update(crate::update::Args),
    /// Print a container's statistics and out-of-memory events
    Events(crate::events::Args),
    /// Not supported
    Checkpoint(Anything),
    /// Not supported
    Restore(Anything),
}

#[derive(clap::Args)]
pub struct Anything {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    words: Vec<OsString>,
}

// How a new process is connected to its caller. A doc comment would replace the command's own in its help.
#[derive(clap::Args)]
pub struct Connections {
    /// A Unix socket that is sent the master of the process's terminal
    #[arg(long, value_name = "PATH")]
    pub console_socket: Option<PathBuf>,
    /// A Unix socket that is sent a pidfd of the process
    #[arg(long, value_name = "PATH")]
    pub pidfd_socket: Option<PathBuf>,
    /// Write the process's pid to this file
    #[arg(long, value_name = "FILE")]
    pub pid_file: Option<PathBuf>,
    /// Pass on N more descriptors, after the standard streams and $LISTEN_FDS
    #[arg(long, value_name = "N", default_value = "0")]
    pub preserve_fds: u16,
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// The folder that holds config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    pub bundle: PathBuf,
    #[command(flatten)]
    pub connections: Connections,
    /// Move the root over / instead of pivoting, for a host that runs from an initramfs
    #[arg(long)]
    pub no_pivot: bool,
    /// Let the container keep the caller's session keyring
    #[arg(long)]
    pub no_new_keyring: bool,
    pub id: Id,
}

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub create: CreateArgs,
    /// Return once the process has started
    #[arg(short, long)]
    pub detach: bool,
    /// Do not delete the container when its process has ended
    #[arg(long)]
    pub keep: bool,
    /// Do not adopt the container's orphans
    #[arg(long)]
    pub no_subreaper: bool,
}

#[derive(clap::Args)]
pub struct ExecArgs {
    #[command(flatten)]
    pub connections: Connections,
    /// The working directory
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Set a variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<OsString>,
    /// Give the process a terminal
    #[arg(short, long)]
    pub tty: bool,
    /// Run as this user and group
    #[arg(short, long, value_name = "UID[:GID]", value_parser = parse_user)]
    pub user: Option<(u32, Option<u32>)>,
    /// Add a group
    #[arg(short = 'g', long, value_name = "GID")]
    pub additional_gids: Vec<u32>,
    /// A JSON file that describes the process, in place of the command and of the flags that do
    #[arg(short, long, value_name = "FILE")]
    pub process: Option<PathBuf>,
    /// Return once the process has started
    #[arg(short, long)]
    pub detach: bool,
    /// The SELinux label
    #[arg(long, value_name = "LABEL")]
    pub process_label: Option<String>,
    /// The AppArmor profile
    #[arg(long, value_name = "PROFILE")]
    pub apparmor: Option<String>,
    /// Set no_new_privs, or with =false leave it unset
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub no_new_privs: Option<bool>,
    /// Add a capability
    #[arg(short, long)]
    pub cap: Vec<String>,
    /// Run in an existing group below the container's
    #[arg(long, value_name = "[CONTROLLER:]GROUP")]
    pub cgroup: Vec<String>,
    /// Enter a paused container, and wait for it to be resumed
    #[arg(long)]
    pub ignore_paused: bool,
    pub id: Id,
    #[arg(trailing_var_arg = true, required_unless_present = "process")]
    pub command: Vec<OsString>,
}

fn parse_user(text: &str) -> Result<(u32, Option<u32>), String> {
    let number = |id: &str| id.parse().map_err(|_| format!("{id:?} is not an id from 0 to 4294967294"));
    match text.split_once(':') {
        Some((uid, gid)) => Ok((number(uid)?, Some(number(gid)?))),
        None => Ok((number(text)?, None)),
    }
}

fn parse_signal(text: &str) -> Result<i32, String> {
    let upper = text.to_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let real_time = |prefix, base: i32| match name.strip_prefix(prefix)? {
        "" => Some(base),
        offset => base.checked_add(offset.parse().ok()?),
    };
    let named = || nix::sys::signal::Signal::from_str(&format!("SIG{name}")).ok().map(|signal| signal as i32);
    (text.parse().ok().or_else(named))
        .or_else(|| real_time("RTMIN", libc::SIGRTMIN()).or(real_time("RTMAX", libc::SIGRTMAX())))
        .filter(|number| (0..=libc::SIGRTMAX()).contains(number))
        .ok_or_else(|| "unknown signal".into())
}

/// Errs on the side of yes, and is far quicker than parsing.
pub fn may_enter_container() -> bool {
    std::env::args_os().any(|word| word == "create" || word == "run" || word == "exec")
}

/// An error is the exit status, once all has been said.
pub fn parse() -> Result<Args, u8> {
    let mut parser = Args::command();
    let words = go_flags::rewrite(&mut parser, std::env::args_os());
    let asks_version = words.iter().skip(1).take_while(|word| parser.find_subcommand(word).is_none());
    if asks_version.into_iter().any(|word| word == "--version") {
        // Engines read the first word as the name, and show the others.
        let version =
            format!("aio-runtime version {}\nspec: {}", env!("CARGO_PKG_VERSION"), crate::SPEC_VERSION);
        return Err(aio_sys::output::print_line(version).is_err().into());
    }
    let parsed = parser.try_get_matches_from_mut(&words).and_then(|matches| Args::from_arg_matches(&matches));
    let parsed =
        parsed.map_err(|error| aio_manual::answer(error, Args::command(), aio_manual::notes::RUNTIME));
    parsed.map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            aio_sys::output::print(|out| write!(out, "{error}")).is_err().into()
        }
        kind => {
            // An engine looks for the reason in the log that it named.
            let lenient = Args::command().ignore_errors(true).try_get_matches_from(&words);
            let _ = lenient
                .and_then(|matches| Global::from_arg_matches(&matches))
                .map(|global| log::configure(&global));
            let text = error.to_string();
            let problem = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            log::error(&format_args!(
                "{}; see \"aio-runtime --help\"",
                problem.trim_end().replace("\n ", "")
            ));
            let action = words.iter().skip(1).find(|word| parser.find_subcommand(word).is_some());
            match kind {
                ErrorKind::InvalidSubcommand => 3,
                ErrorKind::UnknownArgument => 1,
                _ if action.is_some_and(|action| action == "exec") => crate::EXEC_FAILED,
                _ => 1,
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_go_by_number_or_by_name_in_any_case() {
        assert_eq!(["9", "kill", "SIGKILL", "RTMIN+3"].map(parse_signal), [9, 9, 9, 37].map(Ok));
        assert!(["65", "-1", "SIGNOPE", "RTMAX+1", ""].iter().all(|text| parse_signal(text).is_err()));
    }
}

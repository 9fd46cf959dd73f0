//! The command line.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use aio_profiles::{
    Backend, Capability, Count, Cpus, EnvVar, Image, Network, Port, Profile, Publish, Rule, Share, Size,
    Timeout, Tmpfs, User, WorkspaceMode,
};
use aio_sys::{Error, Kind, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};

use crate::named::args::{ExecArgs, LogsArgs, ReachArgs, SnapshotArgs, StartArgs, StopArgs};

/// Run a command in a sandbox. Changes to the project are kept for review.
#[derive(Parser)]
#[command(name = "aio-run", version, args_conflicts_with_subcommands = true, args_override_self = true)]
#[command(subcommand_value_name = "ACTION", subcommand_help_heading = "Actions")]
#[command(
    after_help = "Exit status: the command's own, 124 time-out, 125 the sandbox failed, 126 cannot execute, \
                        127 not found, 128+n signal n."
)]
pub struct Args {
    #[command(subcommand)]
    pub action: Option<Action>,
    #[command(flatten)]
    pub run: RunArgs,
}

// A run should not pay for building the arguments of each action.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Action {
    /// Start a sandbox that stays, or resume one
    #[command(args_override_self = true)]
    Start(Box<StartArgs>),
    /// Run a command in a sandbox that was started
    #[command(args_override_self = true)]
    Exec(ExecArgs),
    /// End the processes of sandboxes, and keep their files
    Stop(StopArgs),
    /// Show what a sandbox's own command and its background processes have written
    Logs(LogsArgs),
    /// Save a sandbox's files under a tag, or without one list the tags
    Snapshot(SnapshotArgs),
    /// Put a sandbox's files back to a snapshot, and restart it
    Restore { name: String, tag: Option<String> },
    /// Start a new sandbox from a snapshot, which is taken now if no tag is given
    Fork {
        #[arg(value_name = "NAME[@TAG]")]
        origin: String,
        new_name: String,
    },
    /// Add to a sandbox's allow-list, or with no rule show it
    Allow(ReachArgs),
    /// Take rules off a sandbox's allow-list, and cut the connections that they allowed
    Deny(ReachArgs),
    /// Be the supervisor of a sandbox
    #[command(hide = true)]
    Supervise { name: String },
    /// Bring the host's edits into a sandbox, for aio-mcp
    #[command(hide = true, name = "supervise-catch-up")]
    CatchUp { name: String },
    /// Show the pending changes as a patch
    Diff(DiffArgs),
    /// Write pending changes to the project
    Apply(ApplyArgs),
    /// Drop pending changes
    Discard(Target),
    /// List the sandboxes, and the pending changes of all projects
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove sandboxes, snapshots or sets of pending changes
    Remove {
        /// Names from "aio-run list", or NAME@TAG [default: the changes of this project's runs]
        name: Vec<String>,
        /// Even if they have changes that were not applied
        #[arg(short, long)]
        force: bool,
    },
    /// Drop left-over git-ignored files, and the changes of projects that are gone
    Prune(PruneArgs),
    /// Let the project's aio.toml, as it is now, widen the policy
    Trust {
        /// Withdraw the trust
        #[arg(long)]
        revoke: bool,
    },
    /// Check this machine, and give the fix for each problem
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// Which sandbox or set of changes [default: this project's]
    pub name: Option<String>,
    /// Only this file or folder (repeatable)
    #[arg(long)]
    pub path: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    #[command(flatten)]
    pub target: Target,
    /// List the files, without their content
    #[arg(long)]
    pub stat: bool,
    /// List the files as JSON
    #[arg(long)]
    pub json: bool,
    /// Show git-ignored files one by one
    #[arg(long)]
    pub all: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto", num_args = 0..=1, require_equals = true, default_missing_value = "always")]
    pub color: clap::ColorChoice,
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    pub target: Target,
    /// Take git-ignored files too
    #[arg(long)]
    pub all: bool,
    /// Overwrite what the host has since done to the paths given
    #[arg(short, long, requires = "path")]
    pub force: bool,
}

#[derive(clap::Args)]
pub struct PruneArgs {
    /// Do not ask at a terminal
    #[arg(short, long)]
    pub yes: bool,
    /// Only show what would be dropped
    #[arg(long)]
    pub dry_run: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Default, clap::Args)]
pub struct RunArgs {
    /// The root filesystem: this machine's software, a folder, or an image, which is pulled if need be [default: host]
    #[arg(long, value_name = "host|DIR|REFERENCE", value_parser = bytes(Image::parse))]
    image: Option<Image>,
    /// What happens to writes to the project [default: review]
    #[arg(long, value_name = "review|write|scratch|read|none")]
    workspace: Option<WorkspaceMode>,
    /// What isolates the command [default: namespace]
    #[arg(long, value_name = "namespace|oci:RUNTIME|wasm|docker|lxc")]
    backend: Option<Backend>,
    /// Settings to start from: default, strict, build or a TOML file
    #[arg(long, value_name = "NAME|FILE")]
    pub profile: Option<PathBuf>,
    /// Share a host path, read-only unless it ends in :rw (repeatable)
    #[arg(short = 'v', long, value_name = "HOST[:GUEST][:ro|rw]", value_parser = bytes(Share::parse))]
    mount: Vec<Share>,
    /// Add or resize a folder in memory (repeatable)
    #[arg(long, value_name = "PATH[:SIZE]", value_parser = bytes(Tmpfs::parse))]
    tmpfs: Vec<Tmpfs>,
    /// Make the root filesystem read-only
    #[arg(long)]
    read_only: bool,
    /// Set a variable, or pass on the caller's (repeatable)
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = bytes(EnvVar::parse))]
    env: Vec<EnvVar>,
    /// The ids inside [default: the caller's]
    #[arg(long, value_name = "UID[:GID]", allow_hyphen_values = true)]
    user: Option<User>,
    /// Grant a capability inside the sandbox (repeatable)
    #[arg(long, value_name = "CAP")]
    cap_add: Vec<Capability>,
    /// Replace the system call filter with a profile in Docker's format
    #[arg(long, value_name = "FILE")]
    seccomp: Option<PathBuf>,
    /// Share a device, or a folder of them such as /dev/dri (repeatable)
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Limit memory, such as 512M
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: Option<Size>,
    /// Limit CPU time to this many CPUs, such as 1.5
    #[arg(long, value_name = "NUMBER", allow_hyphen_values = true)]
    cpus: Option<Cpus>,
    /// Limit processes and threads [default: 4096]
    #[arg(long, value_name = "NUMBER", allow_hyphen_values = true)]
    pids: Option<Count>,
    /// Kill everything after this time, such as 30s
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    timeout: Option<Timeout>,
    /// The network: loopback only, the allow-list, all but the host's loopback, or the host's own [default: none]
    #[arg(long, value_name = "none|restricted|bridge|host")]
    net: Option<Network>,
    /// Restrict the network, and allow a name, *.name, address, range or @set; ports 80 and 443 by default (repeatable)
    #[arg(long, value_name = "HOST[:PORT]")]
    allow: Vec<Rule>,
    /// Show a port of the host's loopback on the sandbox's (repeatable)
    #[arg(long, value_name = "PORT")]
    allow_host_port: Vec<Port>,
    /// Show a port of the sandbox on the host, by default on its loopback (repeatable)
    #[arg(short, long, value_name = "[[ADDRESS:]HOST_PORT:]PORT")]
    publish: Vec<Publish>,
    /// Write each connection and lookup to a file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    net_log: Option<PathBuf>,
    /// Have a package installed at the start (repeatable)
    #[arg(long, value_name = "PACKAGE[=VERSION]")]
    with: Vec<String>,
    /// Let the host build missing packages from apt or conda-forge on demand
    #[arg(long)]
    fetch_packages: bool,
    /// Start in this folder [default: the image's working directory, or else the project]
    #[arg(short, long, value_name = "PATH")]
    workdir: Option<PathBuf>,
    /// Replace the image's entrypoint; '' drops it
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<OsString>,
    /// If the command succeeds, write what it changed in the image to a file, as an OCI layer
    #[arg(long, value_name = "FILE")]
    pub save_layer: Option<PathBuf>,
    /// Start from the host's files, and keep the changes under a name of their own
    #[arg(long)]
    pub fresh: bool,
    /// With --workspace scratch or read, show the project as this sandbox has it
    #[arg(long, value_name = "NAME", conflicts_with = "fresh")]
    pub changes_of: Option<String>,
    /// Leave the project's aio.toml out, for a definition of the catalogue
    #[arg(long, hide = true)]
    pub defined: bool,
    /// Where nothing else chooses the network, have an empty allow-list, which names what it denies
    #[arg(long, hide = true)]
    pub names_denials: bool,
    /// For aio-backend: a descriptor with the text of --profile, which may have been a pipe
    #[arg(long, hide = true)]
    pub profile_copy: Option<i32>,
    /// Write the outcome to a file, as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Print the plan as JSON, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The command and its arguments [default: the image's, or else a shell]
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// A parser for a value that need not be UTF-8.
pub fn bytes<T: Clone + Send + Sync + 'static>(
    parse: fn(&OsStr) -> Result<T, String>,
) -> impl TypedValueParser<Value = T> {
    OsStringValueParser::new().try_map(move |text| parse(&text))
}

impl RunArgs {
    /// Adds a remedy where a command that was not found looks like a slip on this command line.
    pub fn explain(&self, error: Error) -> Error {
        let Some(word) = self
            .command
            .first()
            .and_then(|word| word.to_str())
            .filter(|_| error.kind == Kind::CommandNotFound)
        else {
            return error;
        };
        let parser = Args::command();
        let action = parser
            .get_subcommands()
            .filter(|action| !action.is_hide_set())
            .map(clap::Command::get_name)
            .find(|action| strsim::damerau_levenshtein(action, word) <= 1);
        match action {
            Some(action) if action == word => {
                error.with_remedy(format!("for \"aio-run {action}\", no flag may come first"))
            }
            Some(action) => error.with_remedy(format!("did you mean \"aio-run {action}\"?")),
            None if word == "status" => {
                error.with_remedy("\"aio-run diff --stat\" lists the pending changes")
            }
            None if word.contains(' ') => {
                error.with_remedy("a shell's command line needs a shell: aio-run -- sh -c '...'")
            }
            None if word.contains('=') => error.with_remedy("--env sets a variable"),
            None => error,
        }
    }

    /// The flags that a profile could have said.
    pub fn settings(&self) -> Profile {
        Profile {
            backend: self.backend.clone(),
            image: self.image.clone(),
            workspace: self.workspace,
            mount: self.mount.clone(),
            tmpfs: self.tmpfs.clone(),
            read_only: self.read_only.then_some(true),
            env: self.env.clone(),
            user: self.user,
            cap_add: self.cap_add.clone(),
            seccomp: self.seccomp.clone(),
            device: self.device.clone(),
            memory: self.memory,
            cpus: self.cpus,
            pids: self.pids,
            timeout: self.timeout,
            net: self.net,
            allow: self.allow.clone(),
            allow_host_port: self.allow_host_port.clone(),
            publish: self.publish.clone(),
            net_log: self.net_log.clone(),
            workdir: self.workdir.clone(),
            entrypoint: self.entrypoint.clone().map(Into::into),
            with: self.with.clone(),
            fetch_packages: self.fetch_packages.then_some(true),
            ..Profile::default()
        }
    }
}

/// `None` once help or the version has been printed.
pub fn parse() -> Result<Option<Args>> {
    // The usual call has no flags, and building the parser is a measurable part of a launch.
    let mut words: Vec<_> = std::env::args_os().skip(1).collect();
    let plain = |action, command| Ok(Some(Args { action, run: RunArgs { command, ..RunArgs::default() } }));
    match words.iter().take(3).map(|word| word.to_str()).collect::<Vec<_>>()[..] {
        [Some("--"), ..] => return plain(None, words.split_off(1)),
        [Some("exec"), Some(name), Some("--")] if !name.starts_with('-') => {
            let args = ExecArgs { name: name.into(), command: words.split_off(3), ..ExecArgs::default() };
            return plain(Some(Action::Exec(args)), Vec::new());
        }
        [Some(action @ ("start" | "exec")), Some("--"), ..] => {
            return Err(Error::new("the sandbox's name is missing")
                .with_remedy(format!("write \"aio-run {action} NAME -- COMMAND\"")));
        }
        _ => {}
    }
    match Args::try_parse()
        .map_err(|error| aio_manual::answer(error, Args::command(), aio_manual::notes::RUN))
    {
        Ok(args) => Ok(Some(args)),
        Err(error) if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => {
            let _ = error.print();
            Ok(None)
        }
        Err(error) => Err(one_line(&error)),
    }
}

fn one_line(error: &clap::Error) -> Error {
    let text = error.to_string();
    let problem = text.strip_prefix("error: ").unwrap_or(&text).split("\n\n").next().unwrap_or_default();
    let problem = Error::new(problem.trim_end().replace("\n  ", " "));
    match error.get(ContextKind::SuggestedArg) {
        Some(flag) => problem.with_remedy(format!("did you mean {flag}?")),
        None if error.kind() == ErrorKind::ValueValidation => problem,
        None if std::env::args_os().nth(1).is_some_and(|first| first == "diff") => {
            problem.with_remedy("see \"aio-run diff --help\"; the program diff runs as \"aio-run -- diff\"")
        }
        None => {
            let first = std::env::args_os().nth(1).unwrap_or_default();
            let action = Args::command().find_subcommand(first).map(|action| format!(" {action}"));
            problem.with_remedy(format!("see \"aio-run{} --help\"", action.unwrap_or_default()))
        }
    }
}

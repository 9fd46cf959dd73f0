//! The command line.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};

/// Pull, import, build and export the OCI images that "aio-run --image" runs.
#[derive(Parser)]
#[command(name = "aio-image", version, args_override_self = true)]
#[command(subcommand_value_name = "ACTION", subcommand_help_heading = "Actions")]
#[command(after_help = "Exit status: 0 done, 1 failed, 2 wrong arguments.")]
pub struct Args {
    #[command(subcommand)]
    pub action: Action,
}

/// Exits unless the arguments name an action.
pub fn parse() -> Action {
    let answer = |error| aio_manual::answer(error, Args::command(), aio_manual::notes::IMAGE);
    Args::try_parse().unwrap_or_else(|error| answer(error).exit()).action
}

#[derive(Subcommand)]
pub enum Action {
    /// Download an image from a registry
    Pull(PullArgs),
    /// Upload an image to a registry
    Push(PushArgs),
    /// Store an OCI layout or archive, a "docker save" archive, or a root filesystem
    Import(ImportArgs),
    /// Make an image from a recipe
    Build(crate::build::BuildArgs),
    /// Make an image from a named sandbox's snapshot
    Commit {
        /// From "aio-run snapshot"
        #[arg(value_name = "SANDBOX@TAG")]
        snapshot: String,
        name: String,
    },
    /// Write an image as an archive that Docker, containerd, Podman and skopeo load
    Export {
        name: String,
        /// "-" is standard output
        file: PathBuf,
    },
    /// Give an image another name
    Tag { source: String, name: String },
    /// List the stored images
    #[command(visible_alias = "ls")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print an image's manifest and configuration as JSON
    Inspect {
        name: String,
        /// It is JSON either way
        #[arg(long, hide = true)]
        json: bool,
    },
    /// Remove names; "prune" frees the space
    #[command(visible_alias = "rm")]
    Remove {
        #[arg(required = true)]
        name: Vec<String>,
    },
    /// Delete what has no name and is not in use
    Prune {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct PullArgs {
    /// [REGISTRY/]NAME[:TAG][@sha256:DIGEST]
    pub reference: String,
    /// Which image of an index to take [default: this machine's]
    #[arg(long, value_name = "OS/ARCH[/VARIANT]")]
    pub platform: Option<String>,
    #[command(flatten)]
    pub transfer: TransferArgs,
}

#[derive(clap::Args)]
pub struct PushArgs {
    /// A stored image
    pub reference: String,
    /// Where to put it [default: its own name]
    pub destination: Option<String>,
    #[command(flatten)]
    pub transfer: TransferArgs,
}

#[derive(clap::Args, Default)]
pub struct TransferArgs {
    /// Allow a registry without TLS, which shows your credentials to the network
    #[arg(long)]
    pub plain_http: bool,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// "-" is standard input
    #[arg(value_name = "FILE|DIR")]
    pub source: PathBuf,
    pub name: String,
    /// Which of several images to take, by its name or digest in the source [default: NAME]
    #[arg(long = "ref", value_name = "NAME")]
    pub choice: Option<String>,
    /// Which image of an index to take [default: this machine's]
    #[arg(long, value_name = "OS/ARCH[/VARIANT]")]
    pub platform: Option<String>,
    #[command(flatten)]
    pub settings: SettingArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a root filesystem")]
pub struct SettingArgs {
    /// Set a variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// The program that is given the command: words, or a JSON list
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    pub entrypoint: Option<String>,
    /// The default command: words, or a JSON list
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    pub cmd: Option<String>,
    /// Who runs the command
    #[arg(long, value_name = "USER[:GROUP]")]
    pub user: Option<String>,
    /// Where the command starts
    #[arg(long, value_name = "PATH")]
    pub workdir: Option<String>,
}

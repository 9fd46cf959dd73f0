//! The command lines of the actions on named sandboxes.

use std::ffi::OsString;
use std::path::PathBuf;

use aio_profiles::{EnvVar, Port, Rule, Timeout};

use crate::args::{RunArgs, bytes};

#[derive(clap::Args)]
#[command(mut_arg("command", |arg| arg.help("A command to run in the background at each start [default: the image's]")))]
#[command(mut_arg("timeout", |arg| arg.help("The time after which each command is killed, such as 30s")))]
#[command(mut_arg("report", |arg| arg.hide(true)), mut_arg("save_layer", |arg| arg.hide(true)))]
#[command(mut_arg("fresh", |arg| arg.hide(true)), mut_arg("net_log", |arg| arg.hide(true)))]
pub struct StartArgs {
    pub name: String,
    /// If the sandbox exists, give it these settings in place of its own, and keep its files
    #[arg(long)]
    pub update: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Default, clap::Args)]
pub struct ExecArgs {
    pub name: String,
    /// Set a variable, or pass on the caller's (repeatable)
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = bytes(EnvVar::parse))]
    pub env: Vec<EnvVar>,
    /// Start in this folder [default: the caller's if that is in the project, or else the sandbox's]
    #[arg(short, long, value_name = "PATH")]
    pub workdir: Option<PathBuf>,
    /// Kill the command and all that it has started after this time, such as 30s
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub timeout: Option<Timeout>,
    /// Write the outcome to a file, as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// The command and its arguments [default: a shell]
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct StopArgs {
    #[arg(required = true)]
    pub name: Vec<String>,
    /// How long processes get between SIGTERM and SIGKILL [default: 5s]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = grace)]
    pub timeout: Option<std::time::Duration>,
}

fn grace(text: &str) -> Result<std::time::Duration, String> {
    if matches!(text, "0" | "0s") { Ok(Default::default()) } else { text.parse().map(|Timeout(time)| time) }
}

#[derive(clap::Args)]
pub struct LogsArgs {
    pub name: String,
    /// Go on until the sandbox stops
    #[arg(short, long)]
    pub follow: bool,
    /// Show its connections instead, as JSON Lines
    #[arg(long)]
    pub net: bool,
}

#[derive(clap::Args)]
pub struct SnapshotArgs {
    pub name: String,
    pub tag: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct ReachArgs {
    pub name: String,
    /// Rules, as --allow takes them
    #[arg(value_name = "HOST[:PORT]")]
    pub rule: Vec<Rule>,
    /// A port of the host's loopback (repeatable)
    #[arg(long, alias = "allow-host-port", value_name = "PORT")]
    pub host_port: Vec<Port>,
    /// Print the list as JSON
    #[arg(long)]
    pub json: bool,
}

//! The command lines of `install` and `uninstall`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Args, Debug)]
pub struct InstallArgs {
    /// The agent's program
    pub(crate) client: Client,
    /// What becomes of writes to the project; all but write turn the client's own shell and file tools off
    #[arg(long, value_name = "MODE", default_value = "review")]
    pub(crate) workspace: Workspace,
    /// Change this project's settings, not the user's
    #[arg(long)]
    pub(crate) project: bool,
    /// The server's policy file
    #[arg(long, value_name = "FILE")]
    pub(crate) policy: Option<PathBuf>,
    /// Add the tool run_sandbox_NAME, for this definition of the catalogue (repeatable, or with commas)
    #[arg(long, value_name = "NAME[@VERSION]", value_delimiter = ',')]
    pub(crate) catalog: Vec<aio_catalog::Selector>,
    /// The catalogue's folder [default: $AIO_CATALOG, or else your own]
    #[arg(long, alias = "dir", value_name = "DIR", requires = "catalog")]
    pub(crate) catalog_dir: Option<PathBuf>,
    /// Only show what would change
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Options for the sandbox, as aio-run takes them
    #[arg(last = true, value_name = "AIO_RUN_OPTIONS")]
    pub options: Vec<String>,
}

#[derive(Args, Debug)]
#[command(
    mut_arg("workspace", |arg| arg.hide(true)),
    mut_arg("policy", |arg| arg.hide(true)),
    mut_arg("catalog", |arg| arg.hide(true)),
    mut_arg("catalog_dir", |arg| arg.hide(true)),
    mut_arg("options", |arg| arg.hide(true))
)]
pub struct UninstallArgs {
    // It accepts all that install does, so that changing one word of a command line undoes it.
    #[command(flatten)]
    pub(crate) installed: InstallArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Client {
    Claude,
    Codex,
    Cursor,
}

impl Client {
    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Cursor => "Cursor",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Workspace {
    Review,
    Write,
    Read,
    None,
}

impl Workspace {
    pub fn name(self) -> &'static str {
        match self {
            Self::Review => "review",
            Self::Write => "write",
            Self::Read => "read",
            Self::None => "none",
        }
    }

    /// Whether tools on the host would see or change the project otherwise than those in the sandbox.
    pub fn differs_from_host(self) -> bool {
        self != Self::Write
    }
}

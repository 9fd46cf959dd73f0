//! The command line.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use aio_catalog::{Catalog, Selector};
use aio_profiles::{Size, Timeout};
use clap::{CommandFactory, Parser};

/// Give an agent a sandboxed shell, files, browser and editor, under one policy and one audit log
#[derive(Parser)]
#[command(name = "aio-mcp", version)]
pub struct Args {
    #[command(subcommand)]
    pub action: Action,
}

/// Exits unless the arguments name an action.
pub fn parse() -> Action {
    let answer = |error| aio_manual::answer(error, Args::command(), aio_manual::notes::MCP);
    Args::try_parse().unwrap_or_else(|error| answer(error).exit()).action
}

// A run of the catalogue should not pay for building the arguments of each action.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Action {
    /// Serve the Model Context Protocol, on standard input and output or over HTTP
    Serve(ServeArgs),
    /// Set up a client to use the sandbox
    Install(aio_clients::InstallArgs),
    /// Undo an install
    Uninstall(aio_clients::UninstallArgs),
    /// Call a tool, or with no tool list them
    Call(CallArgs),
    /// Define, review and run a team's sandboxes
    Catalog(CatalogArgs),
    /// Print the link to a web console for the server that an agent has started
    Console(ConsoleArgs),
    /// Follow the audit log as it is written
    Trace(aio_audit::TraceArgs),
    /// Show or verify the audit log
    Audit(aio_audit::AuditArgs),
    /// Show or change the policy
    Config(aio_rules::ConfigArgs),
    /// Run a part of the console that needs a process of its own
    #[command(hide = true)]
    ConsolePart { part: String },
    /// Run the file tools, inside a sandbox
    #[command(hide = true)]
    Inside,
    /// Make a socket inside a sandbox, and hand it to the server
    #[command(hide = true)]
    Socket { order: String },
}

#[derive(clap::Args)]
pub struct ServeArgs {
    /// Serve Streamable HTTP at /mcp: PORT on the loopback, or ADDRESS:PORT. Port 0 takes a free one.
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub http: Option<SocketAddr>,
    /// Where a container engine publishes that address. Links name it, and on the loopback no other Host is taken.
    #[arg(long, value_name = "ADDRESS", value_parser = address, requires = "http")]
    pub published: Option<SocketAddr>,
    /// Serve no web console, and print no link to it: for a service whose log others can read
    #[arg(long, requires = "http")]
    pub no_console: bool,
    /// Serve only `call`, and end when that has been idle
    #[arg(long, hide = true, conflicts_with = "http")]
    pub for_calls: bool,
    #[command(flatten)]
    pub components: ComponentArgs,
    #[command(flatten)]
    pub offered: Offered,
    #[command(flatten)]
    pub target: Target,
}

#[derive(clap::Args)]
pub struct ComponentArgs {
    /// The browser's memory limit
    #[arg(long, value_name = "SIZE", default_value = "2G")]
    pub browser_memory: Size,
    /// The editor's memory limit
    #[arg(long, value_name = "SIZE", default_value = "4G")]
    pub editor_memory: Size,
    /// Stop the browser and the editor when they have been idle this long
    #[arg(long, value_name = "TIME", default_value = "15m")]
    pub idle_stop: Timeout,
}

#[derive(clap::Args)]
pub struct CallArgs {
    pub tool: Option<String>,
    /// The arguments as an object, or - to read them from standard input
    #[arg(value_name = "JSON")]
    pub arguments: Option<String>,
    #[command(flatten)]
    pub offered: Offered,
    #[command(flatten)]
    pub target: Target,
}

#[derive(clap::Args)]
pub struct Offered {
    /// Have the tool run_sandbox_NAME, for this definition of the catalogue (repeatable, or with commas)
    #[arg(long, value_name = "NAME[@VERSION]", value_delimiter = ',')]
    pub catalog: Vec<Selector>,
    /// The catalogue's folder [default: $AIO_CATALOG, or else your own]
    #[arg(long, alias = "dir", value_name = "DIR")]
    pub catalog_dir: Option<PathBuf>,
}

impl Offered {
    /// A relative path starts from the current folder, so this comes before going to `--project`.
    pub fn folder(&self) -> aio_sys::Result<Option<PathBuf>> {
        Catalog::chosen(self.catalog_dir.as_deref())
    }
}

#[derive(clap::Args)]
pub struct CatalogArgs {
    /// The catalogue's folder [default: $AIO_CATALOG, or else your own]
    #[arg(long, alias = "catalog-dir", global = true)]
    pub dir: Option<PathBuf>,
    #[command(subcommand)]
    pub action: CatalogAction,
}

#[derive(clap::Subcommand)]
pub enum CatalogAction {
    /// Run a command in an approved definition. The exit status is aio-run's.
    Run {
        /// Without a version, the project's pin or else the latest
        #[arg(value_name = "NAME[@VERSION]")]
        definition: Selector,
        /// Show the project as this sandbox, such as an agent's, has it
        #[arg(long, value_name = "SANDBOX")]
        changes_of: Option<String>,
        /// What goes to the entrypoint
        #[arg(trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    #[command(flatten)]
    Keep(aio_catalog::Action),
}

#[derive(clap::Args)]
pub struct ConsoleArgs {
    /// The port on the loopback, the first time [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub port: u16,
    /// That of this sandbox [default: the project's own]
    #[arg(long, value_name = "NAME")]
    pub sandbox: Option<String>,
    /// That of this folder's project [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Target {
    /// Use this sandbox [default: the project's own]
    #[arg(long, value_name = "NAME")]
    pub sandbox: Option<String>,
    /// A policy file, or a built-in policy: default or guarded [default: the one of "aio-mcp config"]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Start in this folder [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// The sandbox's settings, as "aio-run start" takes them
    #[arg(last = true, value_name = "AIO_RUN_OPTIONS")]
    pub options: Vec<OsString>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost").unwrap_or(text);
    let on_loopback =
        port.strip_prefix(':').unwrap_or(port).parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback
        .or_else(|_| text.parse())
        .map_err(|_| "expected a port, or an IP address and a port as in 127.0.0.1:8080")
}

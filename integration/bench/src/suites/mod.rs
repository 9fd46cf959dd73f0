//! The list of suites.

mod backends;
mod browser;
mod image;
mod mcp;
mod memory;
mod named;
mod network;
mod packages;
pub mod phases;
mod project;
mod review;
mod runtime;
mod store;
mod work;

use anyhow::Result;

use crate::bench::Bench;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Suite {
    /// Launch on a small image, beside bubblewrap and the kernel's floor
    Image,
    /// Launch with all defaults in a small and a large project, on an idle and a busy disk
    Project,
    /// Where the time of a launch goes, for the chart; it takes root and perf
    Phases,
    /// Memory of aio-run's own processes
    Memory,
    /// A CPU-bound job, a build and `git status`, beside the same run natively
    Work,
    /// `diff` and `apply` beside `git status`, launch over pending changes, and renames
    Review,
    /// aio-runtime beside crun and runc: the life cycle, containerd, memory and 1,000 containers
    Runtime,
    /// Importing an image beside umoci, and launch on 20 layers
    Store,
    /// Installing python3 beside tar and dpkg
    Packages,
    /// `exec` beside bubblewrap, forks, snapshots, and 1,000 idle named sandboxes
    Named,
    /// The gateway beside direct loopback, and launch with `--allow`
    Network,
    /// aio-mcp: its start, a command beside bash, file calls and memory
    Mcp,
    /// The browser tools beside a bare launch and Playwright, and the memory of the browser and the editor
    Browser,
    /// Launch on each back end and through the catalogue, beside a plain run of the same image
    Backends,
}

impl Suite {
    /// Its section of the table.
    pub fn title(self) -> &'static str {
        match self {
            Self::Image | Self::Project | Self::Phases | Self::Memory => "A launch",
            Self::Work => "Work inside, with its launch",
            Self::Review => "Pending changes",
            Self::Runtime => "aio-runtime",
            Self::Store => "Images",
            Self::Packages => "Installing python3",
            Self::Named => "Named sandboxes",
            Self::Network => "The allow-list",
            Self::Mcp => "aio-mcp",
            Self::Browser => "The browser and the editor",
            Self::Backends => "Back ends",
        }
    }

    pub fn run(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Image => image::run(bench),
            Self::Project => project::run(bench),
            Self::Phases => phases::run(bench),
            Self::Memory => memory::run(bench),
            Self::Work => work::run(bench),
            Self::Review => review::run(bench),
            Self::Runtime => runtime::run(bench),
            Self::Store => store::run(bench),
            Self::Packages => packages::run(bench),
            Self::Named => named::run(bench),
            Self::Network => network::run(bench),
            Self::Mcp => mcp::run(bench),
            Self::Browser => browser::run(bench),
            Self::Backends => backends::run(bench),
        }
    }
}

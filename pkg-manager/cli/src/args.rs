//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use aio_catalogue::Source;
use aio_packages::{Name, Requirement};
use aio_sys::{Error, Result};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, CommandFactory, Parser, Subcommand};

/// Build packages on the host, and install them inside any sandbox
#[derive(Parser)]
#[command(name = "aio-pkg", version, after_help = EXAMPLE)]
pub enum Command {
    /// Install packages and their dependencies (inside)
    Install {
        /// A version is also a pin, which upgrade keeps to. >=, <=, <, >, != and commas work too
        #[arg(required = true, value_name = "NAME[=VERSION]|FILE.tar.zst")]
        packages: Vec<String>,
        /// Extract real files, in place of a link to the read-only repository
        #[arg(long)]
        copy: bool,
        /// Replace the named packages even if they are installed
        #[arg(long)]
        reinstall: bool,
        #[command(flatten)]
        root: Root,
    },
    /// Remove packages, and the dependencies that nothing else needs (inside)
    #[command(alias = "uninstall")]
    Remove {
        #[arg(required = true, value_name = "NAME[=VERSION]")]
        packages: Vec<Requirement>,
        #[command(flatten)]
        root: Root,
    },
    /// Move packages, or all of them, to the newest versions that their pins allow (inside)
    Upgrade {
        /// A version replaces the pin
        #[arg(value_name = "NAME[=VERSION]")]
        packages: Vec<Requirement>,
        #[command(flatten)]
        root: Root,
    },
    /// List what is installed, or on the host what the local repository holds
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        root: Root,
    },
    /// Find packages by name, program or summary, in the local and the team repositories
    Search {
        /// Each must occur. With none, every package is listed
        words: Vec<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Describe a package
    Info {
        #[arg(value_name = "NAME[=VERSION]|FILE.tar.zst")]
        package: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        root: Root,
    },
    /// Find altered, missing and extra files in installed packages, or on the host in the local repository
    Verify {
        #[arg(value_name = "NAME[=VERSION]")]
        packages: Vec<Requirement>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        root: Root,
    },
    /// Make packages, into the local repository (host)
    Build {
        /// Where from [default: dir for a path, else the first of host, apt and conda that has the name]
        #[arg(long, value_name = "host|apt|conda|dir")]
        from: Option<Source>,
        #[arg(required = true, value_name = "NAME[=VERSION]|DIR")]
        names: Vec<String>,
    },
    /// Put package files into the local repository (host)
    Add {
        #[arg(required = true, value_name = "FILE.tar.zst")]
        files: Vec<PathBuf>,
    },
    /// Copy packages and their dependencies from team repositories into the local one (host)
    Pull {
        #[arg(required = true, value_name = "NAME[=VERSION]")]
        packages: Vec<Requirement>,
    },
    /// Take packages out of the local repository (host)
    Drop {
        #[arg(required = true, value_name = "NAME[=VERSION]")]
        packages: Vec<Requirement>,
    },
    /// Delete cached downloads, and dropped packages that no sandbox uses any more (host)
    Prune,
    /// Make the key pair that signs a team repository, and print the public key
    Keygen {
        /// The secret key; the public one gets .pub added [default: packages/publisher.key in AIO_HOME]
        file: Option<PathBuf>,
    },
    /// Write a signed team repository, as static files
    Publish(Publish),
    /// Choose the team repositories that packages come from
    #[command(subcommand)]
    Repo(Repo),
    /// Build what is missing, from apt or conda-forge only
    #[command(hide = true)]
    Fetch {
        #[arg(required = true)]
        packages: Vec<Requirement>,
        /// End the process group when the standard input ends
        #[arg(long)]
        tied: bool,
    },
    /// Answer one sandbox's requests, on the listening socket that is the standard input
    #[command(hide = true)]
    ServeRequests,
}

const EXAMPLE: &str = "Example:\n  aio-pkg build jq\n  aio-run -- sh -c 'aio-pkg install jq && jq --version'";

#[derive(Args)]
pub struct Root {
    /// Act on the root filesystem in this folder
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
}

#[derive(Args)]
pub struct Publish {
    /// A new folder, or one that the same key has published before
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// These, with their dependencies [default: all of the local repository]
    #[arg(value_name = "NAME[=VERSION]")]
    pub packages: Vec<Requirement>,
    /// The secret key [default: the one that keygen makes]
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// How long clients accept the index
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = humantime::parse_duration)]
    pub expires: Duration,
    /// Take a published package out. Only the packages that are named are then added
    #[arg(long, value_name = "NAME[=VERSION]")]
    pub withdraw: Vec<Requirement>,
    /// Sign the index again with a new expiry. Only the packages that are named are then added
    #[arg(long)]
    pub renew: bool,
}

#[derive(Subcommand)]
pub enum Repo {
    /// Trust a team repository
    Add {
        name: Name,
        #[arg(value_name = "URL|DIR")]
        location: String,
        /// The publisher's public key, or a file that holds it
        #[arg(long, value_name = "KEY|FILE")]
        key: String,
    },
    /// List the team repositories
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Forget a team repository, and its serial
    Remove { name: Name },
}

/// `None` once the help or the version is printed.
pub fn parse() -> Result<Option<Command>> {
    let error = match Command::try_parse() {
        Ok(command) => return Ok(Some(command)),
        Err(error) => aio_manual::answer(error, Command::command(), aio_manual::notes::PKG),
    };
    let advice = "see \"aio-pkg --help\"";
    let text = error.to_string();
    let problem = text.strip_prefix("error: ").unwrap_or(&text).split("\n\n").next().unwrap_or_default();
    let problem = Error::new(problem.trim_end().replace("\n  ", " "));
    let suggestion = error.get(ContextKind::SuggestedArg).or(error.get(ContextKind::SuggestedSubcommand));
    let suggestion = match suggestion {
        // The closest comes last.
        Some(ContextValue::Strings(words)) => words.last().cloned(),
        word => word.map(ToString::to_string),
    };
    match (error.kind(), suggestion) {
        (ErrorKind::DisplayHelp | ErrorKind::DisplayVersion, _) => {
            let _ = error.print();
            Ok(None)
        }
        (ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand, _) => {
            let _ = error.print();
            Err(Error::new("a command is required"))
        }
        (_, Some(word)) => Err(problem.with_remedy(format!("did you mean {word}?"))),
        (ErrorKind::ValueValidation, _) => Err(problem),
        _ => Err(problem.with_remedy(advice)),
    }
}

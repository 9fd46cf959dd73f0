//! `aio-pkg`: builds packages on the host, and installs them inside any sandbox.

#![no_main]

mod archive;
mod args;
mod compare;
mod door;
mod host;
mod inside;
mod query;
mod sources;
mod team;
mod verify;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use aio_packages::MOUNT;
use aio_sys::text::escaped;
use aio_sys::{Error, Result};
use args::{Command, Repo};
use inside::{Target, install, remove};
use rustix::fs::Mode;

aio_sys::entry_point!(main);

fn main() -> u8 {
    // Sandboxes and web servers read what this program writes, under other ids.
    rustix::process::umask(Mode::from(0o022));
    aio_sys::resolver::use_built_in_services();
    let outcome = match args::parse() {
        Ok(command) => command.map_or(Ok(()), dispatch).map_err(|error| (error, 1)),
        Err(error) => Err((error, 2)),
    };
    let Err((error, status)) = outcome else { return 0 };
    say(error);
    status
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Install { packages, copy, reinstall, root } => {
            install::install(&Target::required(root.root, "install")?, &packages, copy, reinstall)
        }
        Command::Upgrade { packages, root } => {
            install::upgrade(&Target::required(root.root, "upgrade")?, &packages)
        }
        Command::Remove { packages, root } => {
            remove::remove(&Target::required(root.root, "remove")?, &packages)
        }
        Command::List { json, root } => query::list(Target::find(root.root)?.as_ref(), json),
        Command::Search { words, json } => query::search(&words, json),
        Command::Info { package, json, root } => {
            query::info(Target::find(root.root)?.as_ref(), &package, json)
        }
        Command::Verify { packages, json, root } => {
            verify::verify(Target::find(root.root)?.as_ref(), &packages, json)
        }
        Command::Build { from, names } => host::build::build(&host::open("build")?, from, &names),
        Command::Add { files } => host::add(&host::open("add")?, &files),
        Command::Drop { packages } => host::drop_packages(&host::open("drop")?, &packages),
        Command::Prune => host::prune(&host::open("prune")?),
        Command::Pull { packages } => team::pull::pull(&host::open("pull")?, &packages),
        Command::Keygen { file } => team::keys::generate(file),
        Command::Publish(args) => team::publish::publish(&args),
        Command::Repo(Repo::Add { name, location, key }) => team::remotes::add(name, &location, &key),
        Command::Repo(Repo::List { json }) => team::remotes::list(json),
        Command::Repo(Repo::Remove { name }) => team::remotes::remove(&name),
        Command::Fetch { packages, tied: false } => {
            host::build::fetch(&host::open("fetch")?, &packages, |error, _| error)
        }
        Command::Fetch { packages, tied: true } => door::server::run_tied(|| {
            host::build::fetch(&host::open("fetch")?, &packages, door::server::conceal)
        }),
        Command::ServeRequests => door::server::serve(),
    }
}

fn in_sandbox() -> bool {
    Path::new(MOUNT).is_dir()
}

/// One line of progress, warning or error.
fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("aio-pkg: {}\n", escaped(&message.to_string())).as_bytes());
}

/// For a parser whose error is plain text.
fn parse<T: std::str::FromStr<Err = String>>(text: &str) -> Result<T> {
    text.parse().map_err(Error::new)
}
